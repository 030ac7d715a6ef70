import asyncio
import json
import shutil
import threading
from dataclasses import asdict

import openai
import pytest
from fastapi.responses import JSONResponse, StreamingResponse
from langchain_openai import ChatOpenAI

from benchmarks.serving_gguf import llama_server, write_gguf
from i2_hf.data.loading import FOR_TRAINING, load_data
from i2_hf.serving import server
from i2_hf.serving.settings import UpstreamSettings
from i2_hf.serving.turn_log import TurnLog
from tests import tiny
from tests.serving.harness import CHAT, body, passes_of, serving, text_of, user
from tests.serving.stand_in import DONE, chunk, completion, event

pytestmark = pytest.mark.filterwarnings("ignore::i2_hf.errors.DriftWarning")
TOOL_CALL = {"role": "assistant", "content": None, "tool_calls": [{"id": "1", "function": {"name": "find"}}]}


def said(text):
    return {"role": "assistant", "content": text}


def close(value):
    return pytest.approx(value, abs=5e-5)


@pytest.fixture(scope="module")
def client(model, upstream):
    with serving(model, upstream=UpstreamSettings(upstream.url, "theirs"), key="ours") as client:
        client.headers["authorization"] = "Bearer ours"
        yield client


def test_no_connection_is_used_again_since_the_upstream_may_have_closed_it(client, upstream):
    upstream.reply, ports = JSONResponse(completion(said("cde"))), set()
    for _ in range(3):
        assert client.post(CHAT, json=body()).status_code == 200
        ports.add(upstream.port)
    assert len(ports) > 1


def test_the_request_and_the_reply_pass_whole(client, upstream, trained):
    sent = json.dumps(body(tools=[{"type": "function"}], top_k=3, n=2), indent=3).encode()
    theirs = completion(said("cde") | {"reasoning": "hm"}, TOOL_CALL)
    theirs["choices"][0]["logprobs"] = {"content": [{"token": "cde", "logprob": -1}]}
    upstream.reply = JSONResponse(theirs, headers={"x-request-id": "7", "set-cookie": "session=1"})
    client.chat("An earlier caller?")
    reply = client.post(CHAT, content=sent, headers={"cookie": "mine"})
    assert upstream.body == sent and reply.headers["x-request-id"] == "7"
    assert upstream.headers["authorization"] == "Bearer theirs" and "cookie" not in upstream.headers

    text, call = reply.json()["choices"]
    assert reply.json() | {"choices": []} == theirs | {"choices": []}
    assert [text["message"], call["message"]] == [choice["message"] for choice in theirs["choices"]]
    assert text["logprobs"]["content"] == theirs["choices"][0]["logprobs"]["content"]
    assert [text["confidence"]] == close(trained.score("Who?", "cde"))
    assert text["warning_codes"] == ["sampled"]  # An upstream samples unless it is told otherwise.
    assert call["confidence"] is None and "calls a tool" in call["warnings"][0]
    assert client.get("/v1/models").json()["data"][0]["id"] == "big"


def test_no_event_is_held_back_or_changed(client, upstream, trained):
    seen = threading.Event()
    first = chunk(said("cd"))
    middle = [b": ping\n\n", chunk(said("m"), "stop", 1), chunk({"content": "é"}), chunk({}, "stop")]
    ending = event(choices=[], usage={"total_tokens": 9}) + DONE
    upstream.stream(first[:9], first[9:], seen, *middle, ending)
    with client.stream("POST", CHAT, json=body(stream=True)) as reply:
        parts = reply.iter_bytes()
        assert next(parts) == first
        seen.set()
        rest = b"".join(parts)
    assert rest.startswith(b"".join(middle)) and rest.endswith(ending)
    ours = rest.removeprefix(b"".join(middle)).removesuffix(ending).split(b"data: ")[1:]
    confidences = [json.loads(data)["choices"][0]["confidence"] for data in ours]
    assert confidences == close(trained.score(["Who?"] * 2, ["cdé", "m"]))


def test_langchain_streams_through(client, upstream, trained):
    upstream.stream(chunk(said("c")), chunk({"content": "d"}, "stop"), DONE)
    message = ChatOpenAI(base_url=f"{client.url}/v1", api_key="ours", streaming=True).invoke("Who?")
    assert (message.content, message.response_metadata["finish_reason"]) == ("cd", "stop")
    assert [message.response_metadata["logprobs"]["confidence"]] == close(trained.score("Who?", "cd"))


def test_the_answer_arrives_when_scoring_fails(client, upstream, model):
    def reason(**fields):
        upstream.reply = completion(said("cd"))
        choice = client.choice(**fields)
        assert (choice["message"]["content"], choice["confidence"]) == ("cd", None)
        return choice["warnings"][0]

    before = client.metric("i2_hf_unscored_total")
    assert "context holds 512" in reason(question="long " * 200)
    assert "other than text" in reason(question=[{"type": "image_url", "image_url": {"url": "data:,"}}])
    with passes_of(model, lambda _: 1 / 0):
        assert "ZeroDivisionError" in reason()
    assert client.metric("i2_hf_unscored_total") == before + 3


def test_the_upstreams_failures_reach_the_caller(client, upstream, trained):
    upstream.reply = JSONResponse({"error": {"message": "Slow down"}}, 429, {"retry-after": "9"})
    reply = client.chat(stream=True)
    assert (reply.status_code, reply.headers["retry-after"], reply.content) == (429, "9", upstream.reply.body)

    upstream.stream(chunk(said("cd")), ConnectionError())
    *_, ours, error = filter(None, client.chat(stream=True).text.splitlines())
    assert '"confidence": null' in ours and "upstream_error" in error
    assert client.chat(samples=2).json()["error"]["param"] == "samples"
    with (
        server.bind("127.0.0.1", 0) as silent,
        serving(trained, upstream=UpstreamSettings(server.url_of(silent))) as alone,
    ):
        assert alone.chat().status_code == 502


def test_an_error_says_whose_key_was_refused(client, upstream, trained):
    upstream.reply = JSONResponse({"error": {"message": "Bad key: theirs", "code": "invalid_api_key"}}, 401)
    reply = client.chat()
    assert (reply.status_code, reply.json()["error"]["code"]) == (401, "upstream_key_refused")
    assert "theirs" not in reply.text
    with serving(trained, upstream=UpstreamSettings(upstream.url, forward_key=True)) as forwarding:
        assert forwarding.chat().content == upstream.reply.body


def test_hanging_up_ends_the_upstreams_request(client, upstream):
    ended = threading.Event()

    async def slowly():
        try:
            yield chunk(said("c"))
            await asyncio.sleep(60)
        finally:
            ended.set()

    upstream.reply = StreamingResponse(slowly(), media_type="text/event-stream")
    with client.stream("POST", CHAT, json=body(stream=True)) as reply:
        next(reply.iter_bytes())
    assert ended.wait(30)


def test_a_probe_checks_another_writer_against_passages(sentence_model, upstream, tmp_path):
    passage, text = "Fgh jkf. Hjk ghj.", " Fgh jkf. Xyz xzx."
    [answer] = sentence_model.inspect({"question": "Who?", "context": passage}, text)
    expected = [asdict(s) | {"confidence": close(s.confidence)} for s in answer.sentences]
    settings, log = UpstreamSettings(upstream.url, forward_key=True), TurnLog(tmp_path / "log.jsonl")
    upstream.reply = completion(said(text))
    with serving(sentence_model, upstream=settings, log=log) as client:
        client.headers["authorization"] = "Bearer callers"
        assert client.choice(context=passage)["sentences"] == expected
        assert upstream.headers["authorization"] == "Bearer callers"
        assert json.loads(upstream.body) == body(f"{passage}\n\nQuestion: Who?")
        upstream.reply["id"] = "theirs-2"
        from_tool = [*user("Who?"), TOOL_CALL, {"role": "tool", "content": passage}]
        assert client.choice(messages=from_tool)["sentences"] == expected
        client.post("/v1/feedback", json={"id": "theirs-2", "correct": False}).raise_for_status()
    rows = [(e.context, e.writer, e.mark) for e in load_data(log.path, FOR_TRAINING).examples]
    assert rows == [(passage, "big", None), (passage, "big", False)]


@pytest.mark.parametrize("stream", [False, True])
def test_each_mark_lands_on_its_answer_whatever_the_upstreams_ids(trained, upstream, tmp_path, stream):
    def ask(client, text, name):
        if stream:
            choices = [{"index": 0, "delta": said(text), "finish_reason": "stop"}]
            upstream.stream(event(id=name, choices=choices), event(id="", choices=[{"delta": {}}]), DONE)
            [given] = {one["id"] for one in client.chunks()}
            return given
        upstream.reply = completion(said(text)) | {"id": name}
        return client.chat().json()["id"]

    settings, path = UpstreamSettings(upstream.url), tmp_path / "log.jsonl"
    with serving(trained, upstream=settings, log=TurnLog(path)) as client:
        ids = [ask(client, text, name) for text, name in (("c", "same"), ("d", "same"), ("e", None))]
    with serving(trained, upstream=settings, log=TurnLog(path)) as restarted:
        ids.append(ask(restarted, "f", "same"))
        for name, correct in zip(ids, (True, False, True, False), strict=True):
            restarted.post("/v1/feedback", json={"id": name, "correct": correct}).raise_for_status()
        upstream.stream(chunk(said("Broken off")))
        restarted.chat(stream=True)
        assert restarted.post("/v1/feedback", json={"id": "theirs-1", "correct": True}).status_code == 404
        absent = restarted.post("/v1/feedback", json={"id": "same", "choice": 1, "correct": True})
    marks = [(e.response, e.mark) for e in load_data(path, FOR_TRAINING).examples]
    assert ids[0] == "same" and absent.status_code == 404
    assert marks == [("c", True), ("d", False), ("e", True), ("f", False)]


def test_choices_are_known_by_their_index_and_not_their_place(trained, upstream, tmp_path):
    upstream.reply, log = completion(said("cd"), said("mk")), TurnLog(tmp_path / "log.jsonl")
    upstream.reply["choices"].reverse()
    with serving(trained, upstream=UpstreamSettings(upstream.url), log=log) as client:
        choices = client.chat().json()["choices"]
        client.post("/v1/feedback", json={"id": "theirs-1", "choice": 1, "correct": True}).raise_for_status()
    assert [choice["confidence"] for choice in choices] == close(trained.score(["Who?"] * 2, ["mk", "cd"]))
    marks = {e.response: e.mark for e in load_data(log.path, FOR_TRAINING).examples}
    assert marks == {"cd": None, "mk": True}


def test_other_routes_and_query_strings_are_passed_on(client, upstream):
    upstream.reply = JSONResponse({"data": [0.5]}, 201)
    reply = client.post("/v1/embeddings?api-version=1&q=a%20b", data={"input": "x"})
    assert (reply.status_code, reply.content, upstream.body) == (201, upstream.reply.body, b"input=x")
    assert (upstream.target, upstream.headers["authorization"]) == (
        "/v1/embeddings?api-version=1&q=a%20b",
        "Bearer theirs",
    )
    assert upstream.headers["content-type"] == "application/x-www-form-urlencoded"
    upstream.reply = completion(said("cd"))
    assert client.post(f"{CHAT}/?v=2", json=body()).json()["choices"][0]["confidence"] is not None
    assert upstream.target == f"{CHAT}?v=2"
    assert client.get("/v1/%2e%2e/health").status_code == 404 and upstream.target == f"{CHAT}?v=2"


def test_a_passage_goes_upstream_beside_an_image(client, upstream):
    upstream.reply, image = completion(said("cd")), {"type": "image_url", "image_url": {"url": "data:,"}}
    assert client.choice([image], context="A passage.")["confidence"] is None
    assert json.loads(upstream.body) == body([{"type": "text", "text": "A passage."}, image])


def test_a_system_message_may_follow_the_question(client, upstream, trained):
    upstream.reply, system = completion(said("cd")), {"role": "system", "content": "Be brief."}
    choice = client.choice(messages=[*user("Who?"), system])
    assert [choice["confidence"]] == close(trained.score([system, *user("Who?")], "cd"))
    assert json.loads(upstream.body)["messages"][-1] == system


@pytest.mark.skipif(not shutil.which("llama-server"), reason="no llama-server")
def test_in_front_of_llama_server(base_folder, trained, tmp_path):
    write_gguf(str(base_folder), tmp_path / "tiny.gguf")
    with (
        llama_server(tmp_path / "tiny.gguf") as url,
        serving(trained, upstream=UpstreamSettings(url)) as client,
        openai.OpenAI(base_url=f"{client.url}/v1", api_key="none") as api,
    ):
        options = {"messages": user(tiny.question(3)), "temperature": 0, "max_tokens": 6}
        [choice] = api.chat.completions.create(model=api.models.list().data[0].id, **options).choices
        chunks = client.chunks(**options, stream_options={"include_usage": True})
    assert [choice.confidence] == close(trained.score(tiny.question(3), choice.message.content))
    assert text_of(chunks) == choice.message.content
    assert chunks[-2]["choices"][0]["confidence"] == close(choice.confidence) and chunks[-1]["usage"]
