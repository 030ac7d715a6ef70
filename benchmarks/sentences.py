"""Measure probes for sentences, and put the tables into docs/results/sentences.md.

    python -m benchmarks.sentences DATA

DATA has a folder of splits for each dataset that the page names. A result that sentences.jsonl holds is
not computed again. The ready-made probe's come from `recipes.grounding_probe`.
"""

import sys
import warnings
from collections.abc import Iterator
from pathlib import Path

from benchmarks import grounding_rows
from benchmarks.paper import cells
from benchmarks.paper.markdown import number, spread, table
from benchmarks.paper.pages import PROJECT, fill
from benchmarks.truth.tables import estimate
from i2_hf import InternalInspectorForCausalLM, collect_states, evaluate_probe
from i2_hf.report import formatting
from i2_hf.training.fitting import train_quietly

RESULTS = Path(__file__).parent / "results"
READER, SMALL_READER = (f"HuggingFaceTB/SmolLM2-{size}-Instruct" for size in ("360M", "135M"))
SHARES = {"train": 0.75, "validation": 0.12, "calibration": 0.13}
IN_DOMAIN, WITHOUT_PASSAGES = "Fitted on RAGTruth QA", "WikiBio without passages"
READY_MADE = {
    "ragtruth_qa": "RAGTruth QA",
    "chats": "RAGTruth QA, with the passages in the system message",
    "wiki_bio_gpt3": "Biographies",
}


def fit(data: object, reader: str = READER, **settings: object) -> InternalInspectorForCausalLM:
    model = InternalInspectorForCausalLM.from_base_model(reader, **settings)
    train_quietly(model, collect_states(model, data, shares=SHARES))
    return model


def measure(data: Path) -> cells.Study:
    rag, bios = data / "ragtruth_qa", data / "wiki_bio_gpt3"
    kinds = grounding_rows.by_kind(data)
    others = kinds["summaries"] + kinds["dialogue"] + kinds["records"]
    training = {
        IN_DOMAIN: rag / "train.jsonl",
        "Fitted on news summaries": kinds["summaries"],
        "Fitted on summaries, dialogue and records": others,
    }
    for name, rows in training.items():
        yield name, lambda rows=rows: evaluate_probe(fit(rows), rag / "test.jsonl")
    yield (
        WITHOUT_PASSAGES,
        lambda: evaluate_probe(fit(bios / "train.jsonl", SMALL_READER), bios / "test.jsonl"),
    )


class Tables:
    """Each public method gives the table that the docs mark with its name."""

    def __init__(self) -> None:
        self.results = cells.load(RESULTS, "sentences")

    def in_domain(self) -> str:
        return self._in_full(IN_DOMAIN)

    def without_passages(self) -> str:
        return self._in_full(WITHOUT_PASSAGES, 1)

    def other_tasks(self) -> str:
        return self._beside_overlap([n for n in self.results if n.startswith("Fitted") and n != IN_DOMAIN])

    def ready_made(self) -> str:
        return self._beside_overlap(list(READY_MADE.values()))

    def _in_full(self, name: str, levels: int = 2) -> str:
        def parts() -> Iterator[str]:
            for lead, header, rows, _ in formatting.sections(self.results[name])[:levels]:
                yield from (lead, table(header, rows))

        return "\n\n".join(parts())

    def _beside_overlap(self, names: list[str]) -> str:
        def row(name: str) -> list[str]:
            own = self.results[name]["sentences"]
            overlap = next(iter(formatting.best_rivals(own).values()))
            gain, sides = spread(estimate(overlap, "auroc_gain"), "+"), (own, overlap)
            inside = " / ".join(number(side["auroc_within"]) for side in sides)
            aurocs = [number(side["auroc"]) for side in sides]
            counts = f"{own['n']:,}", f"{own['bad_share']:.0%}"
            return [name, *counts, *aurocs, gain, inside, number(own["ece"])]

        header = ["Sentences", "Bad", "AUROC", "Word overlap", "Gain", "Inside an answer, both", "ECE"]
        return table(["", *header], map(row, names))


if __name__ == "__main__":
    warnings.simplefilter("ignore", UserWarning)  # Another task sets them off.
    for cell, compute in measure(Path(sys.argv[1])):
        if cell not in cells.load(RESULTS, "sentences"):
            cells.save(RESULTS, f"sentences/{cell}", compute())
    fill(PROJECT / "docs/results/sentences.md", Tables())
