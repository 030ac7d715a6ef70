import json

import numpy as np
import pytest

from i2_hf import compare, evaluate_probe
from i2_hf.collection.splitting import plan_splits
from i2_hf.data.loading import FOR_TRAINING, load_data
from i2_hf.errors import DataError, DataWarning, DriftWarning
from i2_hf.methods import METHODS
from i2_hf.methods.comparison import SHARES
from i2_hf.metrics.bootstrap import Scores
from i2_hf.metrics.summary import compare_scores
from tests import tiny
from tests.labeling.judge_stand_in import fair, material, serving


def test_differences_are_paired():
    rng = np.random.default_rng(0)
    correct = rng.random(200) < 0.5
    score = rng.random(200) * 0.7 + 0.2 * correct
    better = score + 0.02 * correct
    methods = compare_scores({"a": Scores(score, score), "b": Scores(better, better)}, correct)["methods"]
    gain = methods["b"]["versus"]["a"]
    assert gain["auroc"] == pytest.approx(methods["b"]["auroc"] - methods["a"]["auroc"])
    # Each one's own interval is far wider than the gain, which is still beyond doubt.
    assert methods["b"]["intervals"]["auroc"][0] < methods["a"]["auroc"]
    assert gain["intervals"]["auroc"][0] > 0


def test_a_saved_probe_is_measured_as_it_is_and_costs_are_counted(trained, probe_folder):
    rows = tiny.questions(400, start=3000)
    results = compare(trained, rows, methods="saplma-final, temperature", probes=[probe_folder, trained])
    methods = results["methods"]
    assert list(methods) == [
        *("logprob", "mean-logprob", "temperature", "saplma-final", "no-states"),
        str(probe_folder),
        "probe 2",
    ]
    assert methods[str(probe_folder)]["ece"] == methods["probe 2"]["ece"]
    assert methods["probe 2"]["auroc"] == pytest.approx(evaluate_probe(trained, rows)["auroc"], abs=0.08)
    assert [name for name, own in methods.items() if own["cost"]["extra_tokens_per_answer"]] == [
        "temperature"
    ]
    assert methods[results["better_logprob"]]["auroc"] == max(
        methods[n]["auroc"] for n in ("logprob", "mean-logprob")
    )


def test_a_probe_with_another_prompt_warns(trained):
    other_prompt = tiny.inspector(text=True, prompt={"max_new_tokens": 6, "system": "Answer in a few words!"})
    rows = tiny.questions(start=3000)
    with pytest.warns(DriftWarning, match="another prompt"):
        compare(other_prompt, rows, methods=[], probes=[trained], grader=lambda answer, _: answer < "e")


def test_rows_that_fitted_a_given_probe_measure_no_method(trained):
    rows = tiny.questions(120) + tiny.questions(120, start=3000)
    examples = load_data(rows, FOR_TRAINING).examples
    planned = plan_splits(examples, SHARES, 0)["test"]
    unseen = [rows[n] for n in planned if examples[n].identity not in trained.seen_rows.fitted]
    seen = len(planned) - len(unseen)
    with pytest.warns(DataWarning, match=f"{seen} of the 60 test rows"):
        results = compare(trained, rows, methods=[], probes=[trained])
    assert (results["n"], results["seen_in_training"]) == (len(unseen), seen)
    expected = evaluate_probe(trained, unseen)
    assert results["methods"]["probe 1"]["brier"] == pytest.approx(expected["brier"], abs=1e-5)
    assert results["methods"]["logprob"]["auroc"] == pytest.approx(expected["rivals"]["logprob"]["auroc"])


def test_the_rows_that_fitted_a_probe_are_too_few_to_compare_on(trained):
    passes = tiny.count_passes(trained)
    with pytest.raises(DataError, match="too few remain"):
        compare(trained, tiny.questions(100), methods=[], probes=[trained])
    assert not passes


@pytest.mark.parametrize(("split", "tested"), [("train", 20), ("test", 19)])
def test_an_unreadable_verdict_costs_only_its_row(model, split, tested, monkeypatch, tmp_path):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    rows = tiny.questions(80)
    plan = plan_splits(load_data(rows, FOR_TRAINING).examples, SHARES, 0)
    unreadable = rows[plan[split][0]]["question"]
    with serving() as judge, pytest.warns(DataWarning) as caught:
        judge.reply = lambda body: "Hmm." if material(body)["question"] == unreadable else fair(body)
        results = compare(model, rows, methods=[], grader=f"judge:{judge.url}", cache_dir=tmp_path)
    assert any("Left out 1 answers" in str(warning.message) for warning in caught)
    assert results["n"] == tested
    kept = [rows[n] for n in plan["test"] if rows[n]["question"] != unreadable]
    answers = model.answer([row["question"] for row in kept])
    right = [answer.text in row["answer"] for answer, row in zip(answers, kept, strict=True)]
    assert results["answer_accuracy"] == pytest.approx(np.mean(right))


def test_the_command(cli, base_folder, probe_folder, jsonl):
    command = ["compare", "--model", base_folder, "--data", jsonl(tiny.questions(400, start=3000))]
    results = json.loads(
        cli(*command, "--probe", probe_folder, "--methods", "entropy", "mean-logprob", "--json").out
    )
    assert (results["n"], len(results["methods"])) == (100, 5)
    table = cli(*command, "--methods", "probe", "--max-new-tokens", 6).out
    assert "no-states" in table.partition("Gain over")[2].partition("\n probe")[0]
    assert table.index("\n probe") < table.index("\n logprob")
    assert "Unknown method 'best'" in cli(*command, "--methods", "best", status=1).err


def test_the_commands_help_names_every_method(cli):
    assert set(METHODS) <= set(cli("compare", "--help").out.split())
