"""Rebuild the ready-made probe for sentences, measure it, and write its card.

    python -m recipes.grounding_probe DATA

DATA has a folder of splits for each dataset that the card names. An interrupted run resumes.
"""

import sys
import warnings
from pathlib import Path

from benchmarks import grounding_rows
from benchmarks.paper import cells
from benchmarks.paper.markdown import table
from benchmarks.sentences import READY_MADE, RESULTS, Tables, fit
from i2_hf import evaluate_probe
from recipes.shipping import ship

NAME = "smollm2-360m-grounding"
_MADE = "Rules, and HaluEval's"
SOURCES = {  # of the passages, of the labels, and the licence
    "long_answers": ("RAGTruth QA", "Its annotators'", "MIT; MS MARCO's passages are **non-commercial**"),
    "summaries": ("HaluEval, from CNN/Daily Mail", _MADE, "MIT; the publishers own the articles"),
    "short_answers": ("HaluEval, from HotpotQA", _MADE, "MIT; HotpotQA is CC BY-SA 4.0"),
    "dialogue": ("HaluEval, from OpenDialKG", _MADE, "MIT; OpenDialKG is **CC BY-NC 4.0**"),
    "records": ("E2E", "Rules", "CC BY-SA 4.0"),
    "chats": ("The three above, in a system message", "The same", "The same"),
}
UNSEEN_SYSTEM = "You are a research assistant. Base your reply on the retrieved passages.\n\n{}"
NOTES = """
## On test sets

None of these passages trained or calibrated the probe. It was trained on other questions of RAGTruth QA,
and on no biography. [Method](../../docs/results/sentences.md).

{results}

## Where the training data comes from

**Some of it is for non-commercial use only.** The probe holds none of its text. If that matters to you,
train a probe on data of your own.

{sources}

The rules change a name or a number, negate a sentence, or add one that the passage lacks. HaluEval's
hallucinated answers are a model's. `python -m recipes.grounding_probe DATA` rebuilds the probe.
"""


def build(data: Path) -> None:
    rag = data / "ragtruth_qa"
    kinds = {"long_answers": grounding_rows.read(rag / "train.jsonl")} | grounding_rows.by_kind(data)
    kinds["chats"] = grounding_rows.as_chats(kinds["short_answers"] + kinds["dialogue"] + kinds["records"])
    # Without token statistics, a pass ends at the last layer that is read.
    model = fit(list(kinds.values()), token_statistics=False)
    model.config.training["data"] = ["RAGTruth QA", "HaluEval", "E2E"]
    tests = {
        "ragtruth_qa": rag / "test.jsonl",
        "chats": grounding_rows.as_chats(grounding_rows.read(rag / "test.jsonl"), [UNSEEN_SYSTEM]),
        "wiki_bio_gpt3": grounding_rows.biographies(data),
    }
    for name, rows in tests.items():
        cells.save(RESULTS, f"sentences/{READY_MADE[name]}", evaluate_probe(model, rows))
    sources = table(
        ["Text", "Answers", "Passages from", "Labels", "Licence"],
        (
            [kind.replace("_", " ").capitalize(), f"{len(own):,}", *SOURCES[kind]]
            for kind, own in kinds.items()
        ),
    )
    ship(model, NAME, NOTES.format(results=Tables().ready_made(), sources=sources))


if __name__ == "__main__":
    warnings.simplefilter("ignore", UserWarning)  # Unseen data sets them off.
    build(Path(sys.argv[1]))
