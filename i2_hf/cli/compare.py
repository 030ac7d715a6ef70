"""`compare`."""

import json
from typing import Annotated

from typer import Argument, Option

from i2_hf.cli.options import (
    AnsweringOptions,
    AsJson,
    DataOptions,
    ModelOptions,
    PromptOptions,
    grouped,
    locate_probe,
)
from i2_hf.cli.printing import print_table, say
from i2_hf.data.loading import FOR_TRAINING
from i2_hf.methods import METHODS, comparison
from i2_hf.modeling import InternalInspectorForCausalLM
from i2_hf.report import wording
from i2_hf.storage import SavedProbe
from i2_hf.training.collection import plan_splits


@grouped
def compare(
    *,
    more_methods: Annotated[list[str] | None, Argument(hidden=True, metavar="")] = None,
    model: Annotated[str, Option(help="The language model's Hub id or folder.")],
    data: DataOptions,
    methods: Annotated[
        list[str] | None, Option(help=f"all, or any of: {', '.join(METHODS)}. By default, the quick ones.")
    ] = None,
    probe: Annotated[list[str] | None, Option(help="A saved probe to measure too. Repeat it.")] = None,
    seed: Annotated[int, Option(help="Decides the splits.")] = 0,
    as_json: AsJson = False,
    prompt: PromptOptions,
    answering: AnsweringOptions,
    loading: ModelOptions,
) -> None:
    """Compare confidence methods, and saved probes, on the same answers."""
    names = comparison.method_names([*(methods or ()), *(more_methods or ())] or None)
    rows = data.load(FOR_TRAINING).gradable()
    plan_splits(rows.examples, comparison.SHARES, seed)
    probes = [locate_probe(name) for name in probe or ()]
    saved = [SavedProbe(name).config() for name in probes]
    settings, own_prompt = answering.settings(), prompt.settings()

    inspector = InternalInspectorForCausalLM.from_base_model(
        model, model_kwargs=loading.settings(), prompt=own_prompt
    )
    if saved and not own_prompt:
        inspector.config.prompts = saved[0].prompts
    results = comparison.compare(inspector, rows, methods=names, probes=probes, seed=seed, **settings)
    if as_json:
        print(json.dumps(results))
        return

    say(wording.overview(results)[0])
    ranked = sorted(results["methods"].items(), key=lambda item: -(item[1]["auroc"] or 0))
    print_table(
        ["Method", "AUROC", f"Gain over {comparison.BASELINE}", "ECE", "Brier", "Tokens", "ms"],
        (
            [
                name,
                wording.figure(own["auroc"]),
                wording.estimate(gain, "auroc", "+")
                if (gain := own["versus"].get(comparison.BASELINE))
                else "",
                wording.figure(own["ece"]),
                wording.figure(own["brier"]),
                f"{own['cost']['extra_tokens_per_answer']:.0f}",
                f"{1000 * own['cost']['seconds_per_answer']:.0f}",
            ]
            for name, own in ranked
        ),
    )
    say("Brackets are paired 95% intervals. Tokens and ms are the cost of an answer, on top of writing it.")
