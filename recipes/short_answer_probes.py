"""Rebuild the ready-made probes for short answers, measure them, and write their cards.

    python -m recipes.short_answer_probes DATA [NAME ...]

DATA has a folder of splits for each dataset that the cards name. An interrupted run resumes.
"""

import shutil
import sys
import tempfile
import warnings
from pathlib import Path

from benchmarks.paper import cells
from benchmarks.paper.markdown import table
from benchmarks.truth.measures import measure
from benchmarks.truth.probes import PROBES, collected
from benchmarks.truth.tables import RESULTS, of_probe, results_table
from i2_hf import InternalInspectorForCausalLM
from i2_hf.collection import recipe
from i2_hf.training.fitting import train_quietly

CARDS = Path(__file__).parents[1] / "model_cards"
SHIPPED = Path(__file__).parents[1] / "i2_hf" / "ready_made"
NOTES = """
## On test sets

None of these questions trained or calibrated the probe, and only TriviaQA is a source that it knows. The
figures are AUROC, but for the last. [Method](../../docs/results/short-answers.md).

{results}

## Where the training data comes from

{sources}

The common facts were written by a language model for this project, and the arithmetic comes from its
generator. TriviaQA's authors do not hold the copyright of its questions. HotpotQA's are those that HaluEval
kept, asked without their passages. ARC-Easy's are those that stand without their options.

The probe holds none of their text. Its TriviaQA and SQuAD rows include questions of the official validation
splits, so do not measure it on those splits whole.
`python -m recipes.short_answer_probes DATA {name}` rebuilds it.
"""


def build(name: str, data: Path) -> None:
    model, splits = collected(name, data)
    train_quietly(model, splits, **recipe.ARGUMENTS)
    for test, compute in measure(data, PROBES[name].testing):
        cells.save(RESULTS, f"probes/{name}/{test}", compute(model))
    sources = [
        [source.name, f"{len(questions):,}", source.licence]
        for source, questions in recipe.load_questions(data, PROBES[name].training).items()
    ]
    results = results_table("Test set", of_probe(name).items())
    notes = NOTES.format(name=name, results=results, sources=table(["Data", "Questions", "Licence"], sources))
    ship(model, name, notes)


def ship(model: InternalInspectorForCausalLM, name: str, notes: str) -> None:
    """The probe goes into the package, and its card into model_cards/."""
    shutil.rmtree(SHIPPED / name, ignore_errors=True)
    (SHIPPED / name).mkdir()
    (SHIPPED / name / "config.json").touch()  # so that the card's snippet uses `probe_path`
    model.tokenizer = None  # Its files are not ours to ship; it is loaded from the base model.
    with tempfile.TemporaryDirectory() as scratch:
        model.save_pretrained(folder := Path(scratch, name))
        card = (folder / "README.md").read_text().replace("---\n", "---\nlicense: apache-2.0\n", 1)
        (folder / "README.md").write_text(card + notes)
        (CARDS / name).mkdir(exist_ok=True)
        for file in (folder / "README.md", *folder.glob("*.png")):
            shutil.move(file, CARDS / name / file.name)
        shutil.copytree(folder, SHIPPED / name, dirs_exist_ok=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore", UserWarning)  # Unseen data sets them off.
    for chosen in sys.argv[2:] or PROBES:
        build(chosen, Path(sys.argv[1]))
