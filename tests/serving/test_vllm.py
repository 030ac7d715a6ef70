"""The parts of the vLLM engine that need no vLLM. `make test-vllm` runs the real one."""

import pytest
import torch
from transformers import AutoConfig

from i2_hf import InternalInspectorForCausalLM
from i2_hf.errors import ModelError, SettingError
from i2_hf.features.running import RECENT_STEPS
from i2_hf.vllm import sums
from i2_hf.vllm.recorder import Recorder, Span
from i2_hf.vllm.support import check_architecture, check_version
from tests import tiny
from tests.serving.harness import CHAT, body, serving, wait_until
from tests.serving.vllm_stand_in import joined, on_stand_in, roughly, save_sentence_probe

pytestmark = pytest.mark.filterwarnings("ignore::i2_hf.errors.DriftWarning")
LONG = {"context": "Fgh khh.", "max_tokens": 90}


@pytest.fixture(scope="module")
def probe(tmp_path_factory):
    return save_sentence_probe(tmp_path_factory.mktemp("vllm"), tiny.language_model())


@pytest.fixture(scope="module")
def own(probe):
    with serving(InternalInspectorForCausalLM.from_pretrained(probe), max_context=500) as client:
        yield client


@pytest.fixture
def remote(probe):
    return on_stand_in(probe)


def test_a_long_answer_is_summed_live_and_its_sentences_come_early(remote, own):
    engine = remote.reader.decoder.client
    with serving(remote) as client:
        assert client.get("/health").json()["engine"] == "vllm"
        choice, chunks = client.choice(**LONG), client.chunks(**LONG)
        assert client.choice(**LONG, stop="D") == roughly(own.choice(**LONG, stop="D"))
    assert len(choice["sentences"]) > 2
    assert choice == roughly(own.choice(**LONG))
    assert joined(chunks) == roughly(joined(own.chunks(**LONG)))
    assert any("sentences" in chunk["choices"][0] for chunk in chunks[:-1])
    assert not (engine.replays or engine.recorder.sums or engine.running)


def test_an_answer_whose_steps_pile_up_is_read_again(remote, own, monkeypatch):
    monkeypatch.setattr(sums, "MOST_UNSUMMED", RECENT_STEPS)
    with serving(remote) as client:
        assert client.choice(**LONG) == roughly(own.choice(**LONG))
    assert remote.reader.decoder.client.replays == 1


def test_short_answers_options_and_given_answers_get_their_own_confidence(probe_folder, trained):
    remote, asked = on_stand_in(probe_folder), [*map(tiny.question, range(6)), *tiny.quiz(2)]
    asked = [
        {k: v for k, v in one.items() if k != "answer"} if isinstance(one, dict) else one for one in asked
    ]
    found, expected = remote.answer(asked), trained.answer(asked)
    assert [(a.text, a.confidence) for a in found] == [(a.text, roughly(a.confidence)) for a in expected]
    assert remote.score(asked[:2], ["cd", ""]) == roughly(trained.score(asked[:2], ["cd", ""]))
    with pytest.raises(SettingError, match="takes text"):
        remote.generate(torch.tensor([[5, 6]]))


def test_a_caller_who_hangs_up_leaves_nothing(remote):
    engine = remote.reader.decoder.client
    with serving(remote) as client:
        with client.stream("POST", CHAT, json=body(**LONG | {"max_tokens": 300}, stream=True)) as reply:
            lines = reply.iter_lines()
            next(lines)
            [kept] = engine.recorder.sums.values()
        wait_until(lambda: not engine.recorder.sums)
    assert kept.steps < 300 and not engine.running


def test_a_dead_engine_fails_the_health_check(remote):
    remote.reader.decoder.client.failure = RuntimeError("dead")
    with serving(remote) as client:
        assert client.chat(**LONG).status_code == 503
        assert client.get("/health").status_code == 503


def test_a_step_reads_nothing_from_the_device_and_old_steps_are_summed():
    """On the `meta` device, any copy to the host is an error."""
    recorder = Recorder(torch.empty(8, 2, 3, 4, device="meta"))
    rows, statistics = torch.empty(1, dtype=torch.long, device="meta"), torch.empty(1, 2, device="meta")
    recorder.admit("id", [1, 2, 3], {"key": "key", "replayed": None})
    for step in range(1, 2 * sums.MOST_UNSUMMED):
        recorder.record_steps([Span("id", step + 1, step + 2, 0, True)], rows, statistics)
        if step % RECENT_STEPS == 0:
            recorder.exchange([("key", step - 4, [0, step])], [])
    assert sum(map(len, recorder.sums["key"]._states)) < 2 * RECENT_STEPS
    with pytest.raises(NotImplementedError, match="meta"):
        recorder.exchange([], [("key", [0, step - 1], True)])


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda block: block.mlp._forward_hooks.clear(), "lacks our hooks"),
        (lambda block: block.mlp.register_forward_hook(lambda _, __, out: 2 * out), "not the sum"),
    ],
)
def test_states_that_are_not_real_are_refused(remote, probe, damage, words):
    on_stand_in(probe).reader.check_states()
    damage(remote.reader.decoder.client.model.model.layers[1])
    with pytest.raises(ModelError, match=words):
        remote.reader.check_states()


def test_what_is_untested_is_refused_with_the_way_out():
    check_version("0.36.0+cu130")
    with pytest.raises(SettingError, match=r"pip install vllm==0\.36\.0.*--upstream"):
        check_version("0.37.0")
    for family, settings, words in [
        ("gemma2", {}, "gemma2"),
        ("llama", {"quantization_config": {"quant_method": "fp8"}}, "quantised"),
        ("granitemoehybrid", {"num_local_experts": 4}, "experts"),
    ]:
        with pytest.raises(ModelError, match=f"on a [a-z ]*{words}.*--upstream"):
            check_architecture(AutoConfig.for_model(family, **settings))


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["--max-num-seqs", "4"], 2, "No such option"),
        (["stray"], 1, "Unexpected argument: stray"),
        (["--engine", "vllm", "--max-num-seqs", "4", "--cache-tokens", "9000"], 1, "takes one --probe"),
        (["--engine=vllm", "-tp", "2", "--load-in-4bit"], 1, "takes no --device-map"),
    ],
)
def test_only_vllm_takes_other_flags(cli, arguments, status, words):
    assert words in cli("serve", "--probe", "any", *arguments, status=status).err
