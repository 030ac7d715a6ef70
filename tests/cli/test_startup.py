import subprocess
import sys

import i2_hf

QUICK_COMMANDS = """
import contextlib, sys
from i2_hf.cli import main

for command in (["--version"], ["--help"], ["fit", "--help"], ["preview", "--data", sys.argv[1]]):
    with contextlib.suppress(SystemExit):
        main(command)
print("Loaded:", sorted({"torch", "transformers", "datasets", "sklearn", "fastapi"} & sys.modules.keys()))
"""


def test_commands_that_need_no_model_import_none(jsonl):
    rows = jsonl([{"question": "Why is that?", "answer": "Because"}])
    printed = subprocess.check_output([sys.executable, "-c", QUICK_COMMANDS, rows], text=True)
    assert all(words in printed for words in (i2_hf.__version__, "--no-pairs", "Why is that?", "Loaded: []"))
