"""OpenAI's protocol, through the real clients."""

import json
import random
from dataclasses import asdict

import openai
import pytest
from langchain_openai import ChatOpenAI

from i2_hf import InternalInspectorForCausalLM
from i2_hf.claims import sentences
from tests import tiny
from tests.serving.harness import CHAT, passes_of, serving, text_of, user, writing

pytestmark = pytest.mark.filterwarnings("ignore::i2_hf.errors.DriftWarning")
QUESTION = tiny.question(3)


def close(value):
    return pytest.approx(value, abs=5e-5)


@pytest.fixture(scope="module")
def api(client):
    with openai.OpenAI(base_url=f"{client.url}/v1", api_key="none", max_retries=0) as api:
        yield api


def test_a_completion_is_the_probes_answer(api, trained):
    [answer] = trained.answer(QUESTION)
    [listed] = api.models.list()
    completion = api.chat.completions.create(model=listed.id, messages=user(QUESTION))
    [choice] = type(completion).model_validate(completion.to_dict()).choices
    assert (choice.message.content, choice.confidence) == (answer.text, close(answer.confidence))
    assert (choice.abstained, tuple(choice.warnings)) == (answer.abstained, answer.warnings)
    assert choice.finish_reason == ("length" if answer.truncated else "stop")
    assert completion.usage.completion_tokens == len(answer.text)  # A token is a letter here.
    assert completion.usage.total_tokens > len(QUESTION) + len(answer.text)
    assert api.models.retrieve("tiny") == listed
    with pytest.raises(openai.NotFoundError):
        api.models.retrieve("other")


def test_a_stream_has_the_same_answers_and_each_confidence_once(api):
    options = {"model": "m", "messages": user(QUESTION), "n": 3, "temperature": 0.5, "seed": 1}
    whole = api.chat.completions.create(**options)
    stream = api.chat.completions.create(**options, stream=True, stream_options={"include_usage": True})
    *chunks, last = (type(chunk).model_validate(chunk.to_dict()).to_dict() for chunk in stream)
    assert (last["choices"], last["usage"]) == ([], whole.usage.to_dict())
    for choice in whole.choices:
        own = [c for chunk in chunks for c in chunk["choices"] if c["index"] == choice.index]
        assert text_of(chunks, choice.index) == choice.message.content
        assert [c["confidence"] for c in own if "confidence" in c] == [close(choice.confidence)]
        assert [c["finish_reason"] for c in own if c["finish_reason"]] == [choice.finish_reason]
    with api.chat.completions.stream(**options) as helper:
        snapshot = helper.until_done().current_completion_snapshot
    assert [c.message.content for c in snapshot.choices] == [c.message.content for c in whole.choices]


@pytest.mark.parametrize("streaming", [False, True])
def test_langchain_gets_the_confidence(client, streaming):
    chat = ChatOpenAI(base_url=f"{client.url}/v1", api_key="none", model="m", streaming=streaming)
    message, expected = chat.invoke(QUESTION), client.choice(QUESTION)
    assert message.content == expected["message"]["content"]
    assert message.response_metadata["logprobs"]["confidence"] == close(expected["confidence"])


def test_a_chat_with_passages_is_asked_as_in_python(client, trained):
    history = [{"role": "system", "content": "Be brief."}, *user("Hi"), {"role": "assistant", "content": "c"}]
    parts = [{"type": "text", "text": "Is </s> a tag?"}]
    choice = client.choice(messages=[*history, *user(parts)], context=["One.", "Two."])
    [answer] = trained.answer({"messages": [*history, *user("Is </s> a tag?")], "context": ["One.", "Two."]})
    assert (choice["message"]["content"], choice["confidence"]) == (answer.text, close(answer.confidence))


def test_sampling_follows_its_seed_temperature_and_top_p(client):
    def texts(**fields):
        return [c["message"]["content"] for c in client.chat(n=4, **fields).json()["choices"]]

    assert texts(temperature=1, seed=5) == texts(temperature=1, seed=5) != texts(temperature=1, seed=6)
    assert texts(temperature=1) != texts(temperature=1)
    assert len(set(texts(temperature=1, seed=5))) > 1
    assert texts(temperature=2, top_p=0) == texts(temperature=0) == texts()


def test_a_warning_comes_with_each_request_that_it_applies_to(client):
    def warns(word, **fields):
        return any(word in warning for warning in client.choice(QUESTION, **fields)["warnings"])

    assert [warns("higher temperature", temperature=t) for t in (1, 0, 1)] == [True, False, True]
    assert warns("all choices are alike", n=2)


@pytest.mark.parametrize("seed", [0, 7])
def test_samples_give_the_best_of_n(client, trained, seed):
    [answer] = trained.answer(QUESTION, samples=4, seed=seed)
    [choice] = client.chat(QUESTION, samples=4, seed=seed).json()["choices"]
    assert (choice["message"]["content"], choice["confidence"]) == (answer.text, close(answer.confidence))
    assert tuple(choice["warnings"]) == answer.warnings
    assert text_of(client.chunks(QUESTION, samples=4, seed=seed)) == answer.text


def test_stop_strings_and_token_limits_end_an_answer(probe_folder):
    reference = writing(probe_folder, "cdefghij")
    with serving(writing(probe_folder, "cdefghij"), max_new_tokens=12, max_context=512) as client:
        text = client.choice()["message"]["content"]
        assert len(text) == 12
        for name in ("max_tokens", "max_completion_tokens"):
            choice = client.choice(**{name: 1})
            assert (choice["message"]["content"], choice["finish_reason"]) == (text[:1], "length")
        for stop in (text[4:7], text[10:], text[:2]):
            kept, choice = text[: text.index(stop)], client.choice(stop=["never", stop])
            assert (choice["message"]["content"], choice["finish_reason"]) == (kept, "stop")
            assert [choice["confidence"]] == close(reference.score("Who?", kept))
            assert text_of(client.chunks(stop=stop)) == kept


def test_a_stream_of_any_bytes_adds_up_to_the_answer(client):
    for seed in range(3):
        fields = {"temperature": 2, "seed": seed, "max_tokens": 36, "stop": ["cd", " e"][:seed]}
        assert text_of(client.chunks(**fields)) == client.choice(**fields)["message"]["content"]


def test_each_sentence_is_sent_once_as_it_ends(sentence_model):
    asked = {"question": QUESTION, "context": "Ce fe. Def."}
    [answer] = sentence_model.answer(asked, max_new_tokens=90)
    expected = [asdict(s) | {"confidence": close(s.confidence)} for s in answer.sentences]
    with serving(sentence_model, max_new_tokens=90, max_context=512) as client:
        whole, chunks = client.choice(**asked), client.chunks(**asked)
    assert len(expected) > 2 and whole["sentences"] == expected
    sent = [chunk["choices"][0].get("sentences", []) for chunk in chunks]
    assert [sentence for own in sent for sentence in own] == expected
    first = next(number for number, own in enumerate(sent) if own)
    assert expected[0]["end"] <= len(text_of(chunks[: first + 1])) < len(answer.text)
    assert chunks[-1]["choices"][0]["confidence"] == close(answer.confidence)


def test_score_reads_answers_written_elsewhere(client, trained):
    quiz = {"question": "Which?", "choices": ["Cd", "Ef"]}
    data = [
        {"question": QUESTION, "response": "cde"},
        {"messages": [*user("Why?"), {"role": "assistant", "content": "fg"}], "context": "A passage."},
        quiz | {"response": "Ef"},
        {"question": QUESTION, "response": ""},
    ]
    asked = [QUESTION, {"question": "Why?", "context": "A passage."}, quiz, QUESTION]
    rows = client.post("/v1/score", json={"data": data}).json()["data"]
    assert [row["confidence"] for row in rows] == close(trained.score(asked, ["cde", "fg", "Ef", ""]))
    refused = client.post("/v1/score", json={"data": [data[0], {"question": "Why?"}]})
    assert refused.status_code == 400 and "data.1 has no `response`" in refused.json()["error"]["message"]


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"tools": [{"type": "function"}]}, "tools"),
        ({"tools": [{"type": "function", "function": {"name": "f"}}]}, "no way to call them"),
        ({"logprobs": True}, "logprobs"),
        ({"frequency_penalty": 0.5}, "frequency_penalty"),
        ({"response_format": {"type": "yaml"}}, "response_format"),
        ({"top_k": 5}, "top_k"),
        ({"n": 17}, "`n`"),
        ({"max_tokens": 0}, "max_tokens"),
        ({"max_tokens": 600}, "context holds 512"),
        ({"temperature": "hot"}, "temperature"),
        ({"stop": ""}, "stop"),
        ({"samples": 2, "n": 2}, "samples"),
        ({"messages": []}, "messages"),
        ({"messages": user(" ")}, "no question"),
        ({"messages": user("long " * 200), "stream": True}, "context holds 512"),
        ({"messages": [*user("Hi"), {"role": "assistant", "content": "c"}]}, "/v1/score"),
        ({"messages": user([{"type": "image_url", "image_url": {"url": "data:,"}}])}, "image_url"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(api, fields, named):
    with pytest.raises(openai.BadRequestError, match=named) as refusal:
        api.chat.completions.create(model="m", messages=user("Who?"), extra_body=fields)
    assert refusal.value.type == "invalid_request_error"


def test_options_that_ask_for_nothing_are_accepted(client):
    assert client.chat(frequency_penalty=0.0, tools=[], logprobs=False, stop=None, user="me").is_success
    assert client.chat(
        metadata={"team": "a"}, repetition_penalty=1.0, top_k=-1, tool_choice="auto"
    ).is_success
    assert client.chunks(stream_options={"include_obfuscation": False}, prompt_cache_key="k")


def test_a_system_message_may_follow_the_question(client):
    first, late = ({"role": "system", "content": text} for text in ("Be brief.", "Be kind."))
    joined = {"role": "system", "content": "Be brief.\nBe kind."}
    expected = client.choice(messages=[joined, *user("Who?")])["confidence"]
    assert client.choice(messages=[first, *user("Who?"), late])["confidence"] == close(expected)


@pytest.mark.parametrize("written", ["c.function.arguments | items | list", "'' + c.function.arguments"])
def test_a_tool_call_in_the_history_may_have_its_arguments_as_text(written):
    calls = "{% for c in m.tool_calls or [] %}{{ " + written + " }}{% endfor %}</s>"
    tokenizer = tiny.tokenizer(tiny.CHAT_TEMPLATE.replace("</s>", calls))
    model = InternalInspectorForCausalLM.from_base_model(tiny.speaking_model(), tokenizer)
    with serving(model, max_context=512) as client, passes_of(model) as passes:
        for arguments in ("", '{"city": ', '{"city": "Oslo"}'):
            call = {"id": "1", "type": "function", "function": {"name": "find", "arguments": arguments}}
            history = [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "content": "Rain."}]
            assert client.chat(messages=[*user("Hi"), *history, *user("Why?")], max_tokens=1).is_success
    assert "Oslo" in tokenizer.decode([token for ids in passes for token in ids])


def test_a_text_that_is_too_long_is_refused_before_it_is_split(sentence_model, monkeypatch):
    monkeypatch.setattr(sentences, "_split_line", None)
    long = "12. " * 1_000
    with serving(sentence_model, max_context=512) as client:
        for item in ({"question": "Who?", "response": long}, {"question": long, "response": "c"}):
            error = client.post("/v1/score", json={"data": [item]}).json()["error"]
            assert error["code"] == "context_length_exceeded"


def test_no_body_fails_the_server(client):
    draw = random.Random(0)
    odd = [None, True, -1, 2**70, 1e-300, float("nan"), "", "\ud800", "\0", "[{}]", [], [[]], {}, ["\ud800"]]
    names = [
        "messages",
        "context",
        "stop",
        "n",
        "samples",
        "seed",
        "temperature",
        "top_p",
        "stream",
        "\ud800",
    ]
    for value in odd:
        turns = [{"role": "user", "content": "?"} | {key: value} for key in ("role", "content", "data")]
        for fields in [*({name: value} for name in names), *({"messages": [turn]} for turn in turns)]:
            assert client.chat(**fields, max_tokens=1).status_code in (200, 400), fields
        for key in ("question", "messages", "context", "choices", "response"):
            content = json.dumps({"data": [{"question": "?", "response": "c", key: value}]})
            reply = client.post("/v1/score", content=content, headers={"content-type": "application/json"})
            assert reply.status_code in (200, 400), content
    for content in (b"", b"[]", b"{", b"[" * 100_000, draw.randbytes(50)):
        reply = client.post(CHAT, content=content, headers={"content-type": "application/json"})
        assert (reply.status_code, reply.json()["error"]["type"]) == (400, "invalid_request_error")
    assert client.get("/v1/embeddings").json()["error"]["message"] == "Not Found"
    assert (
        "samples" in client.get("/openapi.json").json()["components"]["schemas"]["ChatRequest"]["properties"]
    )
