"""Each file in cases/ stands for a kind of input. `expected.json` says what each of its rows must give."""

import json
import re
from pathlib import Path

import pandas as pd
import pytest

from i2_hf.cli import main
from i2_hf.data.loading import FOR_TESTING, Skipped, load_data
from i2_hf.labeling.graders import Grader
from i2_hf.prompting.prompts import default_prompt

FOLDER = Path(__file__).parent / "cases"
CASES = json.loads((FOLDER / "expected.json").read_text(encoding="utf-8"))
REFUSED = CASES.pop("tsv-quotes")
JSON_LINES = [name for name, case in CASES.items() if case["file"].endswith(".jsonl")]

pytestmark = pytest.mark.filterwarnings("ignore::i2_hf.errors.DataWarning")


def as_json(rows):
    return [{k: json.dumps(v) if isinstance(v, list | dict) else v for k, v in row.items()} for row in rows]


SAVERS = {
    "array.json": lambda rows, path: path.write_text(json.dumps(rows, indent=2)),
    "json-cells.csv": lambda rows, path: pd.DataFrame(as_json(rows)).to_csv(path, index=False),
    "python-cells.tsv": lambda rows, path: pd.DataFrame(rows).to_csv(path, sep="\t", index=False),
    "flattened.csv": lambda rows, path: pd.json_normalize(rows).to_csv(path, index=False),
    "json-cells.xlsx": lambda rows, path: pd.DataFrame(as_json(rows)).to_excel(path, index=False),
    "json-cells.parquet": lambda rows, path: pd.DataFrame(as_json(rows)).to_parquet(path),
}


def check(source, expected_rows):
    for row, expected in zip(load_data(source, FOR_TESTING).rows, expected_rows, strict=True):
        assert isinstance(row, Skipped) == ("skipped" in expected), row
        if isinstance(row, Skipped):
            continue
        turns = default_prompt(row.task, None).messages(row)
        prompt = "\n".join(turn["content"] for turn in turns)
        got = {"response": row.response, "correct": Grader()(row, row.response)}
        assert got | {key: expected[key] for key in got if key in expected} == got, row
        assert re.search(expected.get("response_matches", ""), row.reply or "")
        assert all(text in prompt for text in expected.get("prompt_has", ())), prompt
        assert not any(text in prompt for text in expected.get("prompt_lacks", ())), prompt
        assert re.search(expected.get("prompt_matches", ""), prompt)
        for role, text in expected.get("prompt_turns", {}).items():
            assert any(turn["role"] == role and text in turn["content"] for turn in turns), turns


@pytest.mark.parametrize("name", CASES)
def test_each_case(name):
    check(FOLDER / CASES[name]["file"], CASES[name]["rows"])


def test_a_stray_quote_is_refused():
    with pytest.raises(ValueError, match=REFUSED["or_error"]):
        load_data(FOLDER / REFUSED["file"], FOR_TESTING)


@pytest.mark.filterwarnings("ignore::i2_hf.errors.DriftWarning")
@pytest.mark.parametrize("name", CASES)
def test_score_writes_each_cases_grades(cli, probe_folder, tmp_path, name):
    cli(
        "score",
        "--probe",
        probe_folder,
        "--data",
        FOLDER / CASES[name]["file"],
        "--out",
        tmp_path / "a.jsonl",
    )
    written = map(json.loads, (tmp_path / "a.jsonl").read_text(encoding="utf-8").splitlines())
    for row, expected in zip(written, CASES[name]["rows"], strict=True):
        is_read = row["confidence"] is not None or row.get("warning_codes") in (["too_long"], ["tool_call"])
        assert is_read == ("skipped" not in expected)
        if row["confidence"] is not None:
            assert row.get("correct") == expected.get("correct", row.get("correct"))
            assert row["prediction"].strip() == expected.get("response", row["prediction"].strip())


@pytest.mark.parametrize("saved_as", SAVERS)
def test_each_case_in_other_formats(tmp_path, saved_as):
    for name in JSON_LINES:
        rows = list(map(json.loads, (FOLDER / CASES[name]["file"]).read_text(encoding="utf-8").splitlines()))
        SAVERS[saved_as](rows, tmp_path / f"{name}-{saved_as}")
        check(tmp_path / f"{name}-{saved_as}", CASES[name]["rows"])


@pytest.mark.parametrize("name", ["openai-log", "langsmith-export", "reply-after-tool", "message-lists"])
def test_nested_cases_in_parquet_and_the_frame_that_it_gives(tmp_path, name):
    pd.read_json(FOLDER / CASES[name]["file"], lines=True).to_parquet(tmp_path / "a.parquet")
    check(tmp_path / "a.parquet", CASES[name]["rows"])
    check(pd.read_parquet(tmp_path / "a.parquet"), CASES[name]["rows"])


def test_preview_names_the_layout_and_the_columns_that_it_did_not_use(capsys):
    with pytest.raises(SystemExit, check=lambda stop: not stop.code):
        main(["preview", "--data", str(FOLDER / "langfuse-export.csv")])
    shown = capsys.readouterr().out
    assert "(Langfuse): question from 'input'" in shown
    assert "Columns not used: 'id', 'timestamp', 'name', 'tags'" in shown
