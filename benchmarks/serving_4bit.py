"""What a 4-bit upstream does to a probe, before and after `calibrate`.

DATA is JSON Lines with short questions and their references, which the probe has not seen.
"""

import json
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Annotated

import httpx
import typer
from transformers import AutoModelForCausalLM

import i2_hf
from benchmarks.serving_gguf import llama_server, write_gguf
from i2_hf.cli.options import ModelOptions
from i2_hf.data.example import Example
from i2_hf.data.loading import FOR_TESTING, load_data
from i2_hf.inference.request_builder import main_prompt

_SLOTS = 8


def upstream_answers(model: i2_hf.InternalInspectorForCausalLM, examples: list[Example]) -> list[str]:
    """Greedy, and with the probe's own prompt."""
    prompt = main_prompt(model.config)

    def ask(example: Example) -> str:
        body = {"messages": prompt.messages(example), "temperature": 0, "max_tokens": prompt.max_new_tokens}
        reply = client.post("/v1/chat/completions", json=body).raise_for_status()
        return reply.json()["choices"][0]["message"]["content"]

    with tempfile.TemporaryDirectory() as folder:
        write_gguf(model.config.base_model_name_or_path, path := Path(folder, "model.gguf"), "Q4_0")
        with (
            llama_server(path, "--parallel", str(_SLOTS), "--ctx-size", str(256 * _SLOTS)) as url,
            httpx.Client(base_url=url, timeout=600, trust_env=False) as client,
            ThreadPoolExecutor(_SLOTS) as pool,
        ):
            return list(pool.map(ask, examples))


def unpacked_answers(model: i2_hf.InternalInspectorForCausalLM, examples: list[Example]) -> list[str]:
    """From the same file's weights, run by `transformers`. Some builds of `llama-server` are very slow."""
    with tempfile.TemporaryDirectory() as folder:
        write_gguf(model.config.base_model_name_or_path, Path(folder, "model.gguf"), "Q4_0")
        unpacked = AutoModelForCausalLM.from_pretrained(folder, gguf_file="model.gguf", dtype=model.dtype)
    unpacked.generation_config = model.language_model.generation_config
    writer = type(model).from_base_model(unpacked, model.tokenizer)
    questions = [example.question for example in examples]
    return [answer.text for answer in writer.answer(questions, main_prompt(model.config).max_new_tokens)]


def main(
    data: Path,
    answers: Annotated[Path, typer.Argument(help="The upstream's are kept here, for a second run.")],
    probe: str = "smollm2-135m-instruct",
    calibration_rows: int = 150,
    test_rows: int = 300,
    llama: Annotated[bool, typer.Option(help="Else `transformers` runs the 4-bit weights.")] = True,
) -> None:
    model = ModelOptions().load_probe(probe)
    examples = load_data(data, FOR_TESTING, limit=calibration_rows + test_rows).examples
    if not answers.exists():
        answers.write_text(json.dumps((upstream_answers if llama else unpacked_answers)(model, examples)))
    own = [{"question": example.question, "answers": list(example.references)} for example in examples]
    theirs = [
        row | {"response": text} for row, text in zip(own, json.loads(answers.read_text()), strict=True)
    ]

    for writer, rows in {"Its own weights": own, "Q4_0": theirs}.items():
        calibrated = i2_hf.calibrate(model, rows[:calibration_rows])
        for state, scorer in {"as shipped": model, "calibrated": calibrated}.items():
            results = i2_hf.evaluate_probe(scorer, rows[calibration_rows:])
            for name, found in {"probe": results, **results["rivals"]}.items():
                cells = (
                    "{:.3f} ({:.3f} to {:.3f})".format(found[figure], *found["intervals"][figure])
                    for figure in ("auroc", "ece")
                )
                print(
                    "",
                    writer,
                    state,
                    name,
                    f"{results['answer_accuracy']:.0%}",
                    *cells,
                    "",
                    sep=" | ",
                    flush=True,
                )


if __name__ == "__main__":
    typer.run(main)
