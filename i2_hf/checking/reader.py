"""The states of a model that has read the evidence, and is asked about claims."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from threading import Lock
from typing import Any

import torch
from torch import Tensor, nn
from transformers import DynamicCache

from i2_hf.checking.networks import network_for
from i2_hf.checking.packing import Branch, Segment, pack, windows
from i2_hf.checking.queries import Query
from i2_hf.checking.quoting import Quoter
from i2_hf.errors import ContextError, FormatError
from i2_hf.probe.record import CheckerSettings

ADAPTER_DTYPE = torch.bfloat16  # as it is saved
MAX_EVIDENCE_TOKENS = 32_768
MAX_CLAIM_TOKENS = 512
_CONTEXT_TOKENS = 96  # of the question, and of the text before a claim
_TOKENS_PER_PASS = 192  # Attention within a pass takes time in the square of this.
_KEPT_WINDOWS, _KEPT_CLAIMS = 4, 256


@dataclass
class _Window:
    """A stretch of the evidence, with what has been read of it."""

    prefix: Segment
    quoter: Quoter
    cache: DynamicCache = field(default_factory=DynamicCache)
    states: dict[Branch, Tensor] = field(default_factory=dict)


class ClaimReader:
    """It reads the outputs of the blocks `layers`, and never runs the blocks above them.

    The latest windows stay in memory, so a stream's next sentence costs no second reading of the evidence.
    """

    def __init__(self, model: Any, tokenizer: Any, layers: Sequence[int], settings: CheckerSettings) -> None:
        self.model, self.layers, self.settings = model, layers, settings
        self.network = network_for(model.requires_grad_(False), max(layers) + 1)
        if settings["rank"]:
            self._add_adapter()
        self._control = set(tokenizer.all_special_ids)
        self._frame = {
            name: tuple(tokenizer.encode(text, add_special_tokens=False))
            for name, text in settings["frame"].items()
        }
        # The setting is kept in the tokenizer, where another thread that writes a prompt would meet it.
        self.tokenizer = copy.deepcopy(tokenizer)
        self.tokenizer.split_special_tokens = True
        self._kept_window = lru_cache(_KEPT_WINDOWS)(self._window)
        self._lock = Lock()

    def adapter_state(self) -> dict[str, Tensor]:
        return {name: weight for name, weight in self.network.named_parameters() if "lora_" in name}

    def load_adapter(self, state: Mapping[str, Tensor]) -> None:
        if state.keys() != self.adapter_state().keys():
            raise FormatError("The adapter's weights are not those of the blocks that its config names.")
        self.network.load_state_dict(state, strict=False)
        self.forget()

    def forget(self) -> None:
        """For when the weights have changed or moved."""
        self._kept_window.cache_clear()

    def read(self, evidence: str, queries: Sequence[Query]) -> Tensor:
        """(windows, queries, 2, layers, hidden): the state that sums each claim up, and its tokens' mean."""
        new_window = self._window if torch.is_grad_enabled() else self._kept_window
        with self._lock:
            try:
                return torch.stack([self._states(new_window(text), queries) for text in self.split(evidence)])
            except BaseException:  # A pass that stopped half way has left its cache so.
                self.forget()
                raise

    def split(self, evidence: str) -> list[str]:
        """The evidence's windows."""
        encoded = self.tokenizer(
            evidence, add_special_tokens=False, return_offsets_mapping=True, verbose=False
        )
        offsets = encoded["offset_mapping"]
        _check_length("The evidence", len(offsets), MAX_EVIDENCE_TOKENS, "Pass fewer passages.")
        if len(offsets) <= self.settings["window_tokens"]:
            return [evidence]
        parts = windows(len(offsets), self.settings["window_tokens"])
        return [evidence[offsets[part[0]][0] : offsets[part[-1]][1]] for part in parts]

    def claim_tokens(self, claim: str) -> Segment:
        tokens = self._encode(f" {claim.strip()}")
        _check_length("A claim", len(tokens), MAX_CLAIM_TOKENS, "Shorten it.")
        return tokens

    def _window(self, text: str) -> _Window:
        prefix = self._frame["before_evidence"] + self._encode(text) + self._frame["after_evidence"]
        return _Window(prefix, Quoter(text if self.settings["quote_tokens"] else ""))

    def _branch(self, window: _Window, query: Query) -> Branch:
        """What a claim refers to, and then the claim."""
        context = {"Question:": query.question.strip(), "Earlier:": query.before.strip()}
        segments = [
            self._encode(label) + self._encode(f" {text}\n")[-_CONTEXT_TOKENS:]
            for label, text in context.items()
            if text
        ]
        frame = self._frame
        quoted = window.quoter.quote(query, self.settings.get("filled_words", 0))
        quote = self._encode(quoted)[: self.settings["quote_tokens"]]
        claim = self.claim_tokens(query.claim)
        return *segments, frame["before_quote"] + quote + frame["before_claim"] + claim + frame["after_claim"]

    def _states(self, window: _Window, queries: Sequence[Query]) -> Tensor:
        if len(window.states) > _KEPT_CLAIMS:
            window.states.clear()
        branches = [self._branch(window, query) for query in queries]
        unread = [branch for branch in dict.fromkeys(branches) if branch not in window.states]
        for batch in _passes(unread, len(window.prefix) - window.cache.get_seq_length()):
            window.states |= zip(batch, self._run(window, batch), strict=True)
        return torch.stack([window.states[branch] for branch in branches])

    def _run(self, window: _Window, branches: Sequence[Branch]) -> Tensor:
        packed = pack(window.prefix, branches, window.cache.get_seq_length(), self.model.device)
        outputs = self.network(packed, window.cache)
        window.cache.crop(len(window.prefix) - window.cache.get_seq_length())
        states = torch.stack([outputs[layer] for layer in self.layers], dim=1).float()
        weights = torch.zeros(len(branches), 2, len(states))
        for row, segment in enumerate(packed.last_segments):
            weights[row, 0, segment[self.network.verdict]] = 1
            weights[row, 1, segment.start : segment.stop] = 1 / len(segment)
        return torch.einsum("cpt,tlh->cplh", weights.to(states), states)

    def _encode(self, text: str) -> Segment:
        """A control token that a user's text spells out stays text."""
        tokens = self.tokenizer.encode(text, add_special_tokens=False, verbose=False)
        # A SentencePiece vocabulary holds its control tokens as pieces too.
        return tuple(self.tokenizer.unk_token_id if token in self._control else token for token in tokens)

    def _add_adapter(self) -> None:
        from peft import LoraConfig, inject_adapter_in_model

        adapted = set(self.network.blocks[self.settings["frozen_blocks"] :].modules())
        modules = self.network.named_modules()
        targets = [name for name, module in modules if module in adapted and isinstance(module, nn.Linear)]
        rank = self.settings["rank"]
        # Its own seed: the same rows give the same adapter, and the caller's sampling is undisturbed.
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            lora = LoraConfig(r=rank, lora_alpha=2 * rank, target_modules=targets)
            inject_adapter_in_model(lora, self.network)


def _passes(branches: Sequence[Branch], unread_evidence: int) -> Iterator[list[Branch]]:
    """The first pass also reads the evidence, if that is not cached."""
    batch: list[Branch] = []
    for branch in branches:
        batch.append(branch)
        if unread_evidence + sum(map(len, set().union(*batch))) >= _TOKENS_PER_PASS:
            yield batch
            batch, unread_evidence = [], 0
    if batch:
        yield batch


def _check_length(what: str, tokens: int, limit: int, advice: str) -> None:
    if tokens > limit:
        raise ContextError(f"{what} has {tokens:,} tokens, and a checker reads up to {limit:,}. {advice}")
