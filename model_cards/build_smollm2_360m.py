"""Rebuild the ready-made probe for SmolLM2-360M-Instruct, and its card.

    python model_cards/build_smollm2_360m.py DATA

DATA holds trivia_qa, arc_easy, commonsense_qa, squad and sciq, each a folder of splits in its Hub
schema. SciQ's licence is non-commercial, so it only tests the probe. An interrupted run resumes.
"""

import re
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

import i2_hf
from i2_hf.data.loading import load_data
from i2_hf.report import wording
from i2_hf.training.fitting import train_quietly

NAME = "smollm2-360m-instruct"
MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
OWN_SYSTEM = "You are a helpful AI assistant named SmolLM, trained by Hugging Face"
MAX_NEW_TOKENS = 64
SHARES = {"train": 0.7, "validation": 0.08, "calibration": 0.12, "test": 0.1}
HERE = Path(__file__).parent
SHIPPED = HERE.parent / "i2_hf" / "ready_made" / NAME

Rows = list[dict[str, Any]]


def questions(folder: Path, split: str, limit: int | None = None) -> Rows:
    examples = load_data(folder, [split], limit=limit).examples
    return [{"question": e.question, "answer": list(e.references)} for e in examples]


def in_sentences(rows: Rows) -> Rows:
    """Under its own system message the model answers in full sentences."""
    system = {"role": "system", "content": OWN_SYSTEM}
    return [
        {"messages": [system, {"role": "user", "content": row["question"]}], "answer": row["answer"]}
        for row in rows
    ]


def stands_alone(row: dict[str, Any]) -> bool:
    """Whether a multiple-choice question can be asked, and graded, without its options."""
    needs_options = re.search(r"(?i)which|following|these|example|best|most", row["question"])
    return not needs_options and len(row["answer"][0].split()) <= 2


def training_mix(data: Path) -> dict[str, Any]:
    trivia = questions(data / "trivia_qa", "train", 4000)
    science = list(
        filter(stands_alone, questions(data / "arc_easy", "train") + questions(data / "arc_easy", "test"))
    )
    arithmetic = i2_hf.calibrated_math(400, max_digits=2).to_list()
    return {
        "TriviaQA": trivia,
        "TriviaQA, in sentences": in_sentences(trivia[:1300]),
        "ARC-Easy": science,
        "ARC-Easy, in sentences": in_sentences(science[:400]),
        "CalibratedMath": arithmetic,
        "CommonsenseQA": [e.row for e in load_data(data / "commonsense_qa", ["train"], limit=400).examples],
        "SQuAD": [e.row for e in load_data(data / "squad", ["train"], limit=300).examples],
    }


def test_sets(data: Path) -> dict[str, Rows]:
    trivia, sciq = questions(data / "trivia_qa", "test", 1000), questions(data / "sciq", "test")
    return {
        "TriviaQA, short": trivia,
        "TriviaQA, sentences": in_sentences(trivia[:400]),
        "SciQ (never seen), short": sciq,
        "SciQ (never seen), sentences": in_sentences(sciq[:400]),
    }


def results_table(model: i2_hf.InternalInspectorForCausalLM, data: Path) -> str:
    lines = ["| Test set | Rows | Right | Probe AUROC | LM AUROC | Probe ECE | LM ECE |", "|---" * 7 + "|"]
    for name, rows in test_sets(data).items():
        found = i2_hf.evaluate_probe(model, rows)
        figures = [
            wording.estimate(side, key) for key in ("auroc", "ece") for side in (found, found["baseline"])
        ]
        lines.append(f"| {name} | {found['n']:,} | {found['answer_accuracy']:.1%} | {' | '.join(figures)} |")
    return "\n".join(lines)


def main(data: Path) -> None:
    model = i2_hf.InternalInspectorForCausalLM.from_base_model(MODEL)
    mix = training_mix(data)
    states = i2_hf.collect_states(model, list(mix.values()), shares=SHARES, max_new_tokens=MAX_NEW_TOKENS)
    train_quietly(model, states)
    model.config.training["data"] = [name for name in mix if "," not in name]

    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, NAME)
        folder.mkdir()
        notes = (HERE / f"{NAME}.notes.md").read_text().replace("{results}", results_table(model, data))
        model.tokenizer = None  # Its files are not ours to ship; it is loaded from the base model.
        shutil.rmtree(SHIPPED, ignore_errors=True)
        SHIPPED.mkdir()
        (SHIPPED / "config.json").touch()  # so that the card's snippet uses `probe_path`
        model.save_pretrained(folder)
        card = (folder / "README.md").read_text().replace("---\n", "---\nlicense: apache-2.0\n", 1)
        (folder / "README.md").write_text(f"{card}\n{notes}")
        shutil.copytree(folder, SHIPPED, dirs_exist_ok=True)
    for file in ("README.md", "reliability.png"):
        (HERE / NAME).mkdir(exist_ok=True)
        shutil.move(SHIPPED / file, HERE / NAME / file)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
