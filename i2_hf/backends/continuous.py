"""The continuous batching of `transformers`, a step at a time. All that we use of its inside is here.

It schedules the requests and keeps their paged cache. We run each pass and pick its tokens, so the
states are read live and a request's draws are its own.
"""

from typing import Any

import torch
from torch import Tensor
from transformers import ContinuousBatchingConfig, GenerationConfig

from i2_hf.backends.decoding import Predictions
from i2_hf.backends.hooks import first_tensor, watch
from i2_hf.backends.reader import StateReader
from i2_hf.backends.requests import Write
from i2_hf.backends.runner import Recording

MAX_ROWS = 32
# A longer prompt is fed in parts, between which the other requests get their tokens.
_PASS_TOKENS = 512
_PAGE_TOKENS = 16  # requests share a prefix by whole pages


class ContinuousEngine:
    """All requests share a cache of somewhat over `tokens`. When it is full, the latest ones wait."""

    def __init__(self, reader: StateReader, tokens: int) -> None:
        self._reader, self._model = reader, reader.model
        self._plain = self._attention
        try:
            self._manager = open_manager(self._model, tokens)
            self._paged = self._attention
        finally:
            self._attention = self._plain
        self._processor = self._manager.batch_processor

    def takes(self, request: Write) -> bool:
        """All its rows have the same rotary frequencies."""
        return self._reader.rope.regime(request.size) == 0

    def add(self, key: str, request: Write) -> None:
        # The engine never feeds a request's last token. We end each answer ourselves.
        self._manager.add_request(request.prompt, key, max_new_tokens=request.max_new_tokens + 1)

    def remove(self, key: str) -> None:
        self._manager.cancel_request(key)
        # After a pre-emption, the engine admits nothing until a request has ended by its own rules.
        self._processor.scheduler.block_new_requests = False

    def predict(self) -> Predictions | None:
        self._attention = self._paged
        is_ready, ended = self._processor.prepare_next_batch(), self._manager.output_router.output_queue
        while not ended.empty():
            if error := ended.get().error:
                raise RuntimeError(error)
        if not is_ready:
            return None
        batch = self._processor.inputs_and_outputs
        keys = [row.state.request_id for row in batch.requests_in_batch if row.has_new_token]
        inputs = batch.get_model_kwargs()
        positions = inputs["logits_indices"][: max(1, len(keys))]  # in the one packed row
        recording = Recording(self._reader.taps, self._reader.spec, len(positions))
        only_decodes = len(positions) == inputs["input_ids"].shape[1]

        def keep(index: int, output: Any) -> None:
            states = first_tensor(output)
            assert states is not None
            recording.keep(index, states if only_decodes else states[..., positions.to(states.device), :])

        with watch([tap.module for tap in self._reader.taps], keep):
            logits = self._model(**inputs, logits_to_keep=positions).logits[0]
        if not keys:
            self._processor.update_batch()
            return None
        return Predictions(keys, recording.take(1)[0], logits)

    def advance(self, tokens: Tensor) -> None:
        self._processor.inputs_and_outputs.output_ids[0, : len(tokens)] = tokens
        self._processor.update_batch()

    def reset(self) -> None:
        self._processor.reset()

    def release(self) -> None:
        self._attention = self._plain

    @property
    def _attention(self) -> str:
        name: str = self._model.config._attn_implementation  # noqa: SLF001  # It has no public getter.
        return name

    @_attention.setter
    def _attention(self, name: str) -> None:
        if name != self._attention:
            self._model.set_attn_implementation(name)


@torch.no_grad()
def open_manager(model: Any, tokens: int) -> Any:
    """A manager with its cache, whose own thread is not started. It keeps the model's kind of attention."""
    blocks = int(1.25 * tokens / _PAGE_TOKENS) + 2  # The scheduler keeps a margin free.
    settings = ContinuousBatchingConfig(
        page_size=_PAGE_TOKENS,
        num_blocks=blocks,
        auto_switch_to_flash=False,
        max_batch_tokens=_PASS_TOKENS,
        max_requests_per_batch=MAX_ROWS,
        use_cuda_graph=False,
        use_async_batching=False,
    )
    manager = model.init_continuous_batching(GenerationConfig(do_sample=False, eos_token_id=-1), settings)
    manager.warmup()
    return manager
