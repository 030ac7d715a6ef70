"""Real processes on the CPU, over loopback. Most are forked from one that has done the slow imports."""

import json
import multiprocessing
import os
import signal
import socket
import subprocess
import sys
from contextlib import redirect_stdout
from types import SimpleNamespace

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file

from i2_hf.backends import batched
from i2_hf.cli import main
from i2_hf.collection.cache import StateCache
from tests import tiny

ON_LOOPBACK = {"GLOO_SOCKET_IFNAME": socket.if_indextoname(1), "CUDA_VISIBLE_DEVICES": ""}


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def die_after_one_batch():
    batched.MAX_ROWS, save = 16, StateCache.add_answers

    def save_then_die(self, answers):
        save(self, answers)
        os.kill(os.getpid(), signal.SIGKILL)

    StateCache.add_answers = save_then_die


def work(command, environment, printed, dies):
    os.environ.update(environment)
    if dies:
        die_after_one_batch()
    with printed.open("w") as file, redirect_stdout(file):
        main(command)


@pytest.fixture
def launch(tmp_path):
    """Runs each command as one process of a group, with the environment that a launcher would give it."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["i2_hf.training.fitting", "i2_hf.evaluation.scoring"])

    def run(*commands, separate_nodes=False, dying=None):
        shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port(), "WORLD_SIZE": len(commands)}
        shared |= ON_LOOPBACK | {"LOCAL_WORLD_SIZE": 1 if separate_nodes else len(commands)}
        workers, files = [], [tmp_path / f"printed{rank}" for rank in range(len(commands))]
        for rank, command in enumerate(commands):
            own = shared | {"RANK": rank, "LOCAL_RANK": 0 if separate_nodes else rank}
            arguments = (
                list(map(str, command)),
                {k: str(v) for k, v in own.items()},
                files[rank],
                rank == dying,
            )
            workers.append(context.Process(target=work, args=arguments, daemon=True))
            workers[-1].start()
        for worker in workers:
            worker.join(300)
        return SimpleNamespace(
            statuses=[w.exitcode for w in workers], out=[file.read_text() for file in files]
        )

    return run


def shards(cache):
    """The keys of each shard of states, by its name."""
    files = {file.name: safe_open(file, "pt") for file in cache.rglob("*.safetensors")}
    return {name: json.loads(file.metadata()["i2_hf"])["keys"] for name, file in files.items()}


def assert_same_rows(shared, alone):
    rows = [list(map(json.loads, file.read_text().splitlines())) for file in (shared, alone)]
    for found, expected in zip(*rows, strict=True):
        sentences = [pytest.approx(one, abs=1e-4) for one in expected.pop("sentences", ())]
        assert found.pop("sentences", []) == sentences
        assert found.pop("confidence") == pytest.approx(expected.pop("confidence"), abs=1e-4)
        assert found.pop("logprob", 0) == pytest.approx(expected.pop("logprob", 0), abs=1e-3)
        assert found == expected


@pytest.mark.parametrize("long_answers", [False, True])
def test_two_nodes_without_a_common_disk_fit_the_probe_of_one_process(
    cli, launch, base_folder, jsonl, tmp_path, long_answers
):
    sampled = [
        "--data",
        jsonl(tiny.questions(120)),
        "--max-new-tokens",
        6,
        "--temperature",
        1,
        "--samples",
        2,
    ]
    data = ["--data", jsonl(tiny.rag_rows(80), "rag.jsonl")] if long_answers else sampled
    fit = ["fit", "--model", base_folder, *data]
    alone = cli(*fit, "--out", tmp_path / "alone")
    nodes = ([*fit, "--out", tmp_path / f"probe{n}", "--cache-dir", tmp_path / f"cache{n}"] for n in range(2))
    done = launch(*nodes, separate_nodes=True)
    assert (done.statuses, done.out) == ([0, 0], [alone.out, ""])
    assert not (tmp_path / "probe1").exists()
    assert shards(tmp_path / "cache0") == shards(tmp_path / "cache1")

    ours, theirs = (load_file(tmp_path / name / "model.safetensors") for name in ("probe0", "alone"))
    trained = [name for name in ours if "encoder" in name or "head" in name]
    torch.testing.assert_close([ours[n] for n in trained], [theirs[n] for n in trained], atol=1e-3, rtol=0)


def test_a_killed_run_resumes_with_more_processes_and_gives_the_scores_of_one(
    cli, launch, probe_folder, jsonl, tmp_path
):
    rows, cache = tiny.questions(100, start=5000), tmp_path / "cache"
    given = ["--probe", probe_folder, "--data", jsonl([*rows, rows[0]])]
    score = ["score", *given, "--cache-dir", cache, "--out", tmp_path / "shared.jsonl"]
    assert all(launch(score, score, dying=1).statuses)
    before = shards(cache)
    assert sorted(map(len, before.values())) == [16, 50]
    assert not (tmp_path / "shared.jsonl").exists()

    assert launch(score, score, score).statuses == [0, 0, 0]
    cli("score", *given, "--out", tmp_path / "alone.jsonl")
    assert_same_rows(tmp_path / "shared.jsonl", tmp_path / "alone.jsonl")
    assert (len(shards(cache)), sum(map(len, shards(cache).values()))) == (len(before) + 3, 100)


@pytest.mark.filterwarnings("ignore::i2_hf.errors.DriftWarning")
def test_two_processes_pick_the_best_of_several_answers_as_one_does(
    cli, launch, probe_folder, jsonl, tmp_path
):
    given = [
        "score",
        "--probe",
        probe_folder,
        "--data",
        jsonl(tiny.questions(100, start=5000)[:20]),
        "--samples",
        2,
    ]
    score = [*given, "--cache-dir", tmp_path / "cache", "--out", tmp_path / "shared.jsonl"]
    assert launch(score, score).statuses == [0, 0]
    cli(*given, "--out", tmp_path / "alone.jsonl")
    assert_same_rows(tmp_path / "shared.jsonl", tmp_path / "alone.jsonl")


def test_accelerate_launch_scores_sentences_as_one_process_does(cli, sentence_probe_folder, jsonl, tmp_path):
    score = ["score", "--probe", sentence_probe_folder, "--data", jsonl(tiny.rag_rows(12, start=500))]
    # On a CPU too, `--multi_gpu` is what makes accelerate start several processes.
    launcher = [sys.executable, "-m", "accelerate.commands.launch", "--multi_gpu", "--num_processes", 2]
    launcher += ["--main_process_ip", "127.0.0.1", "--main_process_port", free_port(), "-m", "i2_hf"]
    command = [*launcher, *score, "--cache-dir", tmp_path / "cache", "--out", tmp_path / "shared.jsonl"]
    subprocess.run(list(map(str, command)), env=os.environ | ON_LOOPBACK, check=True, timeout=300)
    cli(*score, "--out", tmp_path / "alone.jsonl")
    assert_same_rows(tmp_path / "shared.jsonl", tmp_path / "alone.jsonl")
    assert len(shards(tmp_path / "cache")) == 2
