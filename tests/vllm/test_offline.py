"""The `LLM` class, on each layout of block that we accept."""

from contextlib import contextmanager

import pytest

from i2_hf import InternalInspectorForCausalLM
from i2_hf.errors import ModelError, SettingError
from i2_hf.vllm.internals import EXTENSION
from i2_hf.vllm.loading import from_llm, start_probe
from i2_hf.vllm.support import MODEL_TYPES
from tests import tiny
from tests.serving.vllm_stand_in import roughly
from tests.vllm.engines import SMALL

pytestmark = pytest.mark.filterwarnings("ignore::i2_hf.errors.DriftWarning")
SETTINGS = {
    "granitemoehybrid": {
        "layer_types": ["attention"] * 3,
        "num_local_experts": 0,
        "num_experts_per_tok": 0,
        "shared_intermediate_size": 48,
        "position_embedding_type": "rope",
        "mamba_n_heads": 4,
        "residual_multiplier": 0.3,
        "logits_scaling": 2.0,
    }
}
QUESTIONS = [tiny.question(number) for number in range(3)]


@contextmanager
def engine(folder, family, layers="all", enforce_eager=True, **settings):
    """With an untrained probe, and that probe on `transformers`."""
    from vllm import LLM

    for part in (tiny.language_model(family, **SETTINGS.get(family, {})), tiny.tokenizer()):
        part.save_pretrained(folder / "model")
    own = InternalInspectorForCausalLM.from_base_model(folder / "model", tiny.tokenizer(), layers=layers)
    own.save_pretrained(folder / "probe")
    config = {
        "worker_extension_cls": EXTENSION,
        "structured_outputs_config": {"backend": "guidance"},
        "additional_config": {"i2_hf": {"probe": str(folder / "probe")}},
    }
    llm = LLM(
        str(folder / "model"), dtype="float32", enforce_eager=enforce_eager, **config | SMALL | settings
    )
    try:
        yield llm, own
    finally:
        llm.llm_engine.engine_core.shutdown()


def assert_same_features(model, own, call):
    found, expected = (tiny.features_seen(one, lambda one=one: call(one)) for one in (model, own))
    for one, other in zip(found, expected, strict=True):
        assert one.allclose(other, atol=1e-3, rtol=1e-3)


def assert_same(model, own):
    found, expected = (one.answer(QUESTIONS, max_new_tokens=4) for one in (model, own))
    assert [(a.text, a.confidence) for a in found] == [(a.text, roughly(a.confidence)) for a in expected]
    assert_same_features(model, own, lambda one: one.answer(QUESTIONS[0], max_new_tokens=2))
    assert_same_features(model, own, lambda one: one.score(QUESTIONS[0], "cd ef"))


@pytest.mark.parametrize("family", MODEL_TYPES)
def test_each_layout_gives_the_states_of_transformers(tmp_path, family):
    with engine(tmp_path, family) as (llm, own):
        assert_same(from_llm(llm), own)
        llm.collective_rpc("remove_hooks")
        with pytest.raises(ModelError, match="not the model's"):
            from_llm(llm)


def test_a_cached_graph_serves_its_own_probe_and_no_other_in_the_same_folder(tmp_path):
    for layers in ([1], [1], [2]):
        with engine(tmp_path, "qwen3", layers, enforce_eager=False) as (llm, own):
            assert_same(from_llm(llm), own)


def test_tensor_parallelism_gives_them_too(tmp_path):
    with engine(tmp_path, "qwen3", tensor_parallel_size=2) as (llm, own):
        assert_same(from_llm(llm), own)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["-pp", "2"], "with --pipeline-parallel-size.*--upstream"),
        (["--speculative-config", '{"method": "ngram", "num_speculative_tokens": 2}'], "with --speculative"),
        (["--structured-outputs-config.backend", "xgrammar"], "to be guidance"),
        (["--api-key", "k"], "unrecognized arguments: --api-key"),
    ],
)
def test_what_it_cannot_do_is_refused_before_the_engine_starts(probe_folder, flags, words):
    with pytest.raises(SettingError, match=words):
        start_probe(str(probe_folder), None, "float32", flags)
