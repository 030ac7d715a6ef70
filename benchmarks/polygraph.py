"""The ready-made probe beside LM-Polygraph, on the same model and questions: AUROC against time."""

import json
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import typer
from timing import spread

import i2_hf
from i2_hf.data.example import Example
from i2_hf.data.graders import Grader
from i2_hf.data.loading import FOR_TESTING, load_data
from i2_hf.metrics.bootstrap import Scores
from i2_hf.metrics.summary import compare_scores
from i2_hf.report.plots import Plot

HERE = Path(__file__).parent
OURS, BATCH, NEW_TOKENS = "i2-hf", 16, 24

# By method: the `seconds` that a batch took, and its answers' `scores` and whether they are `correct`.
Round = dict[str, dict[str, Any]]


def main(
    data: Path,
    peer_python: Path,
    limit: int = 96,
    samples: int = 5,
    results: Path = HERE / "polygraph.jsonl",
    plot: Path = HERE.parent / "docs" / "polygraph.png",
) -> None:
    """PEER_PYTHON is the interpreter of an environment with lm-polygraph. It resumes from RESULTS."""
    examples = load_data(data, FOR_TESTING, limit=limit).examples
    rounds = list(map(json.loads, results.read_text().splitlines())) if results.exists() else []
    if missing := examples[BATCH * len(rounds) :]:
        for new in take_turns(missing, peer_python, samples):
            rounds.append(new)
            with results.open("a") as file:
                print(json.dumps(new), file=file)
    plot.write_bytes(report(rounds).encode("png"))


def take_turns(examples: list[Example], peer_python: Path, samples: int) -> Iterator[Round]:
    model = i2_hf.InternalInspectorForCausalLM.from_pretrained(i2_hf.probe_path("smollm2-360m-instruct"))
    system, grade = {"role": "system", "content": model.config.prompts["short-answer"]["system"]}, Grader()
    name, dtype = model.config.base_model_name_or_path, str(model.dtype).removeprefix("torch.")
    settings = {"name": name, "dtype": dtype, "new_tokens": NEW_TOKENS, "samples": samples}
    command = [peer_python, HERE / "polygraph_side.py", json.dumps(settings)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as peer:
        if not peer.stdout.readline():
            raise SystemExit("LM-Polygraph did not start.")
        for at in range(0, len(examples), BATCH):
            batch, start = examples[at : at + BATCH], time.perf_counter()
            answers = model.answer([example.question for example in batch], NEW_TOKENS)
            ours = {
                "seconds": time.perf_counter() - start,
                "texts": [answer.text for answer in answers],
                "scores": [answer.confidence for answer in answers],
            }
            chats = [[system, {"role": "user", "content": example.question}] for example in batch]
            print(json.dumps(chats), file=peer.stdin, flush=True)
            yield {
                method: {
                    "seconds": round(own["seconds"], 2),
                    "scores": np.round(own["scores"], 4).tolist(),
                    "correct": [int(grade(*pair)) for pair in zip(batch, own["texts"], strict=True)],
                }
                for method, own in ({OURS: ours} | json.loads(peer.stdout.readline())).items()
            }


def report(rounds: list[Round]) -> Plot:
    def column(name: str) -> dict[str, np.ndarray]:
        return {method: np.hstack([one[method][name] for one in rounds]) for method in rounds[0]}

    seconds, correct = column("seconds"), {method: own == 1 for method, own in column("correct").items()}
    # Only the ranking is compared: the peer's scores are no probabilities.
    ranks = {method: Scores(np.zeros(len(own)), own) for method, own in column("scores").items()}
    found = compare_scores(ranks, correct[OURS], correct)["methods"]

    figure = Plot((7, 3.6), layout="constrained")
    axes = figure.subplots()
    for (method, own), marker in zip(found.items(), "osD^", strict=True):
        auroc, (low, high) = own["auroc"], own["intervals"]["auroc"]
        print(f"{method}: {correct[method].sum()} of {len(correct[method])} right")
        print(f"  AUROC {auroc:.3f} [{low:.3f}, {high:.3f}]")
        if lead := found[OURS]["versus"].get(method):
            print("  Our lead {:+.3f} [{:+.3f}, {:+.3f}]".format(lead["auroc"], *lead["intervals"]["auroc"]))
            print(f"  Its time over ours {spread(seconds[method] / seconds[OURS])}")
        colour, label = ("#0b62a4", method) if method == OURS else ("#d9822b", f"LM-Polygraph: {method}")
        each = seconds[method].sum() / len(correct[method])
        axes.errorbar(each, auroc, [[auroc - low], [high - auroc]], fmt=marker, color=colour, label=label)
    axes.axhline(0.5, color="#777777", linestyle="--", linewidth=1)
    axes.set(xscale="log", xlabel="Seconds for an answer and its score", ylabel="AUROC, with 95% interval")
    axes.set_xticks([0.5, 1, 2, 5, 10, 20], ["0.5", "1", "2", "5", "10", "20"])
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=2, frameon=False, fontsize=9)
    return figure


if __name__ == "__main__":
    typer.run(main)
