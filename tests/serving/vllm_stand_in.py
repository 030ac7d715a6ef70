"""A client whose engine is a `transformers` model, with the real taps and recorder. And what to compare."""

from functools import partial
from unittest.mock import ANY

import pytest
import torch
from transformers import AutoModelForCausalLM

from i2_hf import InternalInspectorForCausalLM, collect_states
from i2_hf.backends.reader import READERS
from i2_hf.claims.claim import PARTS
from i2_hf.features.trace import token_statistics
from i2_hf.storage.folder import SavedProbe
from i2_hf.vllm.clients import Tokens
from i2_hf.vllm.decoder import VllmDecoder
from i2_hf.vllm.reader import VllmReader
from i2_hf.vllm.recorder import Recorder, Span
from i2_hf.vllm.taps import Taps, find_blocks
from tests import tiny

CONTEXT = 512


class GreedyClient:
    """Each request has a pass of its own, over all of its text."""

    def __init__(self, folder, config):
        self.model = AutoModelForCausalLM.from_pretrained(folder)
        blocks = find_blocks(self.model, self.model.config.num_hidden_layers)
        like = torch.empty(CONTEXT, self.model.config.hidden_size)
        self.taps = Taps(blocks, config.layers, config.state_types, like)
        self.recorder = Recorder(self.taps.states)
        self.config, self.model_config, self.max_model_len = self, self, CONTEXT
        self.running, self.exchanged, self.replays, self.failure = {}, [], 0, None

    def submit(self, key, prompt, options):
        order = options["extra_args"]["i2_hf"]
        self.replays += bool(order["replayed"])
        self.recorder.admit(key, prompt, order)
        self.running[key] = (
            list(prompt),
            len(prompt) + options["max_tokens"],
            options.get("stop_token_ids", ()),
        )

    def abort(self, key, drop):
        self.running.pop(key, None)
        self.recorder.forget([key])
        if drop:
            self.recorder.sums.pop(key, None)

    def exchange(self, *arguments):
        self.exchanged.append(arguments)

    def call(self, method):
        return [self.taps.problem()]

    @torch.no_grad()
    def events(self):
        if self.failure:
            raise self.failure
        events = []
        for key, (text, most, stops) in list(self.running.items()):
            logits = self.model(torch.tensor([text])).logits[0]
            token, spans = logits[-1:].argmax(-1), [Span(key, 0, len(text), 0, True)]
            statistics = torch.stack(token_statistics([logits[-1:]], token), dim=1)
            self.recorder.record_steps(spans, torch.tensor([len(text) - 1]), statistics)
            self.recorder.record_replays(spans, logits.__getitem__)
            text += token.tolist()
            if finished := len(text) == most or text[-1] in stops:
                self.abort(key, drop=False)
            events.append(Tokens(key, text[-1:], finished))
        if self.exchanged:
            events.append(self.recorder.exchange(*self.exchanged.pop()))
        return events


def on_stand_in(probe):
    config = SavedProbe(probe).config()
    decoder = VllmDecoder(GreedyClient(config.base_model_name_or_path, config))
    language_model = AutoModelForCausalLM.from_pretrained(config.base_model_name_or_path)
    READERS[language_model] = partial(VllmReader, connect=lambda *_: decoder)
    return InternalInspectorForCausalLM.from_pretrained(probe, language_model)


def save_sentence_probe(folder, language_model):
    """It judges every kind of claim, and its model writes sentences without end."""
    tokenizer, head = tiny.tokenizer(tiny.TOOL_TEMPLATE), language_model.lm_head.weight.data
    tokens = tokenizer.convert_tokens_to_ids([*"CDef.", "Ġ", ".Ċ"])
    rows = torch.randn(len(tokens), head.shape[1], generator=torch.Generator().manual_seed(1))
    head *= 0.02
    head[tokens] = rows - rows.mean(0)
    for part in (language_model, tokenizer):
        part.save_pretrained(folder / "model")
    model = InternalInspectorForCausalLM.from_base_model(folder / "model", layers=[0, 2])
    states = collect_states(model, tiny.rag_rows(120))
    tiny.trainer(model, states, folder / "run", learning_rate=0.02, num_train_epochs=4).train()
    model.config.training["kinds"] = list(PARTS)
    model.save_pretrained(folder / "probe")
    return folder / "probe"


def roughly(value):
    """Equal to JSON like `value`, whose numbers may be .001 off and whose calls have other ids."""
    if isinstance(value, dict):
        return {name: ANY if name == "id" else roughly(inner) for name, inner in value.items()}
    if isinstance(value, list):
        return list(map(roughly, value))
    return pytest.approx(value, abs=1e-3) if isinstance(value, float) else value


def joined(chunks):
    """A stream's text, its sentences, and the rest of its last choice."""
    choices = [choice for chunk in chunks for choice in chunk["choices"]]
    text = "".join(choice["delta"].get("content") or "" for choice in choices)
    sentences = [sentence for choice in choices for sentence in choice.get("sentences") or ()]
    rest = {name: value for name, value in choices[-1].items() if name not in ("delta", "logprobs")}
    return rest | {"text": text, "sentences": sentences}
