"""How likely is a language model's answer to be right? A small probe reads its internal states."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from i2_hf.compatibility import mend_pipeline as _mend_pipeline
from i2_hf.configuration import InternalInspectorConfig
from i2_hf.data.calibrated_math import calibrated_math
from i2_hf.metrics import metric_path
from i2_hf.modeling import InternalInspectorForCausalLM
from i2_hf.outputs import Answer
from i2_hf.probe.encoders import register_encoder
from i2_hf.ready_made import probe_path
from i2_hf.storage import ProbeTokenizer as _ProbeTokenizer
from i2_hf.streaming import ConfidenceStreamer

if TYPE_CHECKING:
    from i2_hf.methods.comparison import compare
    from i2_hf.training.arguments import InternalInspectorTrainingArguments
    from i2_hf.training.collection import collect_states
    from i2_hf.training.evaluation import evaluate_probe
    from i2_hf.training.recalibration import calibrate
    from i2_hf.training.trainer import InternalInspectorTrainer

__version__ = "0.1.0"
__all__ = [
    "Answer",
    "ConfidenceStreamer",
    "InternalInspectorConfig",
    "InternalInspectorForCausalLM",
    "InternalInspectorTrainer",
    "InternalInspectorTrainingArguments",
    "calibrate",
    "calibrated_math",
    "collect_states",
    "compare",
    "evaluate_probe",
    "metric_path",
    "probe_path",
    "register_encoder",
]

# Imported on first use, since `Trainer` brings `datasets` with it and inference needs neither.
_TRAINING = {
    "InternalInspectorTrainer": "training.trainer",
    "InternalInspectorTrainingArguments": "training.arguments",
    "calibrate": "training.recalibration",
    "collect_states": "training.collection",
    "compare": "methods.comparison",
    "evaluate_probe": "training.evaluation",
}

AutoConfig.register(InternalInspectorConfig.model_type, InternalInspectorConfig)
AutoModelForCausalLM.register(InternalInspectorConfig, InternalInspectorForCausalLM)
AutoTokenizer.register(InternalInspectorConfig, _ProbeTokenizer)
_mend_pipeline()


def __getattr__(name: str) -> Any:
    if name not in _TRAINING:
        raise AttributeError(f"module 'i2_hf' has no attribute {name!r}")
    return getattr(import_module(f"i2_hf.{_TRAINING[name]}"), name)


def __dir__() -> list[str]:
    return __all__
