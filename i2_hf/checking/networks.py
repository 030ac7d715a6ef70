"""The two kinds of network that can read a packed row: a causal decoder and a DeBERTa encoder.

Each runs a copy of the model's lower blocks that shares their weights. An adapter goes into that copy, so
the model itself stays as it is, whatever other threads do with it.
"""

import copy
from collections.abc import Sequence
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn
from transformers import DynamicCache, DynamicLayer

from i2_hf.checking.packing import Packed
from i2_hf.errors import ModelError
from i2_hf.runtime.model_record import ENCODER_TYPE


class CausalNetwork(nn.Module):
    verdict = -1  # the token of a claim's segment that sums it up: the last one, which has seen it all

    def __init__(self, model: Any, depth: int) -> None:
        super().__init__()
        decoder = model.get_decoder()
        layers = DynamicCache(config=decoder.config).layers
        if not (hasattr(decoder, "norm") and all(type(layer) is DynamicLayer for layer in layers)):
            raise ModelError(
                f"A {decoder.config.model_type} model cannot check claims. Use DeBERTa-v3, or a decoder with "
                "full attention in every layer, such as Llama, Qwen, Granite or SmolLM."
            )
        self.decoder = _sharing_weights(decoder)
        self.decoder.layers = self.decoder.layers[:depth]
        self.decoder.norm = nn.Identity()
        self.decoder.set_attn_implementation("sdpa")

    @property
    def blocks(self) -> nn.ModuleList:
        return self.decoder.layers  # type: ignore[no-any-return]

    def forward(self, packed: Packed, cache: DynamicCache) -> Sequence[Tensor]:
        """The new tokens' states after each block."""
        cached = cache.get_seq_length()
        output = self.decoder(
            input_ids=packed.tokens[None],
            position_ids=packed.positions[None, cached:],
            attention_mask=packed.visible.tril(cached)[None, None],
            cache=cache,
            use_cache=True,
            output_hidden_states=True,
        )
        return [states[0] for states in output.hidden_states[1:]]


class DebertaNetwork(nn.Module):
    """DeBERTa-v3 with a cache, which `transformers` does not give an encoder.

    The evidence does not attend to the claims, so its keys and values serve them all.
    """

    verdict = 0  # each claim has a [CLS] of its own
    distance_keys: Tensor
    distance_queries: Tensor

    def __init__(self, model: Any, depth: int) -> None:
        super().__init__()
        config = model.config
        if config.position_biased_input or not config.share_att_key or getattr(config, "conv_kernel_size", 0):
            raise ModelError("Of the DeBERTa models, only DeBERTa-v3 can check claims.")
        base = _sharing_weights(model.base_model)
        self.embeddings = base.embeddings
        self.blocks = base.encoder.layer[:depth]
        self.heads = config.num_attention_heads
        self.span = config.position_buckets
        self.max_distance = base.encoder.max_relative_positions
        # A distance's key and query depend on no text, so they are worked out once.
        distances = base.encoder.get_rel_embedding()
        attentions = [block.attention.self for block in self.blocks]
        keys = torch.stack([self._split(attention.key_proj(distances)) for attention in attentions])
        queries = torch.stack([self._split(attention.query_proj(distances)) for attention in attentions])
        self.register_buffer("distance_keys", keys, persistent=False)
        self.register_buffer("distance_queries", queries, persistent=False)

    def forward(self, packed: Packed, cache: DynamicCache) -> Sequence[Tensor]:
        """The new tokens' states after each block."""
        buckets = self._buckets(packed, cache.get_seq_length())
        used = slice(int(buckets.min()), int(buckets.max()) + 1)
        by_query, by_key = self._places(buckets - used.start, used.stop - used.start)
        states = [self.embeddings.LayerNorm(self.embeddings.word_embeddings(packed.tokens))]
        mask = torch.where(packed.visible, 0, -torch.inf).to(states[0])
        for index, block in enumerate(self.blocks):
            attention = block.attention.self
            queries = self._split(attention.query_proj(states[-1]))
            keys = self._split(attention.key_proj(states[-1]))
            values = self._split(attention.value_proj(states[-1]))
            (keys,), (values,) = cache.update(keys[None], values[None], index)
            # Disentangled attention: content to content, content to distance, and distance to content.
            scale = (3 * queries.shape[-1]) ** -0.5
            scores = torch.baddbmm(mask, queries, keys.mT, alpha=scale)
            distances = (queries * scale) @ self.distance_keys[index, :, used].mT
            scores += distances.flatten().index_select(0, by_query).view_as(scores)
            distances = (keys * scale) @ self.distance_queries[index, :, used].mT
            scores += distances.flatten().index_select(0, by_key).view_as(scores)
            mixed = (scores.softmax(-1) @ values).transpose(0, 1).flatten(1)
            attended = block.attention.output(mixed, states[-1])
            states.append(block.output(block.intermediate(attended), attended))
        return states[1:]

    def _buckets(self, packed: Packed, cached: int) -> Tensor:
        """The distance from each new token to each token, in DeBERTa's buckets."""
        from transformers.models.deberta_v2.modeling_deberta_v2 import make_log_bucket_position

        distances = packed.positions[cached:, None] - packed.positions
        buckets: Tensor = make_log_bucket_position(distances, self.span, self.max_distance)
        return torch.clamp(buckets.long() + self.span, 0, 2 * self.span - 1)

    def _places(self, buckets: Tensor, width: int) -> tuple[Tensor, Tensor]:
        """Where each score stands in the flat tables (heads, queries, width) and (heads, keys, width).

        `gather` would need no such index, but on a CPU it makes a float32 copy of a bfloat16 table.
        """
        queries, keys = buckets.shape
        starts = width * torch.arange(self.heads * keys, dtype=torch.int32, device=buckets.device)
        by_query = starts[: self.heads * queries].view(self.heads, queries, 1) + buckets.int()
        by_key = starts.view(self.heads, 1, keys) + buckets.int()
        return by_query.flatten(), by_key.flatten()

    def _split(self, states: Tensor) -> Tensor:
        """(tokens, hidden) to (heads, tokens, head size)."""
        return states.view(len(states), self.heads, -1).transpose(0, 1).contiguous()


def network_for(model: Any, depth: int) -> CausalNetwork | DebertaNetwork:
    kind = DebertaNetwork if model.config.model_type == ENCODER_TYPE else CausalNetwork
    return kind(model, depth).eval()


def _sharing_weights(module: Any) -> Any:
    return copy.deepcopy(
        module, {id(tensor): tensor for tensor in chain(module.parameters(), module.buffers())}
    )
