"""Real servers on loopback, in threads of the test's own process."""

import json
import threading
import time
from contextlib import contextmanager

import httpx
import pytest
import torch
from prometheus_client.parser import text_string_to_metric_families

from i2_hf import InternalInspectorForCausalLM
from i2_hf.backends import decoding
from i2_hf.serving.app import create_app
from i2_hf.serving.server import in_background
from i2_hf.serving.settings import Settings
from tests import tiny

CHAT = "/v1/chat/completions"


class Client(httpx.Client):
    def __init__(self, url):
        super().__init__(base_url=url, timeout=60, trust_env=False, verify=False)
        self.url = url

    def chat(self, question="Who?", **fields):
        """In ASCII, which holds any text."""
        content = json.dumps(body(question, **fields))
        return self.post(CHAT, content=content, headers={"content-type": "application/json"})

    def choice(self, question="Who?", **fields):
        return self.chat(question, **fields).raise_for_status().json()["choices"][0]

    def chunks(self, question="Who?", **fields):
        *events, done, _ = (
            self.chat(question, stream=True, **fields).raise_for_status().text.replace("\r", "").split("\n\n")
        )
        assert done == "data: [DONE]"
        return [json.loads(event.removeprefix("data: ")) for event in events]

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self.get("/metrics").text)
        samples = (sample for family in families for sample in family.samples if sample.name == name)
        return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())


def body(question="Who?", **fields):
    return {"model": "any", "messages": user(question)} | fields


def user(question):
    return [{"role": "user", "content": question}]


def text_of(chunks, index=0):
    choices = (choice for chunk in chunks for choice in chunk["choices"] if choice["index"] == index)
    return "".join(choice["delta"].get("content") or "" for choice in choices)


@contextmanager
def serving(model, support=None, **settings):
    with in_background(create_app(model, Settings(**settings), support)) as url, Client(url) as client:
        yield client


def wait_until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@contextmanager
def passes_of(model, before=lambda ids: None):
    """The input ids of each pass. `before` gets them first, on the model's thread."""
    passes = []

    def hook(_, inputs):
        passes.append(inputs[0].flatten().tolist())
        before(passes[-1])

    with model.get_input_embeddings().register_forward_pre_hook(hook):
        yield passes


@contextmanager
def paused(model):
    """No pass ends until the block does."""
    go_on = threading.Event()
    with passes_of(model, lambda _: go_on.wait(60)) as passes:
        try:
            yield passes
        finally:
            go_on.set()


def writing(folder, characters):
    """The probe in `folder`, on a model whose greedy answers are of `characters` and never end."""
    model = InternalInspectorForCausalLM.from_pretrained(folder)
    head, tokens = model.language_model.lm_head.weight, tiny.tokenizer().convert_tokens_to_ids([*characters])
    head.zero_()
    rows = torch.randn(len(tokens), head.shape[1], generator=torch.Generator().manual_seed(1))
    head[tokens] = rows - rows.mean(0)
    return model


@contextmanager
def model_writes(model, greedy, sampled=""):
    def pick(_, samplings, steps):
        texts = [sampled if sampling else greedy for sampling in samplings]
        rows = [[*model.tokenizer.encode(text), tiny.EOS] for text in texts]
        return torch.tensor([row[step] for row, step in zip(rows, steps, strict=True)])

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(decoding, "pick_tokens", pick)
        yield
