"""Ratios of times from interleaved runs, so that a machine's drift hits both sides alike."""

import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

Clock = Callable[[], float]


def seconds(run: Callable[[], object], clock: Clock = time.perf_counter) -> float:
    start = clock()
    run()
    return clock() - start


def ratio(
    top: Callable[[], object], bottom: Callable[[], object], rounds: int, clock: Clock = time.perf_counter
) -> str:
    """The spread of time(top) / time(bottom). The order alternates."""
    ratios = []
    for number in range(rounds):
        times = {run: seconds(run, clock) for run in (top, bottom)[:: (-1) ** number]}
        ratios.append(times[top] / times[bottom])
    return spread(ratios)


def in_lockstep(*runs: Callable[[Callable[[], None]], Any], clock: Clock) -> list[tuple[float, Any]]:
    """Each run's seconds and result. Only one works at a time, until it calls the function that it is given.

    A shared machine's speed changes within a run, by far more than the 3% that is to be measured.
    """
    turn, waiting = threading.Condition(), list(range(len(runs)))

    def timed(own: int) -> tuple[float, Any]:
        spent = 0.0

        def start() -> None:
            nonlocal spent
            turn.wait_for(lambda: waiting[0] == own)
            spent -= clock()

        def stop() -> None:
            nonlocal spent
            spent += clock()
            waiting.remove(own)
            turn.notify_all()

        def give_way() -> None:
            stop()
            waiting.append(own)
            start()

        with turn:
            start()
            try:
                result = runs[own](give_way)
            finally:
                stop()
        return spent, result

    with ThreadPoolExecutor(len(runs)) as pool:
        return list(pool.map(timed, range(len(runs))))


def spread(ratios: Sequence[float]) -> str:
    """The median, with the lowest and highest."""
    return f"{np.median(ratios):.3f}x (from {min(ratios):.3f} to {max(ratios):.3f} in {len(ratios)} rounds)"
