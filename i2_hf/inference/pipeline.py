"""Carry our fields through the stock text-generation pipeline. Other models' outputs pass as they are."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from functools import wraps
from typing import Any

import torch
import transformers
from torch import Tensor

from i2_hf.claims.sentences import Sentence, relocated
from i2_hf.inference.outputs import Answer, confidence_fields


def encode_answers(answers: Sequence[Answer]) -> Tensor:
    """(rows, bytes): each answer's fields as JSON, since the pipeline passes on nothing but tensors."""
    rows = [json.dumps(confidence_fields(answer) | {"truncated": answer.truncated}) for answer in answers]
    width = max(map(len, rows))
    content = bytearray("".join(row.ljust(width) for row in rows), "ascii")
    return torch.frombuffer(content, dtype=torch.uint8).view(len(rows), width)


def patch_pipeline() -> None:
    postprocess = transformers.TextGenerationPipeline.postprocess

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

    transformers.TextGenerationPipeline.postprocess = with_fields
