"""Rotary embeddings whose frequencies `transformers` sets by the longest row of a pass."""

import math
from dataclasses import dataclass
from typing import Any, Self


@dataclass(frozen=True)
class RopeScaling:
    """Past `limit` tokens, LongRoPE has a second set of frequencies, and `dynamic` one for each length."""

    limit: float = math.inf
    dynamic: bool = False

    @classmethod
    def of(cls, config: Any) -> Self:
        parameters = getattr(config, "rope_parameters", None) or {}
        by_layer = [value for value in parameters.values() if isinstance(value, dict)]
        for rope in (parameters, *by_layer):
            if rope.get("rope_type") == "longrope":
                return cls(rope["original_max_position_embeddings"])
            if rope.get("rope_type") == "dynamic":
                # A row of just the full length is left with the frequencies of an earlier, longer one.
                return cls(config.max_position_embeddings - 1, dynamic=True)
        return cls()

    def regime(self, length: int) -> int:
        """Rows may share a pass, and passes a cache, only if this is the same. It is 0 for short rows."""
        if length <= self.limit:
            return 0
        return length if self.dynamic else 1
