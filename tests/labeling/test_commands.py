"""Each source of labels from a file to a probe, the best of N, and a probe on other weights."""

import csv
import json

import pytest

from i2_hf import InternalInspectorForCausalLM
from i2_hf.errors import DriftWarning
from tests import tiny
from tests.labeling.judge_stand_in import fair, material

KEY = "sk-not-a-real-key"
NO_REAL_LABEL = "saw no real label"


def said(result):
    return " ".join(result.err.split())


def config(folder):
    return json.loads((folder / "config.json").read_text())


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def bare(count, start=0):
    return [{"question": tiny.question(number)} for number in range(start, start + count)]


def chats(count):
    """A log with passages in its system messages, and no marks."""
    rows = tiny.rag_rows(count)
    return [
        {
            "messages": [
                {"role": "system", "content": f"Use a b c d e f g h i j k l m n: {asked['context']}"},
                {"role": "user", "content": asked["question"]},
                {"role": "assistant", "content": row["response"]},
            ]
        }
        for row, asked in zip(rows, tiny.rag_questions(rows), strict=True)
    ]


@pytest.fixture(scope="module")
def sure_folder(tmp_path_factory):
    """The tiny model, made so sure that its samples often agree with its greedy answer."""
    folder, model = tmp_path_factory.mktemp("sure"), tiny.speaking_model()
    model.lm_head.weight.data *= 4
    model.save_pretrained(folder)
    tiny.tokenizer().save_pretrained(folder)
    return folder


@pytest.fixture
def fit(cli, sure_folder, jsonl, tmp_path):
    def run(rows, grader, *options, status=0):
        data = ["--data", jsonl(rows), "--grader", grader, "--cache-dir", tmp_path / "cache"]
        return cli("fit", "--model", sure_folder, "--out", tmp_path / "p", *data, *options, status=status)

    return run


def test_a_probe_without_real_labels_says_so_until_it_is_calibrated(fit, cli, jsonl, tmp_path):
    probe, real = tmp_path / "p", jsonl(tiny.questions()[100:220], "real.jsonl")
    refused = fit(bare(100), "agreement", "--max-new-tokens", 1, "--max-risk", 0.9, status=1)
    assert "only real ones can certify" in said(refused) and not (probe / "config.json").exists()
    assert NO_REAL_LABEL in said(fit(bare(100), "agreement", "--max-new-tokens", 1))
    training = config(probe)["training"]
    assert (training["target"], training["real_labels"], [*training["labels"]]) == (
        "agreement",
        False,
        ["agreement"],
    )
    assert not config(probe).get("abstention")
    assert "agree" in (probe / "README.md").read_text()
    asked = cli("ask", "--probe", probe, "--json", tiny.question(0))
    assert NO_REAL_LABEL in json.loads(asked.out)["warnings"][0]

    new = jsonl(bare(40, 300), "new.jsonl")
    measured = cli("evaluate", "--probe", probe, "--data", new, "--grader", "agreement", "--json")
    assert json.loads(measured.out)["n"] == 40
    cli("score", "--probe", probe, "--data", new, "--out", tmp_path / "scored.jsonl")
    assert not [row for row in lines(tmp_path / "scored.jsonl") if "correct" in row]

    cli("calibrate", "--probe", probe, "--data", real, "--out", tmp_path / "q", "--max-new-tokens", 6)
    assert config(tmp_path / "q")["training"]["target"] == "truth"
    assert NO_REAL_LABEL not in said(cli("ask", "--probe", tmp_path / "q", tiny.question(0)))


def test_among_mixed_rows_only_real_labels_calibrate(fit, tmp_path):
    assert NO_REAL_LABEL not in said(
        fit(tiny.questions()[:50] + bare(60, 50), "agreement", "--max-new-tokens", 6)
    )
    saved, rows = config(tmp_path / "p"), lines(tmp_path / "p" / "graded_answers.jsonl")
    assert (saved["training"]["target"], {*saved["training"]["labels"]}) == (
        "truth",
        {"agreement", "references"},
    )
    assert {row["label_source"] for row in rows if row["split"] in ("calibration", "test")} == {"references"}
    assert saved["calibration"]["probe"]["rows"] <= 50


def test_a_judge_labels_for_every_command_and_leaves_no_address(
    fit, cli, judge, jsonl, tmp_path, monkeypatch
):
    monkeypatch.setenv("I2_HF_JUDGE_KEY", KEY)
    probe, grader = tmp_path / "p", f"judge:{judge.url}"
    judge.reply = lambda body: "Hm." if material(body)["question"].endswith("7?") else fair(body)
    fitted = said(fit(bare(80), grader, "--max-new-tokens", 6))
    assert f"Making {len(judge.calls)} calls" in fitted
    assert "no readable verdict" in fitted
    assert (config(probe)["training"]["target"], config(probe)["training"]["grader"]) == (
        "verdict",
        "judge:wise.gguf",
    )
    stored = b"".join(file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())
    assert not [secret for secret in (KEY, "127.0.0.1") if secret.encode() in stored]

    judge.reply, judge.calls = fair, []
    new = ["--probe", probe, "--data", jsonl(bare(40, 300), "new.jsonl")]
    cli("score", *new, "--out", tmp_path / "plain.jsonl")
    assert not judge.calls
    cli("score", *new, "--grader", grader, "--out", tmp_path / "judged.jsonl")
    rows = lines(tmp_path / "judged.jsonl")
    assert [row["correct"] for row in rows] == ["" < row["prediction"] < "e" for row in rows]
    assert json.loads(cli("evaluate", *new, "--grader", grader, "--json").out)["n"] == 40
    calibrated = cli(
        "calibrate", *new, "--grader", grader, "--max-risk", 0.9, "--out", tmp_path / "q", status=1
    )
    assert "only real ones can certify" in said(calibrated)
    assert len(judge.calls) == sum(bool(row["prediction"]) for row in rows)


@pytest.mark.parametrize(
    ("source", "task"),
    [("agreement", "short-answer"), ("judge", "long-answer"), ("passages", "long-answer")],
)
def test_a_log_without_marks_trains_a_probe(fit, cli, judge, nli_folder, jsonl, tmp_path, source, task):
    log = chats(48)
    if source == "passages":
        for chat in log:
            chat["messages"].insert(0, {"role": "system", "content": "Context: Fgh jkf."})
    if source == "agreement":  # The tiny model's samples are single words.
        for number, chat in enumerate(log):
            chat["messages"][-1]["content"] = "cdefghijklm"[number % 11]
    judge.reply = lambda body: (
        fair(body).replace(": in", ": ") if "Xyz" in str(body) else fair(body).replace(": c", ": inc")
    )
    grader = {"judge": f"judge:{judge.url}", "passages": f"entailment:{nli_folder}"}.get(source, source)
    assert NO_REAL_LABEL in said(fit(log, grader, "--task", task, "--max-new-tokens", 1))
    saved = config(tmp_path / "p")
    assert [*saved["training"]["labels"]] == [source]
    assert ("sentence" in saved["calibration"]) == (task == "long-answer")
    measured = cli("evaluate", "--probe", tmp_path / "p", "--data", jsonl(log), "--grader", grader, "--json")
    assert json.loads(measured.out)["seen_in_training"]


def test_rows_that_a_source_cannot_label_fail_before_any_answer(fit, nli_folder, tmp_path):
    assert "no row has a reference" in said(fit(bare(30), f"entailment:{nli_folder}", status=1))
    assert not (tmp_path / "cache").exists()


def test_the_best_of_n_is_one_answer_on_every_route(trained, probe_folder, cli, jsonl, tmp_path):
    questions = [tiny.question(number) for number in range(300, 312)]
    greedy = trained.answer(questions)
    with pytest.warns(DriftWarning, match="higher temperature"):
        best, alone = (trained.answer(asked, samples=6) for asked in (questions, questions[3]))
    texts = [answer.text for answer in best]
    assert texts != [answer.text for answer in greedy]
    assert alone[0].text == texts[3]
    for first, answer in zip(greedy, best, strict=True):
        assert answer.text != first.text or answer.confidence <= first.confidence + 1e-5

    asked = cli("ask", "--probe", probe_folder, "--samples", 6, "--json", *questions)
    assert [json.loads(line)["text"] for line in asked.out.splitlines()] == texts
    data = jsonl([{"question": text} for text in questions])
    cli("score", "--probe", probe_folder, "--samples", 6, "--data", data, "--out", tmp_path / "best.csv")
    rows = list(csv.DictReader((tmp_path / "best.csv").read_text("utf-8-sig").splitlines()))
    assert [row["prediction"] for row in rows] == texts
    assert "7" in {row["best_of"] for row in rows}


def test_a_probe_goes_on_other_weights_and_stays_there_once_calibrated(probe_folder, cli, jsonl, tmp_path):
    tuned, model, question = tmp_path / "tuned", tiny.speaking_model(), tiny.question(0)
    model.model.layers[0].mlp.down_proj.weight.data *= 1.3
    model.save_pretrained(tuned)
    tiny.tokenizer().save_pretrained(tuned)
    moved, data = ["--probe", probe_folder, "--model", tuned], ["--data", jsonl(tiny.questions(100, 300))]
    with pytest.warns(DriftWarning, match="weights"):
        [expected] = InternalInspectorForCausalLM.from_pretrained(probe_folder, model).answer(question)

    asked = cli("ask", *moved, "--json", question)
    assert json.loads(asked.out)["logprob"] == pytest.approx(expected.logprob, abs=1e-4)
    assert "weights differ" in said(asked)
    assert "weights differ" in said(cli("score", *moved, *data, "--out", tmp_path / "scored.jsonl"))
    assert "weights differ" in said(cli("evaluate", *moved, *data))
    cli("calibrate", *moved, *data, "--out", tmp_path / "q")
    asked = cli("ask", "--probe", tmp_path / "q", "--json", question)
    assert json.loads(asked.out)["logprob"] == pytest.approx(expected.logprob, abs=1e-4)
    assert "weights differ" not in said(asked)


def test_fit_like_repeats_a_probes_prompt_and_settings_on_other_weights(
    fit, cli, base_folder, jsonl, tmp_path
):
    fit(bare(40), "agreement", "--system", "Be brief.", "--method", "isotonic", "--max-new-tokens", 1)
    marked = [row | {"response": "cd"[n % 2], "correct": n % 2} for n, row in enumerate(bare(40))]
    cli(
        "fit",
        "--like",
        tmp_path / "p",
        "--model",
        base_folder,
        "--data",
        jsonl(marked),
        "--out",
        tmp_path / "q",
    )
    old, new = config(tmp_path / "p"), config(tmp_path / "q")
    assert (new["prompts"], new["calibration_method"]) == (old["prompts"], "isotonic")
    assert new["prompts"]["short-answer"]["system"] == "Be brief."
    assert (new["base_model_name_or_path"], new["training"]["target"]) == (str(base_folder), "truth")
