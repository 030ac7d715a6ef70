"""Updates -> OpenAI's completion, or its stream of chunks."""

from collections.abc import AsyncIterator
from dataclasses import asdict

from fastapi import Response
from fastapi.responses import StreamingResponse

from i2_hf.inference.outputs import confidence_fields
from i2_hf.serving import protocol
from i2_hf.serving.http_errors import api_error, json_response
from i2_hf.serving.protocol import Json
from i2_hf.serving.turn_log import Turn
from i2_hf.serving.worker import Update


async def respond(turn: Turn, updates: AsyncIterator[Update], stream: bool, with_usage: bool) -> Response:
    if stream:
        chunks = _chunks(turn, updates, with_usage)
        return StreamingResponse(chunks, headers=protocol.STREAM_HEADERS, media_type="text/event-stream")
    last = sorted([update async for update in updates], key=lambda update: update.number)
    choices = [_choice(update, "message", {"role": "assistant", "content": update.text}) for update in last]
    usage = turn.usage or None
    return json_response(turn.head | {"object": "chat.completion", "choices": choices, "usage": usage})


async def _chunks(turn: Turn, updates: AsyncIterator[Update], with_usage: bool) -> AsyncIterator[bytes]:
    def chunk(**fields: object) -> bytes:
        return protocol.event(turn.head | {"object": "chat.completion.chunk", **fields})

    begun = set()
    try:
        async for update in updates:
            if update.number not in begun:
                begun.add(update.number)
                opening = {"role": "assistant", "content": ""}
                yield chunk(choices=[_choice(Update(update.number, ""), "delta", opening)])
            yield chunk(choices=[_choice(update, "delta", {"content": update.text} if update.text else {})])
    except Exception as error:  # The status has gone out, so OpenAI's clients look for this event.
        yield protocol.event(api_error(error).body)
        return
    if with_usage and turn.usage:
        yield chunk(choices=[], usage=turn.usage)
    yield protocol.END_OF_STREAM


def _choice(update: Update, key: str, message: Json) -> Json:
    choice = {"index": update.number, key: message, "logprobs": None, "finish_reason": None}
    fields: Json = {}
    if answer := update.answer:
        calls = _call_fields(update, key)
        choice[key] = message | calls | ({"refusal": update.text} if update.is_refusal else {})
        choice["finish_reason"] = "length" if answer.truncated else next(iter(calls), "stop")
        fields = confidence_fields(answer)
    if update.sentences or "sentences" in fields:  # Only those that have not been sent yet.
        fields["sentences"] = list(map(asdict, update.sentences))
    if update.held_back is not None:
        fields["held_back"] = list(map(asdict, update.held_back))
    return protocol.with_fields(choice, fields)


def _call_fields(update: Update, key: str) -> Json:
    """Each call goes out whole. The name of its field is also the reason for finishing."""
    if not update.calls:
        return {}
    if update.calls[0]["type"] == "function_call":
        calls = {"function_call": update.calls[0]["function"]}
    elif key == "delta":
        calls = {"tool_calls": [{"index": index, **call} for index, call in enumerate(update.calls)]}
    else:
        calls = {"tool_calls": update.calls}
    return calls if update.text else calls | {"content": None}
