import json

from tests import tiny

CARD = "---\nconfigs:\n- config_name: {}\n  data_files: [{{split: {}, path: rows.jsonl}}]\n---\n"
OPTIONS = {"choices": {"text": ["cd", "ml"], "label": ["A", "B"]}, "answerKey": "A"}


def add(hub, name, config, split, row):
    rows = "".join(json.dumps(row(n)) + "\n" for n in range(40))
    hub.add(name, {"rows.jsonl": rows.encode(), "README.md": CARD.format(config, split).encode()})


def test_fit_without_data_says_what_it_fetches_and_trains_on_that(hub, reader, cli, base_folder, tmp_path):
    known = tiny.questions()
    add(hub, "mandarjoshi/trivia_qa", "rc.nocontext", "train", lambda n: known[n])
    halueval = {"knowledge": "Facts.", "right_answer": "cd", "hallucinated_answer": "ml"}
    add(hub, "pminervini/HaluEval", "qa", "data", lambda n: {"question": f"Who is {n}?", **halueval})
    add(hub, "allenai/ai2_arc", "ARC-Easy", "train", lambda n: {"question": f"Why {n}?", **OPTIONS})
    add(hub, "tau/commonsense_qa", "default", "train", lambda n: {"question": f"How {n}?", **OPTIONS})
    add(
        hub,
        "google/boolq",
        "default",
        "train",
        lambda n: {"question": f"is it {n}", "passage": "Facts.", "answer": n % 2 == 0},
    )
    squad = {"context": "cd ml", "answers": {"text": ["cd"], "answer_start": [0]}}
    add(hub, "rajpurkar/squad", "plain_text", "train", lambda n: {"question": f"When {n}?", **squad})

    options = ["--model", base_folder, "--out", tmp_path / "p", "--limit", 20, "--max-new-tokens", 6]
    said = cli("fit", *options).err

    assert said.index("rajpurkar/squad") < said.index("min here") < said.index("Saved")
    config = json.loads((tmp_path / "p" / "config.json").read_text())
    assert config["training"]["temperatures"] == [0, 1]
    assert config["training"]["pairs"] > 0
    assert config["prompts"].keys() == {"short-answer", "multiple-choice", "extractive"}
    asked = (tmp_path / "p" / "graded_answers.jsonl").read_text()
    assert all(
        start in asked for start in ("What is item", "Who is 1?", "Why 1?", "How 1?", "Is it 1?", "When 1?")
    )
