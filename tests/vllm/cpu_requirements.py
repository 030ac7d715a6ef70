"""Print what the tests need: vLLM's requirements without those for a GPU, and our pins where it allows."""

import re
from importlib.metadata import requires
from pathlib import Path

LEFT_OUT = re.compile(
    r"torch|nvidia|nvtx|pynv|flashinfer|tilelang|quack|humming|tokenspeed|fastsafetensors|instanttensor"
    r"|xgrammar|compressed-tensors|apache-tvm-ffi",
    re.IGNORECASE,
)
PINNED = ("torch==", "transformers==", "openai==", "pytest==", "hypothesis==")

for requirement in requires("vllm"):
    if "extra ==" not in requirement and not LEFT_OUT.match(requirement):
        print(requirement)
for pin in (Path(__file__).parents[2] / "constraints.txt").read_text().splitlines():
    if pin.startswith(PINNED):
        print(pin)
print("loguru")  # for compressed-tensors
