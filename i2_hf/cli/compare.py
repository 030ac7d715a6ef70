"""`compare`."""

import json
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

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
from i2_hf.data.corpus import read_corpus
from i2_hf.data.loading import FOR_TRAINING
from i2_hf.errors import SettingError
from i2_hf.metrics.records import Figure
from i2_hf.report import wording

if TYPE_CHECKING:
    from i2_hf.methods.records import ComparedMethod, ComparedMethods

# Written out, as `i2_hf.methods` imports PyTorch. A test holds it to `METHODS`.
_METHODS = (
    "raw-probability logprob mean-logprob entropy temperature self-evaluation ccs saplma-final saplma-middle "
    "agreement semantic-entropy paper-cnn paper-transformer probe constant answer-logit indirect-logit "
    "verbalized-number verbalized-word verbalized-number-few-shot verbalized-word-few-shot candidates "
    "candidates-qa candidates-softmax candidates-margin candidates-temperature candidates-trees "
    "candidates-paraphrases candidates-retrieval candidates-combo no-states"
)


@grouped
def compare(
    *,
    more_methods: Annotated[list[str] | None, Argument(hidden=True, metavar="")] = None,
    model: Annotated[str, Option(help="The language model's Hub id or folder.")],
    data: DataOptions,
    methods: Annotated[
        list[str] | None, Option(help=f"By default, the quick ones. Any of: all {_METHODS}")
    ] = None,
    probe: Annotated[list[str] | None, Option(help="A saved probe to measure too. Repeat it.")] = None,
    corpus: Annotated[
        list[str] | None, Option(help="Documents for candidates-retrieval and candidates-combo.")
    ] = None,
    translator: Annotated[
        list[str] | None,
        Option(help="For candidates-paraphrases and candidates-combo: a T5 model, or one for each way."),
    ] = None,
    seed: Annotated[int, Option(help="Decides the splits.")] = 0,
    as_json: AsJson = False,
    prompt: PromptOptions,
    answering: AnsweringOptions,
    loading: ModelOptions,
) -> None:
    """Compare confidence methods, and saved probes, on the same answers."""
    from i2_hf.collection.splitting import plan_splits
    from i2_hf.methods import comparison
    from i2_hf.modeling import InternalInspectorForCausalLM
    from i2_hf.storage.folder import SavedProbe

    asked = [*(methods or ()), *(more_methods or ())] or None
    options = _method_options(comparison.method_names(asked), corpus, translator)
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
    results = comparison.compare(
        inspector, rows, methods=asked, options=options, probes=probes, seed=seed, **settings
    )
    if as_json:
        print(json.dumps(results))
    else:
        _print(results)


def _method_options(
    names: Collection[str], corpus: list[str] | None, translators: list[str] | None
) -> dict[str, dict[str, Any]]:
    options: dict[str, dict[str, Any]] = defaultdict(dict)

    def give(flag: str, method: str, **option: Any) -> None:
        users = [name for name in (method, "candidates-combo") if name in names]
        if not users:
            raise SettingError(f"{flag} is for {method} and candidates-combo. Name one with --methods.")
        for name in users:
            options[name] |= option

    if corpus:
        documents = read_corpus(list(map(Path, corpus)))
        give("--corpus", "candidates-retrieval", corpus=[{"text": text} for text in documents])
    if translators:
        give("--translator", "candidates-paraphrases", translators=translators)
    return options


def _print(results: "ComparedMethods") -> None:
    say(wording.headline(results))
    ranked = sorted(results["methods"].items(), key=lambda item: -(item[1]["auroc"] or 0))
    rivals = (results["better_logprob"], "no-states")
    print_table(
        ["Method", "AUROC", *(f"Gain over {rival}" for rival in rivals), "ECE", "Brier", "Tokens", "ms"],
        (
            [
                name,
                *_figures(own, "auroc"),
                *_gains(own, rivals),
                *_figures(own, "ece", "brier"),
                *_costs(own),
            ]
            for name, own in ranked
            if not own["changes_answer"]
        ),
    )
    if changing := [(name, own) for name, own in ranked if own["changes_answer"]]:
        say("These pick their own answers, so their figures are of those:")
        print_table(
            ["Method", "Right", "AUROC", "ECE", "Candidates' ECE", "Tokens", "ms"],
            (
                [
                    name,
                    f"{own['answer_accuracy']:.1%}",
                    *_figures(own, "auroc", "ece"),
                    wording.figure(own.get("candidate_ece")),
                    *_costs(own),
                ]
                for name, own in changing
            ),
        )
    for name, own in ranked:
        if own["unreadable"]:
            say(f"{name}: {own['unreadable']:,} replies were no confidence, and its figures leave them out.")
    say("Brackets are paired 95% intervals. Tokens and ms are the cost of an answer, on top of writing it.")


def _gains(own: "ComparedMethod", rivals: Collection[str]) -> list[str]:
    gains = map(own["versus"].get, rivals)
    return [wording.estimate(gain, "auroc", "+") if gain else "" for gain in gains]


def _figures(own: "ComparedMethod", *names: Figure) -> list[str]:
    return [wording.figure(own.get(name)) for name in names]


def _costs(own: "ComparedMethod") -> list[str]:
    return [
        f"{own['cost']['extra_tokens_per_answer']:.0f}",
        f"{1000 * own['cost']['seconds_per_answer']:.0f}",
    ]
