"""How good the forecast and the running confidence are, against whether the whole answer is right."""

import numpy as np
import typer
from sklearn.metrics import roc_auc_score

import i2_hf
from i2_hf.backends.batching import gather
from i2_hf.claims.claim import whole
from i2_hf.features.trace import PooledAnswer
from i2_hf.metrics.figures import calibration_errors
from i2_hf.modeling import answerer_of

TOKENS = (1, 2, 4)


def main(probe: str, data: str, limit: int = 600) -> None:
    model = i2_hf.InternalInspectorForCausalLM.from_pretrained(probe)
    [states] = i2_hf.collect_states(model, data, shares={"all": 1}, limit=limit).values()
    rows, builder = states.without_empty_answers().rows, answerer_of(model).builder
    correct = np.array([row.correct for row in rows])
    prompts = [builder.request(row.example).prompt for row in rows]

    def running(batch: list[int]) -> list[list[float]]:
        """What `token_confidence` holds after so many tokens, from a replay of the cached answers."""
        answers = [rows[index].completion for index in batch]
        found = []
        traces = model.reader.replay([prompts[index] for index in batch], answers, every_step=True)
        for answer, trace in zip(answers, traces, strict=True):
            starts = [whole(answer.content[:count]) for count in (*TOKENS, None)]
            scored = model.scorer.score(
                PooledAnswer(s, trace.pool(model.reader.spec, s.claims)) for s in starts
            )
            found.append(scored.confidence.tolist())
        return found

    columns = np.array(gather(running, list(map(len, prompts)), model.reader.limits.pass_tokens)).T
    series = {"Forecast": np.array(model.forecast([row.example.question for row in rows]))}
    series |= zip([*(f"After token {n}" for n in TOKENS), "Whole answer"], columns, strict=True)
    print(f"{len(rows):,} answers, median {np.median([len(r.completion.content) for r in rows]):.0f} tokens")
    for name, confidence in series.items():
        ece = calibration_errors(confidence, correct)["ece"]
        print(f"| {name} | {roc_auc_score(correct, confidence):.3f} | {ece:.3f} |")


if __name__ == "__main__":
    typer.run(main)
