"""All that the caller got from an upstream is scored, or none of it."""

import asyncio
import json
from codecs import BOM_UTF8
from itertools import pairwise

import openai
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from i2_hf.serving.settings import UpstreamSettings
from i2_hf.serving.upstream_reply import UpstreamReply, events
from tests.serving.harness import serving, user
from tests.serving.stand_in import DONE, chunk, completion, event

pytestmark = pytest.mark.filterwarnings("ignore::i2_hf.errors.DriftWarning")
PASSAGE, FIRST, SECOND = "Fgh jkf. Hjk ghj.", "Xyz 😀 xzx.", " Fgh jkf."
START, END = chunk({"content": FIRST}), chunk({"content": SECOND}, "stop")
USAGE = event(choices=[], usage={"total_tokens": 9})


def choice(delta, **fields):
    return [{"index": 0, "delta": delta, **fields}]


@pytest.fixture(scope="module")
def client(sentence_model, upstream):
    with serving(sentence_model, upstream=UpstreamSettings(upstream.url)) as client:
        yield client


def told(client):
    """The choices with our fields that the `openai` client gets, before any error."""
    found = []
    with openai.OpenAI(base_url=f"{client.url}/v1", api_key="none", max_retries=0) as api:
        asked = {"model": "m", "messages": user("Who?"), "extra_body": {"context": PASSAGE}}
        try:
            for one in api.chat.completions.create(**asked, stream=True):
                found += [c for c in one.choices or () if hasattr(c, "confidence")]
        except (openai.APIError, json.JSONDecodeError):
            pass
    return found


WHOLE = {
    "a null error": [event(choices=choice({"content": FIRST}), error=None), END, DONE],
    "parts": [chunk({"content": [{"type": "thinking"}, {"type": "text", "text": FIRST}]}), END, DONE],
    "a byte order mark": [BOM_UTF8[:1], BOM_UTF8[1:] + START, END, DONE],
    "mixed line ends": [START.strip() + b"\r\n\n", END.strip() + b"\n\r\n", DONE],
    "a split pair": [chunk({"content": "Xyz \ud83d"}), chunk({"content": "\ude00 xzx."}), END, DONE],
    "usage in the middle": [chunk({"content": FIRST}, "stop"), USAGE, END, USAGE, DONE],
    "a message beside the delta": [event(choices=choice({"content": FIRST}, message={"content": "?"})), END],
    "no index": [event(choices=[{"index": None, "delta": {"content": FIRST}}]), END, DONE],
    "no last line end": [START, END.strip()],
}
BROKEN = {
    "it just ends": [START],
    "it ends without a reason": [START, USAGE, DONE],
    "half an event": [START, END[:-20]],
    "an event that is no JSON": [START, b"data: Hjk.\n\n", END, DONE],
    "an error": [START, event(error={"message": "Out of memory"}), DONE],
    "an error beside content": [event(choices=choice({"content": FIRST}, finish_reason="stop"), error="No")],
    "an error in the choice": [START, event(choices=choice({}, finish_reason="stop", error="No")), DONE],
    "a filter": [START, chunk({}, "content_filter"), DONE],
    "a filter after the end": [START, END, chunk({}, "content_filter"), DONE],
    "an abort": [START, chunk({}, "abort"), DONE],
    "an image": [START, chunk({"content": [{"type": "image_url"}]}), END, DONE],
    "a refusal": [START, chunk({"refusal": "No."}, "stop"), DONE],
}


@pytest.mark.parametrize("name", WHOLE)
def test_all_of_a_whole_answer_is_scored(client, upstream, sentence_model, name):
    [answer] = sentence_model.inspect({"question": "Who?", "context": PASSAGE}, FIRST + SECOND)
    upstream.stream(*WHOLE[name])
    [ours] = told(client)
    assert ours.confidence == pytest.approx(answer.confidence, abs=5e-5)
    assert [(one["start"], one["end"]) for one in ours.sentences] == [(0, 10), (11, 19)]


@pytest.mark.parametrize("name", BROKEN)
def test_a_broken_answer_has_no_number_and_says_why(client, upstream, name):
    upstream.stream(*BROKEN[name])
    [ours] = told(client)
    assert (ours.confidence, ours.warning_codes) == (None, ["incomplete"])


def test_a_reply_in_one_piece_is_read_by_the_same_rules(client, upstream):
    upstream.reply = completion(*[{"content": [{"type": "text", "text": FIRST}]}] * 2)
    upstream.reply["choices"][0]["logprobs"] = [{"token": "X"}]
    upstream.reply["choices"][1]["finish_reason"] = "content_filter"
    listed, filtered = client.chat(context=PASSAGE).json()["choices"]
    assert (listed["logprobs"], listed["sentences"][0]["text"]) == ([{"token": "X"}], FIRST)
    assert filtered["confidence"] is None and "content_filter" in filtered["warnings"][0]


def cut(draw, whole):
    places = sorted(draw(st.lists(st.integers(0, len(whole)), max_size=8)))
    return [whole[start:end] for start, end in pairwise([0, *places, len(whole)])]


@st.composite
def streams(draw):
    """A text and a call's arguments, and the reads of a stream that spells them."""
    text, arguments = (draw(st.text('a é😀\u2028\x85.\n\r"\\', max_size=12)) for _ in range(2))
    units = text.replace("😀", "\ud83d\ude00")
    deltas = [{"content": piece} for piece in cut(draw, units)]
    deltas += [{"tool_calls": [{"index": 0, "function": {"arguments": one}}]} for one in cut(draw, arguments)]
    lines = []
    for choices in [*map(choice, deltas), choice({}, finish_reason="stop")]:
        data = json.dumps({"choices": choices}, ensure_ascii=False, indent=draw(st.sampled_from([None, 0])))
        lines += draw(st.sampled_from([[], [b": ping", b""], [b"event: message"]]))
        lines += [*(b"data:" + line for line in data.encode(errors="backslashreplace").split(b"\n")), b""]
    sent = b""
    for line in [*lines, b"data: [DONE]", b""]:
        ends = [b"\r", b"\r\n"] if not line and sent.endswith(b"\r") else [b"\r", b"\r\n", b"\n"]
        sent += line + draw(st.sampled_from(ends))
    return text, arguments, sent, cut(draw, draw(st.sampled_from([b"", BOM_UTF8])) + sent)


@settings(max_examples=150)
@given(streams())
def test_however_a_stream_is_cut_it_says_the_same(stream):
    text, arguments, sent, reads = stream

    async def relayed():
        async def parts():
            for part in reads:
                yield part

        return [one async for one in events(parts())]

    found, reply = asyncio.run(relayed()), UpstreamReply()
    for one in found:
        reply.add_event(one)
    [draft] = reply.drafts.values()
    assert b"".join(found).rstrip() == sent.rstrip()
    assert (draft.text, draft.calls[0]["function"]["arguments"]) == (text, arguments)
    assert (draft.finished, draft.problem) == (True, None)
