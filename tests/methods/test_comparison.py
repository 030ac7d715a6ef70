import json

import numpy as np
import pytest

from i2_hf import compare, evaluate_probe
from i2_hf.methods import METHODS
from i2_hf.metrics.bootstrap import Scores
from i2_hf.metrics.summary import compare_scores
from tests import tiny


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


def test_an_unfair_comparison_warns(trained):
    other_prompt = tiny.inspector(text=True, prompt={"max_new_tokens": 6, "system": "Answer in a few words!"})
    with pytest.warns(UserWarning) as caught:
        compare(
            other_prompt,
            tiny.questions(),
            methods=[],
            probes=[trained],
            grader=lambda answer, _: answer < "e",
        )
    assert all(any(words in str(w.message) for w in caught) for words in ("too good", "another prompt"))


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
