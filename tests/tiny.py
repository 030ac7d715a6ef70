"""Tiny random models, a tokenizer for them, and questions that they get half right."""

import random
from functools import cache
from pathlib import Path

import pytest
import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoConfig, AutoModel, AutoModelForCausalLM, PreTrainedTokenizerFast

from i2_hf import (
    InternalInspectorForCausalLM,
    InternalInspectorTrainer,
    InternalInspectorTrainingArguments,
)

REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROJECT = Path(__file__).parents[1]
BENCHMARK_DATA = PROJECT.parent / "shared" / "data"
needs_benchmark_data = pytest.mark.skipif(not BENCHMARK_DATA.is_dir(), reason="no benchmark data")

PAD, EOS = 0, 2
CHAT_TEMPLATE = (
    "{% for m in messages %}<s>{{ m.role }}\n{{ m.content }}</s>{% endfor %}"
    "{% if add_generation_prompt %}<s>assistant\n{% endif %}"
)
TOOL_TEMPLATE = (
    "{% if tools %}<s>system\n{{ tools | map(attribute='function') | map(attribute='name') | join(' ') }}"
    ' <tool_call>{"arguments": ...}</s>{% endif %}' + CHAT_TEMPLATE
)
FAMILIES = {
    "llama": {},
    "mistral": {"sliding_window": 6},
    "mixtral": {"num_local_experts": 3},
    "qwen2": {},
    "qwen3": {"head_dim": 8},
    "phi3": {},
    "gemma2": {"head_dim": 8, "sliding_window": 6},
    "gemma3_text": {"head_dim": 8, "sliding_window": 6},
    "olmo2": {},
    "granite": {"residual_multiplier": 0.3, "logits_scaling": 2.0},
    "gpt2": {},
    "gpt_neox": {},
    "opt": {"ffn_dim": 48, "word_embed_proj_dim": 32, "init_std": 0.2},
    "falcon": {"parallel_attn": False, "multi_query": False},
}


def language_model(family="llama", seed=0, **settings):
    shape = {"hidden_size": 32, "num_hidden_layers": 3, "num_attention_heads": 4, "vocab_size": 264}
    sizes = {"intermediate_size": 48, "num_key_value_heads": 2, "max_position_embeddings": 512}
    tokens = {"pad_token_id": PAD, "bos_token_id": 1, "eos_token_id": EOS}
    # Large weights, so that answers differ from prompt to prompt.
    own = {"initializer_range": 0.2} | FAMILIES.get(family, {}) | settings
    torch.manual_seed(seed)
    return AutoModelForCausalLM.from_config(
        AutoConfig.for_model(family, **shape | sizes | tokens | own)
    ).eval()


def tokenizer(chat_template=CHAT_TEMPLATE):
    """One token a byte, and a few merged ones."""
    merges = [("a", "b"), (".", "Ċ"), ("E", "N")]
    tokens = ["<pad>", "<s>", "</s>", *sorted(pre_tokenizers.ByteLevel.alphabet())]
    tokens += ["".join(pair) for pair in merges]
    backend = Tokenizer(models.BPE({token: i for i, token in enumerate(tokens)}, merges))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    backend.decoder = decoders.ByteLevel()
    backend.add_tokens(["<think>", "</think>"])
    special = {"pad_token": "<pad>", "bos_token": "<s>", "eos_token": "</s>"}
    return PreTrainedTokenizerFast(tokenizer_object=backend, chat_template=chat_template, **special)


def speaking_model(seed=0):
    """A model that writes only lower-case letters, and then stops: its text survives a round trip."""
    model, vocabulary = language_model(seed=seed), tokenizer().get_vocab()
    silent = torch.ones(264, dtype=torch.bool)
    silent[[EOS, *(vocabulary[letter] for letter in "cdefghijklm")]] = False
    model.lm_head.weight.data[silent] = 0
    return model


def encoder():
    """A DeBERTa-v3, and a tokenizer for it that has a token a byte."""
    config = AutoConfig.for_model(
        "deberta-v2",
        **{"hidden_size": 32, "num_hidden_layers": 3, "num_attention_heads": 4, "intermediate_size": 48},
        **{"vocab_size": 264, "initializer_range": 0.2, "type_vocab_size": 0, "position_biased_input": False},
        **{"relative_attention": True, "position_buckets": 16, "max_position_embeddings": 64},
        **{"share_att_key": True, "pos_att_type": ["p2c", "c2p"], "norm_rel_ebd": "layer_norm"},
    )
    torch.manual_seed(0)
    words = tokenizer(None)
    words.cls_token, words.sep_token, words.unk_token = "<s>", "</s>", "<pad>"
    return AutoModel.from_config(config).eval(), words


def inspector(model=None, text=False, **config):
    model = model or (speaking_model() if text else language_model())
    return InternalInspectorForCausalLM.from_base_model(model, tokenizer() if text else None, **config)


def question(number):
    return f"What is item {number * 7919 % 10007}?"


@cache
def questions(count=240, start=0):
    """Rows whose reference is the model's own answer when that starts early in the alphabet."""
    asked = [question(number) for number in range(start, start + count)]
    with pytest.warns(UserWarning, match="untrained"):
        answers = [answer.text for answer in inspector(text=True).answer(asked, max_new_tokens=6)]
    return [
        {"question": text, "answer": answer if "" < answer < "e" else "other", "topic": n % 3}
        for n, (text, answer) in enumerate(zip(asked, answers, strict=True))
    ]


def rag_rows(count, start=0):
    """In RAGTruth's schema, two answers to a source. A bad sentence has words that the passage lacks."""
    rows = []
    for number in range(start, start + count):
        draw = random.Random(number // 2)
        passage = [
            " ".join("".join(draw.choices("fghjk", k=3)) for _ in range(2)).capitalize() + "."
            for _ in range(3)
        ]
        sentences, place = draw.sample(passage, 3), draw.randrange(3)
        sentences[place] = (
            sentences[place] if number % 2 else f"{draw.choice('XYZ')}yz {draw.choice('xyz')}zx."
        )
        rows.append(
            {
                "source_id": number // 2,
                "source_info": {"question": question(number // 2), "passages": " ".join(passage)},
                "model": "another-model",
                "response": " ".join(sentences),
                "labels": [] if number % 2 else [{"start": 9 * place, "end": 9 * place + 8}],
            }
        )
    return rows


def rag_questions(rows):
    return [{"question": r["source_info"]["question"], "context": r["source_info"]["passages"]} for r in rows]


def quiz(count=60):
    """The right choice is always "Cd", which a model can learn."""
    choices = (["Cd", "Ml", "Mlk"], ["Efg", "Cd"], ["Ij", "Cd"])
    return [{"question": question(n), "choices": choices[n % 3], "answer": "Cd"} for n in range(count)]


def plain_logprob(language_model, prompt, ending):
    """The reference: one unpadded pass of the bare model."""
    logits = language_model(torch.tensor([prompt + ending])).logits[0, len(prompt) - 1 : -1]
    return logits.log_softmax(-1)[range(len(ending)), ending].sum().item()


def trainer(model, states, folder, trainer_kwargs=None, **arguments):
    """The stack takes five times as long, so a test that is about it asks for it."""
    arguments = {"stack_folds": 0} | arguments
    splits = {
        "train_dataset": states["train"],
        "eval_dataset": states["validation"],
        "calibration_dataset": states["calibration"],
    }
    args = InternalInspectorTrainingArguments(str(folder), disable_tqdm=True, **arguments)
    return InternalInspectorTrainer(model=model, args=args, **splits | (trainer_kwargs or {}))


def padded(rows, side="left"):
    width = max(map(len, rows))

    def pad(row, filler):
        gap = [filler] * (width - len(row))
        return gap + row if side == "left" else row + gap

    return {
        "input_ids": torch.tensor([pad(row, PAD) for row in rows]),
        "attention_mask": torch.tensor([pad([1] * len(row), 0) for row in rows]),
    }


def forced_confidence(model, prompt, answer):
    """The reference: one unpadded pass over the prompt and the answer's content tokens."""
    marked = torch.tensor([[0] * len(prompt) + [1] * len(answer)])
    return model(torch.tensor([prompt + answer]), answer_mask=marked).confidence.item()


def force(*answers, prompt_length):
    """Arguments for `generate` that make each row write the given tokens."""

    def allowed(row, ids):
        return [answers[row][len(ids) - prompt_length]]

    return {"prefix_allowed_tokens_fn": allowed, "max_new_tokens": len(answers[0])}


def features_seen(model, call):
    """The features that reach the probe during `call()`."""
    seen = []
    handle = model.probe.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    try:
        call()
    finally:
        handle.remove()
    return seen[-1]


def count_passes(model):
    """A list that gets the input ids of each forward pass of `model`."""
    passes = []
    model.get_input_embeddings().register_forward_hook(lambda _, ids, out: passes.append(ids[0]))
    return passes
