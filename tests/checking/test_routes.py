"""A checker gives one confidence by every route, and loads its writer only to write."""

import json
import shutil
from threading import Thread

import pytest
import torch
from transformers import pipeline

from i2_hf import ConfidenceStreamer, InternalInspectorForCausalLM, calibrate, compare, evaluate_probe
from i2_hf.errors import ContextError, FormatError
from tests import tiny

ROWS = tiny.rag_rows(60, start=500)
ASKED = {"question": "What is it?", "context": "Fgh khh. Gkk fkh."}
TEXT = "Fgh khh. Xyz zzx. Gkk fkh."
CHAT = [{"role": "user", "content": "Fgh khh. Gkk fkh.\n\nQuestion: What is it?"}]


def confidences(sentences):
    return [sentence.confidence for sentence in sentences]


def test_it_flags_the_unsupported_sentence_without_loading_a_writer(checker):
    [answer] = checker.inspect(ASKED, TEXT)
    assert [(s.text, s.flagged) for s in answer.sentences] == [
        ("Fgh khh.", False),
        ("Xyz zzx.", True),
        ("Gkk fkh.", False),
    ]
    assert answer.confidence <= min(confidences(answer.sentences))
    assert (answer.target, answer.warnings, answer.logprob) == ("support", (), None)
    assert checker.score([ASKED] * 2, [TEXT, "Fgh khh."])[0] == answer.confidence
    assert "reader" not in vars(checker)


def test_without_a_passage_there_is_no_number(checker):
    with pytest.warns(UserWarning, match="no passage"):
        [answer] = checker.inspect("What is it?", TEXT)
    assert (answer.confidence, answer.sentences) == (None, [])


def test_thinking_and_markup_are_not_checked(checker):
    [answer] = checker.inspect(ASKED, "<think>Xyz zzx.</think>Fgh khh.\n---\n")
    assert [sentence.text for sentence in answer.sentences] == ["Fgh khh."]
    assert checker.score(ASKED, "") == [0]


def test_a_greeting_does_not_lower_the_confidence(checker):
    plain, polite, rude = checker.inspect([ASKED] * 3, ["Fgh khh.", "Fgh khh. Thank you!", "Hello, xyz zzx."])
    assert polite.confidence == pytest.approx(plain.confidence, abs=0.02)
    assert rude.sentences[0].confidence < 0.9 < polite.sentences[1].confidence


def test_long_evidence_is_read_in_windows_and_past_the_limit_refused(checker):
    long = ASKED | {"context": "Fgh khh. Gkk fkh. " * 30}
    windows = checker.checker.reader.split(long["context"])
    [whole], *parts = (
        checker.inspect(ASKED | {"context": text}, "Xyz.") for text in [long["context"], *windows]
    )
    assert len(windows) > 5
    assert whole.confidence == pytest.approx(max(part.confidence for [part] in parts), abs=1e-4)
    with pytest.raises(ContextError, match="32,768"):
        checker.inspect(ASKED | {"context": "Fgh khh. " * 4000}, TEXT)


def test_its_own_answer_gets_the_number_of_a_supplied_one(checker):
    with pytest.warns(UserWarning, match="cut"):
        [cut] = checker.answer(ASKED, max_new_tokens=1)
    [written] = checker.answer(ASKED)
    assert (cut.confidence, cut.truncated) == (0, True)
    assert written.logprob < 0
    assert written.confidence == pytest.approx(checker.score(ASKED, written.text)[0], abs=1e-4)


def test_generate_streams_each_sentence_as_it_ends(checker):
    tokenizer = checker.tokenizer
    inputs = tokenizer.apply_chat_template(CHAT, add_generation_prompt=True, return_tensors="pt")
    forced = tiny.force([*tokenizer.encode(TEXT), tiny.EOS], prompt_length=inputs["input_ids"].shape[1])
    streamer = ConfidenceStreamer()
    Thread(target=checker.generate, kwargs={**inputs, **forced, "streamer": streamer}).start()
    pieces = list(streamer)
    [expected] = checker.inspect(CHAT, TEXT)
    assert [len(piece.sentences) for piece in pieces if piece.sentences] == [1, 1, 1]
    assert confidences(streamer.sentences) == pytest.approx(confidences(expected.sentences), abs=1e-4)
    assert pieces[-1][1] == pytest.approx(expected.confidence, abs=1e-4)
    assert checker.generate(**inputs, **forced).confidence.item() == pytest.approx(
        expected.confidence, abs=1e-4
    )


def test_the_pipeline_writes_and_checks(checker, checker_folder):
    [record] = pipeline("text-generation", model=str(checker_folder), dtype="float32")(CHAT)
    text = record["generated_text"][-1]["content"]
    assert record["confidence"] == pytest.approx(checker.score(CHAT, text)[0], abs=1e-4)


def test_any_model_can_write_for_it_and_the_reader_can_be_a_copy(
    checker, checker_folder, encoder_folder, tmp_path
):
    other = tiny.speaking_model(seed=1)
    load = InternalInspectorForCausalLM.from_pretrained
    swapped = load(checker_folder, other, tokenizer=tiny.tokenizer(), dtype="float32")
    moved = load(checker_folder, shutil.copytree(encoder_folder, tmp_path / "copy"), dtype="float32")
    assert swapped.language_model is other
    assert not swapped.other_model
    assert swapped.score(ASKED, TEXT) == moved.score(ASKED, TEXT) == checker.score(ASKED, TEXT)


def test_the_adapter_is_saved_with_the_probe_and_guarded_by_its_checksum(checker, tmp_path):
    checker.save_pretrained(tmp_path)
    again = InternalInspectorForCausalLM.from_pretrained(tmp_path, dtype="float32")
    adapter = again.checker.reader.adapter_state()
    assert all(weight.any() for weight in adapter.values())
    torch.testing.assert_close(adapter, checker.checker.reader.adapter_state())
    (tmp_path / "model.safetensors").write_bytes((tmp_path / "model.safetensors").read_bytes()[:-1] + b"?")
    with pytest.raises(FormatError, match="damaged"):
        InternalInspectorForCausalLM.from_pretrained(tmp_path)


def test_score_writes_what_inspect_gives_and_goes_on_past_a_limit(
    cli, jsonl, checker, checker_folder, tmp_path
):
    rows = [ASKED | {"response": TEXT}, ASKED | {"response": TEXT, "context": "Fgh khh. " * 4000}]
    cli(
        "score",
        "--probe",
        checker_folder,
        "--dtype",
        "float32",
        "--data",
        jsonl(rows),
        "--out",
        tmp_path / "a.jsonl",
    )
    scored, refused = map(json.loads, (tmp_path / "a.jsonl").read_text().splitlines())
    assert scored["confidence"] == pytest.approx(checker.score(ASKED, TEXT)[0], abs=1e-4)
    assert refused["confidence"] is None
    assert "32,768" in refused["warnings"][0]


def test_evaluate_sets_it_beside_word_overlap_alone(checker, tmp_path):
    results = evaluate_probe(checker, ROWS, report=tmp_path / "report.html")
    assert results["sentences"]["auroc"] > 0.9
    assert list(results["rivals"]) == ["word-overlap"]
    assert "Log-probability" not in (tmp_path / "report.html").read_text()
    assert "reader" not in vars(checker)


def test_calibrate_certifies_a_threshold_for_the_kinds_of_claim_that_it_saw(checker):
    careful = calibrate(checker, tiny.rag_rows(160, start=1000), max_risk=0.2)
    [row] = ROWS[:1]
    [asked] = tiny.rag_questions([row])
    with pytest.warns(UserWarning, match="does not cover"):
        [text, fields] = careful.inspect([asked] * 2, [row["response"], '{"fgh": "khh"}'])
    assert (text.certified, text.abstained) == (True, True)
    assert not fields.certified
    assert "other_kind" in [warning.code for warning in fields.warnings]
    assert checker.config.abstention is None


def test_compare_measures_it_beside_other_methods(base_folder, checker_folder):
    model = InternalInspectorForCausalLM.from_base_model(base_folder)
    results = compare(model, ROWS, methods=["entropy"], probes=[checker_folder])
    assert results["methods"][str(checker_folder)]["auroc"] > 0.8
