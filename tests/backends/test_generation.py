import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from transformers import CompileConfig, DynamicCache, GenerationConfig, StoppingCriteria, TextIteratorStreamer

from tests import tiny

PROMPTS = [[5, 6, 7], [8, 9, 10, 11, 12, 8, 9], [13]]
STOPS = [tiny.EOS, *range(20, 60)]


def content(row):
    return next((row[:i] for i, token in enumerate(row) if token in STOPS), row)


@pytest.mark.parametrize(
    ("rows", "settings"),
    [
        (3, {}),
        (1, {}),
        (3, {"do_sample": True, "temperature": 1.5, "top_k": 20}),
        (3, {"do_sample": True, "num_return_sequences": 3}),
        (3, {"num_beams": 3}),
        (3, {"num_beams": 3, "num_return_sequences": 2}),
        (3, {"num_beams": 2, "do_sample": True}),
        (3, {"repetition_penalty": 2.0, "min_new_tokens": 3}),
        (3, {"use_cache": False}),
        (3, {"cache_implementation": "static"}),
        (3, {"prefill_chunk_size": 2}),
        (1, {"guidance_scale": 2.0}),
        (1, {"prompt_lookup_num_tokens": 2}),
        (1, {"assistant_model": tiny.language_model(seed=1)}),
    ],
    ids=lambda value: ",".join(value) if isinstance(value, dict) else str(value),
)
def test_every_decoding_mode_gives_the_bare_tokens_and_the_reference_confidence(rows, settings):
    model, prompts = tiny.inspector(), PROMPTS[:rows]
    arguments = tiny.padded(prompts) | settings | {"max_new_tokens": 6, "eos_token_id": STOPS}
    torch.manual_seed(1)
    output = model.generate(**arguments)
    torch.manual_seed(1)
    assert torch.equal(output.sequences, model.language_model.generate(**arguments))

    copies, width = settings.get("num_return_sequences", 1), arguments["input_ids"].shape[1]
    expected = [
        tiny.forced_confidence(model, prompts[row // copies], content(tokens))
        for row, tokens in enumerate(output.sequences[:, width:].tolist())
    ]
    assert output.confidence.tolist() == pytest.approx(expected, abs=1e-5)
    assert any(expected)


@pytest.mark.parametrize(("answer", "passes"), [([9, 10, tiny.EOS], 3), ([9, 10, 11], 4)])
def test_no_second_pass_and_one_more_step_only_for_a_cut_off_answer(answer, passes):
    model = tiny.inspector()
    seen = tiny.count_passes(model)
    model.generate(torch.tensor([[5, 6]]), **tiny.force(answer, prompt_length=2))
    assert [ids.shape[1] for ids in seen] == [2] + [1] * (passes - 1)


@pytest.mark.parametrize("family", ["llama", "mistral", "gemma2", "gpt2"])
@pytest.mark.parametrize("new_tokens", [2, 9])  # within the sliding window, and past it
def test_a_static_cache_needs_no_second_pass(family, new_tokens):
    model = tiny.inspector(tiny.language_model(family))
    arguments = tiny.padded([[5, 6, 7], [8]]) | {"min_new_tokens": new_tokens, "max_new_tokens": new_tokens}
    expected, seen = model.generate(**arguments), tiny.count_passes(model)
    output = model.generate(**arguments, cache_implementation="static")
    torch.testing.assert_close(output.confidence, expected.confidence)
    assert [ids.shape[1] for ids in seen] == [3] + [1] * new_tokens


@pytest.mark.parametrize("way", ["forward", "in place", "blocks", "by generate"])
def test_a_compiled_model_is_followed_live_and_compiles_once_more(way, monkeypatch):
    torch.compiler.reset()
    bare, graphs, runs = tiny.language_model(num_hidden_layers=2), [], []
    arguments = tiny.padded([[5, 6, 7], [8]]) | {"max_new_tokens": 4, "cache_implementation": "static"}
    expected = tiny.inspector(bare).generate(**arguments)

    def backend(graph, _inputs):
        graphs.append(graph)
        return lambda *inputs: runs.append(graph) or graph(*inputs)

    if way == "forward":
        bare.forward = torch.compile(bare.forward, backend=backend, fullgraph=True)
    elif way == "by generate":
        arguments["compile_config"] = CompileConfig(fullgraph=True, backend=backend, mode=None)
        arguments["compile_config"]._compile_all_devices = True  # A CPU too.
    else:
        for module in [bare] if way == "in place" else bare.model.layers:
            module.compile(backend=backend, fullgraph=True)
    bare.generate(**arguments)
    model, bare_runs = tiny.inspector(bare), len(runs)
    monkeypatch.delattr(type(model.reader), "replay")
    model.generate(**arguments)
    compiled = len(graphs)
    runs.clear()

    torch.testing.assert_close(model.generate(**arguments).confidence, expected.confidence)
    assert len(runs) == bare_runs > 0
    assert torch.equal(bare.generate(**arguments), expected.sequences)
    assert len(graphs) == compiled
    assert sum("forward" in vars(module) for module in bare.modules()) == (way == "forward")


def test_a_thread_that_steps_around_compiled_code_leaves_it_on_for_the_others():
    torch.compiler.reset()
    bare, runs, meeting = tiny.language_model(num_hidden_layers=1), [], threading.Barrier(3, timeout=60)
    model, ids = tiny.inspector(bare), torch.tensor([[5, 6, 7]])
    expected = tiny.forced_confidence(model, [5, 6], [7])

    def backend(graph, _inputs):
        return lambda *inputs: runs.append(graph) or graph(*inputs)

    def wait_inside(*_):
        if threading.current_thread() is not threading.main_thread():
            meeting.wait()
            meeting.wait()

    bare.model.layers[0].compile(backend=backend, fullgraph=True)
    bare.model.register_forward_pre_hook(wait_inside)
    with ThreadPoolExecutor(2) as pool:
        found = [pool.submit(tiny.forced_confidence, model, [5, 6], [7]) for _ in range(2)]
        meeting.wait()
        bare(ids)
        meeting.wait()
        assert [one.result() for one in found] == [expected] * 2
    assert len(runs) == 1
    bare(ids)
    assert len(runs) == 2


def test_prompts_that_are_padded_on_the_right_get_the_confidence_of_their_own_tokens():
    model, answers = tiny.inspector(), [[9, 10], [11, 12], [13, 14]]
    output = model.generate(**tiny.padded(PROMPTS, "right"), **tiny.force(*answers, prompt_length=7))
    expected = [tiny.forced_confidence(model, *row) for row in zip(PROMPTS, answers, strict=True)]
    assert output.confidence.tolist() == pytest.approx(expected, abs=1e-5)


def test_a_prompt_only_probe_takes_no_extra_step():
    model = tiny.inspector(positions="prompt")
    seen = tiny.count_passes(model)
    output = model.generate(torch.tensor([[5, 6]]), **tiny.force([9, 10], prompt_length=2))
    assert len(seen) == 2
    assert output.confidence.item() == pytest.approx(tiny.forced_confidence(model, [5, 6], [9, 10]), abs=1e-5)


def test_the_callers_cache_is_left_as_the_bare_model_leaves_it():
    model, cache = tiny.inspector(), DynamicCache()
    first = model.generate(torch.tensor([[5, 6]]), max_new_tokens=3, past_key_values=cache)
    assert cache.get_seq_length() == 4
    second = model.generate(first.sequences, max_new_tokens=2, past_key_values=cache)
    tokens = second.sequences[0].tolist()
    assert second.confidence.item() == pytest.approx(
        tiny.forced_confidence(model, tokens[:5], tokens[5:]), abs=1e-5
    )


def test_padding_after_the_callers_own_stopping_criterion_is_not_content():
    class FirstRow(StoppingCriteria):
        def __call__(self, input_ids, scores, **kwargs):
            return torch.tensor([input_ids.shape[1] >= 4, False])

    model = tiny.inspector()
    output = model.generate(torch.tensor([[5, 6], [7, 8]]), max_new_tokens=5, stopping_criteria=[FirstRow()])
    expected = tiny.forced_confidence(model, [5, 6], output.sequences[0, 2:4].tolist())
    assert output.confidence[0].item() == pytest.approx(expected, abs=1e-5)


def test_a_logits_processor_that_runs_the_model_does_not_mislead_the_hooks():
    model, ids = tiny.inspector(), torch.tensor([[5, 6]])

    def peek(input_ids, scores):
        model.language_model(torch.tensor([[40]]))
        return scores

    output = model.generate(ids, max_new_tokens=3, logits_processor=[peek])
    torch.testing.assert_close(output.confidence, model.generate(ids, max_new_tokens=3).confidence)


def test_embeddings_as_input_work_live_and_are_refused_where_they_cannot_be_replayed():
    model, ids = tiny.inspector(), torch.tensor([[5, 6, 7]])
    embeddings = model.get_input_embeddings()(ids)
    output = model.generate(inputs_embeds=embeddings, max_new_tokens=3)
    torch.testing.assert_close(output.confidence, model.generate(ids, max_new_tokens=3).confidence)
    with pytest.raises(ValueError, match="inputs_embeds"):
        model.generate(inputs_embeds=embeddings, max_new_tokens=3, num_beams=2)


def test_what_generate_returns():
    model, ids = tiny.inspector(), torch.tensor([[5, 6]])
    assert list(model.generate(ids, max_new_tokens=2))[:3] == ["sequences", "confidence", "answers"]
    assert model.generate(ids, max_new_tokens=2, return_dict_in_generate=False).shape == (1, 4)
    assert model.generate(max_new_tokens=2).confidence.shape == (1,)
    settings = GenerationConfig(max_new_tokens=3, return_dict_in_generate=True, output_scores=True)
    assert len(model.generate(ids, settings).scores) == 3


def test_a_streamer_gets_the_bare_models_text():
    model, streamer = tiny.inspector(text=True), TextIteratorStreamer(tiny.tokenizer())
    output = model.generate(torch.tensor([[70, 71]]), max_new_tokens=4, streamer=streamer)
    assert "".join(streamer) == model.tokenizer.decode(output.sequences[0])
    assert output.confidence == model.generate(torch.tensor([[70, 71]]), max_new_tokens=4).confidence


def test_threads_do_not_see_each_other_and_leave_no_hook_behind():
    model = tiny.inspector()

    def confidence(number):
        ids = torch.arange(5 + number, 8 + 2 * number)[None]
        return model.generate(ids, max_new_tokens=8, num_beams=1 + number % 2).confidence.item()

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(confidence, range(18))) == pytest.approx(
            list(map(confidence, range(18))), abs=1e-5
        )
    assert not any(m._forward_hooks or m._forward_pre_hooks for m in model.language_model.modules())
