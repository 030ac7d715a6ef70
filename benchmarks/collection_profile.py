"""How near `collect_states` comes to the CPU's matrix-multiply rate, and what training adds to its time."""

import tempfile
import time
import warnings
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any

import torch
import typer
from timing import seconds, spread
from transformers.utils.logging import disable_progress_bar

import i2_hf
from i2_hf.training.fitting import train_quietly


def best_rate(dtype: torch.dtype) -> float:
    """Operations a second on large square matrices: the best of five."""
    square = torch.randn(2048, 2048).to(dtype)
    return 2 * 2048**3 / min(seconds(partial(torch.mm, square, square)) for _ in range(5))


def meter(model: torch.nn.Module) -> Counter[str]:
    """Adds up the `operations` and `seconds` of every linear layer."""
    totals: Counter[str] = Counter()

    def start(*_: Any) -> None:
        totals["seconds"] -= time.perf_counter()

    def stop(layer: torch.nn.Linear, _inputs: Any, output: torch.Tensor) -> None:
        totals["seconds"] += time.perf_counter()
        totals["operations"] += 2 * output.numel() * layer.in_features

    for layer in model.modules():
        if isinstance(layer, torch.nn.Linear):
            layer.register_forward_pre_hook(start)
            layer.register_forward_hook(stop)
    return totals


def main(
    data: Path, model: str = "HuggingFaceTB/SmolLM2-135M-Instruct", limit: int = 256, rounds: int = 3
) -> None:
    disable_progress_bar()
    warnings.simplefilter("ignore", UserWarning)
    _ = i2_hf.InternalInspectorTrainer  # Importing it is no part of training.
    found = []
    for _ in range(rounds):
        inspector = i2_hf.InternalInspectorForCausalLM.from_base_model(model)
        linear, rate = meter(inspector.language_model), best_rate(inspector.dtype)
        with tempfile.TemporaryDirectory() as empty_cache:
            start = time.perf_counter()
            states = i2_hf.collect_states(inspector, data, limit=limit, cache_dir=empty_cache)
            collecting = time.perf_counter() - start
            found.append(
                {
                    "Operations a second over the best rate": linear["operations"] / collecting / rate,
                    "Time in linear layers over all": linear["seconds"] / collecting,
                    "Training over collection": seconds(partial(train_quietly, inspector, states))
                    / collecting,
                }
            )
    for name in found[0]:
        print(f"{name}: {spread([one[name] for one in found])}")


if __name__ == "__main__":
    typer.run(main)
