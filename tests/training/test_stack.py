"""The states get only the say that sources which they never saw bear out."""

from dataclasses import replace

import numpy as np
import pytest

from i2_hf import (
    InternalInspectorForCausalLM,
    InternalInspectorTrainingArguments,
    collect_states,
    evaluate_probe,
)
from i2_hf.errors import SettingError
from i2_hf.training.best_of import fit_best_of
from tests import tiny
from tests.inference.test_chat_probes import paragraphs

SOURCES = "fghj"
pytestmark = pytest.mark.filterwarnings("ignore::i2_hf.errors.DriftWarning")


def answers(source, count, is_right, start=0):
    """Supplied answers of one source, whose questions start alike. Half of them are made of "c" and "d"."""
    draw, rows = np.random.default_rng([ord(source), start]), []
    for number in range(start, start + count):
        letters = "cd" if number % 2 else "lm"
        response = "".join(draw.choice(list(letters), 5))
        rows.append(
            {"question": f"{source * 12} {number}?", "response": response, "correct": is_right(letters)}
        )
    return rows


def fitted(jsonl, tmp_path, rules, **arguments):
    model = tiny.inspector(text=True)
    files = [jsonl(answers(s, 80, rule), f"{s}.jsonl") for s, rule in zip(SOURCES, rules, strict=True)]
    tiny.trainer(
        model, collect_states(model, files), tmp_path / "run", learning_rate=0.02, stack_folds=4, **arguments
    ).train()
    return model


def test_what_holds_on_every_source_keeps_its_say(jsonl, tmp_path):
    model = fitted(jsonl, tmp_path, ["cd".__eq__] * 4)
    stack = model.config.training["stack"]
    assert stack["held_out"] == "sources"
    assert stack["auroc"] > 0.95 and stack["auroc"] > stack["auroc_without_states"]
    assert evaluate_probe(model, answers("k", 60, "cd".__eq__))["auroc"] > 0.95


def test_what_holds_on_its_own_source_alone_gets_none(jsonl, tmp_path):
    """Two sources reward the one pair of letters, and two the other. A new source can go either way."""
    model = fitted(jsonl, tmp_path, ["cd".__eq__, "lm".__eq__] * 2, num_train_epochs=20)
    assert model.config.training["stack"]["states_weight"] == 0
    features = tiny.features_seen(model, lambda: model.inspect("Why?", "cdcdc"))
    other_states = features._replace(states=-features.states)
    assert model(features=features).logits == model(features=other_states).logits


def test_one_source_keeps_what_tells_its_hard_topics_from_its_easy_ones(tmp_path):
    """Inside a topic, the labels are noise."""
    draw, model = np.random.default_rng(0), tiny.inspector(text=True)

    def rows(start):
        chances = dict(zip("fghjkxyz", [0.9, 0.1] * 4, strict=True))
        made = [(row, chance) for s, chance in chances.items() for row in answers(s, 60, bool, start)]
        return [row | {"correct": bool(draw.random() < chance)} for row, chance in made]

    tiny.trainer(model, collect_states(model, rows(0)), tmp_path, learning_rate=0.02, stack_folds=4).train()
    assert model.config.training["stack"]["overruled"]
    assert evaluate_probe(model, rows(100))["auroc"] > 0.8


def test_answers_that_are_scored_by_their_sentences_are_calibrated_on_held_out_sources(jsonl, tmp_path):
    model = tiny.inspector(text=True, sentences=True)
    states = collect_states(model, [jsonl(paragraphs(40, 100 * n), f"{n}.jsonl") for n in range(3)])
    tiny.trainer(model, states, tmp_path / "run", stack_folds=3).train()
    assert model.config.calibration["probe"]["rows"] == len(states["train"])


def test_one_source_is_held_out_by_topic_and_fit_says_what_the_states_added(
    cli, base_folder, jsonl, tmp_path
):
    options = ["--model", base_folder, "--max-new-tokens", 6, "--out", tmp_path / "p"]
    said = cli("fit", "--data", jsonl(tiny.questions()), *options).err
    stack = InternalInspectorForCausalLM.from_pretrained(tmp_path / "p").config.training["stack"]
    assert stack["held_out"] == "topics"
    assert f"alone had an AUROC of {stack['auroc_without_states']:.3f}" in said
    assert said.splitlines()[-1] in (tmp_path / "p" / "README.md").read_text()


def test_it_can_be_left_out(states, tmp_path):
    model = tiny.inspector(text=True)
    tiny.trainer(model, states, tmp_path, stack_folds=0, num_train_epochs=1).train()
    assert "stack" not in model.config.training
    with pytest.raises(SettingError, match="stack_folds"):
        InternalInspectorTrainingArguments(str(tmp_path), stack_folds=1)


@pytest.mark.parametrize(("samples_are_right", "margin"), [(True, 0.25), (False, 4.0)])
def test_a_sample_must_lead_by_a_margin_that_pays(trained, states, samples_are_right, margin):
    """Each sample leads the greedy answer by 0.4 in log-odds."""
    rows = []
    for row in states["train"].rows:
        for is_sample in (False, True):
            label = replace(row.label, probability=float(is_sample == samples_are_right))
            rows.append(replace(row, label=label, temperature=float(is_sample)))
    fit_best_of(trained, rows, np.tile([0.5, 0.6], len(rows) // 2))
    assert trained.config.calibration["best_of"]["margin"] == margin


def test_the_margin_decides_whether_the_greedy_answer_stays(trained):
    asked = [tiny.question(number) for number in range(900, 920)]
    greedy, scaling = [answer.text for answer in trained.answer(asked)], trained.config.calibration["probe"]
    kept = {}
    for margin in (0.0, 1e9):
        trained.config.calibration["best_of"] = scaling | {"margin": margin}
        kept[margin] = sum(
            a.text == text for a, text in zip(trained.answer(asked, samples=6), greedy, strict=True)
        )
    assert kept[0.0] < kept[1e9] == len(asked)
