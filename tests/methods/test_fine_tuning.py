import copy
import json
import math

import numpy as np
import pytest
import torch

from i2_hf import collect_states
from i2_hf.methods import create_method, extras, load_method
from i2_hf.methods.adapters import LOSSES, Tuner, TuningExample
from i2_hf.methods.passes import PrefilledPrompts
from i2_hf.methods.verbalized import NUMBER, WORD, group_accuracy
from tests import tiny

QUICKLY = {"learning_rate": 0.02, "num_train_epochs": 8}
PROMPTS, OPTIONS = [[5, 6, 7, 8, 9, 10, 11, 12], [9, 8]], [[[20, 21, 22], [23], [24, 25]], [[26, 27]]]


def test_the_losses_by_hand():
    scores = torch.tensor([[-1.0, -3.0, -1.5], [-2.0, -1.0, -math.inf]], requires_grad=True)
    softmax = math.log(1 + math.exp(-2) + math.exp(-0.5)) + math.log(1 + math.e)
    for name, value in {"qa": 1.5, "softmax": softmax / 2, "margin": (0 + 0.5 + 2) / 2}.items():
        loss = LOSSES[name](scores)
        assert loss.item() == pytest.approx(value)
        assert torch.autograd.grad(loss, scores)[0].isfinite().all()


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_any_family_is_scored_as_the_bare_model_would_and_can_be_tuned(family):
    model = tiny.inspector(tiny.language_model(family))
    bare, before = model.language_model, copy.deepcopy(model.language_model.state_dict())
    tuner = Tuner(model.reader, {"bias": "all"}, {"learning_rate": 0.01, "num_train_epochs": 5})
    tuned = tuner.new()
    expected = [
        [tiny.plain_logprob(bare, p, one) for one in own] for p, own in zip(PROMPTS, OPTIONS, strict=True)
    ]
    expected = torch.tensor([expected[0], [*expected[1], -math.inf, -math.inf]])
    torch.testing.assert_close(PrefilledPrompts(tuned, PROMPTS).scores(OPTIONS), expected, atol=1e-4, rtol=0)

    tuner.train(tuned, list(map(TuningExample, PROMPTS, OPTIONS)), "qa")
    assert (PrefilledPrompts(tuned, PROMPTS).scores(OPTIONS)[:, 0] > expected[:, 0] + 0.1).all()
    torch.testing.assert_close(bare.state_dict(), before, rtol=0, atol=0)
    assert not bare.training
    assert (
        tuned.model.get_input_embeddings().weight.data_ptr() == bare.get_input_embeddings().weight.data_ptr()
    )


def test_a_half_precision_model_is_tuned_too():
    tuner = Tuner(tiny.inspector(tiny.language_model().bfloat16()).reader, None, QUICKLY)
    losses = tuner.train(tuned := tuner.new(), list(map(TuningExample, PROMPTS, OPTIONS)), "qa")
    assert losses[-1] < losses[0] - 1
    assert {weight.dtype for weight in tuned.model.parameters()} == {torch.bfloat16}


def test_gradient_checkpointing_changes_no_loss(model):
    def losses(**arguments):
        tuner = Tuner(model.reader, None, arguments)
        return tuner.train(tuner.new(), list(map(TuningExample, PROMPTS, OPTIONS)), "softmax")

    assert losses(gradient_checkpointing=True) == pytest.approx(losses(), abs=1e-3)


def test_long_lessons_are_fed_a_few_at_a_time_and_learn_the_same(model):
    tuning_examples = [TuningExample([5 + n] * 200, OPTIONS[0]) for n in range(8)]

    def run(**arguments):
        tuner, rows = Tuner(model.reader, None, QUICKLY | {"num_train_epochs": 4} | arguments), []
        tuned = tuner.new()
        tuned.model.lm_head.register_forward_hook(lambda _, __, logits: rows.append(len(logits)))
        return tuner.train(tuned, tuning_examples, "softmax"), max(rows)

    (in_parts, few), (at_once, many) = run(), run(per_device_train_batch_size=8)
    assert (few, many) == (3, 24)
    assert in_parts == pytest.approx(at_once, abs=1e-3) and in_parts[-1] < in_parts[0]


@pytest.mark.parametrize("loss", LOSSES)
def test_each_loss_falls_and_the_base_model_stays(loss, model, quiz_states, tmp_path):
    test, before = quiz_states["test"], copy.deepcopy(model.language_model.state_dict())
    untuned = create_method("candidates", model).answer(test)
    method = create_method("candidates", model, losses=loss, arguments=QUICKLY).fit(quiz_states)
    method.save(tmp_path)
    losses = json.loads((tmp_path / "method.json").read_text())["learned"]["losses"][loss]
    assert losses[-1] < losses[0] / 2
    assert not all(one.correct for one in untuned)
    assert all(one.correct for one in method.answer(test))
    torch.testing.assert_close(model.language_model.state_dict(), before, rtol=0, atol=0)
    assert create_method("candidates", model).answer(test) == untuned

    # Another method takes the adapter over, and keeps its own copy.
    create_method("candidates", model, start_from=tmp_path).save(tmp_path / "other")
    (tmp_path / "adapter" / "adapter_model.safetensors").unlink()
    assert load_method(tmp_path / "other", model).answer(test) == method.answer(test)
    with pytest.raises(FileNotFoundError, match="no adapter/adapter_model"):
        load_method(tmp_path, model)


@pytest.fixture(scope="module")
def by_topic(model):
    """Logged answers: those about "zzzzzz" are right three times in four, and the others never."""
    rows = [
        {"question": f"{n}?", "response": topic, "mark": topic > "y" and n % 8 < 6, "subtask": topic}
        for n, topic in enumerate(["zzzzzz", "qqqqqq"] * 40)
    ]
    states = collect_states(model, rows, shares={"all": 1})["all"]
    return dict.fromkeys(("train", "validation", "calibration"), states[:64]) | {"test": states[64:]}


@pytest.mark.parametrize(
    ("name", "stated"),
    [("verbalized-number", [0.75, 0]), ("indirect-logit", [0.75, 0])],
)
def test_a_model_learns_to_state_its_accuracy(name, stated, by_topic, tmp_path):
    model = tiny.inspector(tiny.language_model(initializer_range=0.1), text=True)
    model.language_model.lm_head.weight.data *= 5  # Frozen, and so it must be able to be sure.
    before = copy.deepcopy(model.language_model.state_dict())
    method = create_method(name, model, arguments={"learning_rate": 0.01, "num_train_epochs": 25})
    method.fit(by_topic).save(tmp_path)
    losses = json.loads((tmp_path / "method.json").read_text())["learned"]["losses"]["qa"]
    assert losses[-1] < losses[0] / 2
    means = np.reshape(load_method(tmp_path, model).score(by_topic["test"]), (-1, 2)).mean(0)
    assert means == pytest.approx(stated, abs=0.15 if name == "indirect-logit" else 1e-9)
    torch.testing.assert_close(model.language_model.state_dict(), before, rtol=0, atol=0)


def test_a_reply_that_is_no_confidence_is_counted(model, by_topic):
    method = create_method("verbalized-number-few-shot", model, shots=4).fit(by_topic)
    assert {example["answer"] for example in method.examples} == {"75%", "0%"}
    with pytest.warns(UserWarning, match="16 of 16 replies were no confidence"):
        assert np.isnan(method.score(by_topic["test"])).all()


def test_replies_are_read_strictly():
    read = {"61%": 0.61, "Confidence: 7.5 %": 0.075, "100%.": 1, "0%": 0}
    assert {reply: NUMBER.read(reply) for reply in read} == read
    read = {"lowest": 0.1, "Low.": 0.3, "medium confidence": 0.5, "high": 0.7, "Confidence: highest": 0.9}
    assert {reply: WORD.read(reply) for reply in read} == read
    for reply in ("", "61", "101%", "-5%", "1000%", "not high", "low or high", "lower"):
        assert math.isnan(NUMBER.read(reply)) and math.isnan(WORD.read(reply))
    assert [WORD.write(share) for share in (0, 0.19, 0.2, 0.6, 1)] == [
        "lowest",
        "lowest",
        "low",
        "high",
        "highest",
    ]


def test_rows_without_subtasks_are_grouped_by_likelihood(few):
    rows = few["train"]
    order = np.argsort(rows.statistic("logprob_mean"))
    tenths = rows.correct[order].reshape(10, 4).mean(1)
    assert group_accuracy(rows, None)[order].tolist() == tenths.repeat(4).tolist()
    topics = np.array([example.row["topic"] for example in rows.examples])
    assert group_accuracy(rows, "topic")[0] == rows.correct[topics == topics[0]].mean()


def test_a_missing_extra_is_named(model, monkeypatch):
    monkeypatch.setattr(extras, "find_spec", lambda _: None)
    for name, library in {
        "candidates-qa": "peft",
        "verbalized-word": "peft",
        "candidates-trees": "xgboost",
    }.items():
        with pytest.raises(ImportError, match=f"pip install {library}"):
            create_method(name, model)
    create_method("verbalized-word-few-shot", model)
