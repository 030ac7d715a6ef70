"""Rebuild the ready-made probes for chat, measure them, and write their cards.

    python -m recipes.chat.build DATA [NAME ...]

DATA has a folder of splits for each dataset that the cards name. An interrupted run resumes.
"""

import sys
import warnings
from pathlib import Path

from benchmarks.paper import cells
from benchmarks.paper.markdown import table
from benchmarks.truth.measures import measure
from benchmarks.truth.tables import RESULTS, answers_table, sentences_table
from i2_hf.collection import recipe
from i2_hf.training.fitting import train_quietly
from recipes.chat.probes import PROBES, collect, questions, untrained
from recipes.shipping import ship

NOTES = """
## On test sets

None of these questions or system prompts trained or calibrated the probe. The columns of methods are AUROC.
[Method](../../docs/results/truth.md).

{answers}

The sentences of long answers with no passage:

{sentences}

## Where the training data comes from

{sources}

The common facts, the questions on topics and the matched paragraphs are model-written and model-labelled,
and the model's own paragraphs are model-labelled. The arithmetic comes from this project's generator.
TriviaQA's authors do not hold the copyright of its questions. HotpotQA's are those that HaluEval kept, and
they and BoolQ's are asked without their passages. ARC-Easy's are those that stand without their options.

The probe holds none of their text. Its TriviaQA and SQuAD rows include questions of the official validation
splits, so do not measure it on those splits whole. `python -m recipes.chat.build DATA {name}` rebuilds it.
"""


def build(name: str, data: Path) -> None:
    model = untrained(name)
    train_quietly(model, collect(model, name, data), **recipe.ARGUMENTS)
    for test, cell in measure(model, name, data):
        cells.save(RESULTS, f"probes/{name}/{test}", cell)
    sources = [
        [source.name, f"{len(own):,}", source.licence] for source, own in questions(name, data).items()
    ]
    notes = NOTES.format(
        name=name,
        answers=answers_table(name),
        sentences=sentences_table([name]),
        sources=table(["Data", "Questions", "Licence"], sources),
    )
    ship(model, name, notes)


if __name__ == "__main__":
    warnings.simplefilter("ignore", UserWarning)  # Unseen data sets them off.
    for chosen in sys.argv[2:] or PROBES:
        build(chosen, Path(sys.argv[1]))
