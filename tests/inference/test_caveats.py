"""A number that means something, or none; and a guarantee only where it holds."""

import json
import math
import pickle
from threading import Thread

import pytest
import torch
from transformers import pipeline

from i2_hf import ConfidenceStreamer, InternalInspectorForCausalLM, calibrate, collect_states, evaluate_probe
from i2_hf.errors import CalibrationWarning, DataError, DataWarning, DriftWarning, GuaranteeError
from tests import tiny

pytestmark = pytest.mark.filterwarnings("ignore::i2_hf.errors.DriftWarning")
PASSAGE = "Fgh jkf. Hjk ghj."
CALL = {"id": "1", "type": "function", "function": {"name": "find", "arguments": "{}"}}


def chat(*turns):
    return [{"role": role, "content": content} for role, content in turns]


def codes(answer):
    return [warning.code for warning in answer.warnings]


def written(model, messages, text, **arguments):
    """`generate`, made to write `text`."""
    inputs = model.tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
    forced = tiny.force([*model.tokenizer.encode(text), tiny.EOS], prompt_length=inputs["input_ids"].shape[1])
    return model.generate(**inputs, **forced, **arguments)


@pytest.fixture
def grounding(sentence_probe_folder):
    return InternalInspectorForCausalLM.from_pretrained(sentence_probe_folder)


@pytest.fixture(scope="module")
def careful_folder(probe_folder, tmp_path_factory):
    model, folder = (
        InternalInspectorForCausalLM.from_pretrained(probe_folder),
        tmp_path_factory.mktemp("careful"),
    )
    calibrate(model, tiny.questions(160, 1000), max_risk=0.6).save_pretrained(folder)
    return folder


@pytest.fixture
def careful(careful_folder):
    return InternalInspectorForCausalLM.from_pretrained(careful_folder)


def test_an_untrained_probe_gives_no_number(untrained_as_shipped):
    model = tiny.inspector(text=True)
    [answer] = model.answer("Why?", 3)
    assert (answer.confidence, codes(answer)) == (None, ["untrained"])
    assert model.generate(torch.tensor([[5]]), max_new_tokens=2).confidence.isnan().all()


@pytest.mark.parametrize(
    "messages",
    [
        chat(("user", "Why?")),
        chat(("system", "You are a helpful assistant."), ("user", "Why?")),
        chat(("user", "Who?"), ("assistant", PASSAGE), ("user", "Why?")),
        chat(("user", "Why?"), ("tool", "[]")),
    ],
    ids=["bare", "persona", "history", "empty tool result"],
)
def test_without_a_passage_no_route_gives_a_number_for_support(grounding, messages, cli, jsonl, tmp_path):
    [answer] = grounding.inspect([messages], "Fgh jkf.")
    assert (answer.confidence, answer.sentences, answer.target) == (None, [], "support")
    assert codes(answer) == ["no_evidence"] and not answer.abstained
    assert grounding.score([messages], "Fgh jkf.") == grounding.forecast([messages]) == [None]

    streamer = ConfidenceStreamer()
    output = written(grounding, messages, "Fgh jkf. Hjk.", streamer=streamer, token_confidence=True)
    assert output.confidence.isnan().all() and output.token_confidence.isnan().all()
    assert {(confidence, len(streamer.sentences)) for _, confidence in streamer} == {(None, 0)}
    [record] = pipeline("text-generation", model=grounding, tokenizer=grounding.tokenizer)(
        messages, max_new_tokens=3
    )
    assert (record["confidence"], record["warning_codes"]) == (None, ["no_evidence"])

    rows = jsonl([{"messages": [*messages, *chat(("assistant", "Fgh jkf."))]}])
    cli("score", "--probe", grounding.config.name_or_path, "--data", rows, "--out", tmp_path / "out.csv")
    header, line = (tmp_path / "out.csv").read_text(encoding="utf-8-sig").splitlines()
    assert ",prediction,confidence," in header and ",Fgh jkf.,," in line and "no passage" in line


def test_evidence_names_the_messages_that_hold_the_passages(grounding):
    messages = chat(("system", "You fgh jkf."), ("user", "Why?"))
    assert grounding.score([messages], "Fgh jkf.") == [None]
    [named] = grounding.score([messages], "Fgh jkf.", evidence="system")
    assert written(grounding, messages, "Fgh jkf.", evidence="system").confidence == pytest.approx(
        named, abs=1e-4
    )


@pytest.mark.parametrize(
    "turns",
    [
        [("user", f"{PASSAGE}\n\nQuestion: Xyz xzx?")],
        [("user", f"{PASSAGE}\n\nQuestion: Why?"), ("assistant", "Xyz xzx."), ("user", "Are you sure?")],
        [("system", "You are Xyz xzx."), ("user", "Why?"), ("tool", PASSAGE)],
    ],
    ids=["question", "earlier answer", "persona"],
)
def test_hearsay_supports_nothing_on_any_route(grounding, turns, tmp_path):
    messages, text = chat(*turns), "Fgh jkf. Xyz xzx. Hjk ghj."
    [answer] = grounding.inspect([messages], text)
    [alone] = grounding.inspect({"question": "What does the text say?", "context": PASSAGE}, text)
    assert [sentence.flagged for sentence in answer.sentences] == [False, True, False]
    assert answer.sentences[1].confidence == pytest.approx(alone.sentences[1].confidence, abs=1e-4)

    streamer = ConfidenceStreamer()
    [live] = written(grounding, messages, text, streamer=streamer).sentences
    assert "".join(new for new, _ in streamer) == text
    assert streamer.sentences[1] == live[1]
    assert live[1].confidence == pytest.approx(alone.sentences[1].confidence, abs=1e-4)

    rows = [{"messages": messages, "response": text, "correct": False}]
    assert evaluate_probe(grounding, rows)["brier"] == pytest.approx(answer.confidence**2, abs=1e-5)


def test_a_probe_for_short_answers_gives_none_for_a_paragraph(trained):
    with pytest.warns(DriftWarning, match="far longer"):
        [answer] = trained.inspect(tiny.question(1), "cd " * 20)
    assert (answer.confidence, codes(answer)) == (None, ["too_long"])
    assert written(trained, chat(("user", "Why?")), "cd " * 20).confidence.isnan().all()


def test_a_prompt_only_probe_gives_none_for_a_supplied_answer(tmp_path):
    model = tiny.inspector(text=True, positions="prompt")
    tiny.trainer(
        model, collect_states(model, tiny.questions(60), max_new_tokens=6), tmp_path, num_train_epochs=1
    ).train()
    assert codes(model.inspect("Why?", "cd")[0]) == ["answer_unread"]
    assert model.score("Why?", "cd") == [None] and model.answer("Why?")[0].confidence is not None


def test_a_fragment_has_a_confidence_of_0_and_says_that_it_was_cut_off(trained, grounding):
    asked = [tiny.question(number) for number in range(8)]
    cut = [answer for answer in trained.answer(asked, max_new_tokens=1) if answer.truncated]
    assert {(answer.confidence, *codes(answer)) for answer in cut} == {(0, "cut_off")}
    pipe = pipeline("text-generation", model=trained, tokenizer=trained.tokenizer)
    [record] = pipe(chat(("user", asked[0])), max_new_tokens=1)
    assert (record["confidence"], record["truncated"], record["warning_codes"]) == (0, True, ["cut_off"])

    messages = chat(("user", f"{PASSAGE}\n\nWhy?"))
    inputs = grounding.tokenizer.apply_chat_template(
        messages, add_generation_prompt=True, return_tensors="pt"
    )

    def cut_to(text, **arguments):
        forced = tiny.force(grounding.tokenizer.encode(text), prompt_length=inputs["input_ids"].shape[1])
        return grounding.generate(**inputs, **forced, **arguments).answers[0]

    streamer = ConfidenceStreamer()
    assert [(s.confidence, s.flagged) for s in cut_to("Fgh", streamer=streamer).sentences] == [(0, True)]
    assert list(streamer)[-1][1] == 0
    assert cut_to("Fgh jkf. Hjk").confidence > 0


@pytest.mark.parametrize(
    "reply",
    [
        {"role": "assistant", "content": "Fgh jkf.", "tool_calls": [CALL]},
        'Fgh jkf.\n<tool_call>{"name": "find"}</tool_call>',
    ],
    ids=["message", "text"],
)
def test_the_number_of_a_text_does_not_stand_for_its_tool_call(grounding, reply):
    [answer] = grounding.inspect({"question": "Why?", "context": PASSAGE}, reply)
    assert (answer.confidence, codes(answer)) == (None, ["tool_call"])
    assert not answer.sentences[0].flagged


@pytest.mark.parametrize("marker", ["</think>", "[/THINK]", "</details>", "<think>a</think>"])
def test_a_marker_in_the_middle_of_an_answer_hides_nothing(grounding, marker):
    [answer] = grounding.inspect({"question": "Why?", "context": PASSAGE}, f"Xyz xzx.\n{marker}\nFgh jkf.")
    assert (answer.sentences[0].text, answer.sentences[0].flagged) == ("Xyz xzx.", True)


@pytest.mark.parametrize(
    "thinking", ["<think>Fgh jkf.</think>", '<details type="reasoning" done="true">Xy.</details>\n']
)
def test_thinking_at_the_start_is_no_claim(grounding, thinking):
    [answer] = grounding.inspect({"question": "Why?", "context": PASSAGE}, f"{thinking}Fgh jkf.")
    assert [(s.text, s.start) for s in answer.sentences] == [("Fgh jkf.", len(thinking))]


def test_markup_is_not_flagged(grounding):
    [answer] = grounding.inspect({"question": "Why?", "context": PASSAGE}, "Fgh jkf.\n---\n|--|--|\nHjk ghj.")
    assert [(s.text, s.flagged) for s in answer.sentences] == [("Fgh jkf.", False), ("Hjk ghj.", False)]


def test_ordinary_use_gets_no_warning(trained):
    turns = ("system", "You are a pirate."), ("user", "ZYX, WVU; " * 9), ("assistant", "cd"), ("user", "Why?")
    [answer] = trained.answer(chat(*turns))
    assert answer.confidence is not None and answer.warnings == () and not answer.certified


def test_the_guarantee_covers_only_the_use_that_was_certified(careful, careful_folder):
    question = tiny.question(2000)
    [covered] = careful.answer(question)
    assert covered.certified and covered.warnings == ()
    pipe = pipeline("text-generation", model=careful, tokenizer=careful.tokenizer)
    assert pipe(chat(("user", question)))[0]["certified"] is True

    pirate = chat(("system", "You are a pirate."), ("user", question))
    other = InternalInspectorForCausalLM.from_pretrained(careful_folder, tiny.speaking_model(seed=1))
    uncovered = {
        "other_prompt": careful.answer(pirate)[0],
        "other_task": careful.answer({"question": question, "choices": ["cd", "ef"]})[0],
        "best_of": careful.answer(question, samples=3)[0],
        "other_model": other.answer(question)[0],
        "unfamiliar": careful.answer("ZYX, WVU; " * 20)[0],
        "sampled": written(careful, chat(("user", question)), "cd", do_sample=True).answers[0],
    }
    for code, answer in uncovered.items():
        assert code in codes(answer) and not answer.certified
        assert "few words" not in " ".join(answer.warnings)
    assert "other_prompt" in pipe(pirate)[0]["warning_codes"]


def test_with_a_threshold_an_answer_without_a_number_is_abstained(careful):
    [answer] = careful.inspect(tiny.question(2000), "cd " * 20)
    assert (answer.confidence, answer.abstained, answer.certified) == (None, True, False)
    assert codes(pickle.loads(pickle.dumps(answer))) == ["too_long"]


def test_calibrating_again_keeps_the_guarantee_or_fails(careful):
    again = calibrate(careful, tiny.questions(160, 3000))
    assert again.config.abstention["max_risk"] == 0.6 and again.config.abstention != careful.config.abstention
    assert calibrate(careful, tiny.questions(160, 3000), max_risk=1).config.abstention is None
    with pytest.raises(GuaranteeError, match=r"at best, not 0\.1%"):
        calibrate(careful, tiny.questions(160, 3000), max_risk=0.001)


@pytest.mark.filterwarnings("ignore::i2_hf.errors.CalibrationWarning")
def test_calibrating_keeps_the_target_and_the_scaling_of_sentences(grounding):
    rows = [
        {
            "messages": chat(("system", f"Context: {asked['context']}"), ("user", asked["question"])),
            "response": row["response"],
            "correct": not row["labels"],
        }
        for rows in [tiny.rag_rows(60, 700)]
        for asked, row in zip(tiny.rag_questions(rows), rows, strict=True)
    ]
    with pytest.warns(DataWarning, match="Left out 1 rows.*no passage"):
        adapted = calibrate(grounding, [*rows, rows[0] | {"messages": chat(("user", "Why?"))}])
    assert adapted.config.training["target"] == "support"
    assert adapted.config.calibration["sentence"] == grounding.config.calibration["sentence"]


def test_rows_that_calibrated_a_probe_are_familiar_to_it(trained, cli, jsonl, tmp_path):
    rows = [
        {
            "question": f"ZYX {n}, WVU;" * (1 + n % 9),
            "response": "cd"[n % 2],
            "correct": n % 2,
            "conversation_id": n % 4,
        }
        for n in range(100)
    ]
    calibrate(trained, rows).save_pretrained(tmp_path / "probe")
    done = cli("score", "--probe", tmp_path / "probe", "--data", jsonl(rows), "--out", tmp_path / "out.jsonl")
    assert "unlike" not in done.err
    assert {tuple(json.loads(line)["warnings"]) for line in (tmp_path / "out.jsonl").open()} == {()}


def test_evaluate_leaves_out_the_rows_that_fitted_the_probe(trained, states):
    fresh, fitted = tiny.questions(40, 2000), [example.row for example in states["train"].examples[:30]]
    with pytest.warns(CalibrationWarning, match="30 of these 70 rows"):
        mixed = evaluate_probe(trained, fresh + fitted)
    assert mixed == evaluate_probe(trained, fresh) | {"seen_in_training": 30}
    with pytest.raises(DataError, match="other questions"):
        evaluate_probe(trained, fitted)


def test_a_logs_temperature_is_that_of_its_calibration(trained):
    rows = [
        {"question": tiny.question(n), "response": "cd"[n % 2], "correct": n % 2, "temperature": 0.8}
        for n in range(2000, 2100)
    ]
    assert calibrate(trained, rows).config.training["temperatures"] == [0.8, 0.8]


def test_the_winner_of_several_answers_gets_less_than_its_own_score(trained):
    asked = [tiny.question(number) for number in range(2000, 2012)]
    winners = trained.answer(asked, samples=6)
    scores = trained.score(asked, [winner.text for winner in winners])
    # Only a text of letters is tokenized again as it was written.
    gaps = [
        score - w.confidence
        for w, score in zip(winners, scores, strict=True)
        if w.text.isascii() and w.text.isalpha()
    ]
    assert min(gaps) > -1e-5 and max(gaps) > 0.02
    adapted = calibrate(trained, tiny.questions(100, 3000), temperature=1, samples=3)
    assert adapted.config.calibration["best_of"]["rows"] >= 50


def test_no_system_message_of_the_data_is_stored_as_text(tmp_path):
    rows = [
        {"messages": chat(("system", "Secret plan."), ("user", row["question"])), "answer": row["answer"]}
        if n % 30 == 0
        else row
        for n, row in enumerate(tiny.questions())
    ]
    model = tiny.inspector(text=True)
    states = collect_states(model, rows, max_new_tokens=6)
    tiny.trainer(model, states, tmp_path / "run", max_risk=0.95, num_train_epochs=1).train()
    model.save_pretrained(tmp_path / "probe")
    assert not any(b"Secret" in file.read_bytes() for file in (tmp_path / "probe").iterdir())


def test_a_model_that_was_published_without_its_cache_uses_it(tmp_path):
    bare = tiny.speaking_model()
    bare.config.use_cache = bare.generation_config.use_cache = False
    model = tiny.inspector(bare, text=True)
    passes, lengths = tiny.count_passes(model), {"min_new_tokens": 5, "max_new_tokens": 5}
    model.generate(torch.tensor([[5, 6, 7]]), **lengths)
    pipeline("text-generation", model=model, tokenizer=model.tokenizer)("cde", **lengths)
    assert [ids.shape[1] for ids in passes] == [3, 1, 1, 1, 1, 1] * 2


@pytest.mark.parametrize(
    ("own", "system", "limit"),
    [(None, None, 1048), ("/no_think", None, 24), (None, "/no_think", 24), ("/no_think", "Think.", 1048)],
)
def test_the_template_decides_whether_there_is_room_to_think(own, system, limit):
    template = tiny.CHAT_TEMPLATE + "{% if '/no_think' in messages[0].content %}<think></think>\n{% endif %}"
    bare = tiny.language_model(max_position_embeddings=20)
    model = InternalInspectorForCausalLM.from_base_model(
        bare, tiny.tokenizer(template), prompt=own and {"system": own}
    )
    with pytest.raises(DataError, match=f"its answer up to {limit:,},"):
        model.answer(chat(*[("system", system)] * bool(system), ("user", "Why?")))


def test_a_streamer_that_has_been_read_ends_and_can_be_used_again(trained):
    streamer, messages = ConfidenceStreamer(), chat(("user", "Why?"))
    for text in ("cd", "ef"):
        Thread(target=written, args=(trained, messages, text), kwargs={"streamer": streamer}).start()
        pieces = list(streamer)
        assert "".join(new for new, _ in pieces) == text and not math.isnan(pieces[-1][1])
    assert list(streamer) == []
