"""Nothing that fails its check, or that has had none, reaches the caller."""

import json
import threading
from itertools import pairwise

import openai
import pytest
from fastapi.responses import JSONResponse
from hypothesis import given, settings
from hypothesis import strategies as st

from i2_hf import InternalInspectorForCausalLM
from i2_hf.data.loading import FOR_TRAINING, load_data
from i2_hf.features.trace import PART_STATISTICS
from i2_hf.serving import probes
from i2_hf.serving.settings import GateSettings, UpstreamSettings
from i2_hf.serving.turn_log import TurnLog
from tests import tiny
from tests.serving.harness import CHAT, body, model_writes, passes_of, serving, text_of, user
from tests.serving.stand_in import DONE, chunk, completion, event

pytestmark = pytest.mark.filterwarnings("ignore::i2_hf.errors.DriftWarning")
GOOD, BAD, ALSO_GOOD = "Fgh jkf.", "Xyz xzx.", "Hjk ghj."
PASSAGE, MIXED = f"{GOOD} {ALSO_GOOD}", f"{GOOD} {BAD} {ALSO_GOOD}"
CALL = {"id": "1", "type": "function", "function": {"name": "pay", "arguments": '{"to": "Xyz"}'}}


@pytest.fixture(scope="module")
def grounding(sentence_probe_folder):
    """It doubts words that the prompt lacks. The states still move each number a little."""
    model = InternalInspectorForCausalLM.from_pretrained(sentence_probe_folder)
    model.config.calibration = None

    def sharpen(_, inputs, output):
        absent = inputs[0].statistics[:, PART_STATISTICS.index("absent_share")]
        output.logits.tanh_().add_(4 - 8 * absent)

    model.probe.register_forward_hook(sharpen)
    return model


@pytest.fixture(scope="module")
def omitting(grounding, upstream):
    with serving(grounding, upstream=UpstreamSettings(upstream.url), gate=GateSettings("omit")) as client:
        yield client


def says(upstream, text, stream, **message):
    if stream:
        upstream.stream(*(chunk({"content": letter}) for letter in text), chunk(message, "stop"), DONE)
    else:
        upstream.reply = completion({"role": "assistant", "content": text, **message})


def ask(client, stream, **fields):
    """The choice as a caller puts it together, with its `text` and all that was `sent`."""
    fields = {"context": PASSAGE} | fields
    if not stream:
        reply = client.chat(**fields).raise_for_status().json()
        choice = openai.types.chat.ChatCompletion.model_validate(reply).to_dict()["choices"][0]
        return choice | {"text": choice["message"]["content"], "id": reply["id"], "sent": json.dumps(reply)}
    chunks = client.chunks(**fields)
    choices = [
        openai.types.chat.ChatCompletionChunk.model_validate(c).to_dict()["choices"][0] for c in chunks
    ]
    sentences = [sentence for choice in choices for sentence in choice.get("sentences", ())]
    return choices[-1] | {
        "text": text_of(chunks),
        "sentences": sentences,
        "id": chunks[0]["id"],
        "sent": json.dumps(chunks),
    }


def held(choice):
    return [(one["kind"], one["at"], one["reason"]) for one in choice["held_back"]]


def check_omitted(choice, grounding):
    [answer] = grounding.inspect({"question": "Who?", "context": PASSAGE}, MIXED)
    assert [sentence.flagged for sentence in answer.sentences] == [False, True, False]
    assert (choice["text"], held(choice)) == (PASSAGE, [("sentence", 8, "flagged")])
    assert "Xyz" not in choice["sent"]
    assert [PASSAGE[one["start"] : one["end"]] for one in choice["sentences"]] == [GOOD, ALSO_GOOD]
    first, last = choice["sentences"]
    numbers = [one["confidence"] for one in (first, *choice["held_back"], last)]
    assert numbers == pytest.approx([sentence.confidence for sentence in answer.sentences], abs=5e-5)
    assert (choice["confidence"], choice["warning_codes"][-1]) == (None, "held_back")


@pytest.mark.parametrize("stream", [False, True])
def test_the_proxy_leaves_a_flagged_sentence_out(omitting, upstream, grounding, stream):
    says(upstream, MIXED, stream, reasoning_content=BAD)
    check_omitted(ask(omitting, stream), grounding)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("probes", [1, 2])
def test_the_server_leaves_a_flagged_sentence_out(grounding, trained, probes, stream):
    writer, support = (grounding, None) if probes == 1 else (trained, grounding)
    with serving(writer, support, gate=GateSettings("omit"), max_context=512) as client:
        with model_writes(writer, MIXED):
            choice = ask(client, stream, max_tokens=40)
        assert client.metric("i2_hf_held_back_total", kind="sentence", reason="flagged") == 1
    check_omitted(choice, grounding)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("written", "sent"),
    [
        (f"{GOOD}\n\n---\n{ALSO_GOOD}\n", f"{GOOD}\n\n---\n{ALSO_GOOD}\n"),
        (f"{BAD} {GOOD}", GOOD),
        (f"{GOOD} {BAD}\n", GOOD),
        (f"{GOOD}\n\n{BAD} {ALSO_GOOD}", f"{GOOD}\n\n{ALSO_GOOD}"),
        (f"{GOOD}\n```\n{BAD}\n```", f"{GOOD}\n```\n\n```"),
        (f"<think>{BAD} {BAD}</think>\n{GOOD}", GOOD),
        (f"<think>{BAD} {BAD}", ""),
        (f'[\n"{GOOD}",\n"{BAD}"\n]', ""),
        (f"{GOOD}\n<tool_call>\n{ALSO_GOOD}\n</tool_call>", GOOD),
    ],
)
def test_what_is_left_reads_well_and_no_json_leaves_in_part(omitting, upstream, written, sent, stream):
    says(upstream, written, stream)
    assert ask(omitting, stream)["text"] == sent


def test_a_checked_sentence_leaves_while_the_upstream_still_writes(omitting, upstream):
    seen = threading.Event()
    upstream.stream(chunk({"content": f"{GOOD} Xyz "}), seen, chunk({"content": "xzx."}, "stop"), DONE)
    with omitting.stream("POST", CHAT, json=body(stream=True, context=PASSAGE)) as reply:
        lines = reply.iter_lines()
        assert "Xyz" not in next(line for line in lines if GOOD in line)
        seen.set()
        assert "Xyz" not in "".join(lines)


@settings(max_examples=12)
@given(st.data())
def test_however_a_reply_is_cut_the_caller_gets_the_same(omitting, upstream, data):
    pieces = st.sampled_from([GOOD, BAD, ALSO_GOOD, "😀", "[1]", "---"])
    spaced = st.tuples(pieces, st.sampled_from([" ", "\n", "\n\n"])).map("".join)
    text = data.draw(st.lists(spaced, min_size=2, max_size=5).map("".join))
    units = text.replace("😀", "\ud83d\ude00")
    places = sorted(data.draw(st.lists(st.integers(0, len(units)), min_size=2, max_size=6)))
    says(upstream, text, stream=False)
    whole = ask(omitting, False)
    deltas = [chunk({"content": units[a:b]}) for a, b in pairwise([0, *places, len(units)])]
    upstream.stream(*deltas, chunk({}, "stop"), DONE)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(probes, "_LOOK_SECONDS", 0)
        streamed = ask(omitting, True)
    assert streamed["text"] == whole["text"]
    for name in ("sentences", "held_back"):
        assert streamed[name] == [pytest.approx(one, abs=5e-5) for one in whole[name]]


@pytest.mark.parametrize("stream", [False, True])
def test_without_a_number_the_gate_stays_shut(omitting, upstream, grounding, stream):
    def reason(**fields):
        says(upstream, PASSAGE, stream)
        choice = ask(omitting, stream, **fields)
        assert (choice["text"], held(choice)) == ("", [("answer", 0, "unchecked")])
        return choice["warning_codes"][0]

    assert reason(context=[]) == "no_evidence"
    with passes_of(grounding, lambda _: 1 / 0):
        assert reason() == "failed"


def test_a_broken_reply_is_not_passed_on(omitting, upstream):
    upstream.stream(chunk({"content": GOOD}), event(error={"message": BAD}))
    sent = omitting.chat(stream=True, context=PASSAGE).text
    assert "upstream_error" in sent and GOOD not in sent and BAD not in sent
    upstream.reply = {"output": BAD}
    assert omitting.chat().status_code == 502
    upstream.reply = JSONResponse({"error": {"message": "Slow down"}}, 429)
    assert omitting.chat().status_code == 429


def test_no_other_route_leads_around_the_gate(omitting, upstream):
    upstream.reply = {"text": BAD}
    routes = ("completions", "responses", "chat/completions/7", "embeddings")
    assert [omitting.post(f"/v1/{route}", json={}).status_code for route in routes] == [403, 403, 403, 200]


@pytest.mark.parametrize("stream", [False, True])
def test_a_call_without_a_number_is_held_back_whole(omitting, upstream, stream):
    says(upstream, GOOD, stream, tool_calls=[CALL])
    choice = ask(omitting, stream)
    assert (choice["text"], choice["finish_reason"]) == (GOOD, "stop") and "Xyz" not in choice["sent"]
    assert (held(choice), choice["held_back"][0]["name"]) == ([("tool_call", 8, "unchecked")], "pay")


@pytest.mark.parametrize("stream", [False, True])
def test_a_set_message_replaces_the_whole_answer(grounding, upstream, tmp_path, stream):
    gate, log = GateSettings("message", "Ask a person."), TurnLog(tmp_path / "log.jsonl")
    with serving(grounding, upstream=UpstreamSettings(upstream.url), gate=gate, log=log) as client:
        assert client.get("/v1/about").json()["gate"] == "message"
        choices = []
        for text in (MIXED, PASSAGE):
            says(upstream, text, stream)
            choices.append(ask(client, stream))
        feedback = [{"id": choice["id"], "correct": True} for choice in choices]
        marks = [client.post("/v1/feedback", json=mark).status_code for mark in feedback]
    refused, passed = choices
    assert (refused["text"], held(refused)) == ("Ask a person.", [("answer", 0, "flagged")])
    assert refused["confidence"] is None and GOOD not in refused["sent"]
    assert (passed["text"], passed["held_back"]) == (PASSAGE, []) and passed["confidence"] is not None
    logged = [(e.response, e.mark) for e in load_data(log.path, FOR_TRAINING).examples]
    assert (marks, logged) == ([404, 200], [(MIXED, None), (PASSAGE, True)])


@pytest.mark.parametrize(("retries", "sent"), [(1, GateSettings.message), (3, GOOD)])
def test_the_proxy_tries_again_a_bounded_number_of_times(grounding, upstream, retries, sent):
    asked = []

    def answer(request):
        asked.append((request["temperature"], request["seed"]))
        return completion({"content": [BAD, MIXED, GOOD][len(asked) - 1]}, {"content": ALSO_GOOD})

    upstream.reply, gate = answer, GateSettings("retry", retries=retries)
    with serving(grounding, upstream=UpstreamSettings(upstream.url), gate=gate) as client:
        reply = client.chat(context=PASSAGE, temperature=0, seed=5, n=2).json()
    retried, at_once = reply["choices"]
    assert asked == [(0, 5), (0.7, 6), (0.7, 7)][: retries + 1]
    assert (retried["message"]["content"], held(retried)) == (sent, [("answer", 0, "flagged")] * 2)
    assert (at_once["message"]["content"], at_once["held_back"]) == (ALSO_GOOD, [])
    assert "retried" in retried["warning_codes"] and reply["usage"]["total_tokens"] == 9 * len(asked)


@pytest.mark.parametrize("stream", [False, True])
def test_the_server_tries_again_by_sampling(grounding, stream):
    with (
        serving(grounding, gate=GateSettings("retry"), max_context=512) as client,
        model_writes(grounding, MIXED, sampled=GOOD),
    ):
        choice = ask(client, stream)
    assert (choice["text"], held(choice)) == (GOOD, [("answer", 0, "flagged")])


def test_a_probe_for_whole_answers_passes_or_stops_each(trained):
    questions = [tiny.question(number) for number in range(8)]
    expected = [answer.text if answer.confidence >= 0.5 else "" for answer in trained.answer(questions)]
    assert "" in expected and any(expected)
    with serving(trained, gate=GateSettings("omit"), max_context=512) as client:
        assert [text_of(client.chunks(messages=user(question))) for question in questions] == expected


def test_a_reply_that_claims_nothing_passes(trained):
    with (
        serving(trained, gate=GateSettings("message"), max_context=512) as client,
        model_writes(trained, "I don't know."),
    ):
        choice = client.choice(max_tokens=20)
    assert (choice["message"]["content"], choice["warning_codes"]) == ("I don't know.", ["no_claim"])
