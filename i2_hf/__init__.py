"""How likely is a language model's answer to be right? A small probe reads its internal states."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from wrapt import register_post_import_hook

from i2_hf import errors as errors

if TYPE_CHECKING:
    from i2_hf.collection.splitting import collect_states as collect_states
    from i2_hf.data.calibrated_math import calibrated_math as calibrated_math
    from i2_hf.evaluation.evaluate import evaluate_probe as evaluate_probe
    from i2_hf.inference.outputs import Answer as Answer
    from i2_hf.inference.streaming import ConfidenceStreamer as ConfidenceStreamer
    from i2_hf.methods.comparison import compare as compare
    from i2_hf.metrics import metric_path as metric_path
    from i2_hf.modeling import InternalInspectorForCausalLM as InternalInspectorForCausalLM
    from i2_hf.probe.configuration import InternalInspectorConfig as InternalInspectorConfig
    from i2_hf.probe.encoders import register_encoder as register_encoder
    from i2_hf.ready_made import probe_path as probe_path
    from i2_hf.training.arguments import (
        InternalInspectorTrainingArguments as InternalInspectorTrainingArguments,
    )
    from i2_hf.training.recalibration import calibrate as calibrate
    from i2_hf.training.trainer import InternalInspectorTrainer as InternalInspectorTrainer

__version__ = "0.2.0"

# Each is imported on first use, so that `i2-hf --help` and `preview` need not wait for PyTorch.
_MODULES = {
    "Answer": "inference.outputs",
    "ConfidenceStreamer": "inference.streaming",
    "InternalInspectorConfig": "probe.configuration",
    "InternalInspectorForCausalLM": "modeling",
    "InternalInspectorTrainer": "training.trainer",
    "InternalInspectorTrainingArguments": "training.arguments",
    "calibrate": "training.recalibration",
    "calibrated_math": "data.calibrated_math",
    "collect_states": "collection.splitting",
    "compare": "methods.comparison",
    "evaluate_probe": "evaluation.evaluate",
    "metric_path": "metrics",
    "probe_path": "ready_made",
    "register_encoder": "probe.encoders",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'i2_hf' has no attribute {name!r}")
    return getattr(import_module(f"i2_hf.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__


# The config registers itself with the Auto classes, as soon as there is a `transformers` to tell.
register_post_import_hook(lambda _: import_module("i2_hf.probe.configuration"), "transformers")
