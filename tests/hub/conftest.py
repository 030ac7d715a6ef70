import os
import subprocess
import sys
import threading
from functools import partial

import pytest

from tests.hub.stand_in import TOKEN, Hub


@pytest.fixture(scope="module")
def hub():
    with Hub() as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def user(hub, tmp_path_factory):
    """Makes a user with an empty folder and cache. The client reads its settings once, at import."""

    def python(folder, settings, *arguments, status=0, **extra):
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
        done = subprocess.run(
            [sys.executable, *map(str, arguments)],
            cwd=folder,
            env=inherited | settings | extra,
            capture_output=True,
            text=True,
        )
        assert done.returncode == status, done.stderr
        return done

    def new_user(signed_in=False):
        settings = {
            "HF_ENDPOINT": hub.url,
            "HF_HOME": str(tmp_path_factory.mktemp("home")),
            "HF_HUB_DISABLE_XET": "1",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "HF_UPDATE_DOWNLOAD_COUNTS": "0",
            "NO_PROXY": "127.0.0.1",
        }
        token = {"HF_TOKEN": TOKEN} if signed_in else {}
        return partial(python, tmp_path_factory.mktemp("work"), settings | token)

    return new_user
