"""The time of `generate` with a confidence, over that of the bare model."""

import warnings
from functools import partial

import typer
from timing import ratio
from transformers import AutoModelForCausalLM

import i2_hf


def main(model: str = "HuggingFaceTB/SmolLM2-135M-Instruct", new_tokens: int = 64, rounds: int = 9) -> None:
    warnings.filterwarnings("ignore", "This probe is untrained")  # Its weights have no say in its time.
    inspector = i2_hf.InternalInspectorForCausalLM.from_base_model(model)
    # A second copy, which nothing of ours has touched.
    bare = AutoModelForCausalLM.from_pretrained(model, dtype=inspector.dtype)
    chat = [{"role": "user", "content": "Tell me about the history of the bicycle."}]
    for batch in (1, 16):
        inputs = inspector.tokenizer.apply_chat_template(
            [chat] * batch, add_generation_prompt=True, return_tensors="pt"
        )
        settings = {"min_new_tokens": new_tokens, "max_new_tokens": new_tokens, "do_sample": False}
        ours, theirs = (partial(m.generate, **inputs, **settings) for m in (inspector, bare))
        assert ours().sequences.equal(theirs())
        print(f"{inspector.dtype}, batch {batch}, {new_tokens} new tokens: {ratio(ours, theirs, rounds)}")


if __name__ == "__main__":
    typer.run(main)
