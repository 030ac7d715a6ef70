"""The peak memory of collecting and training on ten times the rows.

The states are as wide as SmolLM2-360M's, and come from a random model that costs next to nothing.
"""

import tempfile
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch
import typer
from transformers import AutoModelForCausalLM, ByT5Tokenizer, LlamaConfig
from transformers.utils.logging import disable_progress_bar

import i2_hf
from benchmarks.memory import kilobytes
from benchmarks.timing import spread
from i2_hf.training.fitting import train_quietly


def fit(rows: int, cache: str) -> tuple[float, float]:
    """This process's peak memory and the size of the cache, in gigabytes."""
    disable_progress_bar()
    warnings.simplefilter("ignore", UserWarning)
    torch.manual_seed(0)
    thin = {"intermediate_size": 4, "num_attention_heads": 1, "head_dim": 4}
    config = LlamaConfig(vocab_size=384, hidden_size=960, num_hidden_layers=3, **thin)
    model = i2_hf.InternalInspectorForCausalLM.from_base_model(
        AutoModelForCausalLM.from_config(config), ByT5Tokenizer(), layers="all", prompt={"system": ""}
    )
    data = [{"question": f"{n}?", "response": str(n % 7), "mark": n % 7 < 3} for n in range(rows)]
    train_quietly(model, i2_hf.collect_states(model, data, cache_dir=cache), num_train_epochs=1)
    stored = sum(file.stat().st_size for file in Path(cache).rglob("*.safetensors"))
    # `ru_maxrss` would start from the parent's peak, which includes the ballast.
    return kilobytes("VmHWM") * 1024 / 1e9, stored / 1e9


def main(few: int = 10_000, rounds: int = 2, ballast: int = 0) -> None:
    """BALLAST gigabytes are held meanwhile, to leave the system less memory than the cache takes.

    Rounds after the first find their states in the cache.
    """
    ratios, _held = [], torch.ones(ballast * 10**9, dtype=torch.uint8)
    with tempfile.TemporaryDirectory() as cache, ProcessPoolExecutor(1, max_tasks_per_child=1) as fresh:
        for _ in range(rounds):
            peaks = []
            for rows in (few, 10 * few):
                peak, stored = fresh.submit(fit, rows, f"{cache}/{rows}").result()
                print(f"{rows:,} rows: {peak:.2f} GB of memory, {stored:.1f} GB in the cache", flush=True)
                peaks.append(peak)
            ratios.append(peaks[1] / peaks[0])
    print(f"Memory for ten times the rows: {spread(ratios)}")


if __name__ == "__main__":
    typer.run(main)
