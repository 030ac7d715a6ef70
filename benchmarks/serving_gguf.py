"""Write a Llama model with a byte-level tokenizer, such as SmolLM2, as a GGUF file for `llama-server`.

python -m benchmarks.serving_gguf HuggingFaceTB/SmolLM2-135M-Instruct model.gguf --kind Q4_0
"""

import json
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import gguf
import typer
from transformers import AutoModelForCausalLM, AutoTokenizer

from benchmarks.servers import free_port, wait_until_healthy


def write_gguf(name: str, path: Path, kind: Literal["F32", "F16", "Q8_0", "Q4_0"] = "F32") -> None:
    model = AutoModelForCausalLM.from_pretrained(name, dtype="float32")
    config, writer = model.config, gguf.GGUFWriter(path, "llama")
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    _add_tokenizer(writer, AutoTokenizer.from_pretrained(name), config.vocab_size)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for own_name, parameter in model.named_parameters():
        weight = parameter.detach().numpy()
        if "q_proj" in own_name or "k_proj" in own_name:  # llama.cpp rotates neighbours, not halves.
            halves = weight.reshape(-1, 2, config.head_dim // 2, weight.shape[1])
            weight = halves.swapaxes(1, 2).reshape(weight.shape)
        # As `llama-quantize` does, keep the norms whole and the output layer at eight bits.
        outer = kind == "Q4_0" and ".layers." not in own_name
        stored = gguf.GGMLQuantizationType["F32" if weight.ndim == 1 else "Q8_0" if outer else kind]
        writer.add_tensor(
            names.get_name(own_name, [".weight"]), gguf.quantize(weight, stored), raw_dtype=stored
        )
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _add_tokenizer(writer: gguf.GGUFWriter, tokenizer: Any, size: int) -> None:
    tokens = [text or f"<unused{n}>" for n, text in enumerate(tokenizer.convert_ids_to_tokens(range(size)))]
    merges = json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]
    added = tokenizer.added_tokens_decoder
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType["CONTROL" if n in added else "NORMAL"] for n in range(size)])
    writer.add_token_merges([" ".join(pair) for pair in merges])
    writer.add_bos_token_id(tokenizer.bos_token_id)
    writer.add_eos_token_id(tokenizer.eos_token_id)
    writer.add_add_bos_token(False)
    writer.add_chat_template(tokenizer.chat_template)


@contextmanager
def llama_server(path: Path, *options: str) -> Iterator[str]:
    """The address of a `llama-server` for this file, on loopback and one core."""
    port = free_port()
    url, address = f"http://127.0.0.1:{port}", ["--host", "127.0.0.1", "--port", str(port)]
    command = ["llama-server", "--model", str(path), "--threads", "1", "--log-verbosity", "1"]
    with subprocess.Popen([*command, *address, *options]) as process:
        try:
            wait_until_healthy(process, "llama-server", url, 120)
            yield url
        finally:
            process.kill()


if __name__ == "__main__":
    typer.run(write_gguf)
