"""Call a judge behind an OpenAI-compatible address, from any number of threads.

An address can hold a secret, so messages name only its host.
"""

import json
import os
import random
import time
from contextlib import suppress
from email.utils import parsedate_to_datetime
from threading import Event
from typing import TYPE_CHECKING, Any

from i2_hf.errors import ModelError, SettingError

if TYPE_CHECKING:
    import httpx

# In seconds. The pause doubles with each attempt.
FIRST_PAUSE, _LONGEST_PAUSE, _LONGEST_WAIT, _TIMEOUT, _CONNECT_TIMEOUT = 0.5, 30, 600, 600, 10
_ATTEMPTS = 7
_JITTER = random.Random()  # Its own, so that a retry does not move a seeded sequence.
_RATE_LIMITED, _SERVER_ERROR = 429, 500
_PASSING = {408, _RATE_LIMITED, _SERVER_ERROR, 502, 503, 504, 529}
# These can be one row's fault: it is too long, or trips a filter.
_REFUSING = {400, 413, 422, _SERVER_ERROR}
_UNAUTHORIZED = {401, 403}
_NAME_A_MODEL = "Name the model as judge:URL#MODEL, or in I2_HF_JUDGE_MODEL."
_RESUME = "The verdicts so far are kept: run the same command to resume."


class Refusal(ModelError):
    """The judge has no reply to this request, but may have one to others."""


class JudgeClient:
    def __init__(self, address: str) -> None:
        import httpx

        try:
            url = httpx.URL(address)
        except httpx.InvalidURL:
            url = httpx.URL()
        if url.scheme not in ("http", "https") or not url.host:
            raise SettingError("A judge needs an address, as in judge:http://localhost:8080/v1#MODEL.")
        root = url.path.rstrip("/").removesuffix("/chat/completions")
        self._url = url.copy_with(path=root if url.path.strip("/") else "/v1", fragment=None)
        self._host = url.netloc.decode()

        key = (os.environ.get("I2_HF_JUDGE_KEY") or os.environ.get("OPENAI_API_KEY", "")).strip()
        if not (key.isascii() and key.isprintable()):
            raise SettingError("The key in I2_HF_JUDGE_KEY or OPENAI_API_KEY has characters that no key has.")
        self._secrets = [text for text in (key, url.password, *url.params.values()) if len(text) > 3]
        self._http = httpx.Client(
            headers={"Content-Type": "application/json"}
            | ({"Authorization": f"Bearer {key}"} if key else {}),
            timeout=httpx.Timeout(_TIMEOUT, connect=_CONNECT_TIMEOUT),
            # A connection that is kept while the model answers would be stale, and never be closed.
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=0),
        )
        # A server that objects to one of these is asked without it.
        self._wishes = {"temperature": 0, "max_completion_tokens": 4096}
        self._not_before, self._replies = 0.0, 0

        listed = self._listed_models()  # A wrong address or key fails now, and not after the answering.
        named = url.fragment or os.environ.get("I2_HF_JUDGE_MODEL")
        if not named and len(listed) > 1:
            raise SettingError(
                f"{self._host} has {len(listed)} models, such as {listed[:5]}. {_NAME_A_MODEL}"
            )
        self.model = named or (listed[0] if listed else "default")
        self.identity = f"{url.host} {url.port} {self._url.path} {self.model}"

    def reply(self, messages: list[dict[str, str]], stop: Event) -> str:
        wishes = dict(self._wishes)
        body = {"model": self.model, "messages": messages, **wishes}
        response = self._send("POST", "chat/completions", body, _ATTEMPTS, stop)
        if response.is_success:
            try:
                return str(response.json()["choices"][0]["message"]["content"] or "")
            except (ValueError, LookupError, TypeError):
                raise Refusal(f"its reply has no message: {self._described(response)}") from None
        if response.status_code not in _REFUSING:
            hint = f"Check the address. {_NAME_A_MODEL}" if response.status_code not in _PASSING else _RESUME
            raise ModelError(f"The judge at {self._host} said {self._described(response)}. {hint}")
        if unwanted := [name for name in wishes if name in response.text]:
            self._wishes = {name: value for name, value in self._wishes.items() if name not in unwanted}
            return self.reply(messages, stop)
        raise Refusal(f"it said {self._described(response)}")

    def _listed_models(self) -> list[str]:
        """Empty, if the server does not tell."""
        response = self._send("GET", "models", None, 2, Event())
        with suppress(ValueError, LookupError, TypeError):
            return [str(model["id"]) for model in response.json()["data"]]
        return []

    def _send(self, method: str, path: str, body: Any, attempts: int, stop: Event) -> "httpx.Response":
        """The first response that is no passing failure, or else the last."""
        import httpx

        url = self._url.copy_with(path=f"{self._url.path.rstrip('/')}/{path}")
        failures, replies = 0, self._replies
        while True:
            while not stop.is_set() and (left := self._not_before - time.monotonic()) > 0:
                stop.wait(left)
            if stop.is_set():
                raise Refusal("the run has stopped")
            failures += 1
            pause = min(_LONGEST_PAUSE, FIRST_PAUSE * 2 ** (failures - 1)) * _JITTER.uniform(0.5, 1)
            try:
                response = self._http.request(method, url, content=body and json.dumps(body))
            except httpx.RequestError as error:
                if failures < attempts:
                    stop.wait(pause)
                    continue
                reason = self.redacted(str(error) or type(error).__name__)
                hint = _RESUME if self._replies else "Check the address, and that its server runs."
                raise ModelError(f"Cannot reach the judge at {self._host}: {reason}. {hint}") from None

            status = response.status_code
            # A key may lack the right to list the models, and have the right to ask one.
            if status in _UNAUTHORIZED and (body or status == 401):
                raise SettingError(
                    f"The judge at {self._host} refused the key ({status}). Put a valid one in "
                    "I2_HF_JUDGE_KEY or OPENAI_API_KEY."
                )
            self._replies += bool(body and response.is_success)
            if status == _RATE_LIMITED and self._replies > replies:
                failures, replies = 0, self._replies  # Others get through, so this one's turn will come.
            if status not in _PASSING or failures >= attempts:
                return response
            asked = _retry_after(response)
            if asked > _LONGEST_WAIT:
                raise ModelError(
                    f"The judge at {self._host} asks to wait {asked / 60:,.0f} minutes. {_RESUME}"
                )
            if asked or status == _RATE_LIMITED:  # The limit is on all the threads.
                self._not_before = max(self._not_before, time.monotonic() + (asked or pause))
            else:
                stop.wait(pause)

    def _described(self, response: "httpx.Response") -> str:
        return f"{response.status_code} {self.redacted(response.text)[:300]!r}"

    def redacted(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, "***")
        return text


def _retry_after(response: "httpx.Response") -> float:
    """The seconds that the server asks to wait, given as a number or as a date; else 0."""
    value = response.headers.get("Retry-After", "")
    with suppress(ValueError):
        return max(0.0, float(value))
    with suppress(ValueError):
        return max(0.0, parsedate_to_datetime(value).timestamp() - time.time())
    return 0.0
