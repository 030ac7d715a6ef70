"""LoRA fine-tuning of a twin of the language model. The twin shares its weights, and changes none."""

import copy
import tempfile
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from i2_hf.backends.reader import StateReader
from i2_hf.collection.dataset import StateDataset
from i2_hf.errors import ModelError, NotFoundError
from i2_hf.features.trace import FeatureSpec
from i2_hf.methods.base import Splits
from i2_hf.methods.extras import require
from i2_hf.methods.passes import PrefilledPrompts
from i2_hf.methods.ranker import Unscaled
from i2_hf.modeling import InternalInspectorForCausalLM
from i2_hf.training.fitting import run_quietly

_FOLDER = "adapter"
_LORA: dict[str, Any] = {"r": 8, "lora_alpha": 16, "target_modules": "all-linear", "task_type": "CAUSAL_LM"}
_ARGUMENTS: dict[str, Any] = {"learning_rate": 3e-4, "num_train_epochs": 2}
_EXAMPLES_PER_STEP, _TOKENS_AT_ONCE = 8, 1_024
_FEWEST_STATES = FeatureSpec(("prompt",), (0,), ("residual",))
_MARGIN = 1.0
# The losses of Jiang et al. 2021. Each takes the options' summed log-probabilities (questions, options),
# with the right option first and -inf where a question has fewer.
LOSSES: dict[str, Callable[[Tensor], Tensor]] = {
    "qa": lambda scores: -scores[:, 0].mean(),
    "softmax": lambda scores: (scores.logsumexp(1) - scores[:, 0]).mean(),
    "margin": lambda scores: (_MARGIN + scores[:, 1:] - scores[:, :1]).relu().sum(1).mean(),
}

_Options = dict[str, Any] | None


@dataclass(frozen=True)
class TuningExample:
    prompt: list[int]
    options: list[list[int]]  # the right one first


class Tuner:
    """`lora` is for peft's `LoraConfig`, and `arguments` for `TrainingArguments`."""

    def __init__(self, base: StateReader, lora: _Options, arguments: _Options) -> None:
        require("peft", "Fine-tuning")
        if base.language_model is not base.model or base.compiled:
            raise ModelError("Fine-tuning needs the plain model: merge its adapters, and do not compile it.")
        self._base = base
        self._lora = _LORA | (lora or {})
        self._arguments = _ARGUMENTS | (arguments or {})

    def new(self) -> StateReader:
        """The twin, with an adapter that changes nothing yet."""
        from peft import LoraConfig, get_peft_model

        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(self._arguments.get("seed", 0))
            return _reader(get_peft_model(self._twin(), LoraConfig(**self._lora)))

    def load(self, method_folder: Path) -> StateReader:
        from peft import LoraConfig, PeftModel

        folder = method_folder / _FOLDER
        # Checked here, since peft would go on to look for a pickle, and then on the Hub.
        if not (folder / "adapter_model.safetensors").is_file():
            raise NotFoundError(f"{method_folder} holds no fine-tuned adapter.")
        config = LoraConfig.from_pretrained(str(folder))
        config.megatron_config = None  # With one, peft imports the module that the file names.
        return _reader(PeftModel.from_pretrained(self._twin(), folder, is_trainable=True, config=config))

    def save(self, tuned: StateReader, method_folder: Path) -> None:
        tuned.language_model.save_pretrained(method_folder / _FOLDER, save_embedding_layers=False)
        (method_folder / _FOLDER / "README.md").unlink(missing_ok=True)

    def train(self, tuned: StateReader, tuning_examples: Sequence[TuningExample], loss: str) -> list[float]:
        """Returns the mean loss of each tenth of the steps."""
        from transformers import Trainer, TrainingArguments

        fixed = {"save_strategy": "no", "report_to": "none", "disable_tqdm": True, "logging_steps": 0.1}
        fixed |= {"remove_unused_columns": False, "dataloader_pin_memory": False}
        defaults = {"use_cpu": tuned.device.type == "cpu", "warmup_steps": 0.05}
        if "per_device_train_batch_size" not in self._arguments:
            defaults |= _batching(tuning_examples)
        settings = defaults | self._arguments | fixed
        with tempfile.TemporaryDirectory() as unused:
            args = TrainingArguments(unused, **settings)
            # DataParallel cannot split lists of token ids, and no argument turns it off.
            args._n_gpu = min(args.n_gpu, 1)  # noqa: SLF001
            module = _LossModule(tuned, LOSSES[loss])
            trainer = Trainer(module, args, lambda batch: {"batch": batch}, tuning_examples)
            with _in_training(tuned):
                run_quietly(trainer, f"Fine-tuning ({loss})")
        return [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]

    def _twin(self) -> Any:
        """Its own modules and parameters, over the same memory."""
        model = self._base.model
        return copy.deepcopy(model, {id(weight): copy.copy(weight) for weight in model.parameters()})


class FineTunedRanker(Unscaled):
    """Its `reader` is that of a twin, which `tuner` trains to give the right replies."""

    saved_attributes = ("losses",)

    def __init__(
        self, model: InternalInspectorForCausalLM, lora: _Options = None, arguments: _Options = None
    ) -> None:
        super().__init__(model)
        self.tuner = Tuner(model.reader, lora, arguments)

    @abstractmethod
    def tuning_examples(self, rows: StateDataset) -> list[TuningExample]: ...

    def train(self, splits: Splits) -> None:
        self.reader = self.tuner.new()
        self.losses = {"qa": self.tuner.train(self.reader, self.tuning_examples(splits["train"]), "qa")}

    def save_files(self, folder: Path) -> None:
        self.tuner.save(self.reader, folder)

    def load_files(self, folder: Path) -> None:
        self.reader = self.tuner.load(folder)


class _LossModule(nn.Module):
    """Token ids in, a loss out: what the Trainer expects of a model."""

    def __init__(self, reader: StateReader, loss: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.reader, self.loss, self.twin = reader, loss, reader.language_model

    def __getattr__(self, name: str) -> Any:
        """The Trainer asks its model for these."""
        if name == "hf_device_map" or name.endswith("_checkpointing_enable"):
            return getattr(self.reader.model, name)
        return super().__getattr__(name)

    def forward(self, batch: list[TuningExample]) -> dict[str, Tensor]:
        from peft.helpers import disable_input_dtype_casting

        # Otherwise every layer's input is copied to float32 for the adapter.
        mixed = self.reader.model.get_input_embeddings().weight.dtype == torch.bfloat16
        with (
            torch.autocast(self.reader.device.type, torch.bfloat16, mixed),
            disable_input_dtype_casting(self.twin, mixed),
        ):
            prefilled = PrefilledPrompts(self.reader, [example.prompt for example in batch])
            return {"loss": self.loss(prefilled.scores([example.options for example in batch]))}


def _batching(tuning_examples: Sequence[TuningExample]) -> dict[str, int]:
    """Long examples take a step in parts: an option holds its prompt's keys and values for the gradient."""
    longest = max(sum(len(one.prompt) + len(option) for option in one.options) for one in tuning_examples)
    size = _EXAMPLES_PER_STEP
    while size > 1 and size * longest > _TOKENS_AT_ONCE:
        size //= 2
    return {"per_device_train_batch_size": size, "gradient_accumulation_steps": _EXAMPLES_PER_STEP // size}


def _reader(twin: Any) -> StateReader:
    _cast_adapter(twin, twin.get_input_embeddings().weight.dtype)
    return StateReader(twin.eval(), _FEWEST_STATES)


@contextmanager
def _in_training(tuned: StateReader) -> Iterator[None]:
    """The adapter learns in float32, and runs in the model's own dtype."""
    model, attention = tuned.model, tuned.model.config._attn_implementation  # noqa: SLF001
    dtype = model.get_input_embeddings().weight.dtype
    _cast_adapter(model, torch.float32)
    if tuned.device.type == "cpu":  # Its fused attention has a slow backward pass.
        model.set_attn_implementation("eager")
    try:
        yield
    finally:
        model.set_attn_implementation(attention)
        _cast_adapter(tuned.language_model.eval(), dtype)


def _cast_adapter(twin: Any, dtype: torch.dtype) -> None:
    """It copies, as some settings train weights of the model itself, which must not be shared."""
    for weight in twin.parameters():
        if weight.requires_grad:
            weight.data, weight.grad = weight.data.to(dtype, copy=True), None
