"""Carry our fields through the stock text-generation pipeline. Other models' outputs pass as they are."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import torch
import transformers
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from i2_hf.claims.sentences import locate
from i2_hf.inference.outputs import Sentence

_FIELDS = ("confidence", "abstained", "token_confidence", "sentence_table")


def sentence_table(rows: Sequence[Sequence[Sentence]]) -> Tensor:
    """(rows, most sentences, 4): start, end, confidence and flag. Padding starts at -1."""
    tables = [torch.tensor([(s.start, s.end, s.confidence, s.flagged) for s in row]) for row in rows]
    return pad_sequence([table.float().view(-1, 4) for table in tables], batch_first=True, padding_value=-1)


def patch_pipeline(pipeline: Any = None) -> None:
    """It has no way to pass on a list. Before 5.27 it also wraps, drops or fails to unbatch a tensor."""
    pipeline = pipeline or transformers.TextGenerationPipeline
    forward, postprocess = pipeline._forward, pipeline.postprocess  # noqa: SLF001  # Its own extension point.

    def flat_forward(self: Any, *args: Any, **kwargs: Any) -> Any:
        outputs = forward(self, *args, **kwargs)
        if "confidence" in outputs.get("additional_outputs", ()):
            outputs |= {k: v for k, v in outputs.pop("additional_outputs").items() if k in _FIELDS}
        return outputs

    def with_fields(self: Any, outputs: Any, *args: Any, **kwargs: Any) -> Any:
        records = postprocess(self, outputs, *args, **kwargs)
        for name in outputs.keys() & _FIELDS:
            for record, value in zip(records, outputs[name][0].tolist(), strict=True):
                record[name] = value
        if "sentence_table" in outputs:
            prompt = 0 if outputs["input_ids"] is None else outputs["input_ids"].shape[-1]
            for record, ids in zip(records, outputs["generated_sequence"][0], strict=True):
                written = self.tokenizer.decode(ids[prompt:], skip_special_tokens=True)
                record["sentences"] = _sentences(record.pop("sentence_table"), written, record)
        return records

    pipeline._forward, pipeline.postprocess = flat_forward, with_fields  # noqa: SLF001


def _sentences(table: list[list[float]], written: str, record: Any) -> list[dict[str, object]]:
    """With offsets into the text that the record shows, which may start with the prompt."""
    shown = record.get("generated_text", written)
    shown = shown if isinstance(shown, str) else shown[-1].get("content") or ""
    rows = [row for row in table if row[0] >= 0]
    texts = [written[int(start) : int(end)] for start, end, _, _ in rows]
    first = max(0, len(shown) - len(written) + int(rows[0][0])) if rows and shown.endswith(written) else 0
    return [
        asdict(Sentence(shown[start:end], start, end, confidence, bool(flagged)))
        for (start, end), (_, _, confidence, flagged) in zip(locate(texts, shown, first), rows, strict=True)
    ]
