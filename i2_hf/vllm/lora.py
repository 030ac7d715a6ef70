"""A reply that a LoRA adapter wrote in `vllm serve`. Each choice says why it has no confidence."""

import json
from collections.abc import AsyncIterable, AsyncIterator
from typing import Any

from fastapi import Response
from fastapi.responses import StreamingResponse

from i2_hf.inference.assessor import Assessor
from i2_hf.inference.outputs import confidence_fields
from i2_hf.probe.caveats import OTHER_ADAPTER
from i2_hf.serving import protocol
from i2_hf.serving.http_errors import json_response
from i2_hf.serving.protocol import Json


def without_confidence(reply: Response, assessor: Assessor) -> Response:
    fields = confidence_fields(assessor.unscored("", OTHER_ADAPTER))
    if isinstance(reply, StreamingResponse):
        reply.body_iterator = _events(reply.body_iterator, fields)
    elif reply and reply.status_code == 200:  # There is no reply to a caller who has left.
        return json_response(_with_fields(json.loads(bytes(reply.body)), fields))
    return reply


async def _events(events: AsyncIterable[Any], fields: Json) -> AsyncIterator[Any]:
    """vLLM yields each event whole, as text."""
    async for event in events:
        if event.startswith("data: {") and (chunk := json.loads(event.removeprefix("data:"))).get("choices"):
            yield protocol.event(_with_fields(chunk, fields))
        else:
            yield event


def _with_fields(reply: Json, fields: Json) -> Json:
    choices = [
        protocol.with_fields(one, fields) if one.get("finish_reason") else one for one in reply["choices"]
    ]
    return reply | {"choices": choices}
