"""Everything about a probe except its weights."""

from collections.abc import Sequence
from importlib import import_module
from typing import Any

from transformers import AutoConfig, PreTrainedConfig

from i2_hf.claims.claim import PARTS, SENTENCE, Claim
from i2_hf.data.example import MULTIPLE_CHOICE
from i2_hf.errors import FormatError, ModelError, SettingError
from i2_hf.features.trace import POSITIONS, STATE_TYPES, FeatureSpec
from i2_hf.probe.calibration import check_method
from i2_hf.probe.record import FORMAT_VERSION, Abstention, Calibration, CheckerSettings, Training, migrate
from i2_hf.prompting.prompts import PromptSettings, default_prompt
from i2_hf.runtime.model_record import ModelRecord

# The middle of the network, a little past it, says most about whether an answer is right.
_DEFAULT_DEPTHS = (0.5, 0.6, 0.7)
_PAPER = {
    "layers": "all",
    "positions": ("prompt",),
    "token_statistics": False,
    "head": "mlp",
    "contrastive_loss": "paper",
    "contrastive_weight": 1.0,
}
_CHECKER: dict[str, Any] = {
    "sentences": True,
    "encoder": "linear",
    "embedding_size": 1,
    "head": "linear",
    "state_types": ["residual"],
    "positions": ["answer_last", "answer_mean"],
    "token_statistics": False,
    "length_power": 0.0,
}
PRESETS: dict[str, dict[str, Any]] = {
    "default": {},
    "paper-cnn": _PAPER | {"encoder": "resnet18"},
    "paper-transformer": _PAPER | {"encoder": "transformer"},
    "checker": _CHECKER | {"checker": {}},
}


class InternalInspectorConfig(PreTrainedConfig):
    """The settings of a probe, and the record of what it was made for.

    Args:
        encoder: "linear", "resnet18", "transformer", or a name given to `register_encoder`.
        embedding_size: the width of the linear encoder's output.
        head: "linear", or "mlp" for the paper's three layers.
        dropout: in the "mlp" head and the Transformer encoder.
        state_types: any of "residual", "attention" and "feed_forward".
        layers: block numbers (negative ones count from the end), "all", or None for the default.
        positions: any of "prompt" (its last token), "answer_last" and "answer_mean".
        token_statistics: whether the head also reads the answer's log-probabilities and entropies.
        contrastive_loss: "supervised" (all pairs of a batch) or "paper" (sampled pairs).
        contrastive_weight: its weight beside the cross-entropy; 0 turns it off.
        contrastive_temperature: divides the cosine similarities.
        contrastive_negatives: how many negatives the "paper" loss draws for each anchor.
        calibration_method: "platt" or "isotonic".
        prompt: your own `system`, `template`, `examples`, `chat_template_kwargs`,
            `max_new_tokens`, `stop_strings` or `choose_by`, in place of each task's default.
        sentences: whether each sentence gets a confidence. Data for long answers turns it on.
        whole_answers: beside `sentences`, an answer in text is also scored as a whole. Without it, an
            answer's confidence comes from those of its sentences.
        logprob_weight: gives the answer's log-probability a fixed say, which training cannot unlearn.
        length_power: scales `answer_mean` by this power of the answer's length, so that a chatty
            wording dilutes the claim in it less.
        checker: for `preset="checker"`, any of `rank`, `frozen_blocks`, `window_tokens` and `writer`.

    The other fields are filled in by `from_base_model` and by training; see docs/formats.md.
    """

    model_type = "internal_inspector"

    encoder: str = "linear"
    embedding_size: int = 16
    head: str = "linear"
    dropout: float = 0.1
    state_types: Any = STATE_TYPES
    layers: Any = None
    positions: Any = ("answer_last", "answer_mean")
    token_statistics: bool = True
    contrastive_loss: str = "supervised"
    contrastive_weight: float = 0.1
    contrastive_temperature: float = 0.5
    contrastive_negatives: int = 8
    calibration_method: str = "platt"
    prompt: PromptSettings | None = None

    base_model_name_or_path: str | None = None
    base_model_revision: str | None = None
    language_model: ModelRecord | None = None
    prompts: dict[str, PromptSettings] | None = None
    training: Training | None = None
    calibration: Calibration | None = None
    abstention: Abstention | None = None
    results: dict[str, Any] | None = None
    format_version: int = FORMAT_VERSION
    sentences: bool = False
    base_model_kwargs: dict[str, str] | None = None  # its `subfolder`, `variant` or `gguf_file`
    logprob_weight: float = 0.0
    length_power: float = 0.0
    checker: CheckerSettings | None = None
    whole_answers: bool = False

    def __post_init__(self, **kwargs: Any) -> None:
        if not isinstance(self.format_version, int) or self.format_version > FORMAT_VERSION:
            raise FormatError(
                f"This probe has format version {self.format_version!r}, and this i2-hf reads up "
                f"to {FORMAT_VERSION}. Upgrade i2-hf to open it."
            )
        self.state_types = _some_of("state_types", self.state_types, STATE_TYPES)
        self.positions = _some_of("positions", self.positions, POSITIONS)
        _some_of("head", self.head, ("linear", "mlp"))
        _some_of("contrastive_loss", self.contrastive_loss, ("supervised", "paper"))
        if self.prompt:
            default_prompt(MULTIPLE_CHOICE, None, **self.prompt)
        check_method(self.calibration_method)
        for name in ("embedding_size", "contrastive_temperature", "contrastive_negatives"):
            if not getattr(self, name) > 0:
                raise SettingError(f"{name} must be above 0, got {getattr(self, name)}.")
        for name in ("contrastive_weight", "logprob_weight", "length_power"):
            if getattr(self, name) < 0:
                raise SettingError(f"{name} is at least 0, got {getattr(self, name)}.")
        if self.logprob_weight and not self.token_statistics:
            raise SettingError("logprob_weight needs token_statistics.")
        if self.sentences and self.positions == ["prompt"]:
            raise SettingError(
                "A probe for sentences must read the answer: its `positions` are only the prompt."
            )
        if self.checker is not None and any(getattr(self, name) != _CHECKER[name] for name in _CHECKER):
            raise SettingError(f'A checker is made with preset="checker", which sets {", ".join(_CHECKER)}.')
        if self.language_model:
            self.layers = _layer_numbers(self.layers, self.language_model["num_hidden_layers"])
        super().__post_init__(**kwargs)

    @classmethod
    def from_dict(cls, config_dict: dict[str, Any], **kwargs: Any) -> Any:
        # The Auto classes read a config before they look for its model, so that need not load any sooner.
        import_module("i2_hf.modeling")
        return super().from_dict(migrate(config_dict), **kwargs)

    @property
    def writer(self) -> str | None:
        """The language model that writes for a checker whose reader cannot."""
        return self.checker["writer"] if self.checker else None

    @property
    def scores_whole_answers(self) -> bool:
        return self.whole_answers or not self.sentences

    def scores_whole(self, parts: Sequence[Claim]) -> bool:
        # Otherwise the answer's score is made of its parts' scores.
        return self.scores_whole_answers and all(part.kind == SENTENCE for part in parts)

    @property
    def state_shape(self) -> tuple[int, int, int, int]:
        """Of one row's states as the encoder gets them: (positions, layers, state types, hidden)."""
        if not self.language_model:
            raise ModelError("This config names no language model. Use `from_base_model`.")
        axes = len(self.positions), len(self.layers), len(self.state_types)
        return *axes, self.language_model["hidden_size"]


def feature_spec(config: InternalInspectorConfig) -> FeatureSpec:
    """The prompt's states always come first: the forecast and the familiarity check read them."""
    positions = tuple(dict.fromkeys(["prompt", *config.positions]))
    kinds = PARTS if config.sentences else ()
    return FeatureSpec(positions, tuple(config.layers), tuple(config.state_types), kinds)


def judged_kinds(config: InternalInspectorConfig) -> tuple[str, ...]:
    """The kinds of part that the probe has learnt to judge."""
    if config.checker or not config.training or not config.sentences:
        return feature_spec(config).kinds
    return tuple(config.training.get("kinds", [SENTENCE]))


def with_preset(preset: str = "default", **settings: Any) -> dict[str, Any]:
    """The config's arguments for `preset`, with `settings` on top."""
    if preset not in PRESETS:
        raise SettingError(f"Unknown preset {preset!r}. The presets are: {', '.join(PRESETS)}.")
    if unknown := settings.keys() - InternalInspectorConfig.__annotations__.keys():
        raise SettingError(
            f"Unknown probe settings {sorted(unknown)}; see InternalInspectorConfig. "
            "Options for loading the language model go in model_kwargs."
        )
    return PRESETS[preset] | settings


def settings_of(config: InternalInspectorConfig) -> dict[str, Any]:
    """What a user can set, to make another probe like this one."""
    names = list(InternalInspectorConfig.__annotations__)
    later = ["sentences", "whole_answers", "logprob_weight", "length_power"]
    return {name: getattr(config, name) for name in [*names[: names.index("prompt") + 1], *later]}


def _some_of(name: str, given: Any, allowed: tuple[str, ...]) -> list[str]:
    values = [given] if isinstance(given, str) else list(given)
    if not values or not set(values) <= set(allowed):
        raise SettingError(f"{name} takes {', '.join(map(repr, allowed))}; got {given!r}.")
    return [value for value in allowed if value in values]


def _layer_numbers(layers: Any, depth: int) -> list[int]:
    if layers is None:
        layers = [int(share * depth) for share in _DEFAULT_DEPTHS]
    elif layers == "all":
        layers = range(depth)
    numbers: list[Any] = [layers] if isinstance(layers, int | str) else list(layers)
    if not numbers or not all(isinstance(n, int) and -depth <= n < depth for n in numbers):
        raise SettingError(
            f'layers takes "all" or numbers from 0 to {depth - 1}, as the model has {depth} '
            f"layers; got {layers!r}."
        )
    return sorted({number % depth for number in numbers})


AutoConfig.register(InternalInspectorConfig.model_type, InternalInspectorConfig)
