"""The settings of a small engine."""

import json

import openai

SMALL = {
    "block_size": 32,
    "max_num_seqs": 8,
    "max_num_batched_tokens": 64,  # Every prompt is longer, and so is fed in chunks.
    "kv_cache_memory_bytes": 2**22,
    "gpu_memory_utilization": 0.1,
    "kernel_config": {"enable_jit_warmup": False},
}


def flags(**settings):
    listed = []
    for name, value in (SMALL | settings).items():
        listed.append(f"--{name.replace('_', '-')}")
        if value is not True:
            listed.append(value if isinstance(value, str) else json.dumps(value))
    return listed


def openai_client(url):
    return openai.OpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0)
