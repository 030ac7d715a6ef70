"""What the benchmarks of labels and of a new checkpoint share."""

from pathlib import Path

import numpy as np

from i2_hf import InternalInspectorForCausalLM, collect_states
from i2_hf.collection.dataset import StateDataset
from i2_hf.data.loading import load_data
from i2_hf.metrics.bootstrap import Draws, Scores, draw
from i2_hf.metrics.scores import Floats
from i2_hf.training.fitting import train_quietly

MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
SETS = {"trivia_qa": "TriviaQA", "sciq": "SciQ"}
TRAINING_ROWS, MAX_NEW_TOKENS = 500, 64

Probe = InternalInspectorForCausalLM


def open_questions(data: Path, name: str, split: str, count: int) -> list[dict]:
    """Without any choices or passage."""
    examples = load_data(data / name, [split], limit=count).examples
    return [{"question": e.question, "answer": list(e.references)} for e in examples]


def fitted(base: Probe, rows: list[dict], run: int = 0, **settings) -> Probe:
    """A new probe on the language model of `base`, without pairs or a stack. `run` seeds the training."""
    model = Probe.from_base_model(base.language_model, base.tokenizer)
    train_quietly(
        model, collect_states(model, rows, max_new_tokens=MAX_NEW_TOKENS, **settings), seed=run, stack_folds=0
    )
    return model


def answered(model: Probe, rows: list[dict], **settings) -> StateDataset:
    return collect_states(model, rows, shares={"all": 1}, max_new_tokens=MAX_NEW_TOKENS, **settings)["all"]


def probe_draws(model: Probe, test: StateDataset) -> Draws:
    scored = model.scorer.score(test.pooled())
    return draw(Scores(scored.confidence, model.scorer.rank(scored)), test.correct)


def better_logprob(test: StateDataset) -> Floats:
    """The draws of AUROC of the summed or the mean log-probability, whichever is better on `test`."""
    logprobs = (test.statistic(f"logprob_{kind}") for kind in ("sum", "mean"))
    aurocs = (draw(Scores(np.exp(own), own), test.correct)["auroc"] for own in logprobs)
    return max(aurocs, key=lambda draws: draws[0])


def interval(draws: Floats, form: str = ".3f") -> str:
    """The first draw is of the rows as they are."""
    low, high = np.percentile(draws[1:], [2.5, 97.5])
    return f"{draws[0]:{form}} ({low:{form}} to {high:{form}})"


def print_table(corner: str, columns: dict[str, dict[str, str]]) -> None:
    rows = [[row, *(own[row] for own in columns.values())] for row in next(iter(columns.values()))]
    for cells in ([corner, *columns], ["---"] * (1 + len(columns)), *rows):
        print("|", " | ".join(cells), "|")
    print()
