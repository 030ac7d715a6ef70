"""The real vLLM, on a CPU. `make test-vllm` installs it, with the kernels of `stand_in`."""

import os

import pytest

from tests import tiny
from tests.serving.vllm_stand_in import save_sentence_probe

os.environ.update(
    VLLM_TARGET_DEVICE="cpu",
    CUDA_VISIBLE_DEVICES="",
    TRITON_INTERPRET="1",
    VLLM_PLUGINS="kernel_stand_in,i2_hf",
    VLLM_CPU_OMP_THREADS_BIND="nobind",
    VLLM_NO_USAGE_STATS="1",
    VLLM_HOST_IP="127.0.0.1",
    GLOO_SOCKET_IFNAME="lo",
)


@pytest.fixture(scope="session", autouse=True)
def own_compile_cache(tmp_path_factory):
    os.environ["VLLM_CACHE_ROOT"] = str(tmp_path_factory.mktemp("vllm-cache"))


@pytest.fixture(scope="session")
def long_probe(tmp_path_factory, own_cache):
    return save_sentence_probe(tmp_path_factory.mktemp("long"), tiny.language_model())
