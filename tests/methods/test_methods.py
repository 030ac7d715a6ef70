import copy
import json
import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.special import logit
from scipy.stats import entropy
from sklearn.metrics import roc_auc_score

from i2_hf import InternalInspectorForCausalLM, collect_states, compare, methods
from i2_hf.labeling.graders.entailment import Entailment
from i2_hf.methods import METHODS, Method, Prediction, create_method, load_method, register_method
from i2_hf.methods.ccs import ContrastConsistentSearch
from i2_hf.methods.consistency import Sample, sample_answers
from i2_hf.methods.passes import builder_of
from tests import tiny


def plain_logits(model, rows, index):
    """(answer tokens, vocabulary), from one pass of the bare model."""
    row = rows.rows[index]
    prompt = builder_of(model, rows).request(row.example).prompt
    return model.language_model(torch.tensor([prompt + row.completion.content])).logits[
        0, len(prompt) - 1 : -1
    ]


def options_for(name, nli_folder, translator_folder):
    options = {}
    if name.startswith(("pa", "sa", "pro", "ind")) or name.endswith(
        ("number", "word", "qa", "max", "gin", "combo")
    ):
        options["arguments"] = {"num_train_epochs": 1}
    if name == "semantic-entropy":
        options |= {"samples": 3, "nli_model": nli_folder("contradiction")}
    if name.endswith(("paraphrases", "combo")):
        options |= {"translators": translator_folder, "beams": 2}
    if name.endswith(("retrieval", "combo")):
        options["corpus"] = ["An item is a thing.", "Nothing to see."]
    return options


def test_the_entailment_model_ranks_by_the_weakest_sentence_and_needs_passages(
    base_folder, few, nli_folder, tmp_path
):
    model = InternalInspectorForCausalLM.from_base_model(base_folder)
    states = collect_states(model, tiny.rag_rows(60))
    method = create_method("entailment", model, nli_model=nli_folder()).fit(states)
    row = states["test"].rows[0]
    pairs = [(row.example.context, part.text) for part in row.completion.parts]
    weakest, *others = sorted(Entailment(method.options["nli_model"]).support(pairs))
    assert logit(others[0]) - logit(weakest) > 0.002
    assert method.answer(states["test"][:1])[0].rank == pytest.approx(logit(weakest), abs=1e-3)
    method.save(tmp_path)
    assert load_method(tmp_path, model).score(states["test"]) == method.score(states["test"])
    with pytest.raises(ValueError, match="needs a passage"):
        method.answer(few["test"])


@pytest.mark.filterwarnings("ignore:verbalized.* replies were no confidence")
@pytest.mark.parametrize("name", [name for name in METHODS if name != "entailment"])
def test_every_method_fits_answers_saves_and_loads(
    name, model, few, quiz_states, nli_folder, translator_folder, tmp_path
):
    method = create_method(name, model, **options_for(name, nli_folder, translator_folder))
    splits = quiz_states if method.changes_answer else few
    test = splits["test"][:6]
    if method.needs_labels:
        with pytest.raises(ValueError, match="not fitted"):
            method.answer(test)
    else:
        assert len(method.answer(test)) == 6
    before = copy.deepcopy([model.state_dict(), model.language_model.state_dict()])

    def same(predictions):
        return pytest.approx([one.confidence for one in predictions], abs=1e-4, nan_ok=True)

    found = method.fit({name: rows for name, rows in splits.items() if name != "test"}).answer(test)
    scores = [one.confidence for one in found]
    if not name.startswith("verbalized"):  # A random model's replies are no confidence.
        assert all(0 <= score <= 1 for score in scores)
        assert len(set(scores)) > 1 or name in ("agreement", "constant", "candidates-trees")
    assert scores[3:4] == same(method.answer(test[3:4]))
    torch.testing.assert_close(
        [model.state_dict(), model.language_model.state_dict()], before, rtol=0, atol=0
    )
    if method.changes_answer:
        with pytest.raises(ValueError, match="its own answers"):
            method.score(test)
    else:
        assert [one.text for one in found] == [row.text for row in test.rows]
        assert method.score([{"question": "Why?", "response": ""}]) == [0]

    method.save(tmp_path)
    assert not [file for file in tmp_path.rglob("*") if file.suffix in (".bin", ".pt", ".pkl")]
    unlabelled = [{k: v for k, v in row.example.row.items() if k != "answer"} for row in test.rows]
    assert scores == same(load_method(tmp_path, model).answer(unlabelled))


def test_the_free_methods_read_the_models_own_distribution(model, few):
    test = few["test"]
    logprobs = plain_logits(model, test, 0).log_softmax(-1)
    chosen = logprobs[range(len(logprobs)), test.rows[0].completion.content]
    expected = {
        "logprob": chosen.sum(),
        "mean-logprob": chosen.mean(),
        "entropy": (logprobs.exp() * logprobs).sum(-1).mean(),
    }
    for name, value in expected.items():
        assert create_method(name, model).rank(test)[0] == pytest.approx(value.item(), abs=1e-4)
    for name, value in {"raw-probability": chosen.sum(), "answer-logit": chosen.mean()}.items():
        assert create_method(name, model).score(test)[0] == pytest.approx(value.exp().item(), rel=1e-3)
    accuracy = few["train"].without_empty_answers().correct.mean()
    assert set(create_method("constant", model).fit(few).score(test)) - {0} == {accuracy}


def test_temperature_scaling_sharpens_a_model_that_is_too_unsure(model, few):
    method, test = create_method("temperature", model).fit(few), few["test"]
    temperature = method.temperatures["tokens"]
    tempered = (plain_logits(model, test, 1) / temperature).softmax(-1).amax(-1).prod()
    assert temperature < 1
    assert method.score(test)[1] == pytest.approx(tempered.item(), rel=1e-3)


def test_temperature_scaling_normalises_over_the_options(model):
    rows = [
        {"question": tiny.question(n), "choices": ["Cd", "Mlk"], "answer": "AB"[n % 2]} for n in range(40)
    ]
    states = collect_states(model, rows)
    method, test = create_method("temperature", model).fit(states), states["test"]
    question = test.rows[0].example.question
    per_character = [
        tiny.features_seen(model, lambda c=c: model.score(question, c)).statistic("logprob_sum").item()
        / len(c)
        for c in ("Cd", "Mlk")
    ]
    margin = abs(per_character[0] - per_character[1]) / method.temperatures["options"]
    assert method.score(test)[0] == pytest.approx(1 / (1 + math.exp(-margin)), abs=1e-4)


def test_self_evaluation_weighs_true_against_false_after_three_training_examples(model, few):
    method, row = create_method("self-evaluation", model).fit(few), few["test"].rows[0]
    examples = method.examples
    assert [example["answer"] for example in examples] == ["False", "True", "False"]
    chat = [{"role": "system", "content": "Answer with True or False."}]
    for example in examples:
        assert any(own.example.question in example["question"] for own in few["train"].rows)
        chat += [
            {"role": "user", "content": example["question"]},
            {"role": "assistant", "content": example["answer"]},
        ]
    claim = f"Question: {row.example.question}\nProposed answer: {row.text}\n"
    claim += "Is the proposed answer true or false?"
    prompt = model.tokenizer.apply_chat_template(
        [*chat, {"role": "user", "content": claim}], add_generation_prompt=True
    )

    def logprob(word):
        ids = model.tokenizer.encode(word)
        logits = model.language_model(torch.tensor([prompt["input_ids"] + ids])).logits[0, -len(ids) - 1 : -1]
        return logits.log_softmax(-1)[range(len(ids)), ids].sum().item()

    assert method.rank(few["test"][:1])[0] == pytest.approx(logprob("True") - logprob("False"), abs=1e-3)


@pytest.mark.parametrize("direction", [1, -1])
def test_ccs_finds_a_planted_direction_and_takes_its_sign_from_the_training_rows(
    model, states, direction, monkeypatch
):
    def planted(_, rows):
        truth = direction * torch.tensor(2.0 * rows.correct - 1).float()[:, None]
        pairs = 0.3 * torch.randn(len(rows), 2, 2, 8, generator=torch.Generator().manual_seed(len(rows)))
        pairs[:, 0, 1, :4] += truth + 50  # The offset tells the two words apart, and must not count.
        pairs[:, 1, 1, :4] -= truth
        return pairs

    monkeypatch.setattr(ContrastConsistentSearch, "_pairs", planted)
    scores = create_method("ccs", model).fit(states).score(states["test"])
    assert roc_auc_score(states["test"].correct, scores) == 1


def test_agreement_and_semantic_entropy_by_hand(model, few, nli_folder):
    row = replace(few["test"].rows[0], text="red wine")
    samples = [("Red wine.", -1.0), ("wine", -1.0), ("beer", -2.0), ("beer", -2.0)]
    drawn = sample_answers(builder_of(model, few["test"]), row.example, 4)
    assert len({sample.text for sample in drawn}) > 1
    samples = [Sample(*sample) for sample in samples]

    assert create_method("agreement", model).consistency(row, samples) == pytest.approx((1 + 2 / 3) / 4)
    apart, alike = (
        create_method("semantic-entropy", model, nli_model=nli_folder(label))
        for label in ("contradiction", "entailment")
    )
    assert apart.consistency(row, samples) == pytest.approx(-entropy([1, 1, 2 / math.e]))
    assert alike.consistency(row, samples) == 0


def test_semantic_entropy_asks_its_nli_model_in_batches(model, few, nli_folder, monkeypatch):
    batches = []

    def by_first_letter(_, pairs):
        batches.append(len(pairs))
        return [premise.split()[-1][0] == hypothesis.split()[-1][0] for premise, hypothesis in pairs]

    monkeypatch.setattr(Entailment, "entails", by_first_letter)
    samples = [Sample(text, 0.0) for text in ("beer", "wine", "bock", "water", "bitter")]
    method = create_method("semantic-entropy", model, nli_model=nli_folder("entailment"))
    assert method.consistency(few["test"].rows[0], samples) == pytest.approx(-entropy([3, 2]))
    assert batches == [4, 2, 1, 1]


def test_a_saved_method_is_checked(model, few, tmp_path):
    with pytest.raises(FileNotFoundError, match="no saved method"):
        load_method(tmp_path, model)
    create_method("logprob", model).fit(few).save(tmp_path)
    with pytest.raises(ValueError, match="made for"):
        load_method(tmp_path, tiny.inspector(tiny.language_model(num_hidden_layers=2)))
    for record, message in (
        ({"format_version": 2}, "Upgrade"),
        ({"format_version": 1}, "damaged"),
        (3, "damaged"),
    ):
        (tmp_path / "method.json").write_text(json.dumps(record))
        with pytest.raises(ValueError, match=message):
            load_method(tmp_path, model)


class Brevity(Method):
    """Short answers are right more often."""

    def __init__(self, model, power=1):
        super().__init__(model)
        self.power = power

    def fit(self, states):
        self.lengths = np.array([len(row.text) for row in states["train"].rows])
        return self

    def answer(self, data, **reading):
        rows = self.answered(data, **reading).rows
        return [
            Prediction(r.text, np.mean(self.lengths >= len(r.text)) ** self.power, r.correct) for r in rows
        ]


def test_a_registered_method_is_created_saved_loaded_and_compared(model, few, tmp_path, monkeypatch):
    monkeypatch.setattr(methods, "_BUILDERS", dict(methods._BUILDERS))
    register_method("brevity", Brevity)
    method = create_method("brevity", model, power=2).fit(few)
    method.save(tmp_path)
    assert load_method(tmp_path, model).score(few["test"]) == method.score(few["test"])
    assert compare(model, tiny.questions(), methods="brevity")["methods"]["brevity"]["auroc"] is not None


@pytest.mark.parametrize(
    ("name", "cls", "message"),
    [("probe", Brevity, "built in"), ("a,b", Brevity, "one word"), ("mine", dict, "subclass")],
)
def test_a_bad_registration_is_refused(name, cls, message):
    with pytest.raises(ValueError, match=message):
        register_method(name, cls)


def test_saving_over_a_method_removes_its_files_and_keeps_the_users(model, few, tmp_path):
    create_method("no-states", model).fit(few).save(tmp_path)
    (tmp_path / "notes.txt").touch()
    create_method("logprob", model).fit(few).save(tmp_path)
    assert {file.name for file in tmp_path.iterdir()} == {"method.json", "notes.txt"}
