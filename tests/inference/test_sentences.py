"""A probe for sentences, on every route."""

import json
from dataclasses import asdict

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from transformers import pipeline

from i2_hf import ConfidenceStreamer, InternalInspectorForCausalLM, calibrate, collect_states
from i2_hf.errors import DataError, GuaranteeError
from tests import tiny

pytestmark = pytest.mark.filterwarnings(
    "ignore:These inputs are unlike", "ignore:This prompt was not written"
)
CHAT = [{"role": "user", "content": "Fgh jkf. Hjk ghj.\n\nWhy?"}]
PIECES = ["Cde fg. ", "你好。", "\n1. Hi", "😀", "\n\n", "Dr. X paid $3.50! ", "z" * 30, " "]


@pytest.fixture
def model(sentence_probe_folder):
    return InternalInspectorForCausalLM.from_pretrained(sentence_probe_folder)


def same(found, expected):
    found, expected = ([s if isinstance(s, dict) else asdict(s) for s in own] for own in (found, expected))
    return found == [own | {"confidence": pytest.approx(own["confidence"], abs=1e-4)} for own in expected]


def forced(model, text):
    inputs = model.tokenizer.apply_chat_template(CHAT, add_generation_prompt=True, return_tensors="pt")
    tokens = [*model.tokenizer.encode(text), tiny.EOS]
    return inputs, tiny.force(tokens, prompt_length=inputs["input_ids"].shape[1])


def test_span_labels_teach_which_sentence_is_bad(model):
    rows = tiny.rag_rows(12, start=500)
    for row, answer in zip(
        rows, model.inspect(tiny.rag_questions(rows), [r["response"] for r in rows]), strict=True
    ):
        bad = [(span["start"], span["end"]) for span in row["labels"]]
        assert [(s.start, s.end) for s in answer.sentences if s.flagged] == bad
        assert (answer.confidence < 0.5) == bool(bad)
        assert answer.confidence <= min(sentence.confidence for sentence in answer.sentences)
    assert model.config.training["target"] == "support"
    assert model.config.training["writers"] == ["another-model"]


def test_marks_on_whole_answers_teach_it_too_but_certify_nothing(tmp_path):
    def marked(rows):
        return [
            {**asked, "response": r["response"], "correct": not r["labels"]}
            for asked, r in zip(tiny.rag_questions(rows), rows, strict=True)
        ]

    model, unseen = tiny.inspector(text=True), tiny.rag_rows(20, start=500)
    states = collect_states(model, marked(tiny.rag_rows(80)), task="long-answer")
    with pytest.raises(GuaranteeError, match="which part is bad"):
        tiny.trainer(model, states, tmp_path, learning_rate=0.02, max_risk=0.5).train()
    for row, answer in zip(
        unseen, model.inspect(tiny.rag_questions(unseen), [r["response"] for r in unseen]), strict=True
    ):
        if row["labels"]:
            assert min(answer.sentences, key=lambda s: s.confidence).start == row["labels"][0]["start"]


@settings(max_examples=8)
@given(text=st.lists(st.sampled_from(PIECES), min_size=1, max_size=12).map("".join))
def test_every_route_gives_the_same_sentences_in_one_pass(sentence_probe_folder, text):
    model, text = InternalInspectorForCausalLM.from_pretrained(sentence_probe_folder), "A" + text
    [expected], streamer = model.inspect(CHAT, text), ConfidenceStreamer()
    assert [text[s.start : s.end] for s in expected.sentences] == [s.text for s in expected.sentences]

    (inputs, force), passes = forced(model, text), tiny.count_passes(model)
    output = model.generate(**inputs, **force, streamer=streamer)
    pieces = list(streamer)
    assert {ids.shape[1] for ids in passes[1:]} == {1}
    assert "".join(new for new, _ in pieces) == text.strip()
    assert same(output.sentences[0], expected.sentences)
    assert same([s for piece in pieces for s in piece.sentences], expected.sentences)
    assert [pieces[-1][1], output.confidence.item()] == pytest.approx([expected.confidence] * 2, abs=1e-4)

    marks = torch.arange(output.sequences.shape[1] - 1)[None] >= inputs["input_ids"].shape[1]
    assert same(model(output.sequences[:, :-1], answer_mask=marks).sentences[0], expected.sentences)


def test_the_pipeline_gives_offsets_into_the_text_that_it_shows(model):
    text, pipe = " Cd ef. 你好。\nGh", pipeline("text-generation", model=model, tokenizer=model.tokenizer)
    [record] = pipe(CHAT, **forced(model, text)[1])
    assert same(record["sentences"], model.inspect(CHAT, text)[0].sentences)
    assert json.loads(json.dumps(record)) == record and record["target"] == "support"
    for [record] in pipe(
        ["Context: Cd", "Context: Efg hi"], batch_size=2, min_new_tokens=5, max_new_tokens=5
    ):
        [sentence] = record["sentences"]
        assert record["generated_text"][sentence["start"] :] == sentence["text"]


def test_a_sentence_comes_as_soon_as_the_next_word_shows_that_it_has_ended(model):
    (inputs, force), streamer = forced(model, "Cd ef. Gh ij kl mn."), ConfidenceStreamer()
    running = model.generate(**inputs, **force, streamer=streamer, token_confidence=True).token_confidence
    pieces = list(streamer)
    assert [(n, s.text) for n, piece in enumerate(pieces) for s in piece.sentences] == [
        (9, "Cd ef."),
        (19, "Gh ij kl mn."),
    ]
    assert [confidence for _, confidence in pieces] == pytest.approx(running[0].tolist(), abs=1e-4)


def test_a_written_answer_has_the_sentences_of_its_text(model):
    [answer] = model.answer(CHAT, max_new_tokens=40)
    assert same(answer.sentences, model.inspect(CHAT, answer.text)[0].sentences)
    [empty] = model.inspect(CHAT, " ")
    assert (empty.confidence, empty.sentences) == (0, [])


def test_passages_that_are_too_long_are_refused(model):
    with pytest.raises(DataError, match=r"context holds 512\. Shorten its passages"):
        model.inspect({"question": "Why?", "context": "c" * 600}, "Cd.")


def test_a_certified_threshold_decides_the_flags(model):
    rows = tiny.rag_rows(120, start=700)
    careful = calibrate(model, rows, max_risk=0.2)
    assert (careful.config.abstention["rows"], careful.config.abstention["sentences"]) == (60, True)
    answers = careful.inspect(tiny.rag_questions(rows), [row["response"] for row in rows])
    missed = [bool(row["labels"]) and not answer.abstained for row, answer in zip(rows, answers, strict=True)]
    assert 0 < np.mean(missed) < 0.2


def test_score_writes_sentences(cli, jsonl, model, sentence_probe_folder, tmp_path):
    rows = tiny.rag_rows(4, start=500)
    cli("score", "--probe", sentence_probe_folder, "--data", jsonl(rows), "--out", tmp_path / "out.jsonl")
    answers = model.inspect(tiny.rag_questions(rows), [row["response"] for row in rows])
    for line, answer in zip((tmp_path / "out.jsonl").read_text().splitlines(), answers, strict=True):
        assert same(json.loads(line)["sentences"], answer.sentences)
