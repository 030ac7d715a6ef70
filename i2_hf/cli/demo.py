"""`demo`."""

import tempfile
from pathlib import Path
from typing import Annotated

from typer import Option

from i2_hf.cli.options import MaxNewTokens, ModelOptions, Overwrite, grouped
from i2_hf.cli.outputs import ProbeOutput
from i2_hf.cli.printing import answer_line, note, plain, print_answer, print_results, say
from i2_hf.data.calibrated_math import PROMPT, generate_rows

_QUESTIONS = ("What is 3 + 4?", "What is 6 * 5?", "What is 87 * 69?", "What is 93 mod 17?")
_MODEL, _GROUNDING = "HuggingFaceTB/SmolLM2-135M-Instruct", "grounding"
_ASKED = {
    "question": "Tell me about the Golden Gate Bridge.",
    "context": "The Golden Gate Bridge opened in May 1937, after four years of work. It links San Francisco "
    "to Marin County, and its towers are 227 metres tall.",
}
_REPLY = "The bridge opened in 1937. It took ten years to build. Its towers are 227 metres tall."
_SHARES = {"train": 0.6, "validation": 0.1, "calibration": 0.1, "test": 0.2}


@grouped
def demo(
    *,
    model: Annotated[str, Option(help="The language model.")] = _MODEL,
    limit: Annotated[int, Option(min=1, help="How many questions to generate.")] = 1000,
    out: Annotated[Path | None, Option(help="Keep the probe in this folder.")] = None,
    overwrite: Overwrite = False,
    max_new_tokens: MaxNewTokens = 12,
    loading: ModelOptions,
) -> None:
    """Do the whole job on generated arithmetic questions."""
    from transformers import pipeline

    from i2_hf.collection.splitting import collect_states
    from i2_hf.modeling import InternalInspectorForCausalLM
    from i2_hf.training.fitting import train_quietly

    if out:
        ProbeOutput(out, overwrite).check([], [model])
    note(f"{model} answers {limit:,} arithmetic questions.", "Answering")
    inspector = InternalInspectorForCausalLM.from_base_model(
        model, model_kwargs=loading.settings(), prompt=PROMPT
    )
    rows = list(generate_rows(limit, max_digits=2))
    states = collect_states(inspector, rows, shares=_SHARES, max_new_tokens=max_new_tokens)

    note("A probe learns from its states which answers are right.", "Training")
    train_quietly(inspector, states)
    print_results(inspector.config.results, None)

    note("The saved probe runs in the stock pipeline.", "Using it")
    with tempfile.TemporaryDirectory() as scratch:
        inspector.save_pretrained(out or scratch)
        pipe = pipeline("text-generation", model=inspector.name_or_path, model_kwargs=loading.settings())
    for question in _QUESTIONS:
        [record] = pipe([{"role": "user", "content": question}])
        say(plain(question, "bold"))
        say(answer_line(record["generated_text"][-1]["content"].strip(), record["confidence"]))

    if model == _MODEL:  # Whoever names a model does not expect another to be fetched.
        note("A ready-made checker checks each sentence of an answer against its passage.", "Sentences")
        say(_ASKED["context"])
        print_answer(loading.load_probe(_GROUNDING).inspect(_ASKED, _REPLY)[0])
