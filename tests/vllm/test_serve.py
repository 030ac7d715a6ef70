"""`i2-hf serve --engine vllm`, compiled by Inductor, against our own server."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from benchmarks.vllm_speed import running
from i2_hf import InternalInspectorForCausalLM
from tests.serving.harness import Client, serving, user
from tests.serving.vllm_stand_in import joined, roughly
from tests.vllm.engines import flags, openai_client

ASKED = {"context": "Fgh khh.", "max_tokens": 50}
SCHEMA = {
    "type": "object",
    "properties": {"to": {"enum": ["Cf", "De"]}, "on": {"type": "boolean"}},
    "required": ["to", "on"],
    "additionalProperties": False,
}
AS_JSON = {"response_format": {"type": "json_schema", "json_schema": {"name": "it", "schema": SCHEMA}}}
AS_CALL = {
    "tools": [{"type": "function", "function": {"name": "fgh", "parameters": SCHEMA}}],
    "tool_choice": "required",
    "parallel_tool_calls": False,
    "max_tokens": 100,
}


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    return tmp_path_factory.mktemp("log") / "turns.jsonl"


@pytest.fixture(scope="module")
def client(long_probe, log):
    arguments = "--engine", "vllm", "--probe", long_probe, "--log", log, *flags()
    with running("i2-hf", *arguments) as url, Client(url) as client:
        yield client


@pytest.fixture(scope="module")
def own(long_probe):
    with serving(InternalInspectorForCausalLM.from_pretrained(long_probe), max_context=511) as client:
        yield client


def test_the_openai_client_gets_sentences_streamed_or_not(client, own):
    create, expected = openai_client(client.url).chat.completions.create, own.choice(**ASKED)
    asked = {"model": "any", "messages": user("Who?"), "extra_body": ASKED}
    assert len(expected["sentences"]) > 1 and expected["finish_reason"] == "length"
    assert create(**asked).choices[0].to_dict() == roughly(expected)
    chunks = [chunk.to_dict() for chunk in create(**asked, stream=True)]
    assert joined(chunks) == roughly(joined(own.chunks(**ASKED)))
    assert any("sentences" in chunk["choices"][0] for chunk in chunks[:-1])


def test_a_stop_string_of_several_tokens_ends_the_answer(client, own):
    stop = own.choice(**ASKED)["message"]["content"][8:12]
    expected = own.choice(**ASKED, stop=stop)
    assert expected["finish_reason"] == "stop" and expected["confidence"] > 0
    assert client.choice(**ASKED, stop=stop) == roughly(expected)


@pytest.mark.parametrize(("asked", "kind"), [(AS_JSON, "fields"), (AS_CALL, "tool_calls")])
def test_fields_and_calls_have_their_confidence(client, own, asked, kind):
    expected = own.choice(**ASKED | asked)
    assert expected[kind][0]["confidence"] > 0
    assert client.choice(**ASKED | asked) == roughly(expected)


def test_callers_at_once_get_what_each_would_alone(client, own):
    def ask(server, number):
        return server.choice(f"Item {number}?", context="Fgh khh. " * (number + 1), max_tokens=1 + 4 * number)

    with ThreadPoolExecutor(6) as pool:
        found = list(pool.map(ask, [client] * 6, range(6)))
    assert found == [roughly(ask(own, number)) for number in range(6)]


def test_given_answers_are_scored_also_when_their_text_is_cached(client, own):
    item = {"question": "Is it Xyz?", "context": "Fgh khh. Jjk gff."}
    data = [item | {"response": text} for text in ("Fgh khh. Xyz zzx. " * 5, "Jjk gff.")]
    expected = own.post("/v1/score", json={"data": data}).json()["data"]
    for _ in range(2):
        assert client.post("/v1/score", json={"data": data}).json()["data"] == roughly(expected)


def test_the_context_can_be_filled_and_no_more(client, own):
    asked = {"context": "Fgh khh. " * 25}
    room = 511 - client.chat(**asked, max_tokens=1).json()["usage"]["prompt_tokens"]
    asked["context"] += "f" * (room - 4)
    room = 511 - client.chat(**asked, max_tokens=1).json()["usage"]["prompt_tokens"]
    assert client.choice(**asked, max_tokens=room) == roughly(own.choice(**asked, max_tokens=room))
    assert client.chat(**asked, max_tokens=room + 1).json()["error"]["code"] == "context_length_exceeded"


def test_the_page_the_log_and_the_metrics_work(client, log):
    before = client.metric("i2_hf_confidence_count")
    choice = client.choice(**ASKED | {"max_tokens": 3})
    assert json.loads(log.read_text().splitlines()[-1])["confidence"] == choice["confidence"]
    assert client.metric("i2_hf_confidence_count") == before + 1
    assert client.get("/health").json()["engine"] == "vllm"
    assert "<html" in client.get("/").text
