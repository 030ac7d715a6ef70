"""A request gets what `answer` gives, whatever runs it and whoever else is calling."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import pytest

from i2_hf.backends.continuous import ContinuousEngine
from i2_hf.errors import InspectorWarning
from tests import tiny
from tests.serving.harness import passes_of, paused, serving, text_of, wait_until, writing

pytestmark = pytest.mark.filterwarnings("ignore::i2_hf.errors.DriftWarning")
QUESTIONS = [tiny.question(number) + " Well?" * (number % 4 * 3) for number in range(6)]


def together(client, model, calls):
    """No request gets far before all have arrived."""
    with ThreadPoolExecutor(len(calls)) as pool:
        with paused(model):
            results = [pool.submit(call) for call in calls]
            wait_until(lambda: client.metric("i2_hf_pending_answers") >= len(calls))
        return [result.result() for result in results]


def check_answers(model, engine, tokens=8, **settings):
    """Returns the passes that the server made."""
    expected = [(a.text, pytest.approx(a.confidence, abs=5e-5)) for a in model.answer(QUESTIONS, tokens)]
    falls_back = pytest.warns(InspectorWarning, match="take turns") if engine == "serial" else nullcontext()
    with (
        falls_back,
        serving(model, max_new_tokens=tokens, **{"max_context": 512} | settings) as client,
        passes_of(model) as passes,
    ):
        assert client.get("/health").json()["engine"] == engine
        choices = together(client, model, [lambda q=q: client.choice(q) for q in QUESTIONS])
    assert [(c["message"]["content"], c["confidence"]) for c in choices] == expected
    return passes


def test_callers_share_passes_and_nothing_is_read_twice(probe_folder):
    passes = check_answers(writing(probe_folder, "cdefghij"), "continuous", tokens=40, cache_tokens=2048)
    assert len(passes) < 40 + 5


def test_a_full_cache_only_makes_requests_wait(probe_folder):
    passes = check_answers(writing(probe_folder, "cdefghij"), "continuous", tokens=70, max_context=200)
    assert len(passes) > 2 * 70


@pytest.mark.parametrize("family", ["qwen3", "gemma2", "mistral"])
def test_other_families(family):
    check_answers(tiny.inspector(tiny.language_model(family), text=True), "continuous")


def test_a_model_without_attention_takes_turns():
    check_answers(tiny.inspector(tiny.language_model("mamba", state_size=4), text=True), "serial")


def test_an_engine_that_gives_other_states_is_not_used(trained, monkeypatch):
    predict = ContinuousEngine.predict
    monkeypatch.setattr(
        ContinuousEngine, "predict", lambda e: (p := predict(e))._replace(states=p.states + 1)
    )
    check_answers(trained, "serial")


def test_a_long_row_does_not_change_the_rotary_frequencies_of_others():
    rope = {
        "rope_type": "longrope",
        "rope_theta": 1e4,
        "factor": 4.0,
        "original_max_position_embeddings": 100,
    }
    rope |= {"short_factor": [1.0] * 4, "long_factor": [4.0] * 4}
    check_answers(tiny.inspector(tiny.language_model(rope_parameters=rope), text=True), "continuous")


def test_the_probes_own_generation_settings_hold(trained):
    trained.generation_config.repetition_penalty = 3.0
    check_answers(trained, "continuous")


def test_a_prompt_is_fed_in_parts_and_once_for_all_its_choices():
    model = tiny.inspector(tiny.language_model(max_position_embeddings=1024), text=True)
    question = "Why, " * 130 + "why?"
    [answer] = model.answer(question, 4)
    with serving(model, max_context=1024) as client, passes_of(model) as passes:
        choices = client.chat(question, n=8, max_tokens=4).json()["choices"]
    assert [c["confidence"] for c in choices] == [pytest.approx(answer.confidence, abs=5e-5)] * 8
    assert max(map(len, passes)) < len(question) and sum(map(len, passes)) < 1.5 * len(question)


def test_sampling_streams_and_scoring_do_not_disturb_each_other(client, model):
    calls = [
        lambda: text_of(client.chunks("One?", temperature=1, seed=1, max_tokens=20)),
        lambda: client.choice("Two?", temperature=2, top_p=0.5, seed=2)["confidence"],
        lambda: client.choice("Three?")["confidence"],
        lambda: score(client, "Four?")["data"][0]["confidence"],
    ]
    assert together(client, model, calls) == pytest.approx([call() for call in calls], abs=5e-5)


def score(client, question):
    return client.post("/v1/score", json={"data": [{"question": question, "response": "cd"}]}).json()


@pytest.mark.parametrize("fault", ["error", "overflow"])
def test_one_bad_request_harms_no_other(client, model, fault):
    poison = tiny.tokenizer().convert_tokens_to_ids("#")

    def hook(_, inputs, output):
        if fault == "error" and (inputs[0] == poison).any():
            raise RuntimeError("a secret")
        return output.masked_fill((inputs[0] == poison)[..., None], float("inf"))

    calls = [
        lambda: client.chat("#?"),
        lambda: score(client, "#?"),
        lambda: text_of(client.chunks("Who?")),
        lambda: score(client, "Who?")["data"][0]["confidence"],
    ]
    expected = pytest.approx([call() for call in calls[2:]], abs=5e-5)
    with model.get_input_embeddings().register_forward_hook(hook):
        written, scored, *others = together(client, model, calls)
    assert (written.status_code, scored["error"]["type"]) == (500, "server_error")
    assert "secret" not in written.text
    assert others == expected
    assert [call() for call in calls[2:]] == expected


def test_a_broken_engine_fails_its_callers_and_the_health_check(trained, monkeypatch):
    with serving(trained, max_context=512) as client:
        monkeypatch.setattr(ContinuousEngine, "predict", None)
        monkeypatch.setattr(ContinuousEngine, "reset", None)
        statuses = [reply.status_code for reply in (client.chat(), client.chat(), client.get("/health"))]
    assert statuses == [503] * 3
