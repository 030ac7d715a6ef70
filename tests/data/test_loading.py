import datasets
import pytest
from hypothesis import given
from hypothesis import strategies as st

from i2_hf.data.example import Example
from i2_hf.data.loading import FOR_TESTING, FOR_TRAINING, load_data
from i2_hf.data.splits import deal, find_groups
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
    with pytest.warns(UserWarning, match="from 0 or from 1"):
        read(rows[1])


def test_sciq_as_multiple_choice_hides_the_answers_place():
    rows = [
        {"question": f"{n}?", "correct_answer": "a", "distractor1": "b", "distractor2": "c"}
        for n in range(20)
    ]
    assert {e.choices.index("a") for e in read(*rows, task="multiple-choice")} == {0, 1, 2}


def test_named_columns_win():
    [example] = read({"Frage": "Q", "question": "no", "x": "A"}, columns={"question": "frage", "answer": "x"})
    assert (example.question, example.references) == ("Q", ("A",))


@pytest.mark.parametrize(
    ("row", "options", "message"),
    [
        ({"foo": "Q", "bar": "A"}, {}, "no column of questions.*'foo', 'bar'.*--question-column"),
        ({"question": "Q", "foo": "A"}, {}, "no row has a reference.*'question', 'foo'.*--answer-column"),
        ({"query": "Q", "prompt": "P", "answer": "A"}, {}, "'query' and 'prompt' could each be the question"),
        ({"question": "Q", "answer": "A", "correct": 1}, {}, "--response-column"),
        ({"question": "Q"}, {"columns": {"answer": "gold"}}, "no column named 'gold'"),
        ({"question": "Q", "response": "R", "rating": 4}, {}, "row 1: cannot read the mark '4'"),
        ({"question": {"text": "Q"}, "answer": "A"}, {}, "row 1: expected text"),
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


def test_one_instruction_over_many_passages_is_many_questions():
    assert len(set(find_groups([Example("Summarize.", context=str(n)) for n in range(30)]))) == 30
