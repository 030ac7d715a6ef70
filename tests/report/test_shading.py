"""Shaded sentences, in the terminal and in the report."""

import re

import pytest
from huggingface_hub import ModelCard
from rich.text import Text

from i2_hf import InternalInspectorForCausalLM, evaluate_probe
from tests import tiny

pytestmark = pytest.mark.filterwarnings("ignore:These inputs are unlike")
ROWS = tiny.rag_rows(24, start=500)


@pytest.fixture(scope="module")
def model(sentence_probe_folder):
    return InternalInspectorForCausalLM.from_pretrained(sentence_probe_folder)


def test_ask_shades_the_bad_sentence_of_a_given_answer(cli, sentence_probe_folder, monkeypatch):
    [asked], row = tiny.rag_questions(ROWS[:1]), ROWS[0]
    bad = row["response"][row["labels"][0]["start"] : row["labels"][0]["end"]]
    command = [
        "ask",
        "--probe",
        sentence_probe_folder,
        "--context",
        asked["context"],
        "--response",
        row["response"],
    ]
    assert "one question" in cli(*command, status=1).err

    _, *sentences, whole = cli(*command, asked["question"]).out.splitlines()
    assert [line.partition("%  ")[2] for line in sentences if "flagged" in line] == [f"{bad}  (flagged)"]
    assert (len(sentences), whole.partition("%  ")[2]) == (3, "The whole answer  (1 of 3 flagged)")

    monkeypatch.delenv("NO_COLOR", raising=False)
    monkeypatch.setenv("TERM", "xterm-256color")
    monkeypatch.setenv("FORCE_COLOR", "1")
    shown = Text.from_ansi(cli(*command, asked["question"]).out)
    assert [shown.plain[span.start : span.end] for span in shown.spans if span.style.bgcolor] == [bad]


def test_the_report_shades_sentences_beside_their_labels(model, tmp_path):
    rows = [row | {"response": f"{row['response']} {row['source_info']['passages'][:3]}<b>&"} for row in ROWS]
    results = evaluate_probe(model, rows, report=tmp_path / "report.html")
    page, sentences = (tmp_path / "report.html").read_text(), results["sentences"]
    assert (sentences["n"], sentences["sources"], sentences["bad_share"]) == (96, 12, 1 / 8)
    assert list(sentences["rivals"]) == ["word-overlap", "word-overlap-share", "logprob", "mean-logprob"]
    assert sentences["rivals"]["word-overlap"]["auroc_within"] > 0.9
    assert f"{sentences['auc_pr']:.3f}" in page

    marks = re.findall(
        r'<mark( class="bad")? style="--doubt: ([\d.]+)">([^<]*)</mark><sup[^>]*>⚑?([\d.]+)', page
    )
    listed = page.count("<li>")
    assert len(marks) == listed * 4 >= 20
    assert [text[3:] for _, _, text, _ in marks[3::4]] == ["&lt;b&gt;&amp;"] * listed
    for bad, doubt, text, confidence in marks:
        assert bool(bad) == ("yz " in text)
        assert float(doubt) + float(confidence) == pytest.approx(1, abs=0.011)


def test_the_card_says_what_a_sentences_confidence_means(model, tmp_path):
    model.config.training["missing_states"] = {"feed_forward": [1, 2]}
    model.save_pretrained(tmp_path)
    card = ModelCard.load(tmp_path / "README.md")
    said = "supported by the passages", "by the data's own marks", "`another-model`", "output in layers 1, 2"
    assert [words for words in said if words not in card.text] == []
    assert "sentence_auroc" in {result.metric_type for result in card.data.eval_results}
