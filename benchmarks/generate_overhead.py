"""The time of `generate` with a confidence, over that of the bare model. They take turns at each token."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, Literal

import torch
import typer
from timing import in_lockstep, spread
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
    rounds: int = 5,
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

    def write(generator: Any, rows: int, count: int, give_way: Callable[[], None]) -> torch.Tensor:
        def each_step(_ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
            if scores.is_cpu:  # A GPU would finish one side's work in the other's time.
                give_way()
            return scores

        inputs = inspector.tokenizer([PROMPT] * rows, return_tensors="pt").to(device)
        lengths = {"min_new_tokens": count if cut_off else count - 1, "max_new_tokens": count}
        output = generator.generate(
            **inputs, **lengths, **settings, logits_processor=[each_step], return_dict_in_generate=True
        )
        return output.sequences.cpu()

    def one_round(rows: int, count: int, order: int) -> float:
        runs = partial(write, inspector, rows, count), partial(write, bare, rows, count + cut_off)
        (ours, tokens), (theirs, expected) = in_lockstep(*runs[::order])[::order]
        assert tokens.equal(expected[:, : tokens.shape[1]])
        return ours / theirs

    for rows in batch or (1, 16):
        for count in new_tokens or (8, 64):
            one_round(rows, count if mode == "compiled" else 2, 1)  # Warm up.
            ratios = [one_round(rows, count, (-1) ** number) for number in range(rounds)]
            print(f"{inspector.dtype}, batch {rows}, {count} new tokens: {spread(ratios)}", flush=True)


if __name__ == "__main__":
    typer.run(main)
