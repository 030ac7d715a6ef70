"""What a probe loses on a LoRA fine-tune of its model, and what `calibrate` restores.

python -m benchmarks.checkpoint DATA FOLDER

The fine-tune learns to give SciQ's references, and is kept in FOLDER. The probes see only TriviaQA.
"""

import sys
import warnings
from pathlib import Path

import numpy as np
import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer

from benchmarks.labels_setup import (
    Probe,
    answered,
    better_logprob,
    fitted,
    interval,
    open_questions,
    print_table,
    probe_draws,
)
from i2_hf import calibrate
from i2_hf.data.example import SHORT_ANSWER
from i2_hf.prompting.prompts import INSTRUCTIONS

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TRAINING, CALIBRATION, TUNING, TEST, BATCH = 800, 200, 240, 600, 8


def fine_tune(rows: list[dict], folder: Path) -> None:
    """One epoch. The adapter is merged, so that the folder holds an ordinary model."""
    torch.manual_seed(0)
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    lora = LoraConfig(r=16, lora_alpha=32, target_modules="all-linear")
    model = get_peft_model(AutoModelForCausalLM.from_pretrained(MODEL, dtype="float32"), lora).train()
    optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], lr=3e-4)
    system = {"role": "system", "content": INSTRUCTIONS[SHORT_ANSWER]}
    for start in range(0, len(rows), BATCH):
        batch = rows[start : start + BATCH]
        chats = [[system, {"role": "user", "content": row["question"]}] for row in batch]
        prompts = tokenizer.apply_chat_template(chats, add_generation_prompt=True, tokenize=False)
        answers = [row["answer"][0] + tokenizer.eos_token for row in batch]
        texts = [prompt + answer for prompt, answer in zip(prompts, answers, strict=True)]
        inputs = tokenizer(texts, padding=True, padding_side="left", return_tensors="pt")
        lengths = torch.tensor([len(tokenizer.tokenize(answer)) for answer in answers])
        kept = int(lengths.max())
        logits = model(**inputs, logits_to_keep=kept + 1).logits[:, :-1]
        own = torch.arange(kept) >= kept - lengths[:, None]
        torch.nn.functional.cross_entropy(logits[own], inputs.input_ids[:, -kept:][own]).backward()
        optimizer.step()
        optimizer.zero_grad()
    model.merge_and_unload().save_pretrained(folder)
    tokenizer.save_pretrained(folder)


def figures(model: Probe, rows: list[dict]) -> dict[str, str]:
    test = answered(model, rows)
    drawn = probe_draws(model, test)
    return {
        "Right answers": f"{test.correct.mean():.1%}",
        "Mean confidence": f"{model.scorer.score(test.pooled()).confidence.mean():.1%}",
        "Tokens of an answer": f"{np.mean([len(row.completion.content) for row in test.rows]):.1f}",
        "AUROC": interval(drawn["auroc"]),
        "Over the better log-probability": interval(drawn["auroc"] - better_logprob(test), "+.3f"),
        "ECE": interval(drawn["ece"]),
    }


def main(data: Path, folder: Path) -> None:
    if not (folder / "tuned" / "tokenizer_config.json").exists():
        fine_tune(open_questions(data, "sciq", "train", TUNING), folder / "tuned")
    rows = open_questions(data, "trivia_qa", "train", TRAINING + CALIBRATION)
    training, calibration = rows[:TRAINING], rows[TRAINING:]

    own = fitted(Probe.from_base_model(MODEL), training)
    own.save_pretrained(folder / "probe")
    moved = Probe.from_pretrained(folder / "probe", folder / "tuned")
    probes = {
        "On its own model": own,
        "On the fine-tune": moved,
        f"After `calibrate`, {CALIBRATION} rows": calibrate(moved, calibration),
        f"Fitted again, {TRAINING} rows": fitted(moved, training),
    }
    test = open_questions(data, "trivia_qa", "test", TEST)
    print_table("", {name: figures(model, test) for name, model in probes.items()})


if __name__ == "__main__":
    warnings.simplefilter("ignore", UserWarning)
    main(*map(Path, sys.argv[1:]))
