"""`serve` lets other machines in only with a key, or when told to. No real socket is opened here."""

from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from i2_hf.serving import server


@pytest.fixture
def serve(cli, monkeypatch, tmp_path):
    """Its probe is missing, so a run that passes the guard ends there."""
    monkeypatch.delenv("I2_HF_API_KEY", raising=False)
    monkeypatch.setattr(
        server, "bind", lambda *address: nullcontext(SimpleNamespace(getsockname=lambda: address))
    )
    return lambda *options: cli("serve", "--probe", tmp_path / "absent", *options, status=1).err


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "192.0.2.1"])
def test_a_public_address_needs_a_key_or_the_flag(serve, monkeypatch, tmp_path, host):
    assert "--no-key" in serve("--host", host, "--log", tmp_path / "log.jsonl")
    assert not (tmp_path / "log.jsonl").exists()
    assert "No such probe" in serve("--host", host, "--no-key")
    monkeypatch.setenv("I2_HF_API_KEY", "a-key")
    assert "No such probe" in serve("--host", host)


def test_loopback_needs_neither(serve):
    assert "No such probe" in serve("--evidence", "system")
