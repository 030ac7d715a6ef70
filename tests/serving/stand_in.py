"""An upstream server that says what a test tells it to."""

import json
import threading
from contextlib import contextmanager
from types import FunctionType

from fastapi import FastAPI, Request
from fastapi.responses import StreamingResponse

from i2_hf.serving.server import in_background

HEAD = {"id": "theirs-1", "created": 1, "model": "big", "system_fingerprint": "fp"}
USAGE = {"prompt_tokens": 5, "completion_tokens": 4, "total_tokens": 9}
DONE = b"data: [DONE]\n\n"


def chunk(delta, finish_reason=None, index=0):
    choices = [{"index": index, "delta": delta, "finish_reason": finish_reason}]
    return event(choices=choices)


def event(**fields):
    return f"data: {json.dumps(HEAD | {'object': 'chat.completion.chunk'} | fields)}\r\n\r\n".encode()


def completion(*messages):
    choices = [{"index": n, "message": m, "finish_reason": "stop"} for n, m in enumerate(messages)]
    return HEAD | {"object": "chat.completion", "choices": choices, "usage": USAGE}


class StandIn:
    """`reply` is the next response, or makes it from the request's body.

    `body`, `headers`, `target` and `port` are the last request's.
    """

    def __init__(self):
        self.app, self.reply, self.body, self.headers = FastAPI(), None, None, None
        self.app.get("/v1/models")(lambda: {"data": [{"id": "big"}, {"id": "small"}]})
        self.app.api_route("/{path:path}", methods=["GET", "POST"])(self._answer)

    def stream(self, *parts):
        """A part that is an `Event` is waited for, and one that is an error is raised."""

        def sending():
            for part in parts:
                if isinstance(part, Exception):
                    raise part
                if isinstance(part, threading.Event):
                    assert part.wait(30)
                else:
                    yield part

        self.reply = StreamingResponse(sending(), media_type="text/event-stream")

    async def _answer(self, request: Request):
        self.body, self.headers, self.port = await request.body(), request.headers, request.client.port
        self.target = str(request.url).removeprefix(self.url)
        return self.reply(json.loads(self.body)) if isinstance(self.reply, FunctionType) else self.reply


@contextmanager
def standing_in():
    stand_in = StandIn()
    with in_background(stand_in.app) as stand_in.url:
        yield stand_in
