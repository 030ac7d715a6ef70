"""All that we use of vLLM's inside: its model runner, and the settings that change what that does."""

from collections.abc import Collection, Mapping
from importlib.metadata import version
from typing import Any

import torch
from torch import Tensor

from i2_hf.errors import SettingError
from i2_hf.features.trace import distribution
from i2_hf.storage.folder import SavedProbe
from i2_hf.vllm.recorder import Recorder, Span
from i2_hf.vllm.support import NAME, WAY_OUT, check_architecture, check_version, probe_named
from i2_hf.vllm.taps import Taps, find_blocks

EXTENSION = f"{__name__}.Extension"


def check_config(config: Any) -> None:
    """Refuse a `VllmConfig` under which a worker would not see each state once and whole."""
    check_version(version("vllm"))
    check_architecture(config.model_config.hf_config)
    parallel = config.parallel_config
    context_parallel = max(parallel.prefill_context_parallel_size, parallel.decode_context_parallel_size)
    refused = {
        "--pipeline-parallel-size": parallel.pipeline_parallel_size > 1,
        "--data-parallel-size": parallel.data_parallel_size > 1,
        "context parallelism": context_parallel > 1,
        "--enable-batch-sharded-sampling": parallel.enable_batch_sharded_sampling,
        "micro-batches": parallel.use_ubatching,
        "--speculative-config": config.speculative_config,
        "--kv-transfer-config": config.kv_transfer_config and config.kv_transfer_config.kv_connector,
        "--quantization": config.model_config.quantization,
        "a quantised --kv-cache-dtype": config.cache_config.cache_dtype
        not in ("auto", "bfloat16", "float16"),
        "--load-format dummy": config.load_config.load_format == "dummy",
    }
    if found := [name for name, is_set in refused.items() if is_set]:
        raise SettingError(
            f"The probe does not run in vLLM with {' or '.join(found)}. Leave that out. {WAY_OUT}"
        )
    if parallel.worker_extension_cls != EXTENSION:
        raise SettingError(f"The probe needs vLLM's --worker-extension-cls to be {EXTENSION}.")
    if config.structured_outputs_config.backend != "guidance":  # xgrammar ignores our grammars' options.
        raise SettingError("The probe needs vLLM's --structured-outputs-config.backend to be guidance.")


def lora_names(state: Any) -> Collection[str]:
    """Of the adapters that a `vllm serve` has loaded, from its app's `state`."""
    names: Collection[str] = state.openai_serving_models.lora_requests
    return names


class Extension:
    """vLLM makes this a base class of each worker. The `i2_hf_` methods are for `collective_rpc`."""

    vllm_config: Any
    model_runner: Any
    rank: int

    def init_worker_extension(self) -> None:
        """vLLM calls this before it loads the model."""
        if not (settings := self.vllm_config.additional_config.get(NAME)):
            return
        check_config(self.vllm_config)
        if "layers" not in settings:
            config = SavedProbe(probe_named(self.vllm_config.additional_config)).config()
            # The key of the compile cache covers these settings, but neither hooks nor a probe's files.
            settings.update(layers=config.layers, state_types=config.state_types)
        load_model = self.model_runner.load_model

        def load_and_tap(*args: Any, **kwargs: Any) -> None:
            load_model(*args, **kwargs)
            self._i2_hf = _TappedRunner(self.model_runner, settings)

        self.model_runner.load_model = load_and_tap

    def i2_hf_exchange(self, to_sum: Any, to_read: Any) -> list[bytes | None]:
        traces = self._i2_hf.recorder.exchange(to_sum, to_read)
        return traces if self.rank == 0 else []  # Under tensor parallelism, every worker has the same.

    def i2_hf_drop(self, key: str) -> None:
        self._i2_hf.recorder.sums.pop(key, None)

    def i2_hf_problem(self) -> str | None:
        return self._i2_hf.taps.problem()


class _TappedRunner:
    """Wraps three methods of a `GPUModelRunner`. All of them run outside its compiled graph."""

    def __init__(self, runner: Any, settings: Mapping[str, Any]) -> None:
        self._model, config = runner.get_model(), runner.model_config.hf_config
        like = torch.empty((), dtype=runner.dtype, device=runner.device)
        like = like.expand(runner.max_num_tokens, config.hidden_size)
        blocks = find_blocks(self._model, config.num_hidden_layers)
        self.taps = Taps(blocks, settings["layers"], settings["state_types"], like)
        self.recorder = Recorder(self.taps.states)
        runner.model_memory_usage += self.taps.buffer.nbytes
        self._distribution: tuple[Tensor, Tensor] | None = None

        self._add_requests, runner.add_requests = runner.add_requests, self.add_requests
        self._sample, runner.sample = runner.sample, self.sample
        self._logits = runner.model_state.compute_sample_logits
        runner.model_state.compute_sample_logits = self.logits

    def add_requests(self, scheduled: Any) -> None:
        self._add_requests(scheduled)
        self.recorder.forget(scheduled.finished_req_ids)
        for new in scheduled.scheduled_new_reqs:
            order = (new.sampling_params.extra_args or {}).get(NAME) if new.sampling_params else None
            if isinstance(order, dict):  # A caller of vLLM's own routes can send `extra_args`, but no dict.
                self.recorder.admit(new.req_id, new.prompt_token_ids, order)

    def logits(self, hidden: Tensor) -> Tensor:
        logits: Tensor = self._logits(hidden)
        # A grammar and the sampler go on to change them in place.
        self._distribution = distribution(logits) if self.recorder.running else None
        return logits

    def sample(self, hidden: Tensor, batch: Any, grammar: Any) -> Any:
        sampled = self._sample(hidden, batch, grammar)
        if self._distribution is None:
            return sampled
        (logprobs, entropies), self._distribution = self._distribution, None
        tokens = sampled[0].sampled_token_ids[:, :1].long().clamp(0, logprobs.shape[1] - 1)
        statistics = torch.column_stack([entropies, logprobs.gather(1, tokens)])
        starts = batch.num_computed_tokens_np
        ends = starts + batch.num_scheduled_tokens
        columns = starts, ends, batch.query_start_loc_np, ends >= batch.prefill_len_np
        spans = list(map(Span, batch.req_ids, *(column.tolist() for column in columns)))
        self.recorder.record_steps(spans, batch.logits_indices, statistics)
        self.recorder.record_replays(spans, lambda rows: self._base_logits(hidden[rows]))
        return sampled

    def _base_logits(self, hidden: Tensor) -> Tensor:
        """The LoRA layers would take these rows for the batch's sampled ones, and add their adapters."""
        layers = self._model.logits_processor, self._model.lm_head
        processor, head = (getattr(layer, "base_layer", layer) for layer in layers)
        logits: Tensor = processor(head, hidden)
        return logits
