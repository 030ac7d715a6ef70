"""Carry our fields through the stock text-generation pipeline. Other models' outputs pass as they are."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from functools import wraps
from typing import Any

import torch
import transformers
from torch import Tensor
from transformers.utils import get_json_schema

from i2_hf.claims.sentences import Sentence, relocated
from i2_hf.data.loading import ASKING_KEYS
from i2_hf.inference.outputs import Answer, confidence_fields
from i2_hf.probe.configuration import InternalInspectorConfig

_STRUCTURED_TOKENS = 512


def encode_answers(answers: Sequence[Answer]) -> Tensor:
    """(rows, bytes): each answer's fields as JSON, since the pipeline passes on nothing but tensors."""
    rows = [json.dumps(confidence_fields(answer) | {"truncated": answer.truncated}) for answer in answers]
    width = max(map(len, rows))
    content = bytearray("".join(row.ljust(width) for row in rows), "ascii")
    return torch.frombuffer(content, dtype=torch.uint8).view(len(rows), width)


def patch_pipeline() -> None:
    kind: Any = transformers.TextGenerationPipeline
    sanitize, preprocess, postprocess = kind._sanitize_parameters, kind.preprocess, kind.postprocess  # noqa: SLF001

    @wraps(sanitize)
    def passing_tools(self: Any, *args: Any, **kwargs: Any) -> Any:
        """The stock pipeline gives `tools` to the chat template alone."""
        before, generating, after = sanitize(self, *args, **kwargs)
        if _is_ours(self) and (kwargs.get("tools") or kwargs.get("response_format")):
            tools = [get_json_schema(tool) if callable(tool) else tool for tool in kwargs.get("tools") or ()]
            before["tools"] = tools
            generating = {"max_new_tokens": _STRUCTURED_TOKENS} | generating | {"tools": tools}
        return before, generating, after

    @wraps(preprocess)
    def asking_as_trained(self: Any, prompt: Any, *args: Any, **kwargs: Any) -> Any:
        asked = {name: kwargs[name] for name in ASKING_KEYS if kwargs.get(name) not in (None, [])}
        if not (_is_ours(self) and asked and hasattr(prompt, "messages")):
            return preprocess(self, prompt, *args, **kwargs)
        ids = torch.tensor([self.model.prompt_ids({"messages": prompt.messages, **asked})])
        return {"input_ids": ids, "attention_mask": torch.ones_like(ids), "prompt_text": prompt}

    @wraps(postprocess)
    def with_fields(self: Any, outputs: Any, *args: Any, **kwargs: Any) -> Any:
        encoded = outputs.pop("encoded_answers", None)
        records = postprocess(self, outputs, *args, **kwargs)
        for record, row in zip(records, () if encoded is None else encoded[0].tolist(), strict=False):
            record |= json.loads(bytes(row))
            # Offsets are into the text that the record shows, which may start with the prompt.
            if "sentences" in record and (shown := record.get("generated_text")):
                text = shown if isinstance(shown, str) else shown[-1].get("content") or ""
                sentences = relocated([Sentence(**one) for one in record["sentences"]], text)
                record["sentences"] = list(map(asdict, sentences))
        return records

    kind._sanitize_parameters = passing_tools  # noqa: SLF001
    kind.preprocess, kind.postprocess = asking_as_trained, with_fields


def _is_ours(pipeline: Any) -> bool:
    return isinstance(pipeline.model.config, InternalInspectorConfig)
