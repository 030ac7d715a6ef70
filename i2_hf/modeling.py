"""A frozen language model, and the probe that says how likely its answers are to be right."""

import copy
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor
from transformers import GenerationConfig, GenerationMixin, PreTrainedModel

from i2_hf.asking import Asker, prompted_tokenizer
from i2_hf.calibration.scaling import apply_scaling
from i2_hf.capture.content import Completion
from i2_hf.capture.features import Features, Trace
from i2_hf.capture.generation import (
    Generation,
    Listener,
    explicit_settings,
    generate_and_trace,
    generate_bare,
    merge_arguments,
)
from i2_hf.capture.identity import check_match
from i2_hf.capture.layers import unwrap
from i2_hf.capture.loading import is_movable, open_base_model
from i2_hf.capture.reader import StateReader
from i2_hf.capture.requests import Replay, fulfil
from i2_hf.cautions import Cautions
from i2_hf.configuration import InternalInspectorConfig, feature_spec, with_preset
from i2_hf.data.example import Example
from i2_hf.data.loading import as_examples
from i2_hf.hub import push
from i2_hf.outputs import Answer, ForwardOutput, GenerateOutput, fields_of
from i2_hf.probe.encoders import find_encoder
from i2_hf.probe.judging import Judgement, judge, scaling_of
from i2_hf.probe.network import Probe
from i2_hf.report.card import CARD, write_card
from i2_hf.storage import SavedProbe, SeenRows, staged, write_probe, write_seen_rows
from i2_hf.streaming import ConfidenceStreamer, running_confidence, stream

Question = str | Sequence[Mapping[str, Any]] | Mapping[str, Any]


class InternalInspectorForCausalLM(PreTrainedModel, GenerationMixin):
    """A causal language model whose answers come with a confidence.

    `.probe` holds every trained weight. `.language_model` is frozen, and is no submodule: that
    keeps it out of `parameters()`, and so out of every optimiser, checkpoint and upload.
    """

    config_class = InternalInspectorConfig

    def __init__(self, config: InternalInspectorConfig) -> None:
        super().__init__(config)
        # Its own seed: the same rows give the same probe, and the caller's sampling is undisturbed.
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            self.probe = Probe(config).float()
        self.tokenizer: Any = None
        self._state_reader: StateReader | None = None
        self._cautions = Cautions(config)
        self._seen = SeenRows()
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
        """
        settings = with_preset(**config)
        find_encoder(InternalInspectorConfig(**settings).encoder)
        language_model, tokenizer, origin = open_base_model(name_or_model, tokenizer, model_kwargs)
        model = cls(InternalInspectorConfig(**origin | settings))
        model.generation_config = copy.deepcopy(unwrap(language_model).generation_config)
        return model._attach(language_model, tokenizer)

    @classmethod
    def from_pretrained(
        cls, pretrained_model_name_or_path: Any, base_model: Any = None, **kwargs: Any
    ) -> Self:
        """Load a probe and its language model, or attach it to `base_model`, loaded already.

        `revision` and `subfolder` locate the probe. Other options, such as `dtype`, `device_map`
        and `quantization_config`, go to the language model.
        """
        saved = SavedProbe(pretrained_model_name_or_path, **kwargs)
        model = cls._without_language_model(saved)
        language_model = base_model
        if base_model is None or isinstance(base_model, str | os.PathLike):
            language_model = saved.language_model(model.config, base_model, kwargs)
        name = model.config.base_model_name_or_path
        check_match(model.config.language_model or {}, name, language_model)
        if (tokenizer := kwargs.get("tokenizer")) is not None:
            model.tokenizer = prompted_tokenizer(tokenizer, model.config)
        return model._attach(language_model, model.tokenizer)

    def save_pretrained(self, save_directory: Any, push_to_hub: bool = False, **kwargs: Any) -> None:
        """Write the probe, its config, tokenizer and card. The language model is never saved."""
        if not kwargs.pop("is_main_process", True):
            return
        folder = Path(save_directory)
        with staged(folder) as staging:
            write_probe(staging, self)
            write_seen_rows(staging, self._seen)
            write_card(staging, self.config.to_dict(), folder.resolve().name, [folder / CARD])
        self.name_or_path = str(folder)
        if push_to_hub:
            self.push_to_hub(kwargs.pop("repo_id", folder.resolve().name), **kwargs)

    def push_to_hub(self, repo_id: str, **kwargs: Any) -> Any:
        """Upload the probe, config, tokenizer and card.

        Takes `private`, `token`, `revision`, `commit_message`, `commit_description`, `create_pr`
        and `tags`.
        """
        return push(self, repo_id, Path(self.name_or_path) if self.name_or_path else None, **kwargs)

    def answer(
        self, questions: Question | Iterable[Question], max_new_tokens: int | None = None
    ) -> list[Answer]:
        """Answer with the saved prompt, greedily and in batches.

        A question is a string, a list of chat messages, or a mapping with `question` and,
        optionally, `context` or `choices`.
        """
        return self._reply(self._examples(questions), max_new_tokens)

    def score(self, questions: Question | Iterable[Question], answers: str | Iterable[str]) -> list[float]:
        """The confidence of answers that were written earlier, from one forward pass."""
        examples = self._examples(questions)
        answers = [answers] if isinstance(answers, str) else list(answers)
        if len(answers) != len(examples) or not all(isinstance(a, str) for a in answers):
            raise ValueError(
                f"Expected one answer, as a string, for each of the {len(examples)} questions; "
                f"got {len(answers)}: {str(answers)[:80]}."
            )
        given = [replace(e, response=text) for e, text in zip(examples, answers, strict=True)]
        return [answer.confidence for answer in self._reply(given)]

    def forecast(self, questions: Question | Iterable[Question]) -> list[float]:
        """The chance that the answer will be right, before any of it is written."""
        scaling = scaling_of(self.config, "forecast")
        if scaling is None:
            raise ValueError("A forecast needs a trained probe, and answers without a thinking section.")
        examples, asker = self._examples(questions), self._asker()
        self._cautions.examples(examples)
        nothing = Completion([], 0, 0, stopped=True)
        requests = [Replay(asker.request(example).prompt, nothing) for example in examples]
        chances: dict[int, float] = {}
        for batch in fulfil(self._reader, requests):
            features = Features.concat([reply.features for reply in batch.values()])
            scores = self.probe.forecast(self.probe.standardize(features)).double().cpu().numpy()
            chances |= zip(batch, apply_scaling(scaling, scores).tolist(), strict=True)
        return [chances[row] for row in range(len(examples))]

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
            raise ValueError("A confidence needs input_ids beside answer_mask.")
        mask = torch.ones_like(input_ids) if attention_mask is None else attention_mask
        traces, output = self._reader.read_masked(input_ids, mask, answer_mask, **kwargs)
        verdict = self._verdict(traces, output.logits.device)
        return ForwardOutput(**fields_of(output, ForwardOutput), **verdict)

    def generate(
        self,
        inputs: Tensor | None = None,
        generation_config: GenerationConfig | None = None,
        *,
        token_confidence: bool = False,
        **kwargs: Any,
    ) -> Any:
        """The language model's own `generate`, with a `confidence` for each returned sequence.

        `token_confidence=True` adds the confidence after each new token, as if the answer ended
        there. `return_dict_in_generate=False` returns the bare sequences.
        """
        given = explicit_settings(generation_config) | kwargs
        if inputs is not None:
            given["input_ids"] = inputs
        arguments = merge_arguments(self._reader, self.generation_config, given, self.tokenizer)
        if isinstance(arguments.get("streamer"), ConfidenceStreamer):
            generation = stream(arguments, self.tokenizer, self._generate, self._confidences)
        elif kwargs.get("return_dict_in_generate") is False:
            # Only the keyword counts: the pipeline of transformers 5.17 fills False into its config.
            return generate_bare(self._reader, arguments)
        else:
            generation = self._generate(arguments, token_confidence)

        output = generation.output
        fields = self._verdict(generation.traces, output.sequences.device)
        if token_confidence:
            running = running_confidence(generation, self._confidences)
            fields["token_confidence"] = running.to(output.sequences.device)
        if arguments.get("return_dict_in_generate"):
            return GenerateOutput(**fields_of(output, GenerateOutput), **fields)
        return GenerateOutput(sequences=output.sequences, **fields)

    @property
    def language_model(self) -> Any:
        return self._reader.language_model

    @property
    def device(self) -> torch.device:
        return self._reader.device

    @property
    def dtype(self) -> torch.dtype:
        """The language model's. The probe is always float32."""
        dtype: torch.dtype = self._reader.model.dtype
        return dtype

    def get_input_embeddings(self) -> Any:
        return self._reader.model.get_input_embeddings()

    @classmethod
    def register_for_auto_class(cls, auto_class: Any = None) -> None:
        """Do nothing: otherwise saving would copy this package's source into the probe's folder."""

    def _init_weights(self, module: Any) -> None:
        """Each part of the probe initialises itself."""

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """What `.to()`, `.cuda()` and `.half()` call. The probe follows the device, not the dtype."""
        if self._state_reader is not None and is_movable(self.language_model):
            self.language_model._apply(fn)
        self.probe.to(fn(self.probe.state_scaler.mean).device)
        return self

    @property
    def _reader(self) -> StateReader:
        if self._state_reader is None:
            raise ValueError(
                "This probe has no language model. Make it with `from_base_model`, or load it "
                "with `from_pretrained`."
            )
        return self._state_reader

    @classmethod
    def _without_language_model(cls, saved: SavedProbe) -> Self:
        config = saved.config()
        model = cls(config)
        saved.load_weights(model.probe, config)
        model.generation_config = saved.generation_config()
        model.tokenizer, model._seen = saved.tokenizer(config), saved.seen_rows()
        return model

    def _attach(self, language_model: Any, tokenizer: Any) -> Self:
        self._state_reader = StateReader(language_model.eval(), feature_spec(self.config))
        language_model.requires_grad_(False)
        self.tokenizer = tokenizer
        if device_map := getattr(language_model, "hf_device_map", None):
            self.hf_device_map = device_map
        self.probe.to(self.device)
        return self

    def _asker(self, max_new_tokens: int | None = None) -> Asker:
        return Asker(self.config, self._reader, self.tokenizer, max_new_tokens)

    def _examples(self, questions: Any) -> list[Example]:
        return as_examples(questions, list(self.config.prompts or ()))

    def _judge(self, features: Iterable[Features]) -> Judgement:
        self._cautions.untrained()
        judgement = judge(self.probe, self.config, features)
        self._cautions.novelty(judgement.novelty[~judgement.empty].tolist())
        return judgement

    def _reply(self, examples: list[Example], max_new_tokens: int | None = None) -> list[Answer]:
        asker = self._asker(max_new_tokens)
        requests = [asker.request(example) for example in examples]
        self._cautions.examples(examples)
        answers = {}
        for batch in fulfil(self._reader, requests):
            judged = self._judge([Features.concat([reply.features for reply in batch.values()])])
            for at, (row, (completion, _)) in enumerate(batch.items()):
                text = asker.text(examples[row], requests[row], completion)
                answers[row] = Answer._at(judged, at, text, truncated=not completion.stopped)
        return [answers[row] for row in range(len(examples))]

    def _generate(
        self, arguments: dict[str, Any], every_step: bool, listener: Listener | None = None
    ) -> Generation:
        tokenizer = arguments.get("tokenizer") or self.tokenizer
        generation = generate_and_trace(self._reader, arguments, tokenizer, every_step, listener)
        self._cautions.decoding(arguments)
        if tokenizer is not None and generation.prompts[0]:
            self._cautions.prompt(tokenizer.decode(generation.prompts[0]))
        return generation

    def _verdict(self, traces: list[Trace], device: torch.device) -> dict[str, Tensor]:
        judged = self._judge([self._pool(traces)])
        verdict = {"confidence": torch.tensor(judged.confidence, dtype=torch.float32)}
        if judged.abstained is not None:
            verdict["abstained"] = torch.tensor(judged.abstained)
        return {name: values.to(device) for name, values in verdict.items()}

    def _confidences(self, traces: list[Trace]) -> list[float]:
        """For unfinished answers, which should set off no warning."""
        return list(judge(self.probe, self.config, [self._pool(traces)]).confidence)

    def _pool(self, traces: list[Trace]) -> Features:
        return Features.concat([trace.pool(self._reader.spec.positions) for trace in traces])
