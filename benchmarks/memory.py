"""The peak memory of `generate` and `score` beside the bare model's, at several lengths.

It needs Linux with glibc, and measures the CPU's memory.
"""

import ctypes
import re
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
import torch
import typer
from transformers import AutoModelForCausalLM

import i2_hf
from benchmarks.timing import spread

_LIBC, _MMAP_THRESHOLD = ctypes.CDLL("libc.so.6"), -3


def kilobytes(name: str) -> int:
    """A figure of this process's memory, by its name in the kernel's status file."""
    return int(re.findall(rf"{name}:\s+(\d+)", Path("/proc/self/status").read_text())[0])


def peak_megabytes(run: Callable[[], object]) -> float:
    _LIBC.malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # Forget the peak so far.
    before = kilobytes("VmRSS")
    run()
    return (kilobytes("VmHWM") - before) / 1e3


def main(
    model: str = "HuggingFaceTB/SmolLM2-135M-Instruct",
    words: Annotated[list[int] | None, typer.Option(help="By default 32 and 320.")] = None,
    only: Literal["generate", "score"] | None = None,
    rounds: int = 2,
) -> None:
    """The question and the answer each have WORDS words of one token."""
    warnings.filterwarnings("ignore", "This probe is untrained")
    _LIBC.mallopt(_MMAP_THRESHOLD, 4096)  # A freed tensor then goes back to the system at once.
    inspector = i2_hf.InternalInspectorForCausalLM.from_base_model(model)
    # A second copy, which nothing of ours has touched.
    bare, tokenizer = AutoModelForCausalLM.from_pretrained(model, dtype=inspector.dtype), inspector.tokenizer

    def calls(count: int) -> dict[str, tuple[Callable[[], object], ...]]:
        text, roles = " ".join(["word"] * count), ("system", "user", "assistant")
        chat = [{"role": r, "content": c} for r, c in zip(roles, ("Answer.", text, text), strict=True)]
        prompt, whole = (tokenizer.apply_chat_template(c, return_tensors="pt") for c in (chat[:2], chat))
        settings = {"min_new_tokens": count, "max_new_tokens": count, "do_sample": False}
        pairs = {
            "generate": tuple(partial(m.generate, **prompt, **settings) for m in (inspector, bare)),
            # The bare pass keeps the logits of one step, which is the least that it can.
            "score": (partial(inspector.score, chat[:2], text), partial(bare, **whole, logits_to_keep=1)),
        }
        return {only: pairs[only]} if only else pairs

    with torch.no_grad():
        for pair in calls(8).values():
            for warm_up in pair:
                warm_up()
        for count in words or (32, 320):
            for name, pair in calls(count).items():
                ours, theirs = np.array([list(map(peak_megabytes, pair)) for _ in range(rounds)]).T
                extra = f"{np.median(ours - theirs):+.1f} MB on {np.median(theirs):.1f} MB"
                print(f"{name}, {count} words: {extra}, {spread(ours / theirs)}", flush=True)


if __name__ == "__main__":
    typer.run(main)
