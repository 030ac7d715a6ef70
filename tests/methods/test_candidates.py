import json
import math
import re

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax

from i2_hf import collect_states, compare
from i2_hf.methods import create_method
from i2_hf.methods.candidates.paraphrases import Paraphraser
from i2_hf.methods.candidates.retrieval import opening
from i2_hf.methods.candidates.scoring import CandidateSet, fit_temperature
from i2_hf.methods.candidates.trees import Trees
from tests import tiny


def whole_answer(model, user_turn, text, system="Answer in a few words."):
    chat = [{"role": "system", "content": system}, {"role": "user", "content": user_turn}]
    prompt = model.tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]
    return tiny.plain_logprob(model.language_model, prompt, [*model.tokenizer.encode(text), tiny.EOS])


def probabilities(prediction):
    return {candidate.text: candidate.probability for candidate in prediction.candidates}


def test_probabilities_are_normalised_over_the_choices(model):
    [found] = create_method("candidates", model).answer(
        [{"question": "Why?", "choices": ["cd", "Ce", "Mlk"]}]
    )
    expected = softmax([whole_answer(model, "Why?", text) for text in ("Cd", "Ce", "Mlk")])
    assert probabilities(found) == pytest.approx(
        dict(zip(("cd", "Ce", "Mlk"), expected, strict=True)), rel=1e-3
    )
    assert (found.text, found.confidence, None) == found.candidates[0]
    assert found.confidence == pytest.approx(expected.max(), rel=1e-3)


def test_a_model_that_is_asked_for_letters_scores_the_listed_texts():
    model = tiny.inspector(text=True, prompt={"choose_by": "letter"})
    [found] = create_method("candidates", model).answer([{"question": "Why?", "choices": ["Cd", "Ce"]}])
    system = "Answer with the text of the best option."
    expected = softmax([whole_answer(model, "Why?\nA. Cd\nB. Ce", text, system) for text in ("Cd", "Ce")])
    assert probabilities(found)["Cd"] == pytest.approx(expected[0], rel=1e-3)


def test_yes_or_no_are_candidates_and_an_open_question_has_none(model):
    method = create_method("candidates", model)
    [found] = method.answer([{"question": "Is it?", "answer": "no"}], task="yes-no")
    assert {one.text: one.correct for one in found.candidates} == {"Yes": False, "No": True}
    with pytest.raises(ValueError, match="row 1 has no candidates"):
        method.answer([{"question": "Why?"}])


def test_the_spans_are_the_five_likeliest_of_whole_words(model):
    passage = "cd ef, gh cd m. ij (kl) d"
    [found] = create_method("candidates", model).answer(
        [{"question": "Who?", "context": passage}], task="extractive"
    )
    starts, ends = (
        [m.start() for m in re.finditer(edge, passage)] for edge in (r"\b\w", r"(?<=\w)\b|(?<=\))")
    )
    spans = {passage[start:end] for start in starts for end in ends if 0 < end - start < 20}
    system = "Answer in a few words, copied from the passage."
    scores = {span: whole_answer(model, f"{passage}\n\nQuestion: Who?", span, system) for span in spans}
    best = sorted(scores, key=scores.get, reverse=True)[:5]
    assert list(probabilities(found)) == best
    assert list(probabilities(found).values()) == pytest.approx(softmax([scores[s] for s in best]), rel=1e-3)


@given(passage=st.text("ab 東京é.-\n$5", min_size=1, max_size=12).filter(str.strip))
def test_every_span_is_in_its_passage(model, passage):
    [found] = create_method("candidates", model).answer(
        [{"question": "Who?", "context": passage}], task="extractive"
    )
    assert 1 <= len(found.candidates) <= 5
    assert all(text in passage for text in probabilities(found))
    assert sum(probabilities(found).values()) == pytest.approx(1)


def test_tuning_on_spans_teaches_the_reference(model):
    rows = [{"question": tiny.question(n), "context": "cd ef mlk gh", "answer": "mlk"} for n in range(30)]
    states = collect_states(
        model, rows, task="extractive", grader=lambda answer, right: answer in right or answer < "d"
    )
    method = create_method(
        "candidates-margin", model, arguments={"learning_rate": 0.02, "num_train_epochs": 8}
    )
    assert {one.text for one in method.fit(states).answer(states["test"])} == {"mlk"}


def test_the_temperature_by_hand():
    # The first is right three times in four, so its lead of 2 should give odds of 3.
    slates = [
        CandidateSet("", ["a", "b"], [right, not right], [[-1], [-3]]) for right in (True, True, True, False)
    ]
    assert fit_temperature(slates) == pytest.approx(2 / math.log(3), rel=1e-3)


@pytest.mark.parametrize("temperature", [0.5, 1, 2, 100])
def test_a_temperature_keeps_the_answer_whatever_the_number_of_wordings(temperature):
    # One wording of 0.8 against four of 0.05: odds of 4.
    slate = CandidateSet("", ["a", "b"], [True, False], [[math.log(0.8)], [math.log(0.05)] * 4])
    first, second = np.exp(slate.logprobs(temperature))
    assert first / second == pytest.approx(4 ** (1 / temperature))


def test_the_trees_features_by_hand_and_what_they_learn(model):
    trees, slate = (
        Trees(model.tokenizer),
        CandidateSet("cdef", ["g", "hij"], [True, False], [[0], [math.log(3)]]),
    )
    ids = model.tokenizer.encode("cdef")
    perplexity = math.exp(-tiny.plain_logprob(model.language_model, ids[:1], ids[1:]) / 3)
    entropy = 0.25 * math.log(4) + 0.75 * math.log(4 / 3)
    expected = [[math.log(0.25), entropy, perplexity, 4, 1], [math.log(0.75), entropy, perplexity, 4, 3]]
    assert trees.features(model.reader, [slate]) == pytest.approx(np.array(expected), rel=1e-3)
    trees.fit(model.reader, [slate] * 50, [slate] * 5)
    assert trees.predict(model.reader, [slate])[0] == pytest.approx([1, 0], abs=0.05)


def test_paraphrases_share_one_softmax_and_a_rivals_wording_is_dropped(model, monkeypatch):
    ways = [{"Cd": ["1", "2"], "Ef": ["3", "3"]}, {"1": ["Cd", "Gh"], "2": ["ef", "Gh"], "3": ["Ef", ""]}]
    monkeypatch.setattr(Paraphraser, "_translate", lambda _, texts, way: ways[way])
    [found] = create_method("candidates-paraphrases", model).answer(
        [{"question": "Why?", "choices": ["Cd", "Ef"]}]
    )
    cd, gh, ef = softmax([whole_answer(model, "Why?", text) for text in ("Cd", "Gh", "Ef")])
    assert probabilities(found) == pytest.approx({"Cd": cd + gh, "Ef": ef}, rel=1e-3)


@pytest.mark.real_model
def test_a_real_translator_rewords():
    [wordings] = Paraphraser("google/flan-t5-small", 3, torch.device("cpu"))(["a big house"]).values()
    assert "a big house" not in wordings
    assert any("house" in wording.lower() for wording in wordings)


def test_retrieval_adds_the_opening_of_the_nearest_document(model):
    corpus = [
        "Cats purr.",
        "Owls\n\nOwls hunt. J. Doe saw one, e.g. at night. They hoot! They sleep.\n\nMore.",
    ]
    added = "Owls hunt. J. Doe saw one, e.g. at night. They hoot!"
    assert opening(corpus[1]) == added
    asked = [{"question": question, "choices": ["Cd", "Ce"]} for question in ("Do owls fly?", "Do eels?")]
    plain = create_method("candidates", model).answer([asked[0] | {"context": added}, asked[1]])
    assert create_method("candidates-retrieval", model, corpus=corpus).answer(asked) == plain
    with pytest.raises(ValueError, match="--corpus"):
        create_method("candidates-retrieval", model).answer(asked)


def test_combo_is_its_parts(model, quiz_states, translator_folder):
    given = {"translators": translator_folder, "beams": 2, "corpus": ["An item is a thing."]}
    parts = {"losses": ["qa", "margin"], "calibration": "temperature"}
    combo, composed = (
        create_method(name, model, **options).fit(quiz_states).answer(quiz_states["test"])
        for name, options in (("candidates-combo", given), ("candidates", given | parts))
    )
    assert combo == composed


def test_compare_reports_a_methods_own_accuracy_and_its_unread_replies(model):
    options = {"candidates-qa": {"arguments": {"learning_rate": 0.02, "num_train_epochs": 8}}}
    results = compare(model, tiny.quiz(), methods=[*options, "verbalized-word-few-shot"], options=options)
    tuned, own, worded = map(results["methods"].get, (*options, "logprob", "verbalized-word-few-shot"))
    assert (tuned["changes_answer"], tuned["answer_accuracy"]) == (True, 1)
    assert (own["changes_answer"], own["answer_accuracy"]) == (False, results["answer_accuracy"])
    assert results["answer_accuracy"] < 1 and tuned["candidate_ece"] < 0.2
    assert tuned["cost"]["extra_tokens_per_answer"] > 0
    assert (worded["unreadable"], worded["brier"]) == (results["n"], None)
    json.dumps(results, allow_nan=False)


def test_the_command(cli, base_folder, translator_folder, jsonl):
    command = ["compare", "--model", base_folder, "--data", jsonl(tiny.quiz())]
    corpus = ["--corpus", jsonl([{"text": "An item is a thing."}], "corpus.jsonl")]
    methods = ["--methods", "candidates-combo", "verbalized-word-few-shot"]
    out = cli(*command, *methods, *corpus, "--translator", translator_folder).out
    assert out.index("logprob") < out.index("pick their own answers") < out.index("candidates-combo")
    assert "15 replies were no confidence" in out
    assert "--corpus is for" in cli(*command, *corpus, status=1).err
    assert "needs documents" in cli(*command, *methods, status=1).err
