"""What a call's questions and answers, and a log's replies, say beside their text."""

import json

import datasets
import pandas as pd
import pytest
from openai.types.chat import ChatCompletionMessage

from i2_hf.data.loading import FOR_TESTING, as_examples, iter_data, load_data, with_replies
from i2_hf.errors import DataError, SettingError

USER, REPLY = {"role": "user", "content": "Why?"}, {"role": "assistant", "content": "So."}
CALL = {"id": "c", "type": "function", "function": {"name": "look", "arguments": "{}"}}
TEXT, USE = {"type": "text", "text": "So."}, {"type": "tool_use", "id": "c", "name": "look", "input": {}}
ITEM = {"type": "function_call", "call_id": "c", "name": "look", "arguments": "{}"}
CALLING = [
    REPLY | {"tool_calls": [CALL]},
    REPLY | {"function_call": CALL["function"]},
    REPLY | {"content": [TEXT, USE]},
    {"role": "model", "parts": [{"text": "So."}, {"functionCall": {"name": "look"}}]},
    {"type": "ai", "content": "So.", "additional_kwargs": {"tool_calls": [CALL]}},
]


def read(row, **options):
    [example] = load_data([row], FOR_TESTING, **options).examples
    return example


@pytest.mark.parametrize(
    "extra", [{"docs": ["It is."]}, {"contxt": "Paris"}, {"seed": 1}, {"context": "a", "documents": "b"}]
)
def test_a_key_that_would_be_dropped_is_refused(extra):
    with pytest.raises(DataError, match=f"{[*extra][-1]!r}.*question, messages, context, choices, system"):
        as_examples({"question": "Q", **extra}, [])


def test_keys_that_hold_no_input_are_allowed():
    row = {"question": "Q", "answer": "A", "correct": 1, "question_id": "a 1", "docs": [], "note": None}
    assert as_examples(row, []) == as_examples("Q", [])


@pytest.mark.parametrize("table", [pd.DataFrame, datasets.Dataset.from_list])
def test_a_table_may_have_labels_but_no_unread_passages(table):
    row = {"question": "Q", "A": "x", "B": "y", "topic": "world history", "level": 2.5, "tags": ["a"]}
    assert as_examples(table([row]), [])[0].choices == ("x", "y")
    for extra in ({"notes": "Shipping takes 5 days."}, {"docs": ["Paris"]}, {"notes": "運送は五日です。"}):
        with pytest.raises(DataError, match="would not be read"):
            as_examples(table([row | extra]), [])


@pytest.mark.parametrize("reply", CALLING)
def test_a_reply_that_also_calls_a_tool_says_so(reply):
    examples = [
        read({"messages": [USER, reply]}),
        read({"messages": [USER, REPLY], "response": reply}),
        read({"request": {"messages": [USER]}, "response": json.dumps({"choices": [{"message": reply}]})}),
        *with_replies(as_examples("Q", []), reply),
    ]
    assert {(example.response, example.calls_tool) for example in examples} == {("So.", True)}


def test_a_call_beside_a_message_counts_and_an_earlier_call_does_not():
    assert read({"request": {"input": "Q"}, "response": {"output": [REPLY, ITEM]}}).calls_tool
    assert not read({"messages": [USER, CALLING[0], {"role": "tool", "content": "1"}, REPLY]}).calls_tool
    assert not read({"messages": [USER, REPLY | {"tool_calls": [], "function_call": None}]}).calls_tool


@pytest.mark.parametrize(
    "response", [{"output": [ITEM]}, {"role": "assistant", "function_call": CALL["function"]}]
)
def test_a_logged_reply_may_be_only_a_call(response):
    example = read({"request": {"input": "Q"}, "response": response})
    assert (example.response, len(example.tool_calls)) == ("", 1)


@pytest.mark.parametrize(
    "reply",
    [
        lambda calls: {
            "tool_calls": [{"function": {"name": n, "arguments": json.dumps(a)}} for n, a in calls]
        },
        lambda calls: {"content": [{"type": "tool_use", "name": n, "input": a} for n, a in calls]},
        lambda calls: {"parts": [{"functionCall": {"name": n, "args": a}} for n, a in calls]},
        lambda calls: {"content": "", "tool_calls": [{"name": n, "args": a} for n, a in calls]},
    ],
)
@pytest.mark.parametrize("saved", [lambda cell: cell, json.dumps])
def test_every_call_of_a_logged_reply_is_read_with_its_tools(reply, saved):
    calls = [("pay", {"amount": 2.5, "note": "[1]"}), ("stop", {})]
    tool = {"name": "pay", "description": "Pay.", "parameters": {"properties": {"amount": {"minimum": 0.5}}}}
    request = {"messages": [USER], "tools": [{"type": "function", "function": tool}]}
    example = read({"request": saved(request), "response": saved({"role": "assistant", **reply(calls)})})
    assert [(name, json.loads(arguments)) for name, arguments in example.tool_calls] == calls
    assert example.tools == (tool,)


def test_a_question_takes_tools_and_a_response_format():
    asked = {"type": "json_schema", "json_schema": {"name": "a", "schema": {"type": "array"}}}
    [example] = as_examples({"question": "Q", "tools": [{"name": "f"}], "response_format": asked}, [])
    assert (example.tools[0]["name"], example.schema) == ("f", {"type": "array"})
    for wrong in ({"tools": "f"}, {"tools": [{"type": "function"}]}, {"response_format": {"type": "xml"}}):
        with pytest.raises(DataError, match=r"tools|response_format"):
            as_examples({"question": "Q", **wrong}, [])


def test_answers_are_strings_or_messages():
    only_a_call = ChatCompletionMessage(role="assistant", tool_calls=[CALL])
    replied = with_replies(as_examples(["Q"] * 3, []), ["[1]", REPLY, only_a_call])
    assert [(e.response, e.calls_tool) for e in replied] == [("[1]", False), ("So.", False), ("", True)]
    for answers in (["a", "b"], [None], 3, [USER], [{"text": "a"}]):
        with pytest.raises(DataError, match="answer"):
            with_replies(as_examples("Q", []), answers)


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ({"question": "Q", "response": "R", "Temperature": "0.7", "finish_reason": "length"}, (0.7, True)),
        ({"question": "Q", "response": "R", "temperature": 37, "truncated": "False"}, (0, False)),
        ({"messages": [USER], "response": "R", "temperature": None, "truncated": True}, (0, True)),
        ({"question": "Q", "temperature": 1, "truncated": True}, (0, False)),
        (
            {
                "request": {"messages": [USER], "temperature": 1},
                "response": {"choices": [{"message": REPLY, "finish_reason": "length"}]},
            },
            (1, True),
        ),
        ({"request": {"messages": [USER]}, "response": REPLY | {"stop_reason": "max_tokens"}}, (0, True)),
    ],
)
def test_a_log_says_how_its_reply_was_written(row, expected):
    example = read(row)
    assert (example.temperature, example.truncated) == expected


@pytest.mark.parametrize("evidence", ["system,user", "user, system", ["user", "system"]])
def test_evidence_names_roles(evidence):
    rows = [{"question": "Q"}]
    examples = [
        read(rows[0], evidence=evidence),
        *load_data(load_data(rows, FOR_TESTING), FOR_TESTING, evidence=evidence).examples,
        *next(iter_data(rows, FOR_TESTING, evidence=evidence)).examples,
        *as_examples("Q", [], evidence),
    ]
    assert [example.evidence for example in examples] == [("system", "user")] * 4
    with pytest.raises(SettingError, match=r"'assistant'.*system, user, tool"):
        as_examples("Q", [], "assistant")
