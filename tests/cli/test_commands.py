import csv
import io
import json
import os
import subprocess
import sys

import openpyxl
import pytest

from tests import tiny


def read(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_fit_prints_results_and_leaves_its_labels(cli, base_folder, jsonl, tmp_path):
    sources = [jsonl(tiny.questions(), "a.jsonl"), jsonl(tiny.questions(400, start=3000), "b.jsonl")]
    command = [
        "fit",
        "--model",
        base_folder,
        "--data",
        sources[0],
        "--data",
        sources[1],
        "--max-new-tokens",
        6,
    ]
    result = cli(*command, "--max-risk", 0.4, "--out", tmp_path / "probe")
    assert all(words in result.out for words in ("AUROC", "No states", "og-probability", "at most 40%"))
    assert "cut off" in result.err
    assert "loss" not in result.out
    labels = read(tmp_path / "probe" / "graded_answers.jsonl")
    assert len(labels) == 640
    assert all(row["correct"] == (row["prediction"] in row["references"]) for row in labels)

    assert "--overwrite" in cli(*command, "--out", tmp_path / "probe", status=1).err
    cli(*command, "--max-risk", 0.4, "--out", tmp_path / "again")
    assert (tmp_path / "again/model.safetensors").read_bytes() == (
        tmp_path / "probe/model.safetensors"
    ).read_bytes()


def test_a_probes_prompt_task_and_grader_carry_over(cli, base_folder, jsonl, tmp_path):
    rows = [{"question": tiny.question(n), "choices": ["cd", "ml"], "answer": "AB"[n % 2]} for n in range(40)]
    prompt = [
        "--system",
        "Pick.",
        "--template",
        "Q:\\n{question}",
        "--examples",
        jsonl(tiny.questions()[:1], "shots.jsonl"),
    ]
    cli(
        "fit",
        "--model",
        base_folder,
        "--data",
        jsonl(rows),
        "--out",
        tmp_path / "p",
        "--grader",
        "exact",
        *prompt,
    )
    cli("score", "--probe", tmp_path / "p", "--data", jsonl(rows), "--out", tmp_path / "scored.jsonl")
    config = json.loads((tmp_path / "p" / "config.json").read_text())
    saved = config["prompts"]["multiple-choice"]
    assert (saved["system"], saved["template"], len(saved["examples"])) == ("Pick.", "Q:\n{question}", 1)
    assert config["training"]["grader"] == "exact"
    asked = cli(
        "ask", "--probe", tmp_path / "p", "--json", "--choice", "cd", "--choice", "ml", rows[0]["question"]
    )
    assert json.loads(asked.out)["confidence"] == pytest.approx(
        read(tmp_path / "scored.jsonl")[0]["confidence"], abs=1e-5
    )


def test_the_same_rows_score_the_same_from_any_file(cli, probe_folder, trained, jsonl, tmp_path):
    rows = [{"id": f"{n:03}", **row} for n, row in enumerate(tiny.questions(400, start=3000)[:8])]
    table, book = [list(rows[0]), *(list(row.values()) for row in rows)], openpyxl.Workbook()
    with (tmp_path / "rows.csv").open("w", newline="") as file:
        csv.writer(file).writerows(table)
    for cells in table:
        book.active.append(cells)
    book.save(tmp_path / "rows.xlsx")
    expected = [answer.confidence for answer in trained.answer([row["question"] for row in rows])]

    for source in (jsonl(rows), tmp_path / "rows.csv", tmp_path / "rows.xlsx"):
        cli(
            "score", "--probe", probe_folder, "--data", source, "--out", tmp_path / "out.jsonl", "--overwrite"
        )
        scored = read(tmp_path / "out.jsonl")
        assert [row["confidence"] for row in scored] == pytest.approx(expected, abs=1e-5)
        assert [row["id"] for row in scored] == [row["id"] for row in rows]
        assert list(scored[0]) == [
            *rows[0],
            "prediction",
            "confidence",
            "logprob",
            "abstained",
            "correct",
            *("truncated", "target", "certified", "warnings", "warning_codes"),
        ]


@pytest.mark.filterwarnings("ignore:These inputs are unlike")
def test_a_logged_turn_scores_as_it_did_live_without_generating(cli, probe_folder, trained, jsonl, tmp_path):
    chat = [
        {"role": role, "content": text}
        for role, text in (("user", "Hi"), ("assistant", "cd"), ("user", "Why?"))
    ]
    [live] = trained.answer(chat)
    log = [
        {"messages": [*chat, {"role": "assistant", "content": live.text}], "feedback": mark}
        for mark in ("👎", "")
    ]
    cli("score", "--probe", probe_folder, "--data", jsonl(log), "--out", tmp_path / "out.jsonl")
    rated, unrated = read(tmp_path / "out.jsonl")
    assert (rated["confidence"], rated["logprob"]) == pytest.approx((live.confidence, live.logprob), abs=1e-4)
    assert (rated["correct"], "correct" in unrated) == (False, False)


@pytest.mark.parametrize("short_rows", [0, 2])
def test_a_row_that_is_too_long_gets_no_confidence_and_the_reason(
    cli, probe_folder, jsonl, tmp_path, short_rows
):
    rows = [{"question": "Why? " * 600}, *({"question": tiny.question(n)} for n in range(short_rows))]
    result = cli("score", "--probe", probe_folder, "--data", jsonl(rows), "--out", tmp_path / "out.jsonl")
    long, *others = read(tmp_path / "out.jsonl")
    assert (long["confidence"], long["warning_codes"]) == (None, ["skipped"])
    assert "context holds 512" in long["skipped"] and long["skipped"] in long["warnings"][0]
    assert [row["confidence"] is not None for row in others] == [True] * short_rows
    assert "Skipped 1 row" in result.err


@pytest.mark.filterwarnings("ignore::i2_hf.errors.DriftWarning")
@pytest.mark.parametrize("probe", ["sentence_probe_folder", "checker_folder"])
def test_a_grounding_probe_asks_whose_an_answer_column_is(cli, request, probe, jsonl, tmp_path):
    data = jsonl([{"question": "Why?", "context": "Fgh jkf.", "answer": "Fgh jkf."}])
    given, out = (
        ["--probe", request.getfixturevalue(probe), "--data", data],
        ["--out", tmp_path / "out.jsonl"],
    )
    for command in (["score", *given, *out], ["evaluate", *given]):
        assert "--response-column" in cli(*command, status=1).err
    cli("score", *given, *out, "--response-column", "answer")
    assert read(tmp_path / "out.jsonl")[0]["prediction"] == "Fgh jkf."
    cli("score", *given, *out, "--answer-column", "answer", "--overwrite", "--max-new-tokens", 4)
    assert read(tmp_path / "out.jsonl")[0]["correct"] is False


def test_csv_output_keeps_every_row_and_column_and_runs_no_formula(cli, probe_folder, jsonl, tmp_path):
    rows = [
        {"question": "=1+1", "response": "@x", "confidence": "-2", "=head": "\t+x"},
        {"question": "", "response": "x"},
    ]
    result = cli("score", "--probe", probe_folder, "--data", jsonl(rows), "--out", tmp_path / "out.csv")
    first, second = csv.DictReader(io.StringIO((tmp_path / "out.csv").read_text("utf-8-sig")))
    assert list(first.items())[:5] == [
        ("question", "'=1+1"),
        ("response", "'@x"),
        ("confidence", "-2"),
        ("'=head", "'\t+x"),
        ("prediction", "'@x"),
    ]
    assert float(first["logprob"]) < 0 < float(first["i2_confidence"])
    assert second["skipped"] == "it has no question"
    assert "Skipped 1 row" in result.err


def test_evaluate_and_calibrate(cli, probe_folder, jsonl, tmp_path):
    rows = tiny.questions(400, start=3000)
    cli(
        "calibrate",
        "--probe",
        probe_folder,
        "--data",
        jsonl(rows[:300]),
        "--max-risk",
        0.3,
        "--out",
        tmp_path / "p",
    )
    command = ["evaluate", "--probe", tmp_path / "p", "--data", jsonl(rows[300:])]
    results = json.loads(cli(*command, "--json", "--report", tmp_path / "report.html").out)
    assert {"answer_accuracy", "accuracy", "ece", "brier", "majority_rate", "coverage"} <= results.keys()
    assert results["n"] == 100
    assert results["auroc"] > results["baseline"]["auroc"]
    assert "at most 30%" in (tmp_path / "report.html").read_text()
    assert f"{results['auroc']:.3f}" in cli(*command, "--by", "Topic").out


def test_ask_reads_lines_and_prints_text_as_text(cli, probe_folder, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.StringIO("[bold]Why?[/x] \x1b[2J\n\nHow?\nquit\nWho?\n"))
    lines = cli("ask", "--probe", probe_folder).out.splitlines()
    assert lines[::2] == ["[bold]Why?[/x] \\x1b[2J", "How?"]
    assert "%" in lines[1]


def test_preview_shows_the_prompt(cli, preview, jsonl):
    path = jsonl([{"Query": "Why?", "Gold": [1, "two"]}])
    assert [(row["question"], row["references"]) for row in preview(path)] == [("Why?", ["1", "two"])]
    shown = cli("preview", "--data", path, "--system", "Be brief.").out
    assert all(words in shown for words in ("question from 'Query'", "Be brief.", "1 short-answer"))


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fit --model ./none --data missing.jsonl --out OUT", "No such file or folder: missing.jsonl"),
        ("fit --model ./none --data ROWS --limit 5 --out OUT", "Too few rows"),
        ("fit --model ./none --data ROWS --grader best --out OUT", "Unknown grader"),
        ("fit --model ./none --data ROWS --preset best --out OUT", "Unknown preset"),
        ("fit --model ./none --data ROWS --max-risk 20 --out OUT", "between 0 and 1"),
        ("fit --model ./none --data ROWS --chat-template-kwargs [ --out OUT", "JSON object"),
        ("fit --model ./none --data ROWS --out ROWS", "is not a folder"),
        ("fit --model ./none --data ROWS --out ROWS/inside", "Cannot write"),
        ("fit --model ./none --data ROWS --out OUT", "No such model folder"),
        ("score --probe ./none --data ROWS --out ROWS", "would replace the input"),
        ("score --probe ./none --data ROWS --out OUT", "must end in .jsonl or .csv"),
        ("evaluate --probe ./none --data ROWS --by subject", "no column 'subject'"),
        ("ask --probe ./none Why?", "No such probe folder"),
    ],
)
def test_a_mistake_gets_one_short_message(cli, jsonl, tmp_path, command, message):
    command = command.replace("ROWS", str(jsonl(tiny.questions()))).replace("OUT", str(tmp_path / "out"))
    result = cli(*command.split(), status=1)
    assert message in result.err
    assert (result.out, result.err.count("\n")) == ("", 1)
    assert not (tmp_path / "out").exists()


def test_python_dash_m_prints_any_text_whatever_the_locale(jsonl):
    command = [
        "-m",
        "i2_hf",
        "preview",
        "--json",
        "--data",
        jsonl([{"question": "北京 é?", "answer": "x"}]),
    ]
    environment = os.environ | {"PYTHONIOENCODING": "ascii"}
    done = subprocess.run([sys.executable, *command], capture_output=True, env=environment)
    assert json.loads(done.stdout)["question"] == "北京 é?"
