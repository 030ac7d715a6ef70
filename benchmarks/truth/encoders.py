"""Are the paper's encoders under-trained? Each gets a search, on the states that the linear probe reads."""

import tempfile
from functools import partial
from itertools import product
from pathlib import Path

from transformers import EarlyStoppingCallback

from benchmarks.labels_setup import MODEL, Probe, open_questions
from benchmarks.paper.cells import Cell, Study
from benchmarks.truth.measures import figures
from i2_hf import InternalInspectorTrainer, InternalInspectorTrainingArguments, collect_states
from i2_hf.training.fitting import run_quietly

ENCODERS = {
    "Linear": {"token_statistics": False},
    "ResNet18": {"preset": "paper-cnn"},
    "Transformer": {"preset": "paper-transformer"},
}
POSITIONS = {"last prompt token": ["prompt"], "answer's tokens": ["answer_last", "answer_mean"]}
LEARNING_RATES = (1e-3, 1e-4)
MOST_EPOCHS, PATIENCE = 20, 3
_QUESTIONS, _SHARES = 1_000, {"train": 0.75, "validation": 0.1, "calibration": 0.15}


def cells(data: Path) -> Study:
    for rate, encoder, position in product(LEARNING_RATES, ENCODERS, POSITIONS):
        yield f"encoders/{encoder}/{position}/{rate}", partial(_cell, data, encoder, position, rate)


def _cell(data: Path, encoder: str, position: str, rate: float) -> Cell:
    blank = Probe.from_base_model(MODEL)
    rows = collect_states(blank, open_questions(data, "trivia_qa", "train", _QUESTIONS), shares=_SHARES)
    settings = ENCODERS[encoder] | {"layers": blank.config.layers, "positions": POSITIONS[position]}
    model = type(blank).from_base_model(blank.language_model, blank.tokenizer, **settings)
    with tempfile.TemporaryDirectory() as unused:
        search = {"learning_rate": rate, "num_train_epochs": MOST_EPOCHS, "metric_for_best_model": "auroc"}
        trainer = InternalInspectorTrainer(
            model,
            InternalInspectorTrainingArguments(unused, disable_tqdm=True, save_strategy="no", **search),
            train_dataset=rows["train"],
            # Only the ranking is measured, so nearly all the held-out rows can serve the search.
            eval_dataset=rows["validation"] + rows["calibration"][20:],
            calibration_dataset=rows["calibration"][:20],
            callbacks=[EarlyStoppingCallback(PATIENCE)],
        )
        run_quietly(trainer, encoder)
    logs = trainer.state.log_history
    return {
        "validation": [round(log["eval_auroc"], 4) for log in logs if "eval_auroc" in log],
        "training": figures(model, rows["train"].sample(300))["auroc"],
        "test": figures(model, open_questions(data, "trivia_qa", "test", 600)),
    }
