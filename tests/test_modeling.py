import json
import subprocess
import sys
from threading import Thread

import pytest
import torch
from transformers import AutoModelForCausalLM, pipeline

from i2_hf import ConfidenceStreamer, InternalInspectorForCausalLM, collect_states
from tests import tiny

ASKED = [tiny.question(number) for number in range(1000, 1006)]


def chat(text):
    return [{"role": "user", "content": text}]


def encoded(model, text):
    return model.tokenizer.apply_chat_template(chat(text), add_generation_prompt=True, return_tensors="pt")


def test_an_untrained_probe_warns():
    with pytest.warns(UserWarning, match="untrained"):
        tiny.inspector().generate(torch.tensor([[5]]), max_new_tokens=1)


def test_without_an_answer_mask_the_output_is_the_language_models():
    model, ids = tiny.inspector(), torch.tensor([[5, 6, 7]])
    assert torch.equal(model(ids).logits, model.language_model(ids).logits)
    assert torch.equal(model(ids, answer_mask=torch.tensor([[0, 1, 0]])).logits, model(ids).logits)


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("batch_size", [1, 4])
def test_the_pipeline_prompts_a_plain_chat_as_in_training(probe_folder, trained, batch_size):
    records = pipeline("text-generation", model=str(probe_folder))(
        list(map(chat, ASKED)), batch_size=batch_size
    )
    for [record], answer in zip(records, trained.answer(ASKED), strict=True):
        assert type(record["confidence"]) is float
        assert record["confidence"] == pytest.approx(answer.confidence, abs=1e-5)
        assert record["generated_text"][-1]["content"] == answer.text
        assert (record["abstained"], record["certified"], record["warnings"]) == (False, False, [])


def test_a_bare_string_in_the_pipeline_gets_a_confidence_and_one_warning(probe_folder):
    pipe = pipeline("text-generation", model=str(probe_folder))
    with pytest.warns(UserWarning) as caught:
        records = [
            *pipe(["Once", "Once upon"], batch_size=2, num_return_sequences=2, do_sample=True),
            pipe("So"),
        ]
    assert [[type(record["confidence"]) for record in own] for own in records] == [[float] * 2] * 2 + [
        [float]
    ]
    for words in ("lacks the instruction", "higher temperature"):
        assert sum(words in str(warning.message) for warning in caught) == 1


def test_scoring_an_answer_gives_the_confidence_it_had_live_in_one_pass(trained):
    answers = trained.answer(ASKED)
    passes = tiny.count_passes(trained)
    scores = trained.score(ASKED, [answer.text for answer in answers])
    assert scores == pytest.approx([answer.confidence for answer in answers], abs=1e-5)
    assert len(passes) == 1
    assert trained.score("Why?", "") == [0]


def test_each_form_of_a_question(trained):
    [plain], [as_chat], [as_mapping] = map(trained.answer, ("Why?", chat("Why?"), {"question": "Why?"}))
    assert plain == as_chat == as_mapping
    assert not plain.abstained
    assert trained.answer({"question": "Why?", "context": "Because."})[0].logprob != plain.logprob
    assert trained.answer([]) == []
    with pytest.warns(UserWarning, match="kind of question"):
        assert trained.answer({"question": "Why?", "choices": ["cd", "xyz"]})[0].text in ("cd", "xyz")


def test_choosing_takes_the_option_that_is_likeliest_per_character():
    model = tiny.inspector(text=True)
    choices = ["Cd", "Xyz", "Klm", "Hhhhh"]
    for text, answer in zip(
        ASKED, model.answer([{"question": q, "choices": choices} for q in ASKED]), strict=True
    ):
        features = [tiny.features_seen(model, lambda q=text, c=c: model.score(q, c)) for c in choices]
        best = max(range(4), key=lambda i: features[i].statistic("logprob_sum") / len(choices[i]))
        assert answer.text == choices[best]
        assert answer.confidence == pytest.approx(model.score(text, answer.text)[0], abs=1e-5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.answer("x" * 600), "context holds 512"),
        (lambda model: model.answer(["Why?", " "]), "Question 2 cannot be asked"),
        (lambda model: model.answer([{"text": "Why?"}]), "`question` key"),
        (lambda model: model.answer([3]), "got int"),
        (lambda model: model.score(["Why?"], ["a", "b"]), "one answer"),
        (lambda model: tiny.inspector().answer("Why?"), "needs a tokenizer"),
        (lambda model: tiny.inspector(text=True).forecast("Why?"), "trained probe"),
    ],
)
def test_bad_questions_are_named(trained, call, message):
    with pytest.raises(ValueError, match=message):
        call(trained)


def test_a_forecast_writes_no_token_and_depends_on_its_row_alone(trained):
    passes = tiny.count_passes(trained)
    chances = trained.forecast(ASKED)
    assert len(passes) == 1
    assert chances == pytest.approx([trained.forecast(text)[0] for text in ASKED], abs=5e-4)
    assert len(set(chances)) == len(ASKED)
    assert 0 < min(chances) < max(chances) < 1


@pytest.mark.parametrize("settings", [{}, {"num_beams": 2}])
def test_the_running_confidence_is_that_of_each_prefix(settings):
    model, rows = tiny.inspector(), ([9, 10, 11, 12], [13, 14, tiny.EOS, tiny.EOS])
    forced = tiny.force(*rows, prompt_length=2) | settings
    output = model.generate(torch.tensor([[5, 6], [7, 8]]), token_confidence=True, **forced)
    expected = [
        [tiny.forced_confidence(model, [5, 6], rows[0][:n]) for n in (1, 2, 3, 4)],
        [tiny.forced_confidence(model, [7, 8], rows[1][:n]) for n in (1, 2, 2, 2)],
    ]
    torch.testing.assert_close(output.token_confidence, torch.tensor(expected))


def test_the_streamer_gives_text_and_confidence_while_the_model_writes():
    model, streamer = tiny.inspector(text=True), ConfidenceStreamer()
    passes, queued = tiny.count_passes(model), []
    model.language_model.register_forward_hook(lambda *_: queued.append(streamer.queue.qsize()))
    forced = tiny.force(model.tokenizer.encode("cédEND"), prompt_length=2)
    output = model.generate(
        torch.tensor([[5, 6]]), streamer=streamer, token_confidence=True, stop_strings="END", **forced
    )
    texts, confidences = zip(*streamer, strict=True)
    assert texts == ("c", "é", "d")
    assert confidences == pytest.approx(output.token_confidence[0, [0, 2, 3]].tolist(), abs=1e-6)
    assert confidences[-1] == pytest.approx(output.confidence.item(), abs=1e-6)
    assert queued[2] == 1
    assert len(passes) == 6


def test_the_streamers_reader_gets_the_error_instead_of_waiting(trained):
    streamer = ConfidenceStreamer()

    def generate_two_rows():
        with pytest.raises(ValueError, match="one sequence"):
            trained.generate(torch.tensor([[5], [6]]), streamer=streamer)

    Thread(target=generate_two_rows).start()
    with pytest.raises(ValueError, match="one sequence"):
        list(streamer)


def test_many_unfamiliar_questions_get_a_warning_and_a_few_get_none(trained):
    strange = ["ZYX, WVU; " * (3 + number) for number in range(30)]
    trained.answer([tiny.question(number) for number in range(2000, 2030)])
    assert [answer.warnings for question in strange[:8] for answer in trained.answer(question)] == [()] * 8
    with pytest.warns(UserWarning, match="unlike the probe's training data"):
        trained.answer(strange)


def test_a_model_without_a_chat_template_answers_one_line(tmp_path):
    model = InternalInspectorForCausalLM.from_base_model(tiny.speaking_model(), tiny.tokenizer(None))
    states = collect_states(model, tiny.questions(40), grader=lambda answer, _: answer[-1] < "h")
    tiny.trainer(model, states, tmp_path, num_train_epochs=1).train()
    assert model.generation_config.stop_strings == ["\n"]
    assert model.tokenizer.decode(encoded(model, "Why?")["input_ids"][0]).endswith("words.\n\nQ: Why?\nA:")
    [record] = pipeline("text-generation", model=model, tokenizer=model.tokenizer)(chat("Why?"))
    assert record["confidence"] == pytest.approx(model.answer("Why?")[0].confidence, abs=1e-5)


@pytest.mark.filterwarnings("ignore:This input lacks the instruction")
@pytest.mark.filterwarnings("ignore:This prompt was not written")
def test_max_length_overrides_the_saved_limit(trained):
    assert trained.generate(torch.tensor([[5]]), max_length=12, min_length=12).sequences.shape == (1, 12)


def test_auto_model_passes_loading_options_to_the_language_model(probe_folder):
    model = AutoModelForCausalLM.from_pretrained(
        probe_folder, dtype=torch.bfloat16, attn_implementation="eager"
    )
    assert isinstance(model, InternalInspectorForCausalLM)
    assert model.language_model.dtype == torch.bfloat16
    assert model.language_model.config._attn_implementation == "eager"


def test_remote_code_stands_in_for_the_import_and_inference_stays_light(probe_folder, trained, tmp_path):
    script = f"""
import json, sys
from transformers import AutoModelForCausalLM
model = AutoModelForCausalLM.from_pretrained({str(probe_folder)!r}, trust_remote_code=True)
heavy = sorted({{"datasets", "evaluate", "matplotlib"}} & sys.modules.keys())
print(json.dumps([model.answer("Why?")[0].confidence, heavy]))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == [pytest.approx(trained.answer("Why?")[0].confidence, abs=1e-5), []]
