"""Ratios of times from interleaved runs, so that a machine's drift hits both sides alike."""

import time
from collections.abc import Callable

import numpy as np


def seconds(run: Callable[[], object]) -> float:
    start = time.perf_counter()
    run()
    return time.perf_counter() - start


def ratio(top: Callable[[], object], bottom: Callable[[], object], rounds: int) -> str:
    """The median of time(top) / time(bottom), with the lowest and highest. The order alternates."""
    ratios = []
    for number in range(rounds):
        times = {run: seconds(run) for run in (top, bottom)[:: (-1) ** number]}
        ratios.append(times[top] / times[bottom])
    return f"{np.median(ratios):.2f}x (from {min(ratios):.2f} to {max(ratios):.2f} in {rounds} rounds)"
