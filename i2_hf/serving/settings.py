"""How the server is run. It checks itself, and imports nothing slow, so a mistake shows at once."""

from dataclasses import dataclass, field
from typing import Literal
from urllib.parse import urlsplit

from i2_hf.errors import SettingError
from i2_hf.serving.turn_log import TurnLog

KEY_VARIABLE, UPSTREAM_KEY_VARIABLE = "I2_HF_API_KEY", "I2_HF_UPSTREAM_KEY"


@dataclass(frozen=True)
class UpstreamSettings:
    url: str = field(repr=False)
    key: str | None = field(default=None, repr=False)
    forward_key: bool = False

    def __post_init__(self) -> None:
        try:
            url = urlsplit(self.url)
            is_valid = url.scheme in ("http", "https") and url.hostname and url.port != 0
        except ValueError:
            is_valid = False
        if not is_valid:
            raise SettingError("--upstream takes an address such as http://localhost:8080/v1.")
        if self.key and self.forward_key:
            raise SettingError(f"Pass --forward-key or set {UPSTREAM_KEY_VARIABLE}, but not both.")

    def address(self, route: str, query: str) -> str:
        url = urlsplit(self.url)
        base = url.path.rstrip("/").removesuffix("/chat/completions") or "/v1"
        return url._replace(path=f"{base}/{route}", query="&".join(filter(None, [url.query, query]))).geturl()

    def authorization(self, callers: str | None) -> str | None:
        return callers if self.forward_key else self.key and f"Bearer {self.key}"


@dataclass(frozen=True)
class GateSettings:
    mode: Literal["omit", "message", "retry"]
    message: str = "I can't give a reliable answer to that."
    retries: int = 2

    @property
    def attempts(self) -> int:
        return 1 + self.retries if self.mode == "retry" else 1


@dataclass(frozen=True)
class Settings:
    name: str = "i2-hf"  # the model's, for clients
    key: str | None = field(default=None, repr=False)
    loopback: bool = True  # whether only this machine can connect
    upstream: UpstreamSettings | None = None
    gate: GateSettings | None = None
    log: TurnLog | None = None
    evidence: str | None = None  # the role of the messages that hold the passages
    max_new_tokens: int | None = None
    max_context: int = 8_192
    cache_tokens: int | None = None  # for all running requests together; by default `max_context`
    max_queue: int = 128
    max_body_bytes: int = 2**20
    body_seconds: float = 30  # Without a limit, a stalled upload would hold up a shutdown for good.

    def __post_init__(self) -> None:
        if self.key and self.upstream and self.upstream.forward_key:
            raise SettingError(
                f"--forward-key would send {KEY_VARIABLE} upstream. Set {UPSTREAM_KEY_VARIABLE} in its place."
            )
        if self.cache_tokens and self.cache_tokens < self.max_context:
            raise SettingError(f"--cache-tokens must be at least --max-context, which is {self.max_context}.")
