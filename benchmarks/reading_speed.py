"""How the time to read a file grows with its rows, and how little of it `--limit` reads."""

import tempfile
from functools import partial
from pathlib import Path

import pandas as pd

from benchmarks.timing import ratio
from i2_hf.data.loading import FOR_TRAINING, load_data

WRITERS = {
    ".jsonl": partial(pd.DataFrame.to_json, orient="records", lines=True),
    ".json": partial(pd.DataFrame.to_json, orient="records"),
    ".csv": partial(pd.DataFrame.to_csv, index=False),
    ".xlsx": partial(pd.DataFrame.to_excel, index=False),
    ".parquet": pd.DataFrame.to_parquet,
}


def main(few: int = 2_000) -> None:
    rows = pd.DataFrame({"question": f"What follows {n}?", "answer": str(n + 1)} for n in range(10 * few))
    with tempfile.TemporaryDirectory() as folder:
        for suffix, write in WRITERS.items():
            small, large = Path(folder, f"small{suffix}"), Path(folder, f"large{suffix}")
            write(rows[:few], small)
            write(rows, large)
            read_small, read_large = (partial(load_data, path, FOR_TRAINING) for path in (small, large))
            read_small()
            print(f"{suffix}, ten times the rows: {ratio(read_large, read_small, 3)}")
            read_start = partial(read_large, limit=100)
            print(f"{suffix}, all rows over the first 100: {ratio(read_large, read_start, 3)}")


if __name__ == "__main__":
    main()
