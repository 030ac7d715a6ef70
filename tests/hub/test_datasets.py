import json

CARD = b"""---
configs:
- config_name: easy
  data_files: [{split: train, path: easy-train.jsonl}, {split: test, path: easy-test.jsonl}]
- config_name: hard
  data_files: [{split: train, path: hard-train.jsonl}, {split: test, path: hard-test.jsonl}]
---
"""


def test_a_dataset_is_read_by_id_config_and_split(hub, reader, cli, preview):
    files = {
        f"{config}-{split}.jsonl": "".join(
            json.dumps({"question": f"{config} {split} {n}?", "answer": "x"}) + "\n" for n in range(3)
        ).encode()
        for config in ("easy", "hard")
        for split in ("train", "test")
    }
    hub.add("org/quiz", files | {"README.md": CARD})
    assert [row["question"] for row in preview("org/quiz:easy")] == [f"easy train {n}?" for n in range(3)]
    [row] = preview("org/quiz", "--dataset-config", "hard", "--split", "test", "--limit", 1)
    assert row["question"] == "hard test 0?"
    assert "no Hub dataset" in cli("preview", "--data", "org/none", status=1).err
