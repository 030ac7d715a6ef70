"""A probe for chat scores an answer as a whole, and each of its sentences too."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

from i2_hf import ConfidenceStreamer, InternalInspectorForCausalLM, calibrate, collect_states, compare
from i2_hf.methods import create_method
from i2_hf.serving.settings import GateSettings
from tests import tiny
from tests.inference.test_sentences import CHAT, PIECES, forced, same
from tests.serving.harness import model_writes, serving

SETTINGS = {"sentences": True, "whole_answers": True}
pytestmark = pytest.mark.filterwarnings("ignore::i2_hf.errors.DriftWarning")


def paragraphs(count, start=0):
    return [
        {"question": row["source_info"]["question"], "response": row["response"], "labels": row["labels"]}
        for row in tiny.rag_rows(count, start)
    ]


@pytest.fixture(scope="module")
def folder(base_folder, tmp_path_factory):
    model, folder = (
        InternalInspectorForCausalLM.from_base_model(base_folder, **SETTINGS),
        tmp_path_factory.mktemp("c"),
    )
    short, long = (
        collect_states(model, tiny.questions(), max_new_tokens=6),
        collect_states(model, paragraphs(120, 2000)),
    )
    states = {name: short[name] + long[name] for name in short}
    tiny.trainer(model, states, folder / "run", learning_rate=0.02, num_train_epochs=4, stack_folds=4).train()
    model.save_pretrained(folder / "probe")
    return folder / "probe"


@pytest.fixture
def model(folder):
    return InternalInspectorForCausalLM.from_pretrained(folder)


def test_false_sentences_get_less_confidence(model):
    rows = [row for row in paragraphs(60, 5000) if row["labels"]]
    answers = model.inspect([row["question"] for row in rows], [row["response"] for row in rows])
    later = [sentence for answer in answers for sentence in answer.sentences[1:]]
    assert roc_auc_score([one.text[0] not in "XYZ" for one in later], [one.confidence for one in later]) > 0.8
    assert {answer.target for answer in answers} == {"truth"}


def test_an_answer_of_one_sentence_has_one_number_also_after_calibration(model):
    for probe in (model, calibrate(model, tiny.questions(100, 3000))):
        [answer] = probe.inspect("Why?", "Cd efg.")
        assert [sentence.confidence for sentence in answer.sentences] == pytest.approx([answer.confidence])


@settings(max_examples=6)
@given(text=st.lists(st.sampled_from(PIECES), min_size=1, max_size=8).map("".join))
def test_a_stream_gives_the_numbers_of_one_pass(folder, text):
    model, text = InternalInspectorForCausalLM.from_pretrained(folder), "A" + text
    [expected], streamer, (inputs, force) = (
        model.inspect(CHAT, text),
        ConfidenceStreamer(),
        forced(model, text),
    )
    output = model.generate(**inputs, **force, streamer=streamer, token_confidence=True)
    pieces = list(streamer)
    assert same([sentence for piece in pieces for sentence in piece.sentences], expected.sentences)
    assert [pieces[-1][1], output.confidence.item()] == pytest.approx([expected.confidence] * 2, abs=1e-4)
    assert pieces[0][1] == pytest.approx(output.token_confidence[0, 0].item(), abs=1e-4)


@pytest.mark.parametrize(
    ("rows", "by_sentence"),
    [(lambda: tiny.questions(300, 3000), False), (lambda: paragraphs(200, 6000), True)],
)
def test_a_threshold_is_for_what_the_rows_have_labels_of(model, rows, by_sentence):
    careful = calibrate(model, rows(), max_risk=0.5)
    threshold = careful.config.abstention
    assert threshold["sentences"] == by_sentence
    for answer in careful.inspect(["Why?"] * 3, ["Cd.", "Ml. Xyz xzx.", "Fgh jkf. Hjk ghj."]):
        flagged = any(sentence.flagged for sentence in answer.sentences)
        assert answer.abstained == (flagged if by_sentence else answer.confidence <= threshold["confidence"])


def test_without_labelled_sentences_it_gives_them_none_and_refuses_a_long_answer(tmp_path):
    model = tiny.inspector(text=True, **SETTINGS)
    tiny.trainer(model, collect_states(model, tiny.questions(), max_new_tokens=6), tmp_path).train()
    short, long = model.inspect(["Why?"] * 2, ["Cd. Ef.", "Cd ef. " * 20])
    assert short.sentences is None and 0 < short.confidence < 1
    assert long.confidence is None and [caveat.code for caveat in long.warnings] == ["too_long"]


def test_it_serves_wherever_a_probe_for_whole_answers_does(model, trained):
    rows = tiny.questions(120, 3000)
    results = compare(trained, rows, methods=["logprob"], probes=[model])
    assert results["methods"]["probe 1"]["auroc"] > 0.5
    states = collect_states(model, rows)
    method = create_method("probe", model).fit(states)
    assert not method.inspector.config.sentences
    assert len(method.score(states["test"])) == len(states["test"])


def test_the_gate_holds_a_doubted_answer_whose_sentences_pass(model):
    """The probe doubts an answer by its length alone."""

    def by_length(_, inputs, output):
        output.logits.copy_(4.0 - 8 * (inputs[0].statistic("length") > 12))

    model.config.calibration = None
    model.probe.register_forward_hook(by_length)
    with serving(model, gate=GateSettings("message", "No.")) as client:
        for text, sent in (("Cd. Ef.", "Cd. Ef."), ("Cd efg. Hij kl. Mm.", "No.")):
            with model_writes(model, text):
                assert client.choice(max_tokens=30)["message"]["content"] == sent
