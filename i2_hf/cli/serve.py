"""`serve`."""

import os
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Option

import i2_hf
from i2_hf.cli.engine import EngineOptions
from i2_hf.cli.options import Evidence, OtherModel, grouped, in_panel, locate_probe
from i2_hf.cli.printing import note
from i2_hf.errors import MissingExtraError, SettingError
from i2_hf.serving.settings import (
    KEY_VARIABLE,
    UPSTREAM_KEY_VARIABLE,
    GateSettings,
    Settings,
    UpstreamSettings,
)
from i2_hf.serving.turn_log import TurnLog


def _limit(text: str) -> Any:
    return Option(min=1, help=text, rich_help_panel="Limits")


@grouped
def serve(
    *,
    probe: Annotated[
        list[str], Option(help="A probe's folder, Hub id or name. Give it twice, for truth and for support.")
    ],
    host: Annotated[str, Option(help=f"0.0.0.0 lets others in, and needs {KEY_VARIABLE}.")] = "127.0.0.1",
    no_key: Annotated[bool, Option("--no-key", help="Let other machines in without a key.")] = False,
    port: Annotated[int, Option(min=0, max=65_535, help="0 takes any free one.")] = 8000,
    upstream: Annotated[
        str | None,
        Option(help=f"A server to write the answers. Its key is {UPSTREAM_KEY_VARIABLE}.", metavar="URL"),
    ] = None,
    forward_key: Annotated[bool, Option("--forward-key", help="Send each caller's key upstream.")] = False,
    log: Annotated[
        Path | None, Option(help="Add each turn and its feedback to this file, for `fit`.", metavar="FILE")
    ] = None,
    gate: Annotated[
        Literal["omit", "message", "retry"] | None,
        in_panel(
            "Gate", "Send nothing that fails its check: leave it out, send a set message, or try again."
        ),
    ] = None,
    gate_message: Annotated[str | None, in_panel("Gate", "The set message.", metavar="TEXT")] = None,
    gate_retries: Annotated[
        int | None, in_panel("Gate", f"Before the message; {GateSettings.retries} by default.", min=1, max=16)
    ] = None,
    evidence: Evidence = None,
    max_new_tokens: Annotated[
        int | None, _limit("For a request without one. By default the probe's.")
    ] = None,
    max_context: Annotated[int, _limit("Tokens in a prompt and its answer.")] = Settings.max_context,
    cache_tokens: Annotated[
        int | None, _limit("Tokens of all running requests together. By default --max-context.")
    ] = None,
    max_queue: Annotated[int, _limit("Requests that wait or are under way.")] = Settings.max_queue,
    max_body_bytes: Annotated[int, _limit("The size of a request.")] = Settings.max_body_bytes,
    loading: EngineOptions,
    model: OtherModel = None,
) -> None:
    """Serve OpenAI's chat API, with a confidence for each answer."""
    if not all(map(find_spec, ("fastapi", "opentelemetry", "uvicorn", "prometheus_client"))):
        raise MissingExtraError(
            "The server needs the extra `serve`: pip install -U fastapi uvicorn prometheus-client, "
            'or in a clone, pip install ".[serve]"'
        )
    if forward_key and upstream is None:
        raise SettingError("--forward-key goes with --upstream.")
    if (max_new_tokens or cache_tokens) and upstream is not None:
        raise SettingError("--max-new-tokens and --cache-tokens do not go with --upstream, which writes.")
    if loading.in_vllm and (upstream is not None or cache_tokens or len(probe) > 1):
        raise SettingError("--engine vllm takes one --probe, and neither --upstream nor --cache-tokens.")
    if (gate_message and gate not in ("message", "retry")) or (gate_retries and gate != "retry"):
        raise SettingError("--gate-message goes with --gate message or retry, and --gate-retries with retry.")
    from i2_hf.serving import server
    from i2_hf.storage.protection import check_file

    remote = None
    if upstream is not None:
        remote = UpstreamSettings(upstream, _secret(UPSTREAM_KEY_VARIABLE), forward_key)
    gating = gate and GateSettings(
        gate, gate_message or GateSettings.message, gate_retries or GateSettings.retries
    )
    with server.bind(host, port) as bound:
        if not (server.is_loopback(bound) or _secret(KEY_VARIABLE) or no_key):
            raise SettingError(
                f"Anyone who reaches {host} could use this server. Set {KEY_VARIABLE} to a key that callers "
                "must send, or pass --no-key if it is meant to be open."
            )
        settings = Settings(
            key=_secret(KEY_VARIABLE),
            loopback=server.is_loopback(bound),
            upstream=remote,
            gate=gating,
            log=TurnLog(check_file(log, models=[*probe, model])) if log else None,
            evidence=evidence,
            max_new_tokens=max_new_tokens,
            max_context=max_context,
            cache_tokens=cache_tokens,
            max_queue=max_queue,
            max_body_bytes=max_body_bytes,
        )
        from i2_hf.serving.app import create_app

        name, inspector, support = _load(probe, model, loading, max_context)
        settings = replace(settings, name=Path(name).resolve().name if Path(name).exists() else name)
        if upstream and not inspector.checker and not (inspector.config.training or {}).get("writers"):
            note(
                "This probe was trained on its own model's answers. If the upstream is quantised or is "
                "another model, run `i2-hf calibrate` on the upstream's answers."
            )
        app = create_app(inspector, settings, support)
        bound.listen()
        url = server.url_of(bound)
        note(f"Serving {settings.name} at {url}/v1, with a page at {url}/. Ctrl-C ends.")
        server.run(app, bound)


def _load(
    names: list[str], model: str | None, loading: EngineOptions, context: int
) -> tuple[str, "i2_hf.InternalInspectorForCausalLM", "i2_hf.InternalInspectorForCausalLM | None"]:
    """The name of the probe whose model writes, that probe, and any second one, which checks support."""
    from i2_hf.backends.identity import difference
    from i2_hf.runtime.checkpoints import Checkpoint
    from i2_hf.storage.folder import SavedProbe

    if len(names) == 1:
        return names[0], loading.load_probe(names[0], model, context), None
    configs = {name: SavedProbe(locate_probe(name)).config() for name in names}
    records = [configs[name].training for name in names]
    targets = ["support" if record and record["target"] == "support" else "truth" for record in records]
    if sorted(targets) != ["support", "truth"]:
        raise SettingError(
            f"Give one probe for truth and one for support. These are for {', '.join(targets)}."
        )
    name, other = names if targets[0] == "truth" else reversed(names)
    chat, wanted = loading.load_probe(name, model), configs[other]
    same_files = not model and Checkpoint.recorded_in(wanted) == Checkpoint.recorded_in(chat.config)
    same_weights = wanted.language_model and not difference(wanted.language_model, chat.language_model)
    return name, chat, loading.load_probe(other, chat.language_model if same_files or same_weights else None)


def _secret(variable: str) -> str | None:
    """An empty one is most likely a secret that failed to load, so it does not open the server."""
    if (key := os.environ.get(variable)) is not None and not key.strip():
        raise SettingError(f"{variable} is set, but empty. Put the key in it, or unset it.")
    return key and key.strip()
