"""No output replaces an input, and a probe that is overwritten is replaced whole."""

import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from peft import LoraConfig, get_peft_model

from i2_hf import InternalInspectorForCausalLM, collect_states, evaluate_probe
from i2_hf.cli import measure
from i2_hf.errors import OverwriteError
from i2_hf.methods import create_method, load_method
from i2_hf.runtime.files import replacing
from i2_hf.sharing.saving import save_probe
from tests import tiny

load = InternalInspectorForCausalLM.from_pretrained


def contents(folder):
    return {file.relative_to(folder): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


@pytest.fixture
def workplace(base_folder, probe_folder, jsonl, tmp_path, monkeypatch):
    """A folder with a model, a probe for it and data, and other names for them."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(sys, "path", [*sys.path, str(tmp_path)])
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    sys.modules.pop("my_grader", None)
    (tmp_path / "my_grader.py").write_text("def grade(answer, references): return True")
    probe = load(probe_folder)
    probe.config.base_model_name_or_path = str(shutil.copytree(base_folder, tmp_path / "model"))
    save_probe(probe, tmp_path / "probe", tiny.questions())
    (tmp_path / "data").mkdir()
    (tmp_path / "hard.jsonl").hardlink_to(jsonl(tiny.questions(100, start=5000), "data/rows.jsonl"))
    (tmp_path / "soft.jsonl").symlink_to("data/rows.jsonl")
    (tmp_path / "link").symlink_to("model")
    (tmp_path / "weights.html").hardlink_to("model/model.safetensors")
    (tmp_path / "mixed").mkdir()
    shutil.copy("data/rows.jsonl", "mixed/test.jsonl")
    (tmp_path / "mixed/config.json").write_text('{"note": "no model"}')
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
        "evaluate --probe probe --data data --report weights.html",
        "evaluate --probe probe --data data --grader my_grader:grade --report my_grader.py",
        "fit --model model --data data --examples probe/graded_answers.jsonl --out probe",
        "score --probe probe --data mixed --out mixed/test.jsonl",
    ],
)
def test_no_command_replaces_one_of_its_inputs(cli, workplace, command):
    before = contents(workplace)
    *arguments, output = command.split()
    for start in ("", "missing/../", "~/"):
        assert "would replace the input" in cli(*arguments, start + output, "--overwrite", status=1).err
    assert contents(workplace) == before
    assert not (workplace / "missing").exists()


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("serve --probe probe --port 0 --log missing/../link/config.json", "would replace the input"),
        ("serve --probe probe --port 0 --log indented.json", "not a log"),
        ("evaluate --probe probe --data data --report model/adapter_config.json", "language model"),
        ("evaluate --probe probe --data data --cache-dir link", "language model"),
        ("evaluate --probe probe --data data --cache-dir soft.jsonl", "not a folder"),
        ("score --probe probe --data data --out missing/../earlier.jsonl", "exists already"),
        ("calibrate --probe probe --data data --out missing/../notes", "exists already"),
    ],
)
def test_no_other_output_changes_what_is_there(cli, workplace, command, words):
    Path("indented.json").write_text('{\n  "mine": true\n}')
    Path("earlier.jsonl").write_text("earlier")
    Path("notes").mkdir()
    Path("notes/README.md").write_text("Mine.")
    before = contents(workplace)
    assert words in cli(*command.split(), status=1).err
    assert contents(workplace) == before


@pytest.mark.parametrize("name", ["missing/../model", "~/model", "link"])
def test_python_refuses_as_the_commands_do(workplace, states, name):
    probe, before = load("probe"), contents(workplace)
    for write in (
        lambda: probe.save_pretrained(name),
        lambda: create_method("raw-probability", probe).save(name),
        lambda: tiny.trainer(probe, states, name),
        lambda: collect_states(probe, "data", cache_dir=name),
        lambda: evaluate_probe(probe, "data", report=f"{name}/config.json"),
        lambda: evaluate_probe(probe, "data", report=f"{name}/../soft.jsonl"),
        lambda: evaluate_probe(probe, "data", grader="my_grader:grade", report=f"{name}/../my_grader.py"),
    ):
        with pytest.raises(OverwriteError):
            write()
    assert contents(workplace) == before


def test_the_trainer_keeps_out_of_a_language_models_checkpoints(trained, states, base_folder, tmp_path):
    shutil.copytree(base_folder, tmp_path / "checkpoint-1")
    with pytest.raises(OverwriteError, match="checkpoint-1 holds a language model"):
        tiny.trainer(trained, states, tmp_path)


def test_a_tilde_is_the_home_folder(cli, workplace):
    probe = load("~/probe")
    probe.save_pretrained("~/copy")
    create_method("raw-probability", probe).save("~/method")
    assert load_method("~/method", probe).name == "raw-probability"
    cli("score", "--probe", "~/copy", "--data", "~/data", "--limit", 3, "--out", "~/scored.csv")
    assert Path("scored.csv").exists()
    assert not Path("~").exists()


@pytest.mark.parametrize("flags", [[], ["--overwrite"]])
def test_the_second_run_with_one_output_is_refused(cli, workplace, monkeypatch, flags):
    score, write_rows = ["score", "--probe", "probe", "--data", "data", *flags, "--limit"], measure.write_rows

    def after_another_run(*arguments):
        assert "Another run is writing" in cli(*score, 2, "--out", "data/../out.jsonl", status=1).err
        write_rows(*arguments)

    monkeypatch.setattr(measure, "write_rows", after_another_run)
    cli(*score, 3, "--out", "out.jsonl")
    assert len(Path("out.jsonl").read_text().splitlines()) == 3
    assert not list(workplace.glob(".*"))


@pytest.mark.parametrize(
    ("renames", "cache"), [(0, "out"), (0, "out/deep/cache"), (1, "cache"), (6, "cache")]
)
def test_a_fit_that_was_killed_while_it_saved_resumes(cli, workplace, monkeypatch, renames, cache):
    fit = ["fit", "--model", "model", "--data", "data", "--max-new-tokens", 6, "--cache-dir", cache]
    rename, renamed = Path.replace, []

    def rename_and_copy(partial, path):
        """The copy is what a kill at that moment leaves behind."""
        if path.parent.name == "out":
            if len(renamed) == renames:
                shutil.copytree("out", "killed")
            renamed.append(path)
        return rename(partial, path)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", rename_and_copy)
        cli(*fit, "--out", "out")
    whole = contents(Path("out")).keys()
    shutil.rmtree("out")
    assert list(Path("killed").rename("out").glob(".*.partial"))
    cli(*fit, "--out", "out")
    assert contents(Path("out")).keys() == whole
    assert "exists already" in cli(*fit, "--out", "out", status=1).err


def test_cleaning_up_spares_the_file_that_another_run_is_writing(tmp_path):
    (tmp_path / ".mine.partial").touch()
    with replacing(tmp_path / "slow") as slow:
        slow.write_text("whole")
        with replacing(tmp_path / "quick"):
            pass
    assert contents(tmp_path) == {Path("slow"): b"whole", Path("quick"): b"", Path(".mine.partial"): b""}


def test_graded_answers_that_trained_the_new_probe_stay(workplace):
    probe, before = load("probe"), Path("probe/graded_answers.jsonl").read_bytes()
    probe.config.training = probe.config.training | {"data": ["graded_answers.jsonl"]}
    probe.save_pretrained("probe")
    assert Path("probe/graded_answers.jsonl").read_bytes() == before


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


def test_a_link_to_a_models_file_is_replaced_and_not_followed(trained, states, workplace):
    Path("model/README.md").write_text("The model's card.")
    Path("probe/README.md").unlink()
    Path("probe/README.md").hardlink_to("model/README.md")
    Path("model/templates").mkdir()
    Path("model/templates/tool_use.jinja").write_text("tools")
    Path("probe/additional_chat_templates").symlink_to("../model/templates")
    before = contents(workplace / "model")
    (workplace / "probe/tokenizer_config.json").unlink()
    (workplace / "probe/tokenizer_config.json").symlink_to("../model/tokenizer_config.json")
    tiny.trainer(trained, states, "probe").create_model_card()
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
