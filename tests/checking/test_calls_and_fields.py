"""Any model's tool calls and JSON fields, judged by a checker."""

import json
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from openai.types.chat import ChatCompletionMessage
from pydantic import BaseModel

from i2_hf import InternalInspectorForCausalLM, calibrate, evaluate_probe
from i2_hf.errors import ContextError, DataError

PARAMETERS = {
    "type": "object",
    "properties": {"to": {"type": "string"}, "seats": {"type": "integer"}, "class": {"enum": ["fgh", "khh"]}},
    "required": ["to"],
}
TOOLS = [{"type": "function", "function": {"name": "book", "description": "Book.", "parameters": PARAMETERS}}]
ASKED = {"messages": [{"role": "user", "content": "Book fgh khh."}], "tools": TOOLS}
PASSAGE = {"question": "Extract it.", "context": "Fgh khh. Gkk fkh."}
KEYS = st.text("a/~0é ", max_size=3)
LEAVES = st.none() | st.booleans() | st.integers(-9, 9) | st.text("ab\ud800", max_size=2)
VALUES = st.recursive(
    LEAVES, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=2)
)


@pytest.fixture(scope="module")
def model(checker_folder):
    return InternalInspectorForCausalLM.from_pretrained(checker_folder, dtype="float32")


def reply(*calls, content=None):
    listed = [
        {"id": "1", "type": "function", "function": {"name": name, "arguments": arguments}}
        for name, arguments in calls
    ]
    return {"role": "assistant", "content": content, "tool_calls": listed}


def test_each_call_and_argument_has_a_confidence_without_any_passage(model):
    message = reply(("book", '{"to": "fgh", "seats": 2}'), ("book", '{"to": "xyz zzx xyz"}'))
    [answer] = model.inspect(ASKED, ChatCompletionMessage(**message))
    first, second = answer.tool_calls
    assert (first.name, first.arguments) == ("book", {"to": "fgh", "seats": 2})
    assert [(field.path, field.value) for field in first.fields] == [("/to", "fgh"), ("/seats", 2)]
    assert second.fields[0].confidence < first.fields[0].confidence
    assert answer.confidence <= second.confidence <= second.fields[0].confidence
    assert answer.warnings == ()


@pytest.mark.parametrize(
    ("call", "reason"),
    [
        (("fly", "{}"), "no tool named 'fly'"),
        (("book", '{"to": '), "no valid JSON"),
        (("book", '{"to": NaN}'), "no finite number"),
        (("book", "[1]"), "no JSON object"),
        (("book", "{}"), "'to' is a required property"),
        (("book", '{"to": "fgh", "seats": "2"}'), "not of type 'integer'"),
        (("book", '{"to": "fgh", "class": "gkk"}'), "not one of"),
    ],
)
def test_a_call_that_breaks_a_rule_gets_zero_with_the_reason(model, trained, call, reason):
    [answer] = model.inspect(ASKED, reply(("book", '{"to": "fgh"}'), call))
    right, wrong = answer.tool_calls
    assert (answer.confidence, wrong.confidence, wrong.flagged) == (0, 0, True)
    assert right.confidence > 0
    assert reason in wrong.error
    assert [(warning.code, reason in warning) for warning in answer.warnings] == [("invalid", True)]


def test_text_beside_a_call_needs_a_passage_of_its_own(model):
    message = reply(("book", '{"to": "fgh"}'), content="Gkk fkh.")
    unchecked, checked = model.inspect([ASKED, ASKED | {"context": "Gkk fkh."}], [message] * 2)
    assert (unchecked.confidence, unchecked.warnings[0].code) == (None, "no_evidence")
    assert unchecked.tool_calls[0].confidence > 0
    assert checked.confidence <= min(checked.sentences[0].confidence, checked.tool_calls[0].confidence)


def test_a_probe_that_never_saw_calls_gives_them_none(trained):
    with pytest.warns(UserWarning, match="calls a tool"):
        [answer] = trained.inspect(ASKED, reply(("book", '{"to": "fgh"}'), ("fly", "{}")))
    assert answer.confidence is None
    assert [(call.name, call.confidence) for call in answer.tool_calls] == [("book", None), ("fly", 0)]


@given(st.dictionaries(KEYS, VALUES, min_size=1, max_size=3), st.sampled_from(["{}", "```json\n{}\n```"]))
def test_each_path_leads_to_its_value(model, value, wrapping):
    [answer] = model.inspect(PASSAGE, wrapping.format(json.dumps(value)))
    assert answer.sentences == []
    assert len({field.path for field in answer.fields}) == len(answer.fields) >= len(value)
    for field in answer.fields:
        found = value
        for key in field.path.split("/")[1:]:
            found = found[int(key) if isinstance(found, list) else key.replace("~1", "/").replace("~0", "~")]
        assert found == field.value
        assert answer.confidence <= field.confidence


def test_a_field_against_its_schema_gets_zero_and_the_others_keep_theirs(model):
    class Item(BaseModel):
        name: str
        count: int

    class Order(BaseModel):
        item: Item | None

    described = {"type": "json_schema", "json_schema": {"name": "order", "schema": Order.model_json_schema()}}
    asked = PASSAGE | {"response_format": described}
    wrong, text = model.inspect([asked] * 2, ['{"item": {"name": "fgh", "count": "two"}}', "Fgh khh."])
    assert [(field.path, field.confidence > 0) for field in wrong.fields] == [
        ("/item/name", True),
        ("/item/count", False),
    ]
    assert (text.confidence, "no valid JSON" in text.fields[0].error) == (0, True)


def test_text_that_starts_with_a_bracket_is_text_and_broken_json_is_not(model):
    cited, broken = model.inspect([PASSAGE] * 2, ["[1] Fgh khh.", '{"a": "fgh", '])
    assert (len(cited.sentences), cited.fields) == (1, [])
    assert broken.confidence == 0


@pytest.mark.parametrize(
    "text", ["[" * 30 + "]" * 30, "[" * 40_000, json.dumps([0] * 501), json.dumps(["a" * 10**5])]
)
def test_json_past_a_limit_is_refused(model, text):
    with pytest.raises(ContextError, match="limit"):
        model.inspect(PASSAGE, text)


def test_a_schema_that_points_elsewhere_is_refused_and_not_fetched(model):
    tools = [{"name": "book", "parameters": {"$ref": "http://127.0.0.1:9/schema.json"}}]
    with pytest.raises(DataError, match="cannot be used: Unresolvable"):
        model.inspect(ASKED | {"tools": tools}, reply(("book", "{}")))


def labelled_calls(count, start):
    for number in range(start, start + count):
        draw = random.Random(number)
        wanted = {"to": "".join(draw.choices("fghjk", k=9)), "class": "fgh"}
        made = wanted | {"to": "".join(draw.choices("xyz", k=9))} if number % 2 else wanted
        turns = [{"role": "user", "content": f"Book {wanted['to']}."}, reply(("book", json.dumps(made)))]
        yield {"messages": turns, "tools": TOOLS, "reference_calls": [{"name": "book", "arguments": wanted}]}


def test_the_report_lists_the_calls_that_were_caught(model, tmp_path):
    evaluate_probe(model, list(labelled_calls(8, 0)), report=tmp_path / "report.html")
    opening, caught = (tmp_path / "report.html").read_text().split('<section id="caught">')
    assert "caught 4 of 4 bad claims" in opening
    assert caught.count('Call to book</mark><sup class="flagged">') == 4


def test_reference_calls_label_each_argument_and_certify_a_risk(model):
    results = evaluate_probe(model, list(labelled_calls(40, 0)))
    assert (results["answer_accuracy"], results["sentences"]["n"]) == (0.5, 120)
    assert results["sentences"]["bad_share"] == pytest.approx(1 / 6)
    careful = calibrate(model, list(labelled_calls(100, 100)), max_risk=0.2)
    *asked, message = next(labelled_calls(1, 1))["messages"]
    [answer] = careful.inspect({"messages": asked, "tools": TOOLS}, message)
    assert (answer.certified, answer.abstained, answer.tool_calls[0].fields[0].flagged) == (True, True, True)


@pytest.mark.parametrize(
    ("response", "labels", "right"),
    [
        ({"name": "FGH", "tags": ["a"], "note": None}, [1, 1, 1], True),
        ({"name": "fgh", "tags": ["a", "b"]}, [1, 1, 0], False),
        ({"name": "fgh", "tags": ["a"], "paid": True}, [1, 1, 0], False),
        ({"name": "fgh"}, [1], False),
    ],
)
def test_reference_json_labels_each_field(model, response, labels, right):
    from i2_hf.collection.answering import answer_rows
    from i2_hf.data.loading import load_data

    row = PASSAGE | {"response": json.dumps(response), "reference_json": {"name": "fgh", "tags": ["a"]}}
    [answered] = answer_rows(model, load_data([row], [])).rows
    assert (list(answered.label.sentences), answered.correct) == (labels, right)


def test_score_reads_logged_calls_and_grades_them_as_bfcl_does(cli, jsonl, checker_folder, tmp_path):
    accepted = [{"name": "book", "arguments": {"to": ["fgh", "khh"], "seats": ["", 1]}}]
    made = ['{"to": "khh"}', '{"to": "fgh", "seats": 1}', '{"to": "fgh", "seats": 2}']
    rows = [ASKED | {"response": reply(("book", one)), "calls": accepted, "subset": "simple"} for one in made]
    cli("score", "--probe", checker_folder, "--data", jsonl(rows), "--out", tmp_path / "a.jsonl")
    scored = list(map(json.loads, (tmp_path / "a.jsonl").read_text().splitlines()))
    assert [row["correct"] for row in scored] == [True, True, False]
    assert [len(row["tool_calls"][0]["fields"]) for row in scored] == [1, 2, 2]
