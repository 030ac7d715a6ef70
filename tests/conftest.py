import json
from types import SimpleNamespace

import pytest
import torch
from hypothesis import settings

from i2_hf import InternalInspectorForCausalLM, collect_states
from i2_hf.cli import main
from i2_hf.probe import caveats
from tests import tiny

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")
torch.set_num_threads(1)
# Most tests need no trained probe to compare two routes, so an untrained one shows its numbers here.
UNTRAINED_VOIDS, caveats.UNTRAINED.voids = caveats.UNTRAINED.voids, caveats.Voids.GUARANTEE


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("I2_HF_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("OMP_NUM_THREADS", "1")
        yield


@pytest.fixture(scope="session")
def base_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny-llama")
    tiny.speaking_model().save_pretrained(folder)
    tiny.tokenizer().save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def states(base_folder, own_cache):
    model = InternalInspectorForCausalLM.from_base_model(base_folder)
    with pytest.warns(UserWarning, match="cut off"):
        return collect_states(model, tiny.questions(), max_new_tokens=6)


@pytest.fixture(scope="session")
def probe_folder(base_folder, states, tmp_path_factory):
    model, folder = InternalInspectorForCausalLM.from_base_model(base_folder), tmp_path_factory.mktemp("p")
    tiny.trainer(model, states, folder / "run", {"test_dataset": states["test"]}, learning_rate=0.02).train()
    model.save_pretrained(folder / "probe")
    return folder / "probe"


@pytest.fixture(scope="session")
def sentence_probe_folder(base_folder, own_cache, tmp_path_factory):
    model, folder = InternalInspectorForCausalLM.from_base_model(base_folder), tmp_path_factory.mktemp("s")
    states = collect_states(model, tiny.rag_rows(120))
    tiny.trainer(model, states, folder / "run", learning_rate=0.02, num_train_epochs=4).train()
    model.save_pretrained(folder / "probe")
    return folder / "probe"


@pytest.fixture(scope="session")
def encoder_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny-deberta")
    for part in tiny.encoder():
        part.save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def checker_folder(base_folder, encoder_folder, own_cache, tmp_path_factory):
    """A checker that doubts the letters x, y and z, with a tiny model to write for it."""
    settings = {"rank": 2, "window_tokens": 64, "writer": str(base_folder)}
    model = InternalInspectorForCausalLM.from_base_model(
        encoder_folder, model_kwargs={"dtype": "float32"}, preset="checker", checker=settings
    )
    folder = tmp_path_factory.mktemp("c")
    tiny.trainer(model, collect_states(model, tiny.rag_rows(120)), folder / "run").train()
    model.save_pretrained(folder / "probe")
    return folder / "probe"


@pytest.fixture
def checker(checker_folder):
    return InternalInspectorForCausalLM.from_pretrained(checker_folder, dtype="float32")


@pytest.fixture
def trained(probe_folder):
    return InternalInspectorForCausalLM.from_pretrained(probe_folder)


@pytest.fixture
def untrained_as_shipped(monkeypatch):
    monkeypatch.setattr(caveats.UNTRAINED, "voids", UNTRAINED_VOIDS)


@pytest.fixture
def jsonl(tmp_path):
    def write(rows, name="rows.jsonl"):
        (tmp_path / name).write_text("".join(json.dumps(row) + "\n" for row in rows))
        return tmp_path / name

    return write


@pytest.fixture
def cli(capsys):
    def run(*arguments, status=0):
        capsys.readouterr()
        with pytest.raises(SystemExit) as exit_:
            main([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        assert exit_.value.code == status, err
        return SimpleNamespace(out=out, err=err)

    return run


@pytest.fixture
def preview(cli):
    def run(*arguments):
        return [json.loads(line) for line in cli("preview", "--json", "--data", *arguments).out.splitlines()]

    return run
