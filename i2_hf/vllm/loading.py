"""Put a probe on a vLLM engine: one that we start, or one that is running."""

import asyncio
import atexit
import os
from collections.abc import Mapping, Sequence
from functools import cache, partial
from importlib.metadata import version
from importlib.util import find_spec
from threading import Thread
from typing import Any

from transformers import AutoConfig

from i2_hf.backends.loading import load_language_model
from i2_hf.backends.reader import READERS
from i2_hf.backends.requests import Write
from i2_hf.data.example import Example
from i2_hf.errors import MissingExtraError, NotFoundError, SettingError
from i2_hf.features.trace import FeatureSpec
from i2_hf.modeling import InternalInspectorForCausalLM, answerer_of
from i2_hf.runtime.checkpoints import Checkpoint
from i2_hf.storage.folder import SavedProbe
from i2_hf.vllm.clients import AsyncClient, Client, OfflineClient
from i2_hf.vllm.decoder import VllmDecoder, check_settings
from i2_hf.vllm.internals import EXTENSION, check_config
from i2_hf.vllm.reader import Connect, VllmReader
from i2_hf.vllm.support import NAME, VERSION, WAY_OUT, check_architecture, check_version, probe_named


def from_llm(llm: Any) -> InternalInspectorForCausalLM:
    """The probe that a `vllm.LLM` names in its config. `answer`, `inspect` and `score` then run in vLLM."""
    return from_client(OfflineClient(llm))


def from_client(client: Client) -> InternalInspectorForCausalLM:
    probe, served = probe_named(client.config.additional_config), client.config.model_config
    check_config(client.config)
    _probe_config(probe)
    decoder = VllmDecoder(client)
    language_model = _open(Checkpoint(served.model, served.revision), served.dtype, lambda *_: decoder)
    model = _load_probe(probe, language_model)
    assert isinstance(model.reader, VllmReader)
    model.reader.check_states()
    return model


def start_probe(
    probe: str, model: str | None, dtype: str, flags: Sequence[str], context: int | None = None
) -> InternalInspectorForCausalLM:
    """On an engine of its own, for `model` or else the probe's own. `flags` are vLLM's."""
    config = _probe_config(probe)
    checkpoint = Checkpoint(model) if model else Checkpoint.recorded_in(config)
    if checkpoint is None:
        raise NotFoundError(f"The probe {probe} names no language model. Pass one with --model.")
    return _load_probe(probe, start_model(checkpoint, dtype, flags, context))


def start_model(checkpoint: Checkpoint, dtype: str, flags: Sequence[str], context: int | None = None) -> Any:
    """A language model for a probe. vLLM starts on first use, when the probe's layers are known."""
    if find_spec("vllm") is None:
        raise MissingExtraError(
            f"--engine vllm needs the extra `vllm`: pip install vllm=={VERSION}, "
            'or in a clone, pip install ".[vllm]"'
        )
    check_version(version("vllm"))
    # vLLM reads these when it is imported. Forking would copy our threads' locks.
    os.environ.setdefault("VLLM_LOGGING_STREAM", "ext://sys.stderr")
    os.environ.setdefault("VLLM_WORKER_MULTIPROC_METHOD", "spawn")
    arguments = _parse_flags(flags)

    @cache
    def connect(layers: tuple[int, ...], state_types: tuple[str, ...]) -> VllmDecoder:
        taps = {"layers": list(layers), "state_types": list(state_types)}
        decoder = VllmDecoder(_start_engine(arguments, taps))
        VllmReader(language_model, FeatureSpec((), layers, state_types), lambda *_: decoder).check_states()
        return decoder

    language_model = _open(checkpoint, dtype, connect)
    arguments.model, arguments.revision = checkpoint.name, checkpoint.revision
    arguments.dtype = str(language_model.dtype).removeprefix("torch.")
    if context and arguments.max_model_len is None:
        arguments.max_model_len = min(context + 1, language_model.config.max_position_embeddings)
    return language_model


def _parse_flags(flags: Sequence[str]) -> Any:
    from vllm import AsyncEngineArgs
    from vllm.utils.argparse_utils import FlexibleArgumentParser

    def refuse(message: str) -> None:
        raise SettingError(
            f"Among the flags for vLLM's engine: {message}. Those of its HTTP server do not apply."
        )

    parser = AsyncEngineArgs.add_cli_args(FlexibleArgumentParser())
    parser.error = refuse
    parsed = parser.parse_args(list(flags))
    if parsed.revision or parsed.tokenizer or parsed.hf_overrides:
        raise SettingError(
            "--revision, --tokenizer and --hf-overrides would give vLLM another model than the probe's. "
            "Save that model to a folder, and pass it as --model."
        )
    return AsyncEngineArgs.from_cli_args(parsed)


def _start_engine(arguments: Any, taps: Mapping[str, Any]) -> AsyncClient:
    from vllm import AsyncLLMEngine
    from vllm.usage.usage_lib import UsageContext

    arguments.additional_config = {**arguments.additional_config, NAME: taps}
    arguments.worker_extension_cls = arguments.worker_extension_cls or EXTENSION
    if arguments.structured_outputs_config.backend == "auto":
        arguments.structured_outputs_config.backend = "guidance"
    config = arguments.create_engine_config(UsageContext.OPENAI_API_SERVER)  # for the same batch sizes
    check_config(config)
    engine = AsyncLLMEngine.from_vllm_config(config, disable_log_stats=True)
    atexit.register(_shut_down, engine)
    loop = asyncio.new_event_loop()
    Thread(target=loop.run_forever, name="i2-hf vllm", daemon=True).start()
    return AsyncClient(engine, loop)


def _shut_down(engine: Any) -> None:
    engine.shutdown()
    engine.shutdown = lambda: None  # Its `__del__` would call it again, and fail once Python is exiting.


def _open(checkpoint: Checkpoint, dtype: Any, connect: Connect) -> Any:
    """The weights are only mapped from their files, to tell whether they are the probe's."""
    if checkpoint.is_missing:
        raise NotFoundError(f"No such model folder: {checkpoint.name}. Pass the model with --model.")
    if checkpoint.location.keys() - {"revision"} or checkpoint.adapter_base({}):
        raise SettingError(
            "vLLM needs a whole model, and this is an adapter, a subfolder, a variant or a GGUF file. "
            "Save it to a folder of its own, and pass that as --model."
        )
    check_architecture(
        AutoConfig.from_pretrained(checkpoint.name, trust_remote_code=False, **checkpoint.location)
    )
    language_model = load_language_model(checkpoint, dtype=dtype)
    language_model.hf_device_map = {"": "disk"}  # So nothing moves it to a GPU.
    READERS[language_model] = partial(VllmReader, connect=connect)
    return language_model


def _probe_config(probe: str) -> Any:
    config = SavedProbe(probe).config()
    if config.checker:
        raise SettingError(f"A checker reads in a pass of its own, so it does not run in vLLM. {WAY_OUT}")
    return config


def _load_probe(probe: str, language_model: Any) -> InternalInspectorForCausalLM:
    model = InternalInspectorForCausalLM.from_pretrained(probe, language_model)
    request = answerer_of(model, 1).builder.request(Example("?"))
    assert isinstance(request, Write)
    check_settings(request)
    return model
