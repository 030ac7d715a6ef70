"""How often a probe warns of unfamiliar inputs, for random draws of rows from each data source."""

import warnings

import numpy as np
import typer

import i2_hf
from i2_hf.collection.answering import answer_rows
from i2_hf.data.loading import FOR_TESTING, load_data
from i2_hf.probe.familiarity import looks_unfamiliar

SIZES, DRAWS = (32, 100), 1000


def main(probe: str, data: list[str], limit: int = 400) -> None:
    """A warning on the probe's own kind of data is a false alarm; on any other it is a hit."""
    warnings.simplefilter("ignore", UserWarning)
    model, rng = i2_hf.InternalInspectorForCausalLM.from_pretrained(probe), np.random.default_rng(0)
    print(f"| Data | {' | '.join(map(str, SIZES))} |")
    for source in data:
        rows = load_data(source, FOR_TESTING, limit=limit)
        levels = model.scorer.score(answer_rows(model, rows).pooled()).novelty
        rates = [
            np.mean([looks_unfamiliar(rng.choice(levels, n).tolist()) for _ in range(DRAWS)]) for n in SIZES
        ]
        print(f"| {rows.names[0]} | {' | '.join(f'{rate:.1%}' for rate in rates)} |")


if __name__ == "__main__":
    typer.run(main)
