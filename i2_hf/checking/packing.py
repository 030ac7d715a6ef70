"""Many claims about one piece of evidence in one row of tokens, where no claim sees another."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

Segment = tuple[int, ...]
Branch = tuple[Segment, ...]


class Packed(NamedTuple):
    tokens: Tensor  # (new,)
    positions: Tensor  # (cached + new,)
    visible: Tensor  # (new, cached + new), whether a token attends to another
    last_segments: list[range]  # where each branch's last segment stands among the new tokens


def pack(prefix: Segment, branches: Sequence[Branch], cached: int, device: torch.device) -> Packed:
    """Each branch is read as if it alone followed `prefix`, whose first `cached` tokens are left out.

    A segment sees itself and those that lead to it. One that branches share is read once.
    """
    tokens = list(prefix)
    positions = list(range(len(prefix)))
    places: dict[Branch, range] = {}
    for branch in branches:
        start = len(prefix)
        for depth, segment in enumerate(branch, 1):
            if branch[:depth] not in places:
                places[branch[:depth]] = range(len(tokens), len(tokens) + len(segment))
                tokens += segment
                positions += range(start, start + len(segment))
            start += len(segment)

    visible = torch.zeros(len(tokens), len(tokens), dtype=torch.bool)
    visible[:, : len(prefix)] = True
    for path, rows in places.items():
        for depth in range(1, len(path) + 1):
            columns = places[path[:depth]]
            visible[rows.start : rows.stop, columns.start : columns.stop] = True
    return Packed(
        torch.tensor(tokens[cached:], device=device),
        torch.tensor(positions, device=device),
        visible[cached:].to(device),
        [range(places[branch].start - cached, places[branch].stop - cached) for branch in branches],
    )


def windows(length: int, size: int) -> list[range]:
    """The fewest windows of equal length that cover `length` tokens. Neighbours share an eighth of `size`."""
    overlap = size // 8
    count = math.ceil((length - overlap) / (size - overlap))
    stride = math.ceil((length - overlap) / count)
    return [range(length)[index * stride : (index + 1) * stride + overlap] for index in range(count)]
