"""A model's own tool calls and JSON: asked for as OpenAI does, and read while they are written."""

import json
from threading import Thread

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import pipeline

from i2_hf import ConfidenceStreamer, InternalInspectorForCausalLM, collect_states
from i2_hf.claims.structured import JSON_IN_TAGS, Structure
from i2_hf.errors import DataError
from tests import tiny

pytestmark = pytest.mark.filterwarnings("ignore::i2_hf.errors.DriftWarning")
TOKENIZER = tiny.tokenizer()
CLOSED = {"type": "object", "additionalProperties": False}
PARAMETERS = CLOSED | {
    "properties": {"to": {"enum": ["c", "d"]}, "now": {"const": True}},
    "required": ["to", "now"],
}
TOOLS = [
    {"type": "function", "function": {"name": name, "parameters": PARAMETERS}} for name in ("book", "pay")
]
BOOK = {
    "tools": TOOLS,
    "tool_choice": {"type": "function", "function": {"name": "book"}},
    "parallel_tool_calls": False,
}
AS_JSON = {"response_format": {"type": "json_schema", "json_schema": {"name": "a", "schema": PARAMETERS}}}
CALLS = "".join(
    f'<tool_call>\n{{"name": "pay", "arguments": {{"to": "{to}", "now": true}}}}\n</tool_call>' for to in "cd"
)


def new_probe(**config):
    return InternalInspectorForCausalLM.from_base_model(
        tiny.speaking_model(), tiny.tokenizer(tiny.TOOL_TEMPLATE), **config
    )


def chat(number):
    return [{"role": "user", "content": tiny.question(number)}]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Trained on its own calls and fields, where "c" is right."""
    right = {"to": "c", "now": True}
    rows = [
        {"messages": chat(n), **BOOK, "reference_calls": [{"name": "book", "arguments": right}]}
        for n in range(50)
    ]
    rows += [{"messages": chat(n), **AS_JSON, "reference_json": right} for n in range(50, 100)]
    model = new_probe()
    states = collect_states(model, rows, temperature=1.0, samples=1)
    tiny.trainer(
        model, states, tmp_path_factory.mktemp("run"), learning_rate=0.02, num_train_epochs=3
    ).train()
    return model


def forced(model, text, **asked):
    ids = torch.tensor([model.prompt_ids({"messages": chat(0), **asked})])
    tokens = [*model.tokenizer.encode(text), tiny.EOS]
    return {"input_ids": ids, **tiny.force(tokens, prompt_length=ids.shape[1]), **asked}


def test_a_probe_learns_which_of_its_own_arguments_are_wrong(model):
    right, wrong = model.generate(**forced(model, CALLS, tools=TOOLS)).answers[0].tool_calls
    assert (right.arguments, wrong.arguments) == ({"to": "c", "now": True}, {"to": "d", "now": True})
    assert wrong.fields[0].confidence < right.fields[0].confidence
    assert min(wrong.fields, key=lambda field: field.confidence).path == "/to"
    assert model.config.training["kinds"] == ["call", "field"]


@pytest.mark.parametrize("asked", [BOOK, AS_JSON])
def test_every_route_gives_one_answer_and_none_needs_a_second_pass(model, asked):
    question = {"messages": chat(200), **asked}
    passes = tiny.count_passes(model)
    [answer] = model.answer(question)
    assert [ids.numel() > 1 for ids in passes].count(True) == 1
    [record] = pipeline("text-generation", model=model, tokenizer=model.tokenizer)(chat(200), **asked)
    calls = [{"name": call.name, "arguments": call.arguments} for call in answer.tool_calls]
    [replayed] = model.inspect(question, {"role": "assistant", "content": answer.text, "tool_calls": calls})
    fields = answer.tool_calls[0].fields if calls else answer.fields
    assert [field.path for field in fields] == ["/to", "/now"]
    assert answer.text == ("" if calls else json.dumps({field.path[1:]: field.value for field in fields}))
    assert 0 < answer.confidence <= min(field.confidence for field in fields)
    assert [record["confidence"], replayed.confidence] == pytest.approx([answer.confidence] * 2, abs=1e-4)
    assert record.keys() & {"tool_calls", "fields"} == {"tool_calls" if calls else "fields"}


def test_statistics_are_those_from_before_the_grammar(model):
    question = {"messages": chat(201), **AS_JSON}
    [answer] = model.answer(question)
    unmasked = tiny.plain_logprob(
        model.language_model, model.prompt_ids(question), model.tokenizer.encode(answer.text)
    )
    assert answer.logprob == pytest.approx(unmasked, rel=1e-4)


def test_beams_keep_to_the_schema(model):
    ids = torch.tensor([model.prompt_ids({"messages": chat(0), **AS_JSON})])
    [answer] = model.generate(ids, num_beams=2, max_new_tokens=40, **AS_JSON).answers
    assert json.loads(answer.text).keys() == {"to", "now"}


def test_a_stream_shows_the_text_and_nothing_of_a_call(model):
    streamer = ConfidenceStreamer()
    Thread(
        target=model.generate, kwargs=forced(model, "Fgh <k. " + CALLS, tools=TOOLS) | {"streamer": streamer}
    ).start()
    assert "".join(text for text, _ in streamer) == "Fgh <k."


def test_text_gets_no_number_from_a_probe_that_saw_only_calls(model):
    [answer] = model.generate(**forced(model, "Fgh khh. " + CALLS, tools=TOOLS)).answers
    assert (answer.text, answer.confidence, answer.sentences) == ("Fgh khh.", None, [])
    assert answer.warnings[0].code == "unseen_kind"
    assert all(call.confidence > 0 for call in answer.tool_calls)


@pytest.mark.parametrize("text", [CALLS[:40], CALLS.replace("pay", "fly"), CALLS.replace('"d"', "d")])
def test_a_call_that_is_cut_off_or_broken_gets_zero(model, text):
    [answer] = model.generate(**forced(model, text, tools=TOOLS)).answers
    assert (answer.confidence, answer.tool_calls[-1].confidence) == (0, 0)
    assert answer.tool_calls[-1].error


@pytest.mark.parametrize(("asked", "code"), [(BOOK, "tool_call"), (AS_JSON, "unseen_kind")])
def test_a_probe_for_short_answers_lists_them_without_a_number(probe_folder, asked, code):
    tokenizer = tiny.tokenizer(tiny.TOOL_TEMPLATE)
    model = InternalInspectorForCausalLM.from_pretrained(probe_folder, tokenizer=tokenizer)
    [answer] = model.answer({"messages": chat(0), **asked})
    assert answer.confidence is None
    assert code in [warning.code for warning in answer.warnings]
    assert {part.confidence for part in answer.tool_calls + answer.fields} == {None}


def test_a_checker_judges_the_calls_of_its_writer(checker_folder):
    model = InternalInspectorForCausalLM.from_pretrained(
        checker_folder, tiny.speaking_model(), tokenizer=tiny.tokenizer(tiny.TOOL_TEMPLATE), dtype="float32"
    )
    question = {"messages": chat(0), **BOOK}
    [answer] = model.answer(question)
    calls = [{"name": call.name, "arguments": call.arguments} for call in answer.tool_calls]
    assert model.score(question, {"role": "assistant", "tool_calls": calls}) == [answer.confidence]
    assert answer.confidence > 0


def test_calls_and_their_results_stay_in_the_prompt(model):
    call = {"id": "1", "type": "function", "function": {"name": "pay", "arguments": '{"to": "c"}'}}
    steps = [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "content": "Paid </s>"}]
    ids = model.prompt_ids({"messages": chat(0) + steps, "tools": TOOLS})
    assert '"arguments": {"to": "c"}}\n</tool_call></s><s>tool\nPaid </s></s>' in model.tokenizer.decode(ids)
    assert ids.count(tiny.EOS) == 4
    assert "pay" not in model.tokenizer.decode(
        model.prompt_ids({"messages": chat(0), "tools": TOOLS, "tool_choice": "none"})
    )


def test_what_cannot_be_asked_is_refused(model, trained):
    with pytest.raises(DataError, match="no way to call them"):
        trained.answer({"messages": chat(0), "tools": TOOLS})
    with pytest.raises(DataError, match="tool_choice"):
        model.answer({"messages": chat(0), "tools": TOOLS[1:], "tool_choice": BOOK["tool_choice"]})
    with pytest.raises(DataError, match="schema cannot be used"):
        unusable = {"type": "json_schema", "json_schema": {"schema": {"$ref": "#/nowhere"}}}
        model.answer({"messages": chat(0), "response_format": unusable})


VALUES = st.recursive(
    st.none() | st.integers(0, 3) | st.floats(0, 1) | st.text('ab"é\n', max_size=2),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text('ab"', max_size=2), inner, max_size=3)
    ),
)


@given(st.dictionaries(st.text("ab", max_size=2), VALUES, max_size=3), st.booleans())
def test_each_claim_of_a_call_has_a_span_within_it(arguments, ascii_only):
    call = json.dumps({"name": "a", "arguments": arguments}, ensure_ascii=ascii_only)
    text = f"So. <tool_call>{call}</tool_call>"
    structure = Structure(({"name": "a", "parameters": {}},), None, True, JSON_IN_TAGS, TOKENIZER)
    whole, *values = structure.claims(text, 0)
    assert (whole.value, whole.start, whole.end) == (arguments, 4, len(text))
    assert all(whole.start < claim.start < claim.end <= whole.end for claim in values)
