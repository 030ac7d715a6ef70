"""No output replaces an input, and a probe that is overwritten is replaced whole."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from peft import LoraConfig, get_peft_model

from i2_hf import InternalInspectorForCausalLM
from i2_hf.errors import OverwriteError
from i2_hf.methods import create_method
from i2_hf.sharing.saving import save_probe
from tests import tiny

load = InternalInspectorForCausalLM.from_pretrained


def contents(folder):
    return {file.relative_to(folder): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


@pytest.fixture
def workplace(base_folder, probe_folder, jsonl, tmp_path, monkeypatch):
    """A folder with a model, a probe for it and data, and other names for them."""
    monkeypatch.chdir(tmp_path)
    probe = load(probe_folder)
    probe.config.base_model_name_or_path = str(shutil.copytree(base_folder, tmp_path / "model"))
    save_probe(probe, tmp_path / "probe", tiny.questions())
    (tmp_path / "data").mkdir()
    (tmp_path / "hard.jsonl").hardlink_to(jsonl(tiny.questions(100, start=5000), "data/rows.jsonl"))
    (tmp_path / "soft.jsonl").symlink_to("data/rows.jsonl")
    (tmp_path / "link").symlink_to("model")
    return tmp_path


@pytest.mark.parametrize(
    "command",
    [
        "fit --model model --data data --out model",
        "fit --model model --data data --out link",
        "fit --model link --data data --out data/../model",
        "fit --model model --data data --out data",
        "fit --model model --data data --like probe --out probe",
        "fit --model model --data probe/graded_answers.jsonl --out probe",
        "demo --model model --out model",
        "calibrate --probe probe --data data --out probe",
        "calibrate --probe probe --data data --out model",
        "score --probe probe --data data/rows.jsonl --out data/rows.jsonl",
        "score --probe probe --data data --out data/rows.jsonl",
        "score --probe probe --data soft.jsonl --out data/rows.jsonl",
        "score --probe probe --data data --out hard.jsonl",
        "score --probe probe --data data --out probe/graded_answers.jsonl",
        "evaluate --probe probe --data data --report data/rows.jsonl",
        "evaluate --probe probe --data data --report model/model.safetensors",
    ],
)
def test_no_command_replaces_one_of_its_inputs(cli, workplace, command):
    before = contents(workplace)
    assert "would replace the input" in cli(*command.split(), "--overwrite", status=1).err
    assert contents(workplace) == before


def test_earlier_results_beside_the_inputs_can_be_overwritten(cli, workplace):
    (workplace / "probe/scored.jsonl").write_text("earlier")
    cli(
        *["score", "--probe", "probe", "--data", "data", "--limit", 3],
        "--out",
        "probe/scored.jsonl",
        "--overwrite",
    )
    assert len((workplace / "probe/scored.jsonl").read_text().splitlines()) == 3


@pytest.mark.parametrize("kind", ["model", "weights alone", "adapter", "hub cache"])
def test_nothing_is_saved_among_a_language_models_files(trained, base_folder, tmp_path, kind):
    folder = tmp_path / ("models--org--tiny/snapshots/1" if kind == "hub cache" else "model")
    if kind == "adapter":
        get_peft_model(tiny.language_model(), LoraConfig()).save_pretrained(folder)
    else:
        shutil.copytree(base_folder, folder)
    if kind == "weights alone":
        (folder / "config.json").unlink()
    before = contents(tmp_path)
    for save in (trained.save_pretrained, create_method("raw-probability", trained).save):
        with pytest.raises(OverwriteError, match="Choose another"):
            save(folder)
    assert contents(tmp_path) == before


def test_a_link_to_a_models_file_is_replaced_and_not_followed(trained, workplace):
    before = contents(workplace / "model")
    (workplace / "probe/tokenizer_config.json").unlink()
    (workplace / "probe/tokenizer_config.json").symlink_to("../model/tokenizer_config.json")
    trained.save_pretrained("probe")
    assert contents(workplace / "model") == before


def test_overwriting_leaves_none_of_the_old_probe_and_keeps_the_users_files_and_modes(workplace):
    folder, templates = workplace / "probe", {"default": tiny.CHAT_TEMPLATE, "tool_use": "tools"}
    old = load(folder, tokenizer=tiny.tokenizer(templates))
    save_probe(old, folder, tiny.questions())
    assert (folder / "additional_chat_templates/tool_use.jinja").exists()
    (folder / "notes.txt").write_text("Mine.")
    (folder / "README.md").write_text((folder / "README.md").read_text() + "\nMy own words.\n")
    for file in folder.glob("*.*"):
        file.chmod(0o600)

    new = tiny.inspector(text=True)
    new.save_pretrained(folder)
    new.save_pretrained(workplace / "fresh")
    assert {file.name for file in folder.iterdir()} == {"notes.txt", *map(str, contents(workplace / "fresh"))}
    assert {file.stat().st_mode & 0o777 for file in folder.iterdir()} == {0o600}
    assert (folder / "README.md").read_text().endswith("My own words.\n")


def test_saving_a_probe_where_it_came_from_keeps_its_labels(workplace):
    before = contents(workplace / "probe")
    load("probe").save_pretrained("probe")
    assert contents(workplace / "probe") == before


@pytest.mark.parametrize("overwrite", [True, False])
def test_runs_that_save_at_once_leave_one_whole_probe(tmp_path, overwrite):
    probes = [
        tiny.inspector(text=True, embedding_size=size, prompt={"system": f"{size}"}) for size in (2, 3, 4)
    ]

    def save(probe):
        try:
            save_probe(probe, tmp_path, [{"size": probe.config.embedding_size}], overwrite)
        except OverwriteError:
            return False
        return True

    with ThreadPoolExecutor(3) as pool:
        assert sum(pool.map(save, probes)) == (3 if overwrite else 1)
    size = load(tmp_path, probes[0].language_model).config.embedding_size
    assert (tmp_path / "graded_answers.jsonl").read_text() == f'{{"size": {size}}}\n'
    assert not list(tmp_path.glob(".*"))
