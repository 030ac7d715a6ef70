"""Questions a second of `collect_states`, over those of a plain batched `generate` loop."""

import json
import tempfile
import warnings
from itertools import islice
from pathlib import Path

import typer
from timing import ratio
from transformers import AutoModelForCausalLM, AutoTokenizer
from transformers.utils.logging import disable_progress_bar

import i2_hf


def main(
    data: Path,
    model: str = "HuggingFaceTB/SmolLM2-360M-Instruct",
    limit: int = 256,
    batch_size: int = 32,
    rounds: int = 2,
) -> None:
    """DATA is JSON Lines with a `question` and its answer, such as SciQ."""
    disable_progress_bar()
    warnings.filterwarnings("ignore", ".* cut off")
    with data.open() as file:
        rows = [json.loads(line) for line in islice(file, limit)]
    inspector = i2_hf.InternalInspectorForCausalLM.from_base_model(model, model_kwargs={"dtype": "float32"})
    bare = AutoModelForCausalLM.from_pretrained(model, dtype="float32")
    tokenizer = AutoTokenizer.from_pretrained(model, padding_side="left")
    system = {"role": "system", "content": "Answer in a few words."}
    ours, theirs = {}, {}

    def collect() -> None:
        with tempfile.TemporaryDirectory() as empty_cache:
            [states] = i2_hf.collect_states(
                inspector, rows, shares={"all": 1}, cache_dir=empty_cache
            ).values()
        ours.update({row.example.question: row.text for row in states.rows})

    def plain_loop() -> None:
        for start in range(0, len(rows), batch_size):
            questions = [row["question"].strip() for row in rows[start : start + batch_size]]
            chats = [[system, {"role": "user", "content": question}] for question in questions]
            inputs = tokenizer.apply_chat_template(
                chats, add_generation_prompt=True, padding=True, return_tensors="pt"
            )
            output = bare.generate(
                **inputs, max_new_tokens=24, output_hidden_states=True, return_dict_in_generate=True
            )
            new_tokens = output.sequences[:, inputs["input_ids"].shape[1] :]
            texts = tokenizer.batch_decode(new_tokens, skip_special_tokens=True)
            theirs.update(zip(questions, map(str.strip, texts), strict=True))

    print(f"Speed-up: {ratio(plain_loop, collect, rounds)}")
    print(
        f"Same answers: {sum(ours[question] == text for question, text in theirs.items())} of {len(theirs)}"
    )


if __name__ == "__main__":
    typer.run(main)
