"""A ready-made probe beside LM-Polygraph, on the same model and the same answers: AUROC against time."""

import json
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import typer
from matplotlib.ticker import ScalarFormatter

import i2_hf
from benchmarks.timing import spread
from i2_hf.data.example import Example
from i2_hf.data.loading import FOR_TESTING, load_data
from i2_hf.labeling.graders import Grader
from i2_hf.metrics.bootstrap import Scores
from i2_hf.metrics.summary import compare_scores
from i2_hf.report.plots import Plot

HERE = Path(__file__).parent
OURS, BATCH, NEW_TOKENS = "i2-hf", 16, 24

# A batch: whether each answer is `correct`, and by method its `scores` and the `seconds` that they took.
Round = dict[str, Any]


def main(
    data: Path,
    peer_python: Path,
    probe: str = "smollm2-360m-instruct",
    limit: int = 512,
    samples: int = 0,
    plot: Path = HERE.parent / "docs" / "results" / "polygraph.png",
) -> None:
    """PEER_PYTHON is the interpreter of an environment with lm-polygraph. It resumes from results/.

    SAMPLES above 0 adds its semantic entropy, which is slow.
    """
    results = HERE / "results" / f"polygraph-{probe}.jsonl"
    examples = load_data(data, FOR_TESTING, limit=limit).examples
    rounds = list(map(json.loads, results.read_text().splitlines())) if results.exists() else []
    if missing := examples[BATCH * len(rounds) :]:
        for new in take_turns(missing, probe, peer_python, samples):
            rounds.append(new)
            with results.open("a") as file:
                print(json.dumps(new), file=file)
    plot.write_bytes(report(rounds).encode("png"))


def take_turns(examples: list[Example], probe: str, peer_python: Path, samples: int) -> Iterator[Round]:
    model = i2_hf.InternalInspectorForCausalLM.from_pretrained(i2_hf.probe_path(probe))
    system, grade = {"role": "system", "content": model.config.prompts["short-answer"]["system"]}, Grader()
    name, dtype = model.config.base_model_name_or_path, str(model.dtype).removeprefix("torch.")
    settings = {"name": name, "dtype": dtype, "new_tokens": NEW_TOKENS, "samples": samples}
    command = [peer_python, HERE / "polygraph_side.py", json.dumps(settings)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as peer:
        if not peer.stdout.readline():
            raise SystemExit("LM-Polygraph did not start.")
        for at in range(0, len(examples), BATCH):
            batch = examples[at : at + BATCH]
            questions, start = [example.question for example in batch], time.process_time()
            answers = model.answer(questions, NEW_TOKENS)
            seconds = {OURS: time.process_time() - start}
            chats = [[system, {"role": "user", "content": question}] for question in questions]
            print(json.dumps(chats), file=peer.stdin, flush=True)
            theirs = json.loads(peer.stdout.readline())
            # The peer always writes two tokens or more. Where that changes an answer, we score its text.
            scores = [
                answer.confidence if answer.text == text.strip() else model.score(question, text)[0]
                for question, answer, text in zip(questions, answers, theirs["texts"], strict=True)
            ]
            yield {
                "correct": [int(grade(*pair)) for pair in zip(batch, theirs["texts"], strict=True)],
                "scores": {
                    m: np.round(s, 4).tolist() for m, s in ({OURS: scores} | theirs["scores"]).items()
                },
                "seconds": {m: round(own, 3) for m, own in (seconds | theirs["seconds"]).items()},
            }


def report(rounds: list[Round]) -> Plot:
    def column(name: str) -> dict[str, np.ndarray]:
        return {method: np.hstack([one[name][method] for one in rounds]) for method in rounds[0][name]}

    seconds, correct = column("seconds"), np.hstack([one["correct"] for one in rounds]) == 1
    # Only the ranking is compared: the peer's scores are no probabilities.
    ranks = {method: Scores(np.zeros(len(own)), own) for method, own in column("scores").items()}
    found = compare_scores(ranks, correct, dict.fromkeys(ranks, correct))["methods"]
    print(f"{correct.sum()} of {len(correct)} answers are right.")

    figure = Plot((7, 3.8), layout="constrained")
    axes = figure.subplots()
    for (method, own), marker in zip(found.items(), "osD^vP", strict=False):
        auroc, (low, high) = own["auroc"], own["intervals"]["auroc"]
        print(f"{method}: AUROC {auroc:.3f} [{low:.3f}, {high:.3f}]")
        if lead := found[OURS]["versus"].get(method):
            print("  Our lead {:+.3f} [{:+.3f}, {:+.3f}]".format(lead["auroc"], *lead["intervals"]["auroc"]))
            print(f"  Its time over ours {spread(seconds[method] / seconds[OURS])}")
        colour, label = ("#0b62a4", method) if method == OURS else ("#d9822b", f"LM-Polygraph: {method}")
        each = seconds[method].sum() / seconds[OURS].sum()
        axes.errorbar(each, auroc, [[auroc - low], [high - auroc]], fmt=marker, color=colour, label=label)
    axes.axhline(0.5, color="#777777", linestyle="--", linewidth=1)
    axes.set(
        xscale="log", xlabel="Time for an answer and its score, over ours", ylabel="AUROC, with 95% interval"
    )
    axes.xaxis.set(major_formatter=ScalarFormatter(), minor_formatter=ScalarFormatter())
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=2, frameon=False, fontsize=9)
    return figure


if __name__ == "__main__":
    typer.run(main)
