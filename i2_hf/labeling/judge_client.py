"""Call a judge behind an OpenAI-compatible address, from any number of threads.

An address can hold a secret, so messages name only its host.
"""

import json
import os
import re
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, unquote, urlsplit

import openai

from i2_hf.errors import ModelError, SettingError

_RETRIES = 6
_OPENAI = re.compile(r"https://([a-z]+\.)?api\.openai\.com(:443)?")
_PLAIN_HEADERS = {"accept", "accept-encoding", "content-length", "content-type", "host", "user-agent"}
# These can be one row's fault: it is too long, or trips a filter.
_REFUSING = {400, 403, 413, 422, 500}
_NAME_A_MODEL = "Name the model as judge:URL#MODEL, or in I2_HF_JUDGE_MODEL."
_RESUME = "The verdicts so far are kept: run the same command to resume."


class Reply(NamedTuple):
    text: str  # empty, if the judge refused this request
    summary: str  # what came back, without secrets


class JudgeClient:
    def __init__(self, address: str) -> None:
        try:
            url = urlsplit(address)
            port = url.port
        except ValueError:
            url = urlsplit("")
        if url.scheme not in ("http", "https") or not url.hostname:
            raise SettingError("A judge needs an address, as in judge:http://localhost:8080/v1#MODEL.")
        root = url.path.rstrip("/").removesuffix("/chat/completions") if url.path.strip("/") else "/v1"
        query = dict(parse_qsl(url.query))
        self._host = url.netloc.rpartition("@")[2].lower()

        is_openai = _OPENAI.fullmatch(f"{url.scheme}://{self._host}")
        key = os.environ.get("I2_HF_JUDGE_KEY") or (os.environ.get("OPENAI_API_KEY", "") if is_openai else "")
        key = key.strip()
        if not (key.isascii() and key.isprintable()):
            raise SettingError("The key in I2_HF_JUDGE_KEY or OPENAI_API_KEY has characters that no key has.")
        self._secrets = [
            text for text in (key, unquote(url.password or ""), *query.values()) if len(text) > 3
        ]

        def drop_openai_settings(request: Any) -> None:
            """The client makes headers of the OPENAI_* variables, whatever the address."""
            allowed = _PLAIN_HEADERS | {"authorization"} if key or url.username else _PLAIN_HEADERS
            for name in request.headers.keys() - allowed:
                del request.headers[name]

        hooks: Any = {"request": [] if is_openai else [drop_openai_settings], "response": [_set_error_status]}
        self._client = openai.OpenAI(
            base_url=f"{url.scheme}://{url.netloc}{root}",
            api_key="unused",  # The header below outranks it, and any in OPENAI_CUSTOM_HEADERS.
            default_headers={"Authorization": f"Bearer {key or 'none'}"},
            default_query=query,
            max_retries=_RETRIES,
            http_client=openai.DefaultHttpxClient(event_hooks=hooks, follow_redirects=False),
        )
        self._optional: dict[str, Any] = {"temperature": 0, "max_completion_tokens": 4096}
        self._replies = 0

        listed = self._listed_models()  # A wrong address or key fails now, and not after the answering.
        named = unquote(url.fragment) or os.environ.get("I2_HF_JUDGE_MODEL")
        if not named and len(listed) > 1:
            raise SettingError(f"{self._host} has several models, such as {listed[:5]}. {_NAME_A_MODEL}")
        self.model = named or (listed[0] if listed else "default")
        self.identity = f"{url.hostname} {port} {root} {self.model}"

    def reply(self, messages: list[dict[str, str]], without: tuple[str, ...] = ()) -> Reply:
        """A judge that refuses is asked `without` an optional setting. If that helps, it stays off."""
        settings = {name: value for name, value in self._optional.items() if name not in without}
        replies_before = self._replies
        try:
            request = {"model": self.model, "messages": messages, **settings}
            body = self._client.post("chat/completions", body=request, cast_to=str)
        except openai.APIError as error:
            if isinstance(error, openai.RateLimitError) and self._replies > replies_before:
                return self.reply(messages, without)  # Others get through, so this one's turn will come.
            if not isinstance(error, openai.APIStatusError) or error.status_code not in _REFUSING:
                raise self._failure(error) from None
            unwanted = [name for name in settings if name in error.response.text]
            if error.status_code not in (403, 500):  # The limit alone may fill a small context.
                unwanted += settings.keys() - {"temperature"}
            if unwanted:
                return self.reply(messages, (*without, unwanted[0]))
            return Reply("", f"it said {self._described(error)}")
        self._replies += 1
        if without:
            self._optional = settings
        try:
            content = json.loads(body)["choices"][0]["message"]["content"] or ""
            text = content if isinstance(content, str) else "".join(part.get("text", "") for part in content)
        except (ValueError, LookupError, TypeError, AttributeError):
            return Reply("", f"its reply has no message: {self._redacted(body)[:300]!r}")
        return Reply(text, f"it ended with {self._redacted(text)[-200:]!r}")

    def _described(self, error: openai.APIStatusError) -> str:
        return f"{error.status_code} {self._redacted(error.response.text)[:300]!r}"

    def _redacted(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, "***")
        return text

    def _listed_models(self) -> list[str]:
        """Empty, if the server does not tell. A key may have the right to ask a model, and not to list."""
        try:
            body = self._client.get("models", cast_to=str, options={"max_retries": 1})
            return [str(model["id"]) for model in json.loads(body)["data"]]
        except (openai.APIConnectionError, openai.AuthenticationError) as error:
            raise self._failure(error) from None
        except (openai.APIError, ValueError, LookupError, TypeError):
            return []

    def _failure(self, error: openai.APIError) -> Exception:
        if not isinstance(error, openai.APIStatusError):
            reason = self._redacted(str(error.__cause__ or error))
            return ModelError(
                f"Cannot reach the judge at {self._host} ({reason}). Check that it runs. {_RESUME}"
            )
        if error.status_code == 401:
            return SettingError(f"The judge at {self._host} wants a valid key. Put one in I2_HF_JUDGE_KEY.")
        is_temporary = error.status_code in (408, 409, 429) or error.status_code >= 500
        hint = _RESUME if is_temporary else f"Check the address. {_NAME_A_MODEL}"
        return ModelError(f"The judge at {self._host} said {self._described(error)}. {hint}")


def _set_error_status(response: Any) -> None:
    """Some gateways put an error in a 200. With its own status, the client knows whether to retry."""
    response.read()
    with suppress(ValueError, TypeError, AttributeError):
        if response.is_success and (error := response.json().get("error")):
            code = str(error.get("code")) if isinstance(error, dict) else ""
            response.status_code = int(code) if re.fullmatch(r"[45]\d\d", code) else 500
