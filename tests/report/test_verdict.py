"""What a newcomer reads in the report, from outcomes that the tests set."""

import re
from dataclasses import replace

import numpy as np
import pytest

from i2_hf import InternalInspectorConfig
from i2_hf.metrics.summary import Outcomes, Rival, summarize, summarize_groups, summarize_sentences
from i2_hf.report.page import Listed, Shaded, write_report
from i2_hf.report.verdict import verdict
from tests.browser import PHONE


def outcomes(bad, good, rival=None, size=1):
    """From the confidences of the bad rows and of the good ones, with `size` rows to a source."""
    confidence = np.array([*bad, *good])
    rank = np.zeros(len(confidence)) if rival is None else np.array(rival, float)
    rivals = {name: Rival(rank) for name in ("logprob", "word-overlap", "no-states")}
    rows = np.arange(len(confidence))
    return Outcomes(rows >= len(bad), confidence, confidence, rivals, rows // size, rows // size)


def said(found):
    return " ".join(verdict(summarize(found, 100), found, found.confidence < 0.5, "answers"))


def write(path, answers, rows, sentences=None, abstention=None):
    results = summarize(answers, 20) | {"seen_in_training": 0, "unfamiliar": False, "truncated": 0}
    results["by"] = {"column": "topic", "groups": summarize_groups(answers, ["x" * 100] * len(rows))}
    if sentences:
        results["sentences"] = summarize_sentences(sentences, 20)
    config = InternalInspectorConfig(
        base_model_name_or_path="tiny", sentences=bool(sentences), abstention=abstention
    )
    write_report(path, results, answers, sentences, rows, config, ["test.jsonl"])
    return path.as_uri()


@pytest.mark.parametrize(
    ("found", "words"),
    [
        (outcomes([0.1] * 3, [0.9] * 40), ["too few bad answers", "caught 3 of 3", "44% to 100% of the bad"]),
        (outcomes([0.1] * 40, [0.9, 0.2]), ["too few good answers", "wrongly flagged 1 of 2 good"]),
        (outcomes([], [0.9] * 40), ["too few bad answers", "no bad answers", "flagged 0 of 40 good"]),
        (
            outcomes([0.1] * 100, [0.9] * 100, size=50),
            ["too few sources of bad answers", "34% to 100% of the bad"],
        ),
        (
            outcomes([0.1] * 30 + [0.7] * 10, [0.9] * 54 + [0.3] * 6),
            [
                "ones better than chance, and better than",
                "30 of 40 bad answers (75%)",
                "60% to 86% of the bad",
            ],
        ),
        (
            outcomes([0.1, 0.9] * 20, [0.1, 0.9] * 20),
            ["not clearly better than chance, and not clearly better"],
        ),
        (
            outcomes([0.9] * 40, [0.1] * 40, rival=range(80)),
            ["not clearly better than chance, and worse than"],
        ),
    ],
)
def test_the_verdict_says_what_was_caught_and_how_sure_that_is(found, words):
    text = said(found)
    assert [part for part in words if part not in text] == [], text


def test_a_small_test_opens_with_its_verdict_and_fits_a_phone(page, tmp_path):
    answers = outcomes([0.1] * 3, [0.9] * 9)
    sentences = replace(answers, abstained=answers.confidence < 0.5)
    rows = [
        Listed(f"Question {n}", "A passage.", "One.\n---", [], [Shaded(0, 4, value, value < 0.5, n < 3)])
        for n, value in enumerate(answers.confidence)
    ]
    page.goto(write(tmp_path / "report.html", answers, rows, sentences))
    opening = page.locator("h1 + section").inner_text()
    assert opening.startswith("There are too few bad sentences to judge the probe.")
    assert "12 answers with 12 labelled sentences, from test.jsonl. It caught 3 of 3 bad" in opening
    assert "AUROC" not in opening
    assert page.locator("#alarms li, #missed li").count() == 0
    assert page.locator("#caught .answer").all_inner_texts() == ["One.⚑0.10\n---"] * 3
    for width in (PHONE, 970):
        page.set_viewport_size({"width": width, "height": 640})
        edges = page.locator("td, th").evaluate_all("all => all.map(e => e.getBoundingClientRect().right)")
        assert max(edges) <= width == page.evaluate("document.documentElement.scrollWidth")


def test_the_lists_and_the_counts_follow_the_threshold(tmp_path):
    answers = outcomes([0.6, 0.8, 0.9], [0.2, 0.65, 0.75])
    answers = replace(answers, abstained=answers.confidence <= 0.7)
    rows = [Listed(f"Question {n}", None, "So.", ["No."], []) for n in range(6)]
    threshold = {"confidence": 0.7, "probability": 0.95, "max_risk": 0.1, "rows": 99, "coverage": 0.5}
    write(tmp_path / "report.html", answers, rows, abstention=threshold)
    opening, *lists = (tmp_path / "report.html").read_text().split("<section id=")
    assert "caught 1 of 3 bad answers (33%). It wrongly flagged 2 of 3 good" in opening
    assert [re.findall(r"Question (\d)", text) for text in lists] == [["2", "1"], ["3", "4"], ["0"]]
