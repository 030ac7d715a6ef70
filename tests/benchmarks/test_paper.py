import json
import re
from dataclasses import replace

import pytest

from benchmarks.paper import cells, halueval, in_domain, jiang, lin
from benchmarks.paper.bench import Bench, Rows, Size, load
from benchmarks.paper.related_tables import RelatedTables
from benchmarks.paper.results import Answers, Estimate, mean
from tests import tiny


@pytest.fixture
def bench(base_folder, tmp_path):
    quiz = [
        {"question": tiny.question(n), "choices": ["Cd", "Mlk"], "answer": "AB"[n % 2]} for n in range(80)
    ]
    pairs = [
        {
            "knowledge": "Facts.",
            "question": tiny.question(n),
            "right_answer": "cd",
            "hallucinated_answer": "m l k",
        }
        for n in range(24)
    ]
    for name, rows in {
        "trivia_qa/train": quiz[:50],
        "trivia_qa/test": quiz[50:],
        "halueval_qa/data": pairs,
    }.items():
        file = tmp_path / f"{name}.json"
        file.parent.mkdir(exist_ok=True)
        file.write_text(json.dumps(rows))
    name = str(base_folder)
    size = Size(name, name, short=Rows(costly_train=30, costly_test=10), paper_epochs=1)
    return Bench(tmp_path, tmp_path / "results", size)


def compute(bench, study, *names):
    for name, cell in study.cells(bench):
        if name.endswith(names):
            cells.save(bench.results, name, cell())


def test_a_costly_method_is_paired_on_the_rows_that_it_has(bench):
    compute(bench, in_domain, "trivia_qa/logprob", "trivia_qa/temperature")
    found = Answers(bench.results, "tasks/trivia_qa")
    assert (found.rows("logprob"), found.rows("temperature")) == (30, 10)
    on_ten = found.together(10)["methods"]
    assert found.gain("temperature").value == on_ten["temperature"]["auroc"] - on_ten["logprob"]["auroc"]
    assert sorted(file.name for file in bench.results.iterdir()) == ["answers.jsonl", "tasks.jsonl"]


def test_kept_answers_stand_in_for_the_models_own(bench, monkeypatch, tmp_path):
    model = load(bench.size.model)
    bench.collect(model, "trivia_qa", Rows())
    [name] = [name for name in cells.load(bench.results, "answers") if "trivia_qa-test" in name]
    both = [[model.tokenizer.encode(text), 0, len(text), True] for text in ("Cd", "Mlk")]
    cells.save(bench.results, f"answers/{name}", both * 15)
    monkeypatch.setenv("I2_HF_CACHE", str(tmp_path / "another machine"))
    assert bench.collect(model, "trivia_qa", Rows())["test"].correct.all()


def test_every_detector_scores_the_same_halueval_answers(bench):
    compute(bench, halueval, *(f"halueval/qa/{name}" for name in halueval.DETECTORS))
    found = cells.read(bench.results, "halueval/qa")
    assert found.keys() == set(halueval.DETECTORS)
    assert cells.paired({"length": found["length"]})["methods"]["length"]["auroc"] == 1
    # With the answer outside its prompt, the paper's probe would give both answers one score.
    assert found["paper-cnn"]["rank"][0::2] != found["paper-cnn"]["rank"][1::2]


def test_the_related_papers_studies_fill_their_tables(bench, base_folder):
    for dataset in jiang.GROUPS["choices"]:
        (bench.data / dataset).symlink_to(bench.data / "trivia_qa")
    sizes = {"tuned_model": str(base_folder), "tuning_epochs": 1, "arithmetic": Rows(40, 10), "digits": 1}
    bench = replace(bench, size=replace(bench.size, **sizes))
    compute(bench, jiang, "easy/candidates-temperature", "easy/logprob")
    compute(bench, lin, "multi-answer/constant", "in-domain/constant")

    tables = RelatedTables(bench.results)
    assert re.search(r"`candidates-temperature` \| 1?\.\d+ / \.\d+ \| – ", tables.accuracy_and_ece())
    assert re.search(r"`constant` \| – \| \d+\.\d / \d+\.\d ", tables.shift())
    # The temperature was fitted on the margin loss's adapter, which went on from plain fine-tuning.
    margin, scaled, plain = (
        (bench.folder(f"jiang/choices/candidates-{step}") / "adapter/adapter_model.safetensors").read_bytes()
        for step in ("margin", "temperature", "qa")
    )
    assert scaled == margin != plain


def test_a_mean_narrows_the_interval_and_one_task_keeps_its_own():
    lopsided = Estimate(0.9, 0.6, 1.0)
    assert mean([lopsided]) == lopsided
    assert mean([lopsided] * 4) == pytest.approx((0.9, 0.8, 1.0))
