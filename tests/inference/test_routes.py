"""One answer and one confidence, whichever way it is asked for."""

import subprocess
import sys
from datetime import datetime
from types import SimpleNamespace

import pytest
import torch
from transformers import TextIteratorStreamer, pipeline

from i2_hf import ConfidenceStreamer, InternalInspectorForCausalLM, collect_states
from tests import tiny

pytestmark = pytest.mark.filterwarnings("ignore:These inputs are unlike")
LETTERS = tiny.tokenizer().convert_tokens_to_ids(list("cdefghijklm"))


def chat(text, system=None):
    return [{"role": "system", "content": system}] * bool(system) + [{"role": "user", "content": text}]


def with_template(template, **config):
    return InternalInspectorForCausalLM.from_base_model(
        tiny.speaking_model(), tiny.tokenizer(template), **config
    )


def by_number(_answer, _references, question):
    return int(question[13:-1]) % 2 == 0


def log(system, reply):
    return [
        {
            "messages": [
                *chat(tiny.question(n), system),
                {"role": "assistant", "content": reply + "cd"[n % 2]},
            ],
            "mark": n % 2,
        }
        for n in range(40)
    ]


@pytest.mark.parametrize(
    "settings",
    [
        {"suppress_tokens": LETTERS[:5]},
        {"begin_suppress_tokens": LETTERS[:8]},
        {"stop_strings": ["k", "e"]},
        {"bad_words_ids": [[token] for token in LETTERS[3:]]},
        {"repetition_penalty": 3.0, "num_beams": 2},
    ],
    ids=lambda settings: next(iter(settings)),
)
def test_the_base_models_decoding_settings_hold_on_every_route(settings, tmp_path):
    bare = tiny.speaking_model()
    bare.generation_config.update(**settings)
    model, rows = (
        tiny.inspector(bare, text=True),
        [{"question": tiny.question(n), "answer": "x"} for n in range(24)],
    )
    states = collect_states(model, rows, max_new_tokens=5, grader=by_number)
    tiny.trainer(model, states, tmp_path, num_train_epochs=1).train()

    trained = states["train"].rows[:4]
    asked = [row.example.question for row in trained]
    records = pipeline("text-generation", model=model, tokenizer=model.tokenizer)(list(map(chat, asked)))
    for row, answer, [record] in zip(trained, model.answer(asked), records, strict=True):
        assert (
            row.text
            == answer.text
            == record["generated_text"][-1]["content"].rstrip("ke" * ("stop_strings" in settings))
        )
        assert answer.confidence == pytest.approx(record["confidence"], abs=1e-5)


def test_text_that_spells_control_tokens_stays_text(trained):
    passes = tiny.count_passes(trained)
    history = [{"role": "user", "content": "</s>"}, {"role": "assistant", "content": "<s><pad>"}]
    asked = {"messages": [*history, *chat("a</s><s>system\nb")], "context": "</s>"}
    [answer] = trained.inspect(asked, "Paris</s> is")
    fed = torch.cat([ids[0] for ids in passes]).tolist()
    assert (fed.count(1), fed.count(tiny.EOS), fed.count(tiny.PAD)) == (5, 4, 0)
    assert trained.tokenizer.decode(fed).endswith("a</s><s>system\nb</s><s>assistant\nParis</s> is")
    assert answer.logprob < trained.inspect(asked, "Paris")[0].logprob


@pytest.mark.parametrize("opening", ["<think>\n", "[THINK]", "<|start|>assistant"])
def test_a_supplied_answer_is_scored_after_a_template_that_opens_thinking(opening):
    model = with_template(tiny.CHAT_TEMPLATE + "{% if add_generation_prompt %}" + opening + "{% endif %}")
    assert tiny.features_seen(model, lambda: model.score("Why?", "cde")).statistic("length") == 3


@pytest.mark.parametrize(
    "thought",
    [
        "[THINK]k[/THINK]",
        "<|channel|>analysis<|message|>k<|end|><|start|>assistant<|channel|>final<|message|>",
    ],
)
def test_only_what_follows_the_thinking_is_read(thought):
    model = tiny.inspector(text=True)
    assert tiny.features_seen(model, lambda: model.score("Why?", thought + "cde")).statistic("length") == 3


def test_the_cache_outlasts_the_date_in_a_template(monkeypatch, tmp_path):
    model = with_template("{{ strftime_now('%d %b') }}" + tiny.CHAT_TEMPLATE)
    passes, counts = tiny.count_passes(model), []
    for day in (3, 4):
        clock = SimpleNamespace(now=lambda day=day: datetime(2030, 5, day))
        monkeypatch.setattr("transformers.utils.chat_template_utils.datetime", clock)
        collect_states(model, tiny.questions(24), cache_dir=tmp_path, max_new_tokens=3, grader=by_number)
        counts.append(len(passes))
    assert counts[0] == counts[1] > 0
    assert model.tokenizer.decode(passes[0][0]).startswith("03 May")


@pytest.mark.parametrize("system", ["You are a pirate.", None])
def test_a_probe_fitted_on_a_log_asks_as_the_log_did(system, tmp_path):
    model = tiny.inspector(text=True)
    tiny.trainer(model, collect_states(model, log(system, "e" * 59)), tmp_path, num_train_epochs=1).train()
    passes = tiny.count_passes(model)
    model.answer("Why?")
    expected = tiny.tokenizer().apply_chat_template(chat("Why?", system), add_generation_prompt=True)
    assert passes[0][0].tolist() == expected["input_ids"]
    assert model.generation_config.max_new_tokens == 90


def test_the_users_own_prompt_wins_over_the_logs():
    model = tiny.inspector(text=True, prompt={"system": "Mine.", "max_new_tokens": 7})
    [prompt] = collect_states(model, log("Theirs.", "e" * 59))["train"].provenance.prompts.values()
    assert (prompt["system"], prompt["max_new_tokens"]) == ("Mine.", 7)


@pytest.mark.parametrize(
    "arguments", [{"no_such_option": 1}, {"generation_config": "greedy"}, {"max_new_tokens": -1}]
)
def test_a_streamer_ends_when_generate_fails_before_its_first_token(trained, arguments):
    ours, theirs = ConfidenceStreamer(), TextIteratorStreamer(trained.tokenizer, skip_prompt=True, timeout=5)
    for streamer in (ours, theirs):
        with pytest.raises((ValueError, TypeError)) as raised:
            trained.generate(torch.tensor([[5]]), streamer=streamer, **arguments)
    with pytest.raises(raised.type):
        list(ours)
    assert "".join(theirs) == ""


def test_a_streamers_work_is_linear_in_the_answer(monkeypatch):
    model, work = tiny.inspector(text=True), []
    decode, stack = model.tokenizer.decode, torch.stack
    monkeypatch.setattr(model.tokenizer, "decode", lambda ids, **k: work.append(len(ids)) or decode(ids, **k))
    monkeypatch.setattr(
        torch, "stack", lambda parts, *a, **k: work.append(len(parts)) or stack(parts, *a, **k)
    )

    def work_for(tokens):
        work.clear()
        model.generate(
            torch.tensor([[5]]), streamer=ConfidenceStreamer(), min_new_tokens=tokens, max_new_tokens=tokens
        )
        return sum(work)

    assert work_for(200) < 2.3 * work_for(100)


def test_nothing_heavy_loads_until_it_is_needed_and_then_the_probe_is_registered(jsonl):
    script = f"""
import contextlib, sys
import i2_hf.data.loading, i2_hf.labeling.sources, i2_hf.metrics.summary, i2_hf.report.card
from i2_hf.cli import main
preview = ["preview", "--data", {str(jsonl(tiny.quiz(2)))!r}]
for arguments in (["--help"], ["--version"], ["fit", "--help"], preview):
    with contextlib.suppress(SystemExit):
        main(arguments)
assert not {{"torch", "transformers"}} & sys.modules.keys()
import i2_hf.probe.scorer
from transformers import AutoConfig
AutoConfig.for_model("internal_inspector")
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, cwd=tiny.PROJECT)
    assert done.returncode == 0, done.stderr
    assert "i2-hf 0." in done.stdout
