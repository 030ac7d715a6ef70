"""Make up for faults of the older `transformers` releases that we support."""

from typing import Any

import transformers

_FIELDS = ("confidence", "abstained", "token_confidence")
_OLD = tuple(map(int, transformers.__version__.split(".")[:2])) < (5, 27)


def mend_pipeline() -> None:
    """The old pipeline wraps each extra field in a list, drops it, or fails to unbatch it.

    Outputs that have no confidence pass through as they are.
    """
    if not _OLD:
        return
    pipeline = transformers.TextGenerationPipeline
    forward, postprocess = pipeline._forward, pipeline.postprocess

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
        return records

    pipeline._forward, pipeline.postprocess = flat_forward, with_fields
