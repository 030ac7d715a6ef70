"""A frozen language model, and the probe that says how likely its answers are to be right."""

import copy
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor
from transformers import (
    AutoModelForCausalLM,
    AutoTokenizer,
    GenerationConfig,
    GenerationMixin,
    PreTrainedModel,
)

from i2_hf.backends.batched import BatchBackend
from i2_hf.backends.generation import explicit_settings, generate_bare, merge_arguments
from i2_hf.backends.identity import check_match
from i2_hf.backends.loading import is_encoder, is_movable, open_base_model, tokenizer_of
from i2_hf.backends.reader import READERS, StateReader
from i2_hf.backends.requests import Backend
from i2_hf.backends.taps import unwrap
from i2_hf.checking.checker import Checker
from i2_hf.checking.reader import ClaimReader
from i2_hf.checking.settings import new_checker
from i2_hf.claims.claim import SENTENCE
from i2_hf.data.example import Example
from i2_hf.data.loading import ASKING_KEYS, as_examples, evidence_roles, with_replies
from i2_hf.errors import ModelError, SettingError
from i2_hf.features.trace import Features, FeatureSpec
from i2_hf.inference.answering import Answerer
from i2_hf.inference.assessor import Assessor
from i2_hf.inference.outputs import Answer
from i2_hf.inference.pipeline import patch_pipeline
from i2_hf.inference.request_builder import RequestBuilder
from i2_hf.inference.streaming import ConfidenceStreamer, ending
from i2_hf.inference.token_ids import TokenCall
from i2_hf.probe.configuration import InternalInspectorConfig, feature_spec, with_preset
from i2_hf.probe.encoders import find_encoder
from i2_hf.probe.network import Probe
from i2_hf.probe.scorer import Scorer
from i2_hf.prompting.prompts import prompted_tokenizer
from i2_hf.runtime.checkpoints import LOCATION_OPTIONS
from i2_hf.sharing.hub import patch_pipeline_push, push
from i2_hf.sharing.loading import ProbeLoader, ProbeTokenizer, model_options
from i2_hf.sharing.saving import BORROWED_FIELDS, save_probe
from i2_hf.storage.folder import SeenRows

Question = str | Sequence[Mapping[str, Any]] | Mapping[str, Any]
Questions = Question | Iterable[Question]
Replies = str | Mapping[str, Any] | Iterable[str | Mapping[str, Any]]
Roles = str | Sequence[str] | None
# A checker reads the text, so of the model that writes for it only the sentences' ends are wanted.
_WRITER_SPEC = FeatureSpec(("prompt",), (0,), ("residual",), (SENTENCE,))


class InternalInspectorForCausalLM(PreTrainedModel, GenerationMixin):
    """A causal language model whose answers come with a confidence.

    `.probe` holds every trained weight. `.language_model` is frozen, and is no submodule: that
    keeps it out of `parameters()`, and so out of every optimiser, checkpoint and upload. If a
    checker's own model cannot write, `.language_model` is one that can, and is loaded on first use.
    """

    config_class = InternalInspectorConfig
    probe: Probe
    scorer: Scorer

    def __init__(self, config: InternalInspectorConfig) -> None:
        super().__init__(config)
        _new_probe(self)
        self.checker: Checker | None = None
        self.saved_adapter: dict[str, Tensor] = {}  # a checker's, as it was loaded
        self.open_writer: Callable[[], tuple[Any, Any, object]] | None = None
        self.seen_rows = SeenRows()
        self.other_model = False  # whether the language model is not the one that the config records
        self._warned: set[str] = set()
        self.post_init()
        self.eval()

    @classmethod
    def from_base_model(
        cls,
        name_or_model: Any,
        tokenizer: Any = None,
        model_kwargs: dict[str, Any] | None = None,
        **config: Any,
    ) -> Self:
        """A new, untrained probe for a model's id, its folder, or the loaded model.

        `model_kwargs` go to the language model's `from_pretrained`. `config` takes a `preset`
        and the settings of `InternalInspectorConfig`.

        Example:
            model = InternalInspectorForCausalLM.from_base_model("HuggingFaceTB/SmolLM2-360M-Instruct")
        """
        settings = with_preset(**config)
        find_encoder(InternalInspectorConfig(**settings).encoder)
        language_model, tokenizer, origin = open_base_model(name_or_model, tokenizer, model_kwargs)
        if settings.get("checker") is not None:
            settings |= new_checker(language_model, tokenizer, settings)
        model = cls(InternalInspectorConfig(**{**origin, **settings}))
        if model.config.checker:
            _attach_checker(model, language_model, tokenizer)
        if model.config.writer:
            _defer_writer(model, model.config.writer, model_kwargs or {})
            return model
        model.generation_config = copy.deepcopy(unwrap(language_model).generation_config)
        model.generation_config.use_cache = None  # `generate` decides that.
        attach(model, language_model, tokenizer)
        return model

    @classmethod
    def from_pretrained(
        cls, pretrained_model_name_or_path: Any, base_model: Any = None, **kwargs: Any
    ) -> Self:
        """Load a probe and its language model, or put it on `base_model`: a name, or a loaded model.

        `revision` and `subfolder` locate the probe. Other options, such as `dtype`, `device_map`
        and `quantization_config`, go to the language model. For the `grounding` checker, `base_model`
        can be any chat model, which then writes the answers that it checks.

        Example:
            model = InternalInspectorForCausalLM.from_pretrained(probe_path("smollm2-360m-instruct"))
        """
        saved = ProbeLoader(pretrained_model_name_or_path, **kwargs)
        model = saved.load(cls)
        config = model.config
        writer: Any = config.writer
        if writer and base_model is not None and not is_encoder(base_model, kwargs):
            writer, base_model = base_model, None
        language_model = base_model
        if base_model is None or isinstance(base_model, str | os.PathLike):
            language_model = saved.language_model(config, base_model, kwargs)
        model.other_model = not check_match(
            config.language_model, config.base_model_name_or_path, language_model
        )
        if writer:
            options = model_options(kwargs)
            _attach_checker(model, language_model, tokenizer_of(language_model, options))
            _defer_writer(model, writer, options, kwargs.get("tokenizer"))
            return model
        given = prompted_tokenizer(kwargs.get("tokenizer"), config.prompts)
        attach(model, language_model, model.tokenizer if given is None else given)
        if config.checker:
            _attach_checker(model, language_model, model.tokenizer)
        return model

    def save_pretrained(self, save_directory: Any, push_to_hub: bool = False, **kwargs: Any) -> None:
        """Write the probe, its config, tokenizer and card. The language model is never saved."""
        if not kwargs.pop("is_main_process", True):
            return
        folder = save_probe(self, Path(save_directory))
        self.name_or_path = str(folder)
        if push_to_hub:
            self.push_to_hub(kwargs.pop("repo_id", folder.name), **kwargs)

    def push_to_hub(self, repo_id: str, **kwargs: Any) -> Any:
        """Upload the probe, config, tokenizer and card.

        Takes `private`, `token`, `revision`, `commit_message`, `commit_description`, `create_pr`
        and `tags`. A prompt that quotes your data is published only with `publish_prompt=True`.
        """
        return push(self, repo_id, **kwargs)

    def answer(
        self,
        questions: Questions,
        max_new_tokens: int | None = None,
        samples: int = 0,
        seed: int = 0,
        *,
        evidence: Roles = None,
    ) -> list[Answer]:
        """Answer with the saved prompt, greedily and in batches.

        A question is a string, a list of chat messages, or a mapping with `question` and, optionally,
        `context`, `choices`, or OpenAI's `tools`, `tool_choice` and `response_format`. A `DataFrame`
        or a `Dataset` has one in each row. With `samples`, you
        get the most confident of the greedy answer and that many sampled ones, which `seed` decides.
        `evidence` names the messages that hold the passages: "system", "user" or "tool".

        Example:
            [answer] = model.answer("Who wrote Emma?")
            print(answer.text, answer.confidence)
        """
        return answerer_of(self, max_new_tokens).answer(self._examples(questions, evidence), samples, seed)

    def inspect(self, questions: Questions, answers: Replies, *, evidence: Roles = None) -> list[Answer]:
        """An `Answer` for each answer that was written earlier, by any model.

        An answer is a text, or an assistant's message.

        Example:
            asked = {"question": "When did it open?", "context": "The bridge opened in 1932."}
            [answer] = model.inspect(asked, "It opened in 1932. It cost a fortune.")
            print([(sentence.text, sentence.confidence) for sentence in answer.sentences])
        """
        examples = self._replied(questions, answers, evidence)
        if not self.checker:
            return answerer_of(self).answer(examples)
        checked = [self.assessor.check(example, example.response or "") for example in examples]
        self.assessor.warn(checked)
        return checked

    def score(self, questions: Questions, answers: Replies, *, evidence: Roles = None) -> list[float | None]:
        """As `inspect`, but only the confidences.

        Example:
            model.score(["Who wrote Emma?"] * 2, ["Jane Austen", "Mark Twain"])
        """
        if self.checker:
            return [answer.confidence for answer in self.inspect(questions, answers, evidence=evidence)]
        backend = BatchBackend(self.reader, statistics=self.config.token_statistics)
        examples = self._replied(questions, answers, evidence)
        return [answer.confidence for answer in answerer_of(self, None, backend).answer(examples)]

    def forecast(self, questions: Questions) -> list[float | None]:
        """The chance that the answer will be right, before any of it is written."""
        return answerer_of(self).forecast(self._examples(questions))

    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        answer_mask: Tensor | None = None,
        features: Features | None = None,
        **kwargs: Any,
    ) -> Any:
        """The language model's output; with `answer_mask`, also the marked answer's `confidence`.

        `answer_mask` is 1 on the answer's content tokens. The Trainer passes cached `features`
        instead, which run the probe alone.
        """
        if features is not None:
            return self.probe(features)
        if answer_mask is None:
            return self.language_model(input_ids=input_ids, attention_mask=attention_mask, **kwargs)
        if input_ids is None:
            raise SettingError("A confidence needs input_ids beside answer_mask.")
        mask = torch.ones_like(input_ids) if attention_mask is None else attention_mask
        return self._token_call({}, kwargs.pop("evidence", None), {}).forward(
            input_ids, mask, answer_mask, **kwargs
        )

    def generate(
        self,
        inputs: Tensor | None = None,
        generation_config: GenerationConfig | None = None,
        *,
        token_confidence: bool = False,
        evidence: Roles = None,
        **kwargs: Any,
    ) -> Any:
        """The language model's own `generate`, with a `confidence` for each returned sequence.

        It is NaN where there is none. `answers` has each row's `Answer`, and a probe for sentences adds
        `sentences`. `token_confidence=True` adds the confidence after each new token, as if the answer ended
        there. `return_dict_in_generate=False` returns the bare sequences. `tools`, `tool_choice` and
        `response_format` are as OpenAI's; give the same `tools` to the chat template.

        Example:
            chat, tokenizer = [{"role": "user", "content": "Who wrote Emma?"}], model.tokenizer
            inputs = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
            print(model.generate(**inputs).confidence)
        """
        with ending(streamer := kwargs.get("streamer")):
            asked = {name: kwargs.pop(name) for name in ASKING_KEYS if name in kwargs}
            given = explicit_settings(generation_config) | kwargs
            if inputs is not None:
                given["input_ids"] = inputs
            arguments = merge_arguments(self.reader, self.generation_config, given, self.tokenizer)
            is_bare = kwargs.get("return_dict_in_generate") is False and not asked
            if is_bare and not isinstance(streamer, ConfidenceStreamer):
                return generate_bare(self.reader, arguments)
            settings = explicit_settings(self.reader.model.generation_config) | arguments
            return self._token_call(settings, evidence, asked).generate(token_confidence, arguments)

    @cached_property
    def reader(self) -> StateReader:
        """`attach` sets it."""
        if self.open_writer is None:
            raise ModelError(
                "This probe has no language model. Make it with `from_base_model`, or load it "
                "with `from_pretrained`."
            )
        language_model, tokenizer, _ = self.open_writer()
        if is_movable(language_model):
            language_model.to(self.device)
        attach(self, language_model, prompted_tokenizer(tokenizer, self.config.prompts))
        return self.reader

    @cached_property
    def tokenizer(self) -> Any:
        """That of `language_model`. `attach` sets it."""
        return self.tokenizer if self.open_writer and self.reader else None

    @property
    def assessor(self) -> Assessor:
        return Assessor(self.scorer, self.other_model, self.seen_rows.fitted, self._warned, self.checker)

    @property
    def language_model(self) -> Any:
        return self.reader.language_model

    @property
    def probed_model(self) -> Any:
        """The model whose states the probe reads."""
        return self.checker.reader.model if self.checker else self.language_model

    @property
    def device(self) -> torch.device:
        return self.probed_model.device if self.config.writer else self.reader.device

    @property
    def dtype(self) -> torch.dtype:
        """The language model's. The probe is always float32."""
        dtype: torch.dtype = unwrap(self.probed_model).dtype
        return dtype

    def get_input_embeddings(self) -> Any:
        return self.reader.model.get_input_embeddings()

    @classmethod
    def register_for_auto_class(cls, auto_class: Any = None) -> None:
        """Do nothing: otherwise saving would copy this package's source into the probe's folder."""

    def _init_weights(self, module: Any) -> None:
        """Each part of the probe initialises itself."""

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """What `.to()`, `.cuda()` and `.half()` call. The probe follows the device, not the dtype."""
        if "reader" in vars(self) and is_movable(self.language_model):
            self.language_model._apply(fn)  # noqa: SLF001  # PyTorch passes the call on in this way.
        if self.checker and is_movable(self.probed_model):
            for module in (self.probed_model, self.checker.reader.network):
                module._apply(fn)  # noqa: SLF001
            self.checker.reader.forget()
        self.probe.to(fn(self.probe.state_scaler.mean).device)
        return self

    def _token_call(self, settings: dict[str, Any], evidence: Roles, asked: dict[str, Any]) -> TokenCall:
        tokenizer = settings.get("tokenizer") or self.tokenizer
        builder = tokenizer and RequestBuilder(self.config, self.generation_config, self.reader, tokenizer)
        example = Example("", evidence=evidence_roles(evidence))
        if asked:
            [example] = self._examples({"question": "?", **asked}, evidence)
        return TokenCall(self.reader, self.assessor, builder, settings, example)

    def prompt_ids(self, question: Question) -> list[int]:
        """The tokens with which `answer` would ask this question."""
        [example] = self._examples(question)
        return answerer_of(self).builder.prompter(example.task).encode(example)

    def _replied(self, questions: Any, answers: Replies, evidence: Roles) -> list[Example]:
        return with_replies(self._examples(questions, evidence), answers, list(self.config.prompts or ()))

    def _examples(self, questions: Any, evidence: Roles = None) -> list[Example]:
        return as_examples(questions, list(self.config.prompts or ()), evidence)


def attach(model: InternalInspectorForCausalLM, language_model: Any, tokenizer: Any) -> None:
    spec = _WRITER_SPEC if model.config.checker else feature_spec(model.config)
    model.reader = READERS.get(language_model, StateReader)(language_model.eval(), spec)
    language_model.requires_grad_(False)
    model.tokenizer = tokenizer
    text_config = model.reader.model.config.get_text_config()
    model.config.update({name: getattr(text_config, name, None) for name in BORROWED_FIELDS})
    if device_map := getattr(language_model, "hf_device_map", None):
        model.hf_device_map = device_map
    model.probe.to(model.device)


def _attach_checker(model: InternalInspectorForCausalLM, language_model: Any, tokenizer: Any) -> None:
    reader = ClaimReader(unwrap(language_model).eval(), tokenizer, model.config.layers, model.config.checker)
    if model.saved_adapter:
        reader.load_adapter(model.saved_adapter)
    model.checker = Checker(reader, model.probe.to(language_model.device))


def _defer_writer(
    model: InternalInspectorForCausalLM, writer: Any, options: dict[str, Any], tokenizer: Any = None
) -> None:
    is_name = isinstance(writer, str | os.PathLike)
    passed = {name: value for name, value in options.items() if is_name and name not in LOCATION_OPTIONS}
    model.open_writer = partial(open_base_model, writer, tokenizer, passed)


def answerer_of(
    model: InternalInspectorForCausalLM, max_new_tokens: int | None = None, backend: Backend | None = None
) -> Answerer:
    builder = RequestBuilder(
        model.config, model.generation_config, model.reader, model.tokenizer, max_new_tokens
    )
    return Answerer(builder, backend or BatchBackend(model.reader), model.assessor)


def read_sentences(model: InternalInspectorForCausalLM) -> None:
    """Make an untrained probe one for sentences."""
    if model.config.sentences:
        return
    if model.config.training:
        raise SettingError(
            "This probe was trained on whole answers, and these are long ones. Start a new probe with "
            "`from_base_model`, or pass another `task`."
        )
    InternalInspectorConfig(sentences=True, positions=model.config.positions)
    model.config.sentences = True
    _new_probe(model)
    attach(model, model.language_model, model.tokenizer)


def _new_probe(model: InternalInspectorForCausalLM) -> None:
    # Its own seed: the same rows give the same probe, and the caller's sampling is undisturbed.
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        model.probe = Probe(model.config).float().eval()
    model.scorer = Scorer(model.probe, model.config)


AutoModelForCausalLM.register(InternalInspectorConfig, InternalInspectorForCausalLM)
AutoTokenizer.register(InternalInspectorConfig, ProbeTokenizer)
patch_pipeline()
patch_pipeline_push()
