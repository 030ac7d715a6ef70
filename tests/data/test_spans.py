import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from i2_hf.data.loading import FOR_TRAINING, load_data
from i2_hf.data.splits import find_groups
from i2_hf.errors import DataWarning

SENTENCES = ["It is red.", "It flies."]
ROW = {"question": "What is it?", "response": " It is red.\n\nIt  flies."}
SECOND = ((13, 23),)


def read(*rows, **options):
    return load_data(list(rows), FOR_TRAINING, **options).examples


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ({"labels": []}, ()),
        ({"labels": [{"start": 13, "end": 23, "text": "It  flies.", "label": "baseless"}]}, SECOND),
        ({"labels": '[{"start": 13, "end": 23}]'}, SECOND),
        ({"labels": {"start": [13], "end": [23]}}, SECOND),
        ({"spans": [[13, 23]]}, SECOND),
        ({"sentences": SENTENCES, "labels": [1, 0]}, SECOND),
        ({"sentences": SENTENCES, "annotation": ["accurate", "minor_inaccurate"]}, SECOND),
        ({"sentences": [{"text": s, "label": "red" in s} for s in SENTENCES]}, SECOND),
        ({"labels": [{"text": s, "hallucinated": "red" not in s} for s in SENTENCES]}, SECOND),
    ],
)
def test_labels_become_bad_spans(labels, expected):
    labelled, bare = read(ROW | labels, ROW)
    assert (labelled.task, labelled.response) == ("long-answer", ROW["response"])
    assert (labelled.bad_spans, labelled.mark) == (expected, not expected)
    assert (bare.bad_spans, bare.gradable) == (None, False)


@pytest.mark.parametrize(
    ("labels", "reason"),
    [
        ({"labels": [{"start": 13, "end": 24}]}, "does not fit"),
        ({"labels": [{"start": 0, "end": 3, "text": "red"}]}, "not 'red'"),
        ({"labels": [{"start": None, "end": 3}]}, "whole numbers"),
        ({"sentences": SENTENCES, "labels": [1]}, "2 sentences and 1 labels"),
        ({"sentences": ["It swims."], "labels": [1]}, "not in its response"),
    ],
)
def test_labels_that_do_not_fit_skip_their_row(labels, reason):
    with pytest.warns(DataWarning, match=reason):
        assert len(read(ROW | {"labels": []}, ROW | labels)) == 1


@pytest.mark.parametrize("written", [lambda value: value, json.dumps])
@pytest.mark.parametrize(
    ("source", "question", "context"),
    [
        ({"question": "Why?", "passages": "So."}, "Why?", "So."),
        ("News.", "Summarize the passage.", "News."),
        ({"name": "Café", "stars": 4}, "Describe the record.", '{"name": "Café", "stars": 4}'),
    ],
)
def test_ragtruths_three_tasks(written, source, question, context):
    [e] = read({"source_id": 7, "source_info": written(source), "model": "m", "response": "R", "labels": []})
    assert (e.question, e.context, e.conversation, e.writer) == (question, context, "7", "m")


def test_a_biography_is_judged_without_its_reference_and_is_its_own_question():
    rows = [
        {"gpt3_text": s, "gpt3_sentences": [s], "annotation": ["major_inaccurate"], "wiki_bio_text": "T"}
        for s in SENTENCES
    ]
    assert [(e.context, e.bad_spans) for e in read(*rows)] == [(None, ((0, 10),)), (None, ((0, 9),))]
    assert len(set(find_groups(read(*rows)))) == 2


def test_long_answers_on_one_passage_are_one_group():
    rows = [{"question": q, "context": c, "response": "R", "correct": 1} for q, c in ("ax", "bx", "cy")]
    assert len(set(find_groups(read(*rows)))) == 3
    assert len(set(find_groups(read(*rows, task="long-answer")))) == 2


def test_tags_are_no_span_labels():
    with pytest.warns(DataWarning, match="did not use 'labels'"):
        assert read(ROW | {"labels": ["urgent"]})[0].task == "short-answer"


@given(st.lists(st.tuples(st.text(min_size=1).map(str.strip).filter(bool), st.booleans()), min_size=1))
def test_each_bad_sentence_is_found_at_its_own_offsets(labelled):
    response = " \n".join(text for text, _ in labelled)
    [example] = read(
        ROW | {"response": response, "sentences": [{"text": t, "label": r} for t, r in labelled]}
    )
    assert [response[start:end] for start, end in example.bad_spans] == [t for t, r in labelled if not r]
