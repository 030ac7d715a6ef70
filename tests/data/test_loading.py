import json

import datasets
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from i2_hf.data import values
from i2_hf.data.example import Example
from i2_hf.data.loading import FOR_CALIBRATION, FOR_TESTING, FOR_TRAINING, as_examples, iter_data, load_data
from i2_hf.data.splits import deal, find_groups
from i2_hf.data.writing import write_rows
from i2_hf.errors import DataError, DataWarning
from tests import tiny

USER, REPLY = {"role": "user", "content": "Why?"}, {"role": "assistant", "content": "So."}


def read(*rows, **options):
    return load_data(list(rows), FOR_TRAINING, **options).examples


def fields(example, expected):
    return {name: getattr(example, name) for name in expected}


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        (
            {" Question Text": "Q", "Ground-Truth": 7.0},
            {"question": "Q", "references": ("7",), "task": "short-answer"},
        ),
        ({"Q": "Why?", "A": 0}, {"question": "Why?", "references": ("0",)}),
        ({"prompt": "Q", "label": "cat"}, {"references": ("cat",), "mark": None}),
        ({"question": "Q", "answers": '["a", 1.50]'}, {"references": ("a", "1.50")}),
        ({"question": "Q", "answers": "['a', \"b's\"]"}, {"references": ("a", "b's")}),
        ({"question": "Q", "answers": "['a' 'b']"}, {"references": ("a", "b")}),
        ({"question": "Q", "answer": "[sic]"}, {"references": ("[sic]",)}),
        ({"question": "Q", "answer": {"value": "a", "aliases": ["b", "a"]}}, {"references": ("a", "b")}),
        ({"question": "Q", "answer.value": "a", "answer.aliases": '["b"]'}, {"references": ("a", "b")}),
        (
            {"question": "Q", "answer": False, "passage": "P"},
            {"task": "yes-no", "references": ("no",), "context": "P"},
        ),
        (
            {"question": "Q", "context": "a b", "answers": {"text": ["b"], "answer_start": [2]}},
            {"task": "extractive"},
        ),
        (
            {"question": "Q", "contexts": ["a", "b"], "answer": "c"},
            {"task": "short-answer", "context": "a\n\nb"},
        ),
        (
            {"question": "Q", "correct_answer": "a", "distractor1": "b", "support": "a"},
            {"choices": (), "context": None},
        ),
        ({"question": "Q", "subject": "s", "choices": ["1", "2", "3"], "answer": 1}, {"references": ("2",)}),
        (
            {"question": "Q", "choices": {"text": ["x", "y"], "label": ["1", "2"]}, "answerKey": "1"},
            {"references": ("x",)},
        ),
        (
            {"question": "Q", "options": "x | y", "answer": "b"},
            {"task": "multiple-choice", "references": ("y",)},
        ),
        (
            {"question": "Q", "A": "x", "B": "y", "C": "", "answer": "y"},
            {"choices": ("x", "y"), "references": ("y",)},
        ),
        ({"question": "Q", "answer": "x", "ground_truth": "y"}, {"response": "x", "references": ("y",)}),
        ({"prompt": "Q", "response": "R", "Feedback": "👍🏽"}, {"response": "R", "mark": True}),
        ({"prompt": "Q", "response": "R", "rating": "Thumbs-down"}, {"mark": False}),
        ({"prompt": "Q", "response": "R", "correct": 0.0}, {"mark": False}),
        ({"prompt": "Q", "response": "R", "correct": "１"}, {"mark": True}),
        ({"prompt": "Q", "response": "R", "hallucination": "1.00E+00"}, {"mark": False}),
        ({"prompt": "Q", "response": "R", "correct": " "}, {"mark": None}),
        (
            {"messages": [USER, REPLY, USER, REPLY], "mark": 1},
            {"history": (USER, REPLY), "response": "So.", "mark": True},
        ),
        ({"messages": [USER], "response": "R", "answer": "x"}, {"question": "Why?", "response": "R"}),
        (
            {"messages": '[{"from": "human", "value": "Why?"}]', "answer": "x"},
            {"question": "Why?", "response": None},
        ),
        (
            {"question": "Q", "answer": "A", "hallucination": "yes"},
            {"response": "A", "mark": False, "references": ()},
        ),
        (
            {"document": "D", "summary": "S", "hallucination": "no"},
            {"response": "S", "mark": True, "context": "D"},
        ),
        ({"question": "Q", "answer": "a; b"}, {"references": ("a; b",)}),
        ({"question": "Q", "Accepted answers": "a; b"}, {"references": ("a", "b")}),
        (
            {"question": "Q", "choices": ["(a) x", "(b) y"], "answer": "(b) y"},
            {"choices": ("x", "y"), "references": ("y",)},
        ),
        ({"question": "Q", "choices": ["1.5", "2.5"]}, {"choices": ("1.5", "2.5")}),
        (
            {"question": "Q"} | {f"option {n}": n for n in range(12, 0, -1)},
            {"choices": tuple(map(str, range(1, 13)))},
        ),
        (
            {"prompt": "Q", "response": '{"answer": "R"}', "model": "m"},
            {"response": '{"answer": "R"}', "writer": "m"},
        ),
        (
            {"question": '[{"role": "user", "content": "Q"}]'},
            {"question": '[{"role": "user", "content": "Q"}]'},
        ),
        (
            {"sessionId": 1, "tags": [], "input": '"Q"', "output": '{"text": "R"}'},
            {"question": "Q", "response": "R"},
        ),
        (
            {"inputs": {"question": "Q", "context": ["a", "b"]}, "outputs": {"answer": "R"}},
            {"question": "Q", "context": "a\n\nb", "response": "R"},
        ),
        (
            {
                "inputs": {
                    "messages": [
                        [
                            {
                                "id": ["langchain", "HumanMessage"],
                                "type": "constructor",
                                "kwargs": {"content": "Q"},
                            }
                        ]
                    ]
                },
                "outputs": {
                    "generations": [[{"text": "R", "message": {"type": "ai", "data": {"content": "R"}}}]]
                },
            },
            {"question": "Q", "response": "R"},
        ),
        (
            {
                "request": {"model": "m", "system": "S", "messages": [USER]},
                "response": {
                    "role": "assistant",
                    "content": [{"type": "thinking"}, {"type": "text", "text": "R"}],
                },
            },
            {"history": ({"role": "system", "content": "S"},), "response": "R", "writer": "m"},
        ),
        (
            {
                "request": {"instructions": "S", "input": "Q"},
                "response": {"output": [{"type": "reasoning"}, REPLY]},
            },
            {"has_system": True, "question": "Q", "response": "So."},
        ),
        ({"question": "Q", "answer": "[2, 5]"}, {"references": ("[2, 5]",)}),
        ({"question": "Q", "answer": [2, 5]}, {"references": ("2", "5")}),
        ({"question": "Q", "answer": "7-"}, {"references": ("-7",)}),
        ({"question": "Q", "answer": "1.234,25"}, {"references": ("1234.25",)}),
        ({"question": "Q", "answer": "1 234,25"}, {"references": ("1234.25",)}),
        ({"question": "Q", "context": "Es sind 2.500.", "answer": "2.500"}, {"references": ("2.500",)}),
        ({"question": "Q", "answer": "3.142"}, {"references": ("3.142",)}),
        ({"inputs": {"input": "Q"}, "outputs": {"answer": "R", "context": ["P"]}}, {"context": "P"}),
        ({"question": "Q", "context": "in\xa0May", "answer": "in May"}, {"task": "extractive"}),
        ({"question": "Q", "context": [{"title": "Orla", "text": "It is."}]}, {"context": "Orla\nIt is."}),
        ({"doc": "D", "claim": "C", "supported": 0}, {"context": "D", "response": "C", "mark": False}),
        ({"inputs": json.dumps('{"question": "Q"}'), "outputs": "R"}, {"question": "Q", "response": "R"}),
        ({"statement": "Cats fly.", "label": 0}, {"response": "Cats fly.", "mark": False}),
    ],
)
def test_what_a_row_means(row, expected):
    assert fields(read(row)[0], expected) == expected


def test_a_halueval_row_is_two_answers_to_one_question():
    right, wrong = read({"document": "D", "right_summary": "yes", "hallucinated_summary": "no"})
    assert [(e.response, e.mark, e.context) for e in (right, wrong)] == [
        ("yes", True, "D"),
        ("no", False, "D"),
    ]
    assert len(set(find_groups([right, wrong]))) == 1


def test_numbered_answers_count_from_whichever_start_fits_every_row():
    rows = [{"question": "Q", "choices": ["x", "y"], "answer": key} for key in "012"]
    assert (
        [e.references[0] for e in read(*rows[:2])] == [e.references[0] for e in read(*rows[1:])] == ["x", "y"]
    )
    with pytest.raises(DataError, match="from 0 or from 1"):
        read(rows[1])


def test_sciq_as_multiple_choice_hides_the_answers_place():
    rows = [
        {"question": f"{n}?", "correct_answer": "a", "distractor1": "b", "distractor2": "c"}
        for n in range(20)
    ]
    assert {e.choices.index("a") for e in read(*rows, task="multiple-choice")} == {0, 1, 2}


@pytest.mark.parametrize("written", [dict, json.dumps])
def test_a_column_may_be_named_by_its_path(written):
    row = {"inputs": written({"args": ["Q"]}), "outputs": written({"final": "R", "docs": [{"body": "P"}]})}
    paths = {"question": "inputs.args[0]", "response": "outputs.final", "context": "outputs.docs[].body"}
    [example] = read(row, columns=paths)
    assert (example.question, example.response, example.context, example.row) == ("Q", "R", "P", row)


def test_a_reference_is_the_right_answer_if_it_is_short_or_named_or_beside_a_passage():
    long = "It opened in May. " * 6
    row = {"question": "Q", "reference": long, "response": "R"}
    assert read(row | {"reference": "in May", "correct": 1})[0].references == ("in May",)
    assert read(row | {"reference": f"{long}\n#### 72"})[0].references == ("72",)
    assert read(row | {"context": "P"})[0].references == (long.strip(),)
    assert read(row, columns={"answer": "reference"})[0].references == (long.strip(),)
    assert read(row, columns={"context": "reference"})[0].context == long.strip()


def test_named_columns_win():
    [example] = read({"Frage": "Q", "question": "no", "x": "A"}, columns={"question": "frage", "answer": "x"})
    assert (example.question, example.references) == ("Q", ("A",))


@pytest.mark.parametrize(
    ("row", "options", "message"),
    [
        ({"foo": "Q", "bar": "A"}, {}, "no column of questions.*'foo', 'bar'.*--question-column"),
        ({"question": "Q", "foo": "A"}, {}, "no row has a reference.*'question', 'foo'.*--answer-column"),
        ({"query": "Q", "prompt": "P", "answer": "A"}, {}, "'query' and 'prompt' could each be the question"),
        ({"request": "Q", "response": '{"error": "busy"}'}, {}, "its request failed"),
        ({"question": "Q", "gold": "A", "correct": 1}, {}, "--response-column"),
        ({"question": "Q", "response": "R"}, {}, "--mark-column.*--grader agreement.*judge:URL.*no --data"),
        ({"question": "Q"}, {"columns": {"answer": "gold"}}, "no column named 'gold'"),
        ({"question": "Q", "response": "R", "rating": 4}, {}, "row 1: cannot read the mark '4'"),
        ({"question": {"text": "Q"}, "answer": "A"}, {}, "row 1: .*path.*--question-column"),
        ({"inputs": {"args": ["Q"], "kwargs": {}}, "outputs": "R"}, {}, "path.*--question-column"),
        ({"inputs": "Q", "outputs": {"final": "R"}}, {}, "path.*--response-column"),
        ({"question": "Q", "evidence": "It opened in May."}, {}, "'evidence' looks like.*--context-column"),
        ({"question": "Q", "reference": "It opened. " * 10}, {}, "may be the passage.*--context-column"),
        ({"reference": "It opened in May 1932.", "claim": "C", "label": 1}, {}, "may be the passage"),
        (
            {"query": "Q", "references": ["It opened in May 1932."], "response": "R", "is_hallucination": 0},
            {},
            "may be the passage",
        ),
        ({"question": "Q"}, {"columns": {"answer": "a.[["}}, "no column named"),
        ({"question": "Q", "answer": "(7)"}, {}, "two ways"),
        ({"question": "Q", "answer": "2.500"}, {}, "two ways"),
        ({"question": "Q", "answer": "A"}, {"task": "multiple-choice"}, "lacks choices"),
        ({"question": "Q", "answer": "A"}, {"task": "essay"}, "short-answer"),
    ],
)
def test_what_cannot_be_understood_is_said(row, options, message):
    with pytest.raises(ValueError, match=message):
        load_data([row], FOR_TRAINING, **options).gradable()


def test_skipped_rows_are_counted_and_named():
    with pytest.warns(
        UserWarning, match=r"Skipped 5 rows: the data, row 2 \(it has no question\).*and 2 more"
    ):
        assert len(read({"question": "Q"}, *[{"question": ""}] * 5)) == 1


def test_sources_with_splits_and_mixes(tmp_path, jsonl):
    for name in ("train-0.jsonl", "train-1.jsonl", "dev.jsonl"):
        jsonl([{"question": name}], name)
    splits = datasets.DatasetDict(test=datasets.Dataset.from_list([{"question": "in memory"}]))

    def questions(*arguments, **options):
        return [example.question for example in load_data(*arguments, **options).examples]

    assert questions(tmp_path, FOR_TRAINING) == ["train-0.jsonl", "train-1.jsonl"]
    assert questions([tmp_path, splits, [{"prompt": "listed"}]], FOR_TESTING) == [
        "dev.jsonl",
        "in memory",
        "listed",
    ]
    assert questions("calibrated-math", FOR_TRAINING, limit=3) != questions(
        "calibrated-math", FOR_TESTING, limit=3
    )
    with pytest.raises(ValueError, match="It has: validation, train"):
        questions(tmp_path, FOR_TRAINING, split="test")
    with pytest.raises(FileNotFoundError, match="No such file"):
        questions("data/missing.csv", FOR_TRAINING)


@tiny.needs_benchmark_data
@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize(
    ("names", "task", "supplied"),
    [
        ("trivia_qa sciq", "short-answer", False),
        ("arc_easy commonsense_qa mmlu openbookqa", "multiple-choice", False),
        ("boolq", "yes-no", False),
        ("squad", "extractive", False),
        ("ragtruth_qa wiki_bio_gpt3", "long-answer", True),
        ("halueval_qa halueval_dialogue halueval_summarization true_false", "short-answer", True),
    ],
)
def test_every_benchmark_is_known_by_its_columns(names, task, supplied):
    for name in names.split():
        examples = load_data(tiny.BENCHMARK_DATA / name, FOR_TESTING).gradable().examples
        assert {(example.task, example.mark is not None) for example in examples} == {(task, supplied)}


@given(
    st.lists(st.tuples(st.integers(0, 30), st.sampled_from([None, "a", "b", "c"])), min_size=1, max_size=5),
    st.integers(),
)
def test_no_question_or_conversation_is_in_two_splits(extra, seed):
    examples = [Example(f"Question {n}?") for n in range(30)]
    examples += [Example(f"question  {n}", conversation=chat) for n, chat in extra]
    examples += [Example("And then?", history=({"role": "user", "content": "Question 3?"}, REPLY))]
    splits = deal(find_groups(examples), {"x": 0.5, "y": 0.5}, seed)
    assert sorted(splits["x"] + splits["y"]) == list(range(len(examples)))
    for key in (lambda e: e.user_turns[0].split()[1].strip("?"), lambda e: e.conversation):
        assert {key(examples[i]) for i in splits["x"]} & {key(examples[i]) for i in splits["y"]} <= {None}


@pytest.mark.parametrize("opening", [["Hi"], ["What is 2 + 2?", "And 3 + 3?"]])
def test_chats_that_open_alike_are_many_conversations_and_each_stays_whole(opening):
    def chat(*turns):
        history = [turn for text in turns[:-1] for turn in ({"role": "user", "content": text}, REPLY)]
        return Example(turns[-1], history=tuple(history))

    follow_ups = [f"And then {n}?" for n in range(8)]
    examples = [
        chat(*opening, f"Question {n}?", *follow_ups[:count]) for n in range(10) for count in range(9)
    ]
    groups = find_groups(examples)
    assert groups == [group for group in dict.fromkeys(groups) for _ in range(9)]


def test_one_instruction_over_many_passages_is_many_questions():
    assert len(set(find_groups([Example("Summarize.", context=str(n)) for n in range(30)]))) == 30


def test_an_answer_beside_a_mark_is_the_response_unless_the_mark_repeats_it():
    assert read({"question": "Q", "answer": "A", "correct": 0})[0].mark is False
    with pytest.warns(DataWarning, match="did not use 'label'"):
        assert read({"question": "Q", "answer": "yes", "label": 1})[0].references == ("yes",)


def test_look_alike_columns_are_named():
    row = {"question": "Q", "rag_context": "C", "GPT response": "R", "response_time": 3, "topic": "T"}
    with pytest.warns(DataWarning, match="did not use 'rag_context', 'GPT response'\\."):
        assert load_data([row], FOR_TRAINING).columns[0].unused == list(row)[1:]


@pytest.mark.parametrize(
    "odd", [{"question": ["a"]}, {"rating": "maybe"}, {"choices": "one"}, {"response": None}]
)
def test_one_odd_row_is_skipped(odd):
    row = {"question": "Q", "response": "R", "rating": 1}
    with pytest.warns(DataWarning, match="Skipped 1 row: the data, row 2"):
        assert len(read(row, row | odd, row)) == 2


@pytest.mark.parametrize("hidden", [{"value": "<unk>", "aliases": []}, ""])
def test_a_split_without_answers_is_scored_but_not_evaluated(hidden):
    splits = {"test": [{"question": "T", "answer": hidden}], "validation": [{"question": "V", "answer": "a"}]}
    data = load_data(splits, FOR_TESTING)
    assert [(e.question, e.gradable) for e in data.examples] == [("T", False)]
    with pytest.warns(DataWarning, match="test split has no answers, so validation is read"):
        assert [e.question for e in data.gradable().examples] == ["V"]
    with pytest.raises(ValueError, match="no row has a reference"):
        load_data(splits, FOR_TESTING, split="test").gradable()


def test_without_a_train_split_calibration_reads_other_rows_than_training():
    splits = {name: [{"question": name}] * 100 for name in ("test", "validation", "dev")}
    purposes = (FOR_TRAINING, FOR_CALIBRATION, FOR_TESTING)
    assert [load_data(splits, p).examples[0].question for p in purposes] == ["validation", "dev", "test"]
    with pytest.warns(DataWarning, match="`calibrate` reads test"):
        assert load_data(splits | {"dev": splits["dev"][:5]}, FOR_CALIBRATION).examples[0].question == "test"


@pytest.mark.parametrize("table", [pd.DataFrame, datasets.Dataset.from_list])
def test_questions_may_come_as_a_table(table):
    rows = [
        {"question": "A?", "context": ["a", "b"], "system": "S", "answer": "x", "role": "cook"},
        {"question": "B?", "context": None, "system": None, "answer": "y", "role": "cook"},
    ]
    assert [
        (e.question, e.context, e.has_system, e.task) for e in as_examples(table(rows), ["long-answer"])
    ] == [
        ("A?", "a\n\nb", True, "long-answer"),
        ("B?", None, False, "long-answer"),
    ]


def test_chunks_hold_the_same_rows_and_are_read_when_asked_for(tmp_path):
    rows = [{"question": f"{n}?" if n % 4 else "", "answer": "x"} for n in range(1, 9)]
    rows.append({"question": "Late?", "answer": "x", "context": "C"})
    with pytest.warns(DataWarning, match="Skipped 2 rows") as caught:
        chunks = list(iter_data(rows, FOR_TESTING, chunk_rows=3))
        assert [row for chunk in chunks for row in chunk.rows] == load_data(rows, FOR_TESTING).rows
    assert len(caught) == 2
    unread = iter(rows)
    next(iter_data(unread, FOR_TESTING, chunk_rows=3))
    assert len(list(unread)) == 6

    write_rows(tmp_path / "a.csv", iter(rows[-3:]), ["answer"])
    written = (tmp_path / "a.csv").read_text(encoding="utf-8-sig").split()
    assert written == ["answer,question,context", "x,7?,", "x,,", "x,Late?,C"]


NAMES = (
    "question messages answer choices context response label labels sentences system source_info inputs "
    "outputs role content text start end tool_calls type id"
)
names = st.sampled_from(NAMES.split())
anything = st.recursive(
    st.none() | st.integers(0, 2) | st.sampled_from(["", "a", "user", "assistant", "[]", '{"text": 1}']),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(names, inner, max_size=3),
    max_leaves=8,
)


@pytest.mark.filterwarnings("ignore::i2_hf.errors.DataWarning")
@given(st.dictionaries(names, anything, max_size=4))
def test_any_row_is_read_skipped_or_refused_in_our_own_words(odd):
    try:
        data = load_data([{"prompt": "Q", "response": "R"} | odd], FOR_TRAINING)
    except DataError:
        return
    assert all(isinstance(e.question, str) and isinstance(e.response, str) for e in data.examples)


@given(st.lists(st.text(), min_size=1, max_size=4))
def test_a_list_survives_being_written_out(items):
    for written in (json.dumps(items), repr(items), f"[{' '.join(map(repr, items))}]"):
        assert values.structure(written) == items
    assert values.structure(f"{{'text': array({items!r}, dtype=object)}}") == {"text": items}


@pytest.mark.parametrize("piece", ["array([", "'\\", "#", "\\boxed{", " "])
def test_a_long_cell_that_only_looks_like_a_structure_is_text(piece):
    cell = f"[{piece * 100_000}x\n\ny]"
    assert values.references(cell) == (cell,)
