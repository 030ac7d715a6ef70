"""Are the paper's encoders under-trained? Each gets a search, on the states that the linear probe reads."""

import tempfile
from functools import partial
from itertools import product
from pathlib import Path

from transformers import EarlyStoppingCallback

from benchmarks.labels_setup import open_questions
from benchmarks.paper.cells import Cell, Study
from benchmarks.truth.measures import figures
from benchmarks.truth.probes import MAIN, collected, from_trivia
from i2_hf import InternalInspectorTrainer, InternalInspectorTrainingArguments
from i2_hf.training.fitting import run_quietly

ENCODERS = {
    "Linear": {"token_statistics": False},
    "ResNet18": {"preset": "paper-cnn"},
    "Transformer": {"preset": "paper-transformer"},
}
POSITIONS = {"last prompt token": ["prompt"], "answer's tokens": ["answer_last", "answer_mean"]}
LEARNING_RATES = (1e-3, 1e-4)
MOST_EPOCHS, PATIENCE = 20, 3


def cells(data: Path) -> Study:
    for rate, encoder, position in product(LEARNING_RATES, ENCODERS, POSITIONS):
        yield f"encoders/{encoder}/{position}/{rate}", partial(_cell, data, encoder, position, rate)


def _cell(data: Path, encoder: str, position: str, rate: float) -> Cell:
    blank, splits = collected(MAIN, data)
    rows = {
        split: own.where(lambda r: from_trivia(r) and not (r.made_up or r.temperature or r.example.history))
        for split, own in splits.items()
    }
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
