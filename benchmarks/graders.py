"""A grader's two kinds of error, on real answers that are model-labelled.

python -m benchmarks.graders DATA

Rules may be written from graders.jsonl. Those in graders_held_out.jsonl only measure them.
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
    parser.add_argument("--grader", default="auto")
    parser.add_argument("--develop", action="store_true", help="use graders.jsonl, and print each mistake")
    options = parser.parse_args()
    file = Path(__file__).with_name("graders.jsonl" if options.develop else "graders_held_out.jsonl")
    lines = file.read_text(encoding="utf-8").splitlines()
    grader = Grader(options.grader)

    print(
        "| Data | Answers by | Wrong answers graded right | Right answers graded wrong |\n|---|---|---|---|"
    )
    for (name, model), rows in groupby(map(json.loads, lines), lambda row: (row["data"], row["model"])):
        examples = load_data(options.data / name, FOR_TESTING).examples
        missed: dict[bool, list[bool]] = {False: [], True: []}
        for row in rows:
            example = examples[row["row"]]
            missed[row["right"]].append(grader(example, row["answer"]) != row["right"])
            if options.develop and missed[row["right"]][-1]:
                print(f"  {example.references[0]!r} <- {row['answer']!r}")
        print(f"| {name} | {model} |", *(f"{sum(kind)} of {len(kind)} |" for kind in missed.values()))


if __name__ == "__main__":
    main()
