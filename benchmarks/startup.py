"""The time of the commands that need no model, over that of importing the model classes of `transformers`."""

import subprocess
import sys
from functools import partial

import typer

from benchmarks.timing import ratio

COMMANDS = (["--help"], ["--version"], ["preview", "--data", "calibrated-math"])


def python(*arguments: str) -> None:
    subprocess.run([sys.executable, *arguments], check=True, capture_output=True)


def main(rounds: int = 3) -> None:
    importing = partial(python, "-c", "from transformers import AutoModelForCausalLM, PreTrainedModel")
    for command in COMMANDS:
        print(command[0], ratio(partial(python, "-m", "i2_hf", *command), importing, rounds))


if __name__ == "__main__":
    typer.run(main)
