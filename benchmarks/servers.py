"""Start a server program on loopback."""

import socket
import subprocess
import time
from contextlib import suppress

import httpx


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


def wait_until_healthy(process: subprocess.Popen, name: str, url: str, seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while not _is_healthy(url):
        if process.poll() is not None or time.monotonic() > deadline:
            raise RuntimeError(f"{name} did not start.")
        time.sleep(0.1)


def _is_healthy(url: str) -> bool:
    with suppress(httpx.TransportError):
        return httpx.get(f"{url}/health", trust_env=False, verify=False).is_success
    return False
