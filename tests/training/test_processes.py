"""Real processes under `accelerate launch`, on the CPU and over loopback."""

import json
import os
import socket
import subprocess
import sys

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file

from tests import tiny

DYING_WORKER = """
import os, signal
from i2_hf.capture import batching
from i2_hf.cli import main
from i2_hf.training.cache import StateCache

batching.MAX_ROWS, save = 16, StateCache.add_answers

def save_then_die(self, answers):
    save(self, answers)
    if os.environ["RANK"] == "1":
        os.kill(os.getpid(), signal.SIGKILL)

StateCache.add_answers = save_then_die
main()
"""


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def launch(count, *command, port=None, options=()):
    # On a CPU too, `--multi_gpu` is what makes accelerate start several processes.
    launcher = [sys.executable, "-m", "accelerate.commands.launch", "--multi_gpu", "--num_processes", count]
    launcher += ["--main_process_ip", "127.0.0.1", "--main_process_port", port or free_port(), *options]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    environment = os.environ | {"GLOO_SOCKET_IFNAME": socket.if_indextoname(1), "CUDA_VISIBLE_DEVICES": ""}
    return subprocess.Popen(list(map(str, [*launcher, *command])), env=environment, **pipes)


def finish(process, fails=False):
    out, err = process.communicate(timeout=300)
    assert bool(process.returncode) == fails, err
    return out, err


def shards(cache):
    """The keys of each shard of states, by its name."""
    files = {file.name: safe_open(file, "pt") for file in cache.rglob("*.safetensors")}
    return {name: json.loads(file.metadata()["i2_hf"])["keys"] for name, file in files.items()}


def test_two_nodes_without_a_common_disk_fit_the_probe_of_one_process(cli, base_folder, jsonl, tmp_path):
    fit = ["fit", "--model", base_folder, "--data", jsonl(tiny.questions()), "--max-new-tokens", 6]
    alone = cli(*fit, "--out", tmp_path / "alone")
    assert "240 rows need 553.0 kB of disk" in alone.err
    port = free_port()
    nodes = [
        launch(
            2,
            *["-m", "i2_hf", *fit, "--out", tmp_path / f"probe{n}", "--cache-dir", tmp_path / f"cache{n}"],
            port=port,
            options=["--num_machines", 2, "--machine_rank", n, "--same_network"],
        )
        for n in range(2)
    ]
    assert [finish(node)[0] for node in nodes] == [alone.out, ""]
    assert not (tmp_path / "probe1").exists()
    assert shards(tmp_path / "cache0") == shards(tmp_path / "cache1")
    assert sorted(map(len, shards(tmp_path / "cache0").values())) == [120, 120]

    ours, theirs = (load_file(tmp_path / name / "model.safetensors") for name in ("probe0", "alone"))
    trained = [name for name in ours if "encoder" in name or "head" in name]
    torch.testing.assert_close([ours[n] for n in trained], [theirs[n] for n in trained], atol=1e-4, rtol=0)


def test_a_killed_run_resumes_with_more_processes_and_gives_the_scores_of_one(
    cli, probe_folder, jsonl, tmp_path
):
    rows, cache, script = tiny.questions(200, start=5000), tmp_path / "cache", tmp_path / "dying.py"
    script.write_text(DYING_WORKER)
    given = ["--probe", probe_folder, "--data", jsonl([*rows, rows[0]])]
    score = ["score", *given, "--cache-dir", cache, "--out", tmp_path / "shared.jsonl"]
    finish(launch(2, script, *score), fails=True)
    before = shards(cache)
    assert 16 <= sum(map(len, before.values())) <= 116 and not (tmp_path / "shared.jsonl").exists()

    finish(launch(3, "-m", "i2_hf", *score))
    cli("score", *given, "--out", tmp_path / "alone.jsonl")
    shared, alone = (
        list(map(json.loads, (tmp_path / name).read_text().splitlines()))
        for name in ("shared.jsonl", "alone.jsonl")
    )
    assert shared == [pytest.approx(row, abs=1e-4) for row in alone]
    assert len(shards(cache)) == len(before) + 3
    # The surviving worker may be stopped between a batch's states and its answers.
    assert 200 <= sum(map(len, shards(cache).values())) <= 216

    out, _ = finish(launch(2, "-m", "i2_hf", "evaluate", *given, "--json", "--cache-dir", tmp_path / "other"))
    expected = json.loads(cli("evaluate", *given, "--json").out)
    assert [json.loads(out)[name] for name in ("n", "brier")] == pytest.approx(
        [201, expected["brier"]], abs=1e-5
    )
