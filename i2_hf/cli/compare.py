"""`compare`."""

import json
from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Any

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
from i2_hf.metrics.result_types import Comparison
from i2_hf.report import formatting

# Written out, as `i2_hf.methods` imports PyTorch. A test holds it to `METHODS`.
_METHODS = (
    "raw-probability logprob mean-logprob entropy temperature self-evaluation ccs saplma-final saplma-middle "
    "agreement semantic-entropy paper-cnn paper-transformer probe constant answer-logit indirect-logit "
    "verbalized-number verbalized-word verbalized-number-few-shot verbalized-word-few-shot candidates "
    "candidates-qa candidates-softmax candidates-margin candidates-temperature candidates-trees "
    "candidates-paraphrases candidates-retrieval candidates-combo entailment no-states"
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
    given: list[tuple[str, str, dict[str, Any]]] = []
    if corpus:
        documents = [{"text": text} for text in read_corpus(list(map(Path, corpus)))]
        given.append(("--corpus", "candidates-retrieval", {"corpus": documents}))
    if translators:
        given.append(("--translator", "candidates-paraphrases", {"translators": translators}))
    options: dict[str, dict[str, Any]] = {name: {} for name in names}
    for flag, method, option in given:
        if not (users := options.keys() & {method, "candidates-combo"}):
            raise SettingError(f"{flag} is for {method} and candidates-combo. Name one with --methods.")
        for name in users:
            options[name] |= option
    return options


def _print(results: Comparison) -> None:
    ranked = sorted(results["methods"].items(), key=lambda item: -(item[1]["auroc"] or 0))
    rivals = (results["better_logprob"], "no-states")
    judging, picking = [], []
    for name, figures in ranked:
        auroc, ece = formatting.figure(figures["auroc"]), formatting.figure(figures["ece"])
        cost = figures["cost"]
        costs = [f"{cost['extra_tokens_per_answer']:.0f}", f"{1000 * cost['seconds_per_answer']:.0f}"]
        if figures["changes_answer"]:
            candidate_ece = formatting.figure(figures.get("candidate_ece"))
            picking.append([name, f"{figures['answer_accuracy']:.1%}", auroc, ece, candidate_ece, *costs])
        else:
            differences = map(figures["versus"].get, rivals)
            gains = [formatting.estimate(one, "auroc", "+") if one else "" for one in differences]
            judging.append([name, auroc, *gains, ece, formatting.figure(figures["brier"]), *costs])

    say(formatting.headline(results))
    gains = [f"Gain over {rival}" for rival in rivals]
    print_table(["Method", "AUROC", *gains, "ECE", "Brier", "Tokens", "ms"], judging)
    if picking:
        say("These pick their own answers, so their figures are of those:")
        print_table(["Method", "Right", "AUROC", "ECE", "Candidates' ECE", "Tokens", "ms"], picking)
    for name, figures in ranked:
        if count := figures["unreadable"]:
            say(f"{name}: {count:,} replies were no confidence, and its figures leave them out.")
    say("Brackets are paired 95% intervals. Tokens and ms are the cost of an answer, on top of writing it.")
