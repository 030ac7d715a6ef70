"""How good the forecast and the running confidence are, against whether the whole answer is right."""

import numpy as np
import typer

import i2_hf
from i2_hf.capture.batching import REPLAY_TOKENS, gather
from i2_hf.metrics.scores import auroc, ece

TOKENS = (1, 2, 4)


def main(probe: str, data: str, limit: int = 600) -> None:
    model = i2_hf.InternalInspectorForCausalLM.from_pretrained(probe)
    [states] = i2_hf.collect_states(model, data, shares={"all": 1}, limit=limit).values()
    rows, asker = states.without_empty_answers().rows, model._asker()
    correct = np.array([row.correct for row in rows])
    prompts = [asker.request(row.example).prompt for row in rows]

    def running(batch: list[int]) -> list[list[float]]:
        """What `token_confidence` holds after so many tokens, from a replay of the cached answers."""
        traces = model._reader.replay(
            [prompts[i] for i in batch], [rows[i].completion.content for i in batch]
        )
        return [
            model._confidences([*(trace.window(0, min(n, len(trace.logprobs))) for n in TOKENS), trace])
            for trace in traces
        ]

    columns = np.array(gather(running, list(map(len, prompts)), REPLAY_TOKENS)).T
    series = {"Forecast": np.array(model.forecast([row.example.question for row in rows]))}
    series |= zip([*(f"After token {n}" for n in TOKENS), "Whole answer"], columns, strict=True)
    print(f"{len(rows):,} answers, median {np.median([len(r.completion.content) for r in rows]):.0f} tokens")
    for name, confidence in series.items():
        print(f"| {name} | {auroc(confidence, correct):.3f} | {ece(confidence, correct):.3f} |")


if __name__ == "__main__":
    typer.run(main)
