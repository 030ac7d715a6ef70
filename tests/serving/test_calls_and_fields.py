"""Tool calls and JSON get their numbers on every route, and pass the gate only whole."""

import json

import openai
import pydantic
import pytest

from i2_hf import InternalInspectorForCausalLM
from i2_hf.data.loading import FOR_TESTING, load_data
from i2_hf.inference.outputs import confidence_fields
from i2_hf.serving.settings import GateSettings, UpstreamSettings
from i2_hf.serving.turn_log import TurnLog
from tests import tiny
from tests.serving.harness import model_writes, serving, text_of, user
from tests.serving.stand_in import DONE, chunk, completion

pytestmark = pytest.mark.filterwarnings("ignore::i2_hf.errors.DriftWarning")
PARAMETERS = {"type": "object", "properties": {"to": {"type": "string"}}, "required": ["to"]}
TOOLS = [{"type": "function", "function": {"name": "fgh", "parameters": PARAMETERS}}]
ASKED = {"messages": user("Fgh khh?"), "tools": TOOLS}
AS_JSON = {"context": "Fgh khh.", "response_format": {"type": "json_object"}}


def call(arguments, name="1"):
    return {"id": name, "type": "function", "function": {"name": "fgh", "arguments": arguments}}


GOOD, BAD, INVALID = call('{"to": "khh"}'), call('{"to": "Xyz"}', "2"), call('{"to": ["Xyz"]}', "3")


def said(*calls):
    return {"role": "assistant", "content": None, "tool_calls": list(calls)}


def in_pieces(*calls):
    for index, one in enumerate(calls):
        yield chunk({"tool_calls": [one | {"index": index, "function": {"name": "fgh"}}]})
        for letter in one["function"]["arguments"]:
            yield chunk({"tool_calls": [{"index": index, "function": {"arguments": letter}}]})
    yield from (chunk({}, "tool_calls"), DONE)


def ours(choice, answer):
    return {name: choice.get(name) for name in confidence_fields(answer)}


@pytest.fixture(scope="module")
def checker(checker_folder):
    """Its verdicts are made certain: a claim is bad if it says "Xyz"."""
    model = InternalInspectorForCausalLM.from_pretrained(checker_folder, dtype="float32")
    score = model.scorer._scores

    def certain(table, claims):
        table[:, 0] = [-9 if claim.path and "Xyz" in str(claim.value) else 9 for claim in claims]
        return score(table, claims)

    object.__setattr__(model.scorer, "_scores", certain)
    return model


@pytest.fixture(scope="module")
def gated(checker, upstream):
    with serving(checker, upstream=UpstreamSettings(upstream.url), gate=GateSettings("omit")) as client:
        yield client


@pytest.fixture
def caller():
    return InternalInspectorForCausalLM.from_base_model(
        tiny.speaking_model(), tiny.tokenizer(tiny.TOOL_TEMPLATE)
    )


def test_the_proxy_passes_calls_on_and_adds_their_numbers(checker, upstream, tmp_path):
    [answer], log = checker.inspect(ASKED, said(GOOD, BAD)), TurnLog(tmp_path / "log.jsonl")
    assert [one.flagged for one in answer.tool_calls] == [False, True]
    with serving(checker, upstream=UpstreamSettings(upstream.url), log=log) as client:
        upstream.reply = completion(said(GOOD, BAD))
        whole = client.choice(**ASKED, context="")
        upstream.stream(*in_pieces(GOOD, BAD))
        streamed = client.chunks(**ASKED)[-1]["choices"][0]
        [scored] = client.post("/v1/score", json={"data": [ASKED | {"response": said(GOOD, BAD)}]}).json()[
            "data"
        ]
        upstream.reply = completion({"content": '{"to": "khh"}'})
        assert [field["path"] for field in client.choice(**AS_JSON)["fields"]] == ["/to"]
    assert whole["message"] == said(GOOD, BAD)
    assert [ours(one, answer) for one in (whole, streamed, scored)] == [confidence_fields(answer)] * 3
    logged = load_data(log.path, FOR_TESTING).examples[0]
    assert checker.assessor.check(logged, logged.response) == answer
    assert "reader" not in vars(checker)  # Nothing has loaded a model to write with.


def test_tools_that_a_probe_cannot_read_cost_a_text_no_number(trained, upstream):
    upstream.reply = completion({"content": "cd"})
    with serving(trained, upstream=UpstreamSettings(upstream.url)) as client:
        choice = client.choice(tools=[*TOOLS, {"type": "web_search"}])
    assert [choice["confidence"]] == pytest.approx(trained.score("Who?", "cd"), abs=5e-5)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("stopped", [BAD, INVALID, call('{"to": "Xyz')])
def test_the_gate_decides_on_each_call_by_its_own_number(gated, upstream, stopped, stream):
    with openai.OpenAI(base_url=f"{gated.url}/v1", api_key="none") as api:
        if stream:
            upstream.stream(*in_pieces(stopped, GOOD))
            with api.chat.completions.stream(model="m", **ASKED) as chunks:
                sent = [event.chunk.to_dict() for event in chunks if event.type == "chunk"]
                [choice] = chunks.current_completion_snapshot.choices
        else:
            upstream.reply = completion(said(stopped, GOOD))
            sent = [(reply := api.chat.completions.create(model="m", **ASKED)).to_dict()]
            [choice] = reply.choices
    last = sent[-1]["choices"][0]
    calls = [(one.id, one.function.arguments) for one in choice.message.tool_calls]
    assert (calls, choice.finish_reason) == ([("1", '{"to": "khh"}')], "tool_calls")
    assert [(one["kind"], one["name"], one["reason"]) for one in last["held_back"]] == [
        ("tool_call", "fgh", "flagged")
    ]
    assert [one["arguments"] for one in last["tool_calls"]] == [{"to": "khh"}]
    assert "Xyz" not in json.dumps(sent)


def test_a_call_in_the_old_format_passes_in_that_format(gated, upstream):
    upstream.reply = completion({"function_call": GOOD["function"]})
    choice = gated.choice("Fgh khh?", functions=[TOOLS[0]["function"]])
    assert (choice["message"]["function_call"], choice["finish_reason"]) == (
        GOOD["function"],
        "function_call",
    )


@pytest.mark.parametrize(("value", "passes"), [("khh", True), ("Xyz", False)])
def test_json_leaves_whole_or_not_at_all(gated, upstream, value, passes):
    text = json.dumps({"from": "Fgh", "to": value}, indent=1)
    upstream.stream(*(chunk({"content": letter}) for letter in text), chunk({}, "stop"), DONE)
    chunks = gated.chunks(**AS_JSON)
    last = chunks[-1]["choices"][0]
    assert (text_of(chunks), len(last.get("fields", ()))) == ((text, 2) if passes else ("", 0))
    assert bool(last["held_back"]) != passes and "Xyz" not in json.dumps(chunks)


def test_a_client_that_parses_json_gets_the_set_message_as_a_refusal(checker, upstream):
    upstream.reply, address = (
        completion({"content": '{"to": "Xyz"}'}),
        pydantic.create_model("Address", to=str),
    )
    with (
        serving(checker, upstream=UpstreamSettings(upstream.url), gate=GateSettings("message")) as client,
        openai.OpenAI(base_url=f"{client.url}/v1", api_key="none") as api,
    ):
        asked = {"messages": user("Who?"), "response_format": address, "extra_body": {"context": "Fgh khh."}}
        [choice] = api.chat.completions.parse(model="m", **asked).choices
    assert (choice.message.parsed, choice.message.refusal) == (None, GateSettings.message)


def test_thinking_that_the_prompt_opened_does_not_pass_the_gate(gated, upstream):
    upstream.reply = completion({"content": "Unchecked.\n</think>\nFgh khh."})
    assert gated.choice(context="Fgh khh.")["message"]["content"] == "Fgh khh."


def test_the_server_writes_calls_and_json(caller, tmp_path):
    schema = {"type": "object", "properties": {"to": {"enum": ["c", "d"]}}, "required": ["to"]}
    schema["additionalProperties"] = False
    forced = {"tools": [{"type": "function", "function": {"name": "fgh", "parameters": schema}}]}
    forced |= {"messages": user("Who?"), "tool_choice": "required", "parallel_tool_calls": False}
    as_json = {
        "messages": user("Who?"),
        "response_format": {"type": "json_schema", "json_schema": {"schema": schema}},
    }
    called, written = caller.answer([forced, as_json], max_new_tokens=99)
    with (
        serving(caller, max_context=512, max_new_tokens=99, log=TurnLog(tmp_path / "log.jsonl")) as client,
        openai.OpenAI(base_url=f"{client.url}/v1", api_key="none") as api,
    ):
        reply = api.chat.completions.create(model="m", **forced)
        [whole] = type(reply).model_validate(reply.to_dict()).choices
        with api.chat.completions.stream(model="m", **forced) as chunks:
            [streamed] = chunks.until_done().current_completion_snapshot.choices
        choice = client.choice(**as_json)
    for one in (whole, streamed):
        [made] = one.message.tool_calls
        assert (json.loads(made.function.arguments), one.finish_reason) == (
            called.tool_calls[0].arguments,
            "tool_calls",
        )
    assert (whole.message.content, whole.tool_calls[0]["name"]) == (None, "fgh")
    assert (choice["message"]["content"], choice["fields"][0]["path"]) == (written.text, "/to")
    first, _, last = load_data(tmp_path / "log.jsonl", FOR_TESTING).examples
    assert (first.tool_calls, last.schema) == ((called.tool_calls[0].written,), schema)


def test_a_checker_beside_the_chat_probe_judges_its_calls(caller, checker):
    def choice(value, **settings):
        written = f'<tool_call>\n{{"name": "fgh", "arguments": {{"to": "{value}"}}}}\n</tool_call>'
        with serving(caller, checker, max_context=512, **settings) as client, model_writes(caller, written):
            return client.chunks(**ASKED)[-1]["choices"][0]

    good, bad = (choice(value, gate=GateSettings("omit")) for value in ("khh", "Xyz"))
    assert (good["target"], good["delta"]["tool_calls"][0]["function"]) == ("support", GOOD["function"])
    assert (bad["delta"], bad["finish_reason"], bad["held_back"][0]["name"]) == ({}, "stop", "fgh")
    assert choice("Xyz")["tool_calls"][0]["flagged"] and "reader" not in vars(checker)


@pytest.mark.parametrize("stream", [False, True])
def test_a_checker_gates_the_sentences_of_its_writer_and_of_an_upstream(checker_folder, upstream, stream):
    model = InternalInspectorForCausalLM.from_pretrained(checker_folder, dtype="float32")
    text, gate, asked = "Fgh khh. Xyz zzx. Gkk fkh.", GateSettings("omit"), {"context": "Fgh khh. Gkk fkh."}
    upstream.stream(*(chunk({"content": letter}) for letter in text), chunk({}, "stop"), DONE)
    for settings in ({"upstream": UpstreamSettings(upstream.url)}, {"max_context": 512}):
        with serving(model, gate=gate, **settings) as client, model_writes(model, text):
            sent = text_of(client.chunks(**asked)) if stream else client.choice(**asked)["message"]["content"]
        assert sent == asked["context"]
