"""Keys, limits, hanging up, metrics, the log, and the command."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from i2_hf import InternalInspectorForCausalLM
from i2_hf.data.loading import FOR_TESTING, load_data
from i2_hf.serving import app, server
from i2_hf.serving.settings import GateSettings, UpstreamSettings
from i2_hf.serving.turn_log import TurnLog
from tests import tiny
from tests.serving.harness import CHAT, Client, body, paused, serving, wait_until, writing
from tests.serving.stand_in import standing_in


def open_request(client, content, length=None):
    connection = socket.create_connection((client.base_url.host, client.base_url.port), timeout=30)
    head = f"POST {CHAT} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
    connection.sendall(f"{head}Content-Length: {length or len(content)}\r\n\r\n{content}".encode())
    return connection


def test_a_key_guards_all_but_the_health_check_and_the_page(trained):
    with serving(trained, key="sesame", max_context=512) as client:
        paths = ("/health", "/v1/models", "/metrics")
        for header in ("", "Bearer", "Bearer sesam", "Basic sesame", "Bearer sésame".encode()):
            client.headers["authorization"] = header if isinstance(header, str) else header.decode()
            assert [client.get(path).status_code for path in paths] == [200, 401, 401]
            assert client.chat().json()["error"]["code"] == "invalid_api_key"
        client.headers["authorization"] = "Bearer sesame"
        assert client.chat().is_success and all(client.get(path).is_success for path in paths)


def test_without_a_key_other_sites_cannot_call(client):
    def status(**headers):
        return client.post(CHAT, json=body(), headers=headers).status_code

    assert [status(origin=client.url), status(host="localhost:1")] == [200, 200]
    assert [status(origin="http://other.test"), status(host="other.test")] == [403, 403]


def test_a_large_or_stalled_body_is_refused(trained):
    with serving(trained, max_context=512, max_body_bytes=200, body_seconds=0.5) as client:
        assert client.post(CHAT, content=iter([b" " * 150] * 2)).status_code == 413
        for length, status in ((10**9, b"413"), (100, b"408")):
            with open_request(client, "{", length) as connection:
                assert connection.recv(100).split()[1] == status
        assert client.chat().is_success


@pytest.mark.parametrize("stream", [False, True])
def test_a_full_queue_refuses_until_a_caller_hangs_up(probe_folder, stream):
    model = writing(probe_folder, "cdef")
    with serving(model, max_context=512, max_queue=1) as client:
        passes = tiny.count_passes(model)
        with paused(model) as begun:
            with open_request(client, json.dumps(body(stream=stream, n=2, max_tokens=400))):
                wait_until(lambda: begun)
                refused = client.chat()
                assert (refused.status_code, refused.headers["retry-after"]) == (429, "1")
                assert client.metric("i2_hf_queue_length") == 1
            wait_until(lambda: client.metric("i2_hf_queue_length") == 0)
            wait_until(lambda: client.metric("i2_hf_pending_answers") == 0)
        assert client.chat(max_tokens=3).is_success
        assert [ids.numel() for ids in passes[2:]] == [1, 1, 1]
        assert client.metric("i2_hf_request_latency_seconds_count", status="499") == 1


def test_a_caller_who_stops_reading_is_dropped(trained, monkeypatch):
    monkeypatch.setattr(server, "_UNREAD_SECONDS", 0.2)
    with standing_in() as upstream, serving(trained, upstream=UpstreamSettings(upstream.url)) as client:
        upstream.stream(*[b": " + b"x" * 2**14 + b"\n\n"] * 2**11)
        with open_request(client, json.dumps(body(stream=True))):
            wait_until(lambda: client.metric("i2_hf_request_latency_seconds_count", status="499") == 1)
            assert client.metric("i2_hf_queue_length") == 0


def test_metrics_count_the_answers(trained):
    with serving(trained, max_context=512) as client:
        choices = [client.choice(question) for question in (tiny.question(1), "~" * 300)]
        assert client.metric("i2_hf_confidence_sum") == pytest.approx(sum(c["confidence"] for c in choices))
        assert client.metric("i2_hf_unfamiliar_share") == 0.5
        wait_until(
            lambda: client.metric("i2_hf_request_latency_seconds_count", route=CHAT, status="200") == 2
        )


@pytest.mark.filterwarnings("ignore::i2_hf.errors.InspectorWarning")
def test_a_probe_is_calibrated_on_its_own_log_after_a_crash(trained, probe_folder, tmp_path, cli):
    path = tmp_path / "turns.jsonl"
    path.write_text('{"i2_hf')
    with serving(trained, max_context=512, log=TurnLog(path)) as client, ThreadPoolExecutor(8) as pool:

        def turn(row):
            completion = client.chat(row["question"]).json()
            correct = completion["choices"][0]["message"]["content"] == row["answer"]
            client.post("/v1/feedback", json={"id": completion["id"], "correct": correct}).raise_for_status()

        list(pool.map(turn, tiny.questions(40, start=1000)))
        client.chunks("Nobody marks this one.")
        assert client.post("/v1/feedback", json={"id": "typo", "correct": True}).status_code == 404
    assert len(path.read_text().splitlines()) == 1 + 2 * 40 + 1
    TurnLog(path)
    cli("calibrate", "--probe", probe_folder, "--data", path, "--out", tmp_path / "new")
    calibrated = InternalInspectorForCausalLM.from_pretrained(tmp_path / "new")
    assert calibrated.config.calibration != trained.config.calibration


def test_a_log_can_be_rotated_and_its_failure_costs_no_answer(trained, tmp_path):
    path = tmp_path / "turns.jsonl"
    with serving(trained, max_context=512, log=TurnLog(path)) as client:
        path.unlink()
        name = client.chat(context="A passage.").json()["id"]
        assert json.loads(path.read_text())["context"] == ["A passage."]
        assert path.stat().st_mode & 0o077 == 0
        path.unlink()
        path.mkdir()
        assert client.chat().is_success
        assert client.post("/v1/feedback", json={"id": name, "correct": True}).status_code == 500


def test_a_mark_can_be_taken_back(trained, tmp_path):
    log = TurnLog(tmp_path / "turns.jsonl")
    with serving(trained, max_context=512, log=log) as client:
        assert client.get("/v1/about").json() == {"targets": ["truth"], "log": True, "gate": None}
        first, second = (client.chat(question).json()["id"] for question in ("Who?", "Why?"))
        for name, correct in ((first, False), (second, False), (first, None)):
            client.post("/v1/feedback", json={"id": name, "correct": correct}).raise_for_status()
        assert client.post("/v1/feedback", json={"id": second}).status_code == 400
    assert [example.mark for example in load_data(log.path, FOR_TESTING).examples] == [None, False]


def test_feedback_needs_a_log(client):
    reply = client.post("/v1/feedback", json={"id": client.chat().json()["id"], "correct": True})
    assert reply.status_code == 409 and "--log" in reply.json()["error"]["message"]


def test_mistakes_show_before_the_model_loads(cli, tmp_path, monkeypatch):
    def error(*options):
        return cli("serve", "--probe", tmp_path / "absent", "--port", 0, *options, status=1).err

    (tmp_path / "data.csv").write_text("question,answer\n")
    assert "not a log" in error("--log", tmp_path / "data.csv")
    assert "Cannot write the log" in error("--log", tmp_path / "absent" / "log.jsonl")
    assert "--upstream takes an address" in error("--upstream", "localhost:8080")
    assert "--forward-key goes with" in error("--forward-key")
    assert "--gate-message goes with" in error("--gate", "omit", "--gate-message", "No.")
    assert "--cache-tokens must" in error("--cache-tokens", 10)
    with server.bind("127.0.0.1", 0) as taken:
        taken.listen()
        assert "another --host or --port" in error("--port", taken.getsockname()[1])
    monkeypatch.setenv("I2_HF_API_KEY", " ")
    assert "is set, but empty" in error()
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    assert "extra `serve`" in error()


def test_the_gates_options_reach_the_server(cli, probe_folder, monkeypatch):
    gates = []
    monkeypatch.setattr(app, "create_app", lambda _, settings, __: gates.append(settings.gate))
    monkeypatch.setattr(server, "run", lambda *_: None)
    for options in ((), ("--gate", "retry", "--gate-retries", 5, "--gate-message", "No.")):
        cli("serve", "--probe", probe_folder, "--port", 0, *options)
    assert gates == [None, GateSettings("retry", "No.", 5)]


def test_the_command_serves_other_weights_and_finishes_what_is_in_flight(probe_folder, tmp_path):
    other = writing(probe_folder, "XYZ").language_model
    other.save_pretrained(tmp_path)
    command = [sys.executable, "-m", "i2_hf", "serve", "--probe", probe_folder, "--model", tmp_path]
    environment = os.environ | {"I2_HF_API_KEY": "sesame"}
    options = {"stderr": subprocess.PIPE, "text": True, "env": environment, "cwd": tiny.PROJECT}
    with subprocess.Popen([*command, "--port", "0"], **options) as process:
        try:
            url = next(filter(None, (re.search(r"http://127\.0\.0\.1:\d+", line) for line in process.stderr)))
            with Client(url[0]) as client:
                assert client.chat().status_code == 401
                client.headers["authorization"] = "Bearer sesame"
                with client.stream("POST", CHAT, json=body(stream=True, max_tokens=200)) as reply:
                    process.send_signal(signal.SIGTERM)
                    *events, last, done = filter(None, reply.iter_lines())
                assert re.search('"content": "[XYZ]"', events[1])
                assert '"confidence"' in last and done == "data: [DONE]"
                assert process.wait(60) == 0
                with pytest.raises(httpx.TransportError):
                    client.chat()
        finally:
            process.kill()
