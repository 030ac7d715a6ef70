import threading
from contextlib import contextmanager

import pytest
from huggingface_hub import constants, set_client_factory
from huggingface_hub.utils._http import default_client_factory

from tests.hub.stand_in import TOKEN, Hub


@pytest.fixture(scope="module")
def hub():
    """Every request of this process's Hub client goes to it, whatever host that names."""

    def to_stand_in(request):
        request.extensions["asked"] = request.url
        request.url = request.url.copy_with(scheme="http", host="127.0.0.1", port=server.server_port)

    def as_asked(response):
        """The client would take another host for a redirect, and keep its token back."""
        response.request.url = response.request.extensions["asked"]

    def new_client():
        client = default_client_factory()
        client.event_hooks["request"].append(to_stand_in)
        client.event_hooks["response"].append(as_asked)
        return client

    with Hub() as server, pytest.MonkeyPatch.context() as patch:
        patch.setenv("NO_PROXY", "127.0.0.1")
        threading.Thread(target=server.serve_forever, daemon=True).start()
        set_client_factory(new_client)
        yield server
        set_client_factory(default_client_factory)
        server.shutdown()


@pytest.fixture(scope="module")
def new_user(hub, tmp_path_factory):
    """Inside it, we are someone with an empty folder and cache."""

    @contextmanager
    def become(signed_in=False):
        home = tmp_path_factory.mktemp("home")
        settings = {"HF_HUB_CACHE": str(home / "hub"), "HF_TOKEN_PATH": str(home / "token")}
        settings |= {"HF_HUB_OFFLINE": False, "HF_HUB_DISABLE_XET": True, "HF_HUB_DISABLE_TELEMETRY": True}
        with pytest.MonkeyPatch.context() as patch:
            for name, value in settings.items():
                patch.setattr(constants, name, value)
            patch.setattr("datasets.config.HF_DATASETS_CACHE", home / "datasets")
            patch.setattr("datasets.config.DOWNLOADED_DATASETS_PATH", home / "downloads")
            patch.setattr("datasets.config.HF_UPDATE_DOWNLOAD_COUNTS", False)
            patch.setenv("HF_TOKEN", TOKEN if signed_in else "")
            patch.chdir(tmp_path_factory.mktemp("work"))
            yield

    return become


@pytest.fixture
def reader(new_user):
    with new_user():
        yield


@pytest.fixture
def author(new_user):
    with new_user(signed_in=True):
        yield
