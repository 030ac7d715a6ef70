import json
from collections import Counter

import pytest
from scipy.stats import spearmanr

from i2_hf import collect_states
from tests import tiny


@pytest.fixture(scope="module")
def paired():
    return collect_states(tiny.inspector(text=True), tiny.questions(), max_new_tokens=6, pairs=True)


def test_only_training_questions_that_the_model_knows_get_pairs(paired, states):
    made_up = paired["train"].where(lambda row: row.made_up)
    known = set(states["train"].where(lambda row: row.correct).groups)
    assert set(made_up.groups) <= known
    assert len(states["train"]) / 2 < len(made_up) <= len(states["train"])
    for name, rows in states.items():
        assert paired[name].where(lambda row: not row.made_up).texts == rows.texts
        assert name == "train" or len(paired[name]) == len(rows)


def test_a_pair_differs_in_its_answer_alone(paired):
    rows = paired["train"].where(lambda row: row.made_up).rows
    assert set(Counter(row.group for row in rows).values()) == {6}
    for right, wrong in zip(rows[::2], rows[1::2], strict=True):
        assert (right.correct, wrong.correct, right.group) == (True, False, wrong.group)
        before, found, after = right.text.lower().rpartition(right.example.references[0])
        assert found
        assert wrong.text != right.text
        assert wrong.text.lower().endswith(after[-3:])
        assert wrong.text.lower()[:1] == before[:1] or not before


def test_made_up_answers_train_the_probe_and_nothing_else(paired, tmp_path):
    model = tiny.inspector(text=True)
    trainer = tiny.trainer(model, paired, tmp_path, {"eval_dataset": None}, num_train_epochs=1)
    trainer.train()
    own = trainer.train_dataset.where(lambda row: not row.made_up)
    assert model.config.training["rows"] == len(own)
    assert model.config.training["pairs"] == len(trainer.train_dataset) - len(own) > 0
    assert not any(row.made_up for row in trainer.eval_dataset.rows)


def test_the_log_probability_keeps_its_fixed_say_in_a_saved_probe(states, tmp_path):
    model = tiny.inspector(text=True, logprob_weight=50.0)
    tiny.trainer(model, states, tmp_path, num_train_epochs=1).train()
    model.save_pretrained(tmp_path / "probe")
    loaded = type(model).from_pretrained(tmp_path / "probe", model.language_model)
    scored = loaded.scorer.score(states["test"].without_empty_answers().pooled())
    assert spearmanr(scored.logit, scored.statistic("logprob_sum")).statistic > 0.95


@pytest.mark.parametrize("option", ["--pairs", "--no-pairs"])
def test_fit_makes_pairs_unless_told_not_to(option, cli, base_folder, jsonl, tmp_path):
    data = jsonl(tiny.questions())
    cli("fit", "--model", base_folder, "--data", data, "--max-new-tokens", 6, "--out", tmp_path / "p", option)
    made_up = json.loads((tmp_path / "p" / "config.json").read_text())["training"]["pairs"]
    assert bool(made_up) == (option == "--pairs")


@pytest.mark.parametrize("option", [["--grader", "agreement"], ["--samples", 2], ["--question-column", "q"]])
def test_fit_without_data_refuses_options_that_it_would_ignore(option, cli, base_folder, tmp_path):
    assert option[0] in cli("fit", "--model", base_folder, "--out", tmp_path / "p", *option, status=1).err
