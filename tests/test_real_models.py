"""Pretrained models, the ready-made probe, and the code that the README and examples/ show."""

import re
import runpy
from pathlib import Path

import pytest
import torch

from i2_hf import InternalInspectorForCausalLM, probe_path
from i2_hf.errors import CalibrationWarning
from i2_hf.ready_made import ready_made_probes
from tests import tiny

pytestmark = pytest.mark.real_model


@pytest.fixture
def example(capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)

    def run(name):
        capsys.readouterr()
        runpy.run_path(str(tiny.PROJECT / "examples" / name))
        return capsys.readouterr().out.splitlines()

    return run


def test_collection_and_generate_agree_with_the_bare_model():
    model = InternalInspectorForCausalLM.from_base_model(tiny.REAL_MODEL, model_kwargs={"dtype": "float32"})
    model.probe.head.weight.data.fill_(0.01)
    questions = ["What is the capital of France?", "Who wrote Emma?", "Which gas do plants take in?"]
    for question, answer in zip(questions, model.answer(questions, max_new_tokens=8), strict=True):
        chat = [
            {"role": "system", "content": "Answer in a few words."},
            {"role": "user", "content": question},
        ]
        inputs = model.tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
        output = model.generate(**inputs, max_new_tokens=8)
        assert torch.equal(output.sequences, model.language_model.generate(**inputs, max_new_tokens=8))
        new_tokens = output.sequences[0, inputs["input_ids"].shape[1] :]
        assert model.tokenizer.decode(new_tokens, skip_special_tokens=True) == answer.text
        assert output.confidence.item() == pytest.approx(answer.confidence, abs=1e-4)


@pytest.mark.parametrize("name", sorted(ready_made_probes()))
def test_a_ready_made_probe_is_small_and_has_a_card_but_no_tokenizer(name):
    files = list(Path(probe_path(name)).iterdir())
    assert "Licence" in (tiny.PROJECT / "model_cards" / name / "README.md").read_text()
    has_adapter = name in ("grounding", "grounding-large")
    assert sum(file.stat().st_size for file in files) < (11e6 if has_adapter else 5e6)
    assert not [file for file in files if re.search("token|vocab|template", file.name)]


@pytest.mark.filterwarnings("error::UserWarning")
def test_the_readmes_examples(capsys):
    exec("".join(re.findall(r"```python\n(.*?)```", (tiny.PROJECT / "README.md").read_text(), re.S)), {})
    lines = capsys.readouterr().out.splitlines()
    assert "Paris" in lines[4]
    assert [float(line.split()[0]) > 0.5 for line in lines] == [False, True, True, False, True, False]


def test_a_passage_about_something_else_supports_nothing_however_often_it_comes():
    checker = InternalInspectorForCausalLM.from_pretrained(probe_path("grounding"))
    for times in (1, 2, 20):
        asked = {
            "question": "What does it cost?",
            "context": "The office has a garden. Staff eat at noon. " * times,
        }
        [answer] = checker.inspect(asked, "Yearly plans cost 90 euros. Delivery takes three days.")
        assert max(sentence.confidence for sentence in answer.sentences) < 0.3


def test_the_rag_example(example):
    assert [line.split()[1] for line in example("rag.py")[:4]] == ["keep", "keep", "doubt", "keep"]


def test_the_agent_and_extraction_examples(example):
    called, asked = example("agent.py")
    assert called.startswith("Call:")
    assert re.match("Ask:.*(origin = York|destination = Leeds)", asked)
    assert [line.split()[0] for line in example("extraction.py")] == ["store", "store", "review"]


def test_the_best_of_example(example):
    lines = example("best_of.py")
    greedy, best = ([int(re.search(r"(\d+)%", line)[1]) for line in lines[at::3]] for at in (1, 2))
    assert len(greedy) == len(best) == 3 and best[0] > 90 and "Paris" in lines[2]


def test_the_pipeline_and_log_examples(example):
    assert re.match(r" ?[5-9]\d%.*Paris", example("pipeline.py")[0])
    percent = {line.split("?  ")[1]: int(line.split("%")[0]) for line in example("score_logs.py")}
    assert percent["Rome."] > 50 > max(percent["Milan."], percent["Claude Monet."])


def test_the_training_and_abstention_examples(example):
    assert float(re.match(r"AUROC (\S+);", example("train.py")[-1])[1]) > 0.6
    with pytest.warns(CalibrationWarning, match="rows that trained the probe"):
        assert example("abstain.py")[-1].startswith("I do not know.")
