"""A tiny random model of any causal architecture in `transformers`, made by shrinking its default config."""

import re
from typing import Any

import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

VOCABULARY, DEPTH, EOS = 96, 4, 2
MAX_PARAMETERS = 20_000_000

# The value of each whole-number setting whose name matches. Windows are shorter than the test's prompts.
_SIZES = {
    r"(\w+_)?vocab_size(_per_layer_input)?": VOCABULARY,
    r"hidden_size(_global)?|d_model|n_embd|(emb|embedding|word_embed_proj)_dim|(\w+put_)?embedding_size": 32,
    r"lru_width|input_size|adapter_((in|out)_dim|input_size)": 32,
    r"\w*intermediate_size\w*|\w*ffn_(dim|hidden_size)|dff|d_inner|dim_ff|feed_forward_size": 48,
    r"num_(hidden_|decoder_|encoder_)?layers|n_layers?|(de|en)coder_layers|num_blocks": DEPTH,
    r"(swa_)?num_(\w+coder_)?attention_heads|(\w+coder_)?attention_heads|n_heads?|num_heads": 4,
    r"(swa_)?num_key_value_heads|num_kv_heads|num_query_groups|linear_num_\w*heads": 2,
    # With few heads, many of an indexer's scores are 0, and its pick among those is arbitrary.
    r"index(er)?_n(um)?_heads": 16,
    r"(swa_|global_|v_|linear_\w*)?head_dim|attention_head_size|d_head|dim_head|kv_channels": 8,
    r"qk_(rope|nope)_head_dim|\w+_(lora_rank|lowrank)|(adapter|laurel|gated_norm)_rank": 8,
    r"index(er)?_head_dim|ple_embed_dim|router_hidden_size": 16,
    r"hidden_size_per_layer_input|\w*state_size|mamba_d_state|(mamba_)?chunk_size": 8,
    r"(moe_)?num_(local_)?experts|n_routed_experts|zero_expert_num|rotary_dim|\w+(step|dt)_rank": 4,
    r"num_experts_per_tok(en)?|moe_(k|topk)|top_k_experts|o_groups": 2,
    r"n_groups?|topk_group|num_expert_group|n_shared_experts|first_k_dense_replace": 1,
    r"sliding_window(_size)?|(attention_)?window_size|attention_chunk_size|local_attention|index_topk": 12,
    r"mamba_(n_heads|num_heads)|n_mamba_heads": 4,
    r"mamba_(d_head|head_dim|headdim)": 16,
    r"mamba_d_ssm": 64,
    r"ngram_vocab_size_base|encoder_hash_byte_group_vocab": 200,
    r"max_position_embeddings|n_positions|max_seq_len": 256,
    r"num_kv_shared_layers": 0,
    r"depth": 1,
}
# Settings that a default config leaves at None, though its model needs them.
_REQUIRED = r"num_key_value_heads|head_dim|n_\w+_experts|num_experts_per_tok|(n|topk)_group|moe_\w+_size"
_TOKENS = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": EOS, "is_decoder": True}
_HYBRID, _CONVOLVED = ["linear_attention", "full_attention"] * 2, ["conv", "full_attention"] * 2
_INDEXER = {"n_heads": 16, "kv_heads": 1, "head_dim": 8, "budget": 8, "compress_ratio": 2}
# What else an architecture needs to be valid, or to have each kind of its blocks.
_OWN: dict[str, dict[str, Any]] = {
    "bamba": {"attn_layer_indices": [1, 3]},
    "cohere_compass_text": {
        "rope_parameters": {
            "full_attention": {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [2, 1, 1]}
        }
    },
    "dbrx": {"attn_config": {"rope_theta": 1e4, "clip_qkv": 8.0, "kv_n_heads": 2}},
    "dory": {
        "layer_types": ["sliding_attention", "full_attention"] * 2,
        "n_input_layers": 1,
        "n_recurrent_layers": 2,
        "n_output_layers": 1,
    },
    "gemma3n_text": {"num_kv_shared_layers": 2, "layer_types": ["sliding_attention", "full_attention"] * 2},
    "gemma4_text": {"num_kv_shared_layers": 2, "layer_types": ["sliding_attention", "full_attention"] * 2},
    "gpt_neo": {"attention_types": [[["global", "local"], 2]]},
    "granitemoehybrid": {"layer_types": _HYBRID},
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1},
    "kolibri1_1": {
        "layer_types": ["sliding_attention", "indexed_attention"] * 2,
        "head_dim": 16,
        "index_num_heads": 2,
        "index_num_local_tokens": 4,
        "index_num_sink_tokens": 2,
        "index_layers": [1],
        "kv_source_layers": [0, 1, 2, 1],
    },
    "lfm2": {"layer_types": _CONVOLVED},
    "lfm2_moe": {"layer_types": _CONVOLVED},
    "mamba2": {"head_dim": 16},
    "qwen4_exp_text": {f"indexer_{name}": value for name, value in _INDEXER.items()},
    "reformer": {"axial_pos_embds": False, "attn_layers": ["local"] * DEPTH},
    "xlstm": {"hidden_size": 128, "embedding_dim": 128},
    "xmod": {"default_language": "en_XX"},
    "zamba": {"layers_block_type": ["linear_attention", "hybrid"] * 2},
    "zaya": {"num_experts_per_tok": 1},
}


def tiny_config(model_type: str, **settings: Any) -> Any:
    return AutoConfig.for_model(model_type, **_shrunk(AutoConfig.for_model(model_type)) | settings)


def tiny_model(model_type: str, **settings: Any) -> Any:
    """Raises whatever `transformers` does for an architecture that cannot be made this small."""
    config = tiny_config(model_type, **settings)
    with torch.device("meta"):
        size = AutoModelForCausalLM.from_config(config).num_parameters()
    if size > MAX_PARAMETERS:
        raise MemoryError(f"It still has {size:,} parameters.")
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(config, dtype=torch.float32).eval()
    # Large weights, so that every token and every layer has a say. Some start as zeros.
    for weight in model.parameters():
        if weight.dim() > 1:
            weight.data.normal_(std=0.15)
    return model


def word_tokenizer(size: int = VOCABULARY) -> Any:
    """A word for each token, so that an answer's text gives its tokens back."""
    vocabulary = {"</s>" if token == EOS else words([token]): token for token in range(size)}
    backend = Tokenizer(models.WordLevel(vocabulary, unk_token="w3"))
    backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    template = "{% for m in messages %}{{ m.content }} {% endfor %}"
    return PreTrainedTokenizerFast(
        tokenizer_object=backend,
        chat_template=template,
        eos_token="</s>",
        pad_token="</s>",
        padding_side="left",
    )


def words(tokens: list[int]) -> str:
    return " ".join(f"w{token}" for token in tokens)


def _shrunk(config: Any) -> dict[str, Any]:
    """The settings that make `config` tiny, and those of the configs inside it."""
    values = config.to_dict()
    kept = _one_layer_of_each_kind(values)
    settings = {name: value for name, value in _TOKENS.items() if name in values}
    for name, value in values.items():
        size = next((size for pattern, size in _SIZES.items() if re.fullmatch(pattern, name)), None)
        if name in config.sub_configs and value is not None:
            settings[name] = _shrunk(getattr(config, name))
            settings[name] |= {"model_type": value["model_type"]} if value.get("model_type") else {}
        elif size is not None and (type(value) is int or (value is None and re.fullmatch(_REQUIRED, name))):
            settings[name] = size
        elif isinstance(value, list | tuple) and len(value) == values.get("num_hidden_layers"):
            settings[name] = [value[layer] if size is None else size for layer in kept]
    if "kv_lora_rank" in values:  # Latent attention has keys for every head.
        settings |= {name: 4 for name in settings if name.endswith("num_key_value_heads")}
    return settings | _OWN.get(config.model_type, {})


def _one_layer_of_each_kind(values: dict[str, Any]) -> list[int]:
    depth = values.get("num_hidden_layers") or DEPTH
    kinds = values.get("layer_types") or values.get("layers_block_type") or [None] * depth
    firsts = [kinds.index(kind) for kind in dict.fromkeys(kinds)]
    return sorted([*dict.fromkeys([*firsts, depth - 1, *range(depth)]), 0, 0, 0][:DEPTH])
