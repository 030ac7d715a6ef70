"""The default grader's two kinds of error, on real answers that are model-labelled in graders.jsonl.

python -m benchmarks.graders DATA
"""

import argparse
import json
from itertools import groupby
from pathlib import Path

from i2_hf.data.loading import FOR_TESTING, load_data
from i2_hf.labeling.graders import Grader


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder of datasets, each with a test split")
    parser.add_argument("--show", action="store_true", help="print each misgraded answer")
    options = parser.parse_args()
    lines = Path(__file__).with_suffix(".jsonl").read_text(encoding="utf-8").splitlines()

    print(
        "| Data | Answers by | Wrong answers graded right | Right answers graded wrong |\n|---|---|---|---|"
    )
    for (name, model), rows in groupby(map(json.loads, lines), lambda row: (row["data"], row["model"])):
        examples = load_data(options.data / name, FOR_TESTING).examples
        missed: dict[bool, list[bool]] = {False: [], True: []}
        for row in rows:
            example = examples[row["row"]]
            missed[row["right"]].append(Grader()(example, row["answer"]) != row["right"])
            if options.show and missed[row["right"]][-1]:
                print(f"  {example.references[0]!r} <- {row['answer']!r}")
        print(f"| {name} | {model} |", *(f"{sum(kind)} of {len(kind)} |" for kind in missed.values()))


if __name__ == "__main__":
    main()
