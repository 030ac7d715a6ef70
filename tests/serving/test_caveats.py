"""The server, the proxy and the log give what `inspect` gives."""

import json

import pytest
import torch

from i2_hf import InternalInspectorForCausalLM
from i2_hf.data.loading import FOR_TESTING, load_data
from i2_hf.serving.settings import UpstreamSettings
from i2_hf.serving.turn_log import TurnLog
from tests import tiny
from tests.serving.harness import serving, text_of, user
from tests.serving.stand_in import DONE, chunk, completion, standing_in

pytestmark = pytest.mark.filterwarnings("ignore::i2_hf.errors.DriftWarning")
PASSAGE = "Fgh jkf. Hjk ghj."
CALLS = [{"index": 0, "id": "1", "function": {"name": "find", "arguments": "{}"}}]


def writes(model, text):
    """Make the model write `text`, whose tokens must differ: each one raises the logit of the next."""
    tokens = torch.tensor([*model.tokenizer.encode(text), tiny.EOS])
    follows = dict(zip([model.tokenizer.encode("\n")[0], *tokens.tolist()], tokens.tolist(), strict=False))
    fed = []

    def boost(_, __, logits):
        wanted = torch.tensor(
            [follows.get(token, tiny.EOS) for token in fed[-1][-logits.shape[1] :].tolist()]
        )
        return logits + 50 * torch.nn.functional.one_hot(wanted, logits.shape[-1])

    model.get_input_embeddings().register_forward_pre_hook(lambda _, ids: fed.append(ids[0][0]))
    model.language_model.lm_head.register_forward_hook(boost)


def scored_log(cli, probe, log, tmp_path):
    cli("score", "--probe", probe, "--data", log, "--out", tmp_path / "scored.jsonl")
    return [json.loads(line) for line in (tmp_path / "scored.jsonl").open()]


def test_a_persona_is_no_passage_unless_the_server_is_told_so(sentence_model):
    messages = [{"role": "system", "content": "You are fgh."}, *user("Why?")]
    with serving(sentence_model, max_context=512) as client:
        choice = client.choice(messages=messages, max_tokens=8)
        chunks = client.chunks(messages=messages, max_tokens=8)
        assert client.metric("i2_hf_unscored_total") == 2
    assert (choice["confidence"], choice["warning_codes"], choice["sentences"]) == (None, ["no_evidence"], [])
    assert (choice["target"], choice["certified"]) == ("support", False)
    assert text_of(chunks) == choice["message"]["content"] and chunks[-1]["choices"][0]["confidence"] is None
    with serving(sentence_model, max_context=512, evidence="system") as client:
        assert client.choice(messages=messages, max_tokens=8)["confidence"] is not None


def test_a_streamed_sentence_that_repeats_the_question_is_read_without_it(sentence_probe_folder):
    model = InternalInspectorForCausalLM.from_pretrained(sentence_probe_folder)
    with serving(model, max_context=512) as client:
        writes(model, "Fgh. Xyz!")
        chunks = client.chunks("Xyz?", context=PASSAGE, max_tokens=20)
    streamed = [sentence for one in chunks for sentence in one["choices"][0].get("sentences", ())]
    [alone] = model.inspect({"question": "What does the text say?", "context": PASSAGE}, "Fgh. Xyz!")
    assert [sentence["text"] for sentence in streamed] == ["Fgh.", "Xyz!"]
    assert streamed[1]["confidence"] == pytest.approx(alone.sentences[1].confidence, abs=1e-4)


def test_the_log_keeps_the_thinking(trained, tmp_path):
    log = TurnLog(tmp_path / "log.jsonl")
    with serving(trained, max_context=512, log=log) as client:
        writes(trained, "<think>k</think> cd")
        choice = client.choice("Why?", max_tokens=9)
    [example] = load_data(log.path, FOR_TESTING).examples
    assert (choice["message"]["content"], example.response) == ("cd", "<think>k</think> cd")
    assert trained.score("Why?", example.response) == pytest.approx([choice["confidence"]], abs=1e-4)


def test_the_proxy_and_its_log_know_of_tool_calls_and_of_the_length_limit(
    trained, probe_folder, cli, tmp_path
):
    log, said = TurnLog(tmp_path / "log.jsonl"), {"role": "assistant", "content": "c"}
    with (
        standing_in() as upstream,
        serving(trained, upstream=UpstreamSettings(upstream.url), log=log) as client,
    ):
        upstream.reply = completion(said | {"tool_calls": CALLS})
        choices = [client.choice(temperature=0)]
        for last, reason in (({"tool_calls": CALLS}, "tool_calls"), ({}, "length")):
            upstream.stream(chunk(said), chunk(last, reason), DONE)
            choices.append(client.chunks(temperature=0)[-1]["choices"][0])
    expected = [(None, ["tool_call"]), (None, ["tool_call"]), (0, ["cut_off"])]
    assert [(choice["confidence"], choice["warning_codes"]) for choice in choices] == expected
    rows = scored_log(cli, probe_folder, log.path, tmp_path)
    assert [(row["i2_confidence"], row["warning_codes"]) for row in rows] == expected
