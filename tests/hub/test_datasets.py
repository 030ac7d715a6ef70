import json

CARD = b"""---
configs:
- config_name: easy
  data_files: [{split: train, path: easy-train.jsonl}, {split: test, path: easy-test.jsonl}]
- config_name: hard
  data_files: [{split: train, path: hard-train.jsonl}, {split: test, path: hard-test.jsonl}]
---
"""
PREVIEWS = """
import pytest
from i2_hf.cli import main

statuses = {"org/quiz:easy": 0, "org/quiz --dataset-config hard --split test --limit 1": 0, "org/none": 1}
for options, status in statuses.items():
    with pytest.raises(SystemExit, check=lambda stop: stop.code == status):
        main(["preview", "--json", "--data", *options.split()])
"""


def test_a_dataset_is_read_by_id_config_and_split(hub, user):
    files = {
        f"{config}-{split}.jsonl": "".join(
            json.dumps({"question": f"{config} {split} {n}?", "answer": "x"}) + "\n" for n in range(3)
        ).encode()
        for config in ("easy", "hard")
        for split in ("train", "test")
    }
    hub.add("org/quiz", files | {"README.md": CARD})
    done = user()("-c", PREVIEWS)
    questions = [json.loads(line)["question"] for line in done.stdout.splitlines()]
    assert questions == ["easy train 0?", "easy train 1?", "easy train 2?", "hard test 0?"]
    assert "no Hub dataset" in done.stderr
