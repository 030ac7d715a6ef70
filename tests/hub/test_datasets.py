import json

CARD = b"""---
configs:
- config_name: easy
  data_files: [{split: train, path: easy-train.jsonl}, {split: test, path: easy-test.jsonl}]
- config_name: hard
  data_files: [{split: train, path: hard-train.jsonl}, {split: test, path: hard-test.jsonl}]
---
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
    python = user()

    def questions(*options):
        printed = python("-m", "i2_hf", "preview", "--json", "--data", *options).stdout
        return [json.loads(line)["question"] for line in printed.splitlines()]

    assert questions("org/quiz:easy") == ["easy train 0?", "easy train 1?", "easy train 2?"]
    assert questions("org/quiz", "--dataset-config", "hard", "--split", "test", "--limit", 1) == [
        "hard test 0?"
    ]
    assert "no Hub dataset" in python("-m", "i2_hf", "preview", "--data", "org/none", status=1).stderr
