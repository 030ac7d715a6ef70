"""Ratios of times from interleaved runs, so that a machine's drift hits both sides alike."""

import time
from collections.abc import Callable, Sequence

import numpy as np


def seconds(run: Callable[[], object]) -> float:
    start = time.perf_counter()
    run()
    return time.perf_counter() - start


def ratio(top: Callable[[], object], bottom: Callable[[], object], rounds: int) -> str:
    """The spread of time(top) / time(bottom). The order alternates."""
    ratios = []
    for number in range(rounds):
        times = {run: seconds(run) for run in (top, bottom)[:: (-1) ** number]}
        ratios.append(times[top] / times[bottom])
    return spread(ratios)


def spread(ratios: Sequence[float]) -> str:
    """The median, with the lowest and highest."""
    return f"{np.median(ratios):.3f}x (from {min(ratios):.3f} to {max(ratios):.3f} in {len(ratios)} rounds)"
