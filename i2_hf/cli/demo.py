"""`demo`."""

import tempfile
from pathlib import Path
from typing import Annotated

from typer import Option

from i2_hf.cli.options import MaxNewTokens, ModelOptions, Overwrite, check_output, grouped
from i2_hf.cli.printing import answer_line, note, plain, print_results, say
from i2_hf.data.calibrated_math import PROMPT, generate_rows
from i2_hf.modeling import InternalInspectorForCausalLM
from i2_hf.training.collection import collect_states
from i2_hf.training.fitting import train_quietly

_QUESTIONS = ("What is 3 + 4?", "What is 6 * 5?", "What is 87 * 69?", "What is 93 mod 17?")
_SHARES = {"train": 0.6, "validation": 0.1, "calibration": 0.1, "test": 0.2}


@grouped
def demo(
    *,
    model: Annotated[str, Option(help="The language model.")] = "HuggingFaceTB/SmolLM2-135M-Instruct",
    limit: Annotated[int, Option(min=1, help="How many questions to generate.")] = 1000,
    out: Annotated[Path | None, Option(help="Keep the probe in this folder.")] = None,
    overwrite: Overwrite = False,
    max_new_tokens: MaxNewTokens = 12,
    loading: ModelOptions,
) -> None:
    """Do the whole job on generated arithmetic questions."""
    from transformers import pipeline

    if out:
        check_output(out, overwrite, folder=True)
    note(f"{model} answers {limit:,} arithmetic questions.", "1/3")
    inspector = InternalInspectorForCausalLM.from_base_model(
        model, model_kwargs=loading.settings(), prompt=PROMPT
    )
    rows = list(generate_rows(limit, max_digits=2))
    states = collect_states(inspector, rows, shares=_SHARES, max_new_tokens=max_new_tokens)

    note("A probe learns from its states which answers are right.", "2/3")
    train_quietly(inspector, states)
    print_results(inspector.config.results or {}, None)

    note("The saved probe runs in the stock pipeline.", "3/3")
    with tempfile.TemporaryDirectory() as scratch:
        inspector.save_pretrained(out or scratch)
        pipe = pipeline("text-generation", model=str(out or scratch), model_kwargs=loading.settings())
    for question in _QUESTIONS:
        [record] = pipe([{"role": "user", "content": question}])
        say(plain(question, "bold"))
        say(answer_line(record["generated_text"][-1]["content"].strip(), record["confidence"]))
