"""A stock `vllm serve`, with the probe in its config and without."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from benchmarks.vllm_speed import running
from i2_hf.vllm.internals import EXTENSION
from tests import tiny
from tests.serving.harness import Client, user
from tests.serving.vllm_stand_in import joined, roughly
from tests.vllm.engines import flags, openai_client

pytestmark = pytest.mark.filterwarnings("ignore::i2_hf.errors.DriftWarning")
SAMPLING = {"temperature": 0.8, "top_p": 0.9, "seed": 7, "n": 3, "max_tokens": 6}


@pytest.fixture(scope="module")
def client(base_folder, probe_folder):
    # The cache has room for about two requests.
    settings = flags(enforce_eager=True, max_model_len=192, num_gpu_blocks_override=8, dtype="float32")
    config = "--worker-extension-cls", EXTENSION, "--additional-config.i2_hf.probe", probe_folder
    config += "--structured-outputs-config.backend", "guidance"
    with running("vllm", base_folder, *config, *settings) as url, Client(url) as client:
        yield client


@pytest.fixture(scope="module")
def bare(base_folder):
    with (
        running("vllm", base_folder, *flags(enforce_eager=True, dtype="float32")) as url,
        Client(url) as client,
    ):
        yield client


def test_without_a_probe_the_plugin_changes_nothing(bare, base_folder):
    choice = bare.choice(model=str(base_folder), max_tokens=2, logprobs=True)
    assert len(choice["logprobs"]["content"]) and "confidence" not in choice
    assert bare.get("/v1/about").status_code == 404


@pytest.mark.parametrize("decoding", [{"temperature": 0, "max_tokens": 6}, SAMPLING])
def test_the_tokens_are_bare_vllms_and_the_confidence_is_one_passes(client, bare, trained, decoding):
    question, prompt = tiny.question(3), trained.prompt_ids(tiny.question(3))
    asked = {"prompt": prompt, "return_token_ids": True} | decoding
    written = bare.post("/v1/completions", json=asked).raise_for_status().json()["choices"]
    create = openai_client(client.url).chat.completions.create
    choices = create(model="any", messages=user(question), **decoding).choices
    assert len({choice.message.content for choice in choices}) == decoding.get("n", 1)
    for choice, expected in zip(choices, written, strict=True):
        tokens = [token for token in expected["token_ids"] if token != tiny.EOS]
        assert choice.message.content == trained.tokenizer.decode(tokens).strip()
        assert choice.confidence == roughly(tiny.forced_confidence(trained, prompt, tokens))


def test_preempted_and_cached_requests_keep_their_confidence(client, trained):
    questions = [f"{number} " + "c" * 4 * number for number in range(8)]
    with ThreadPoolExecutor(8) as pool:
        choices = list(pool.map(lambda question: client.choice(question, max_tokens=20), questions))
    expected = trained.answer(list(map(user, questions)), max_new_tokens=20)
    assert client.metric("vllm:num_preemptions_total") and client.metric("vllm:prefix_cache_hits_total")
    assert [choice["message"]["content"] for choice in choices] == [answer.text for answer in expected]
    assert [choice["confidence"] for choice in choices] == roughly([answer.confidence for answer in expected])


def test_a_stream_ends_with_the_confidence(client, trained):
    [answer], streamed = trained.answer(user("Who?")), joined(client.chunks())
    assert (streamed["text"], streamed["confidence"]) == (answer.text, roughly(answer.confidence))


def test_vllms_other_routes_stay_and_cannot_reach_the_recorder(client):
    asked = {"prompt": "cd", "max_tokens": 2, "vllm_xargs": {"i2_hf": "key"}}
    assert client.post("/v1/completions", json=asked).json()["usage"]["completion_tokens"]
    assert client.get("/v1/about").json()["targets"] == ["truth"]
    assert client.get("/page/chat.js").is_success
