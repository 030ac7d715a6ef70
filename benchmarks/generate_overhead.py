"""The time of `generate` with a confidence, over that of the bare model."""

import warnings
from functools import partial
from typing import Annotated, Any, Literal

import torch
import typer
from timing import ratio
from transformers import AutoModelForCausalLM, CompileConfig

import i2_hf

# A long prompt would hide the overhead.
PROMPT = "The history of the bicycle began"


def main(
    model: str = "HuggingFaceTB/SmolLM2-135M-Instruct",
    new_tokens: Annotated[list[int] | None, typer.Option(help="By default 8 and 64.")] = None,
    batch: Annotated[list[int] | None, typer.Option(help="By default 1 and 16.")] = None,
    mode: Literal["plain", "static", "compiled"] = "plain",
    cut_off: Annotated[bool, typer.Option(help="End at the limit; the bare model writes one more.")] = False,
    rounds: int = 9,
) -> None:
    warnings.filterwarnings("ignore", "This probe is untrained")  # Its weights have no say in its time.
    device = torch.accelerator.current_accelerator() or "cpu"
    inspector = i2_hf.InternalInspectorForCausalLM.from_base_model(model).to(device)
    # A second copy, which nothing of ours has touched.
    bare = AutoModelForCausalLM.from_pretrained(model, dtype=inspector.dtype).to(device)
    settings: dict[str, Any] = {"do_sample": False}
    if not cut_off:
        settings["forced_eos_token_id"] = inspector.tokenizer.eos_token_id
    if mode != "plain":
        settings["cache_implementation"] = "static"
    if mode == "compiled":
        settings["compile_config"] = CompileConfig()
        settings["compile_config"]._compile_all_devices = True  # A CPU too.

    def write(generator: Any, rows: int, count: int) -> torch.Tensor:
        inputs = inspector.tokenizer([PROMPT] * rows, return_tensors="pt").to(device)
        lengths = {"min_new_tokens": count if cut_off else count - 1, "max_new_tokens": count}
        return generator.generate(
            **inputs, **lengths, **settings, return_dict_in_generate=True
        ).sequences.cpu()

    for rows in batch or (1, 16):
        for count in new_tokens or (8, 64):
            ours, theirs = partial(write, inspector, rows, count), partial(write, bare, rows, count + cut_off)
            tokens = ours()
            assert tokens.equal(theirs()[:, : tokens.shape[1]])
            print(
                f"{inspector.dtype}, batch {rows}, {count} new tokens: {ratio(ours, theirs, rounds)}",
                flush=True,
            )


if __name__ == "__main__":
    typer.run(main)
