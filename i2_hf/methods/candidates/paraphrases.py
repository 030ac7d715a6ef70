"""Other wordings of a candidate, by translating it and back again."""

import os
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

import torch
from transformers import AutoModelForSeq2SeqLM

from i2_hf.backends.batching import gather
from i2_hf.backends.loading import fastest_dtype, load_tokenizer
from i2_hf.errors import SettingError
from i2_hf.runtime.checkpoints import Checkpoint

TRANSLATOR = "google/flan-t5-base"
KEPT = 4
# A T5 model is told what to do. Any other is taken to translate one way only.
_T5_REQUESTS = ("translate English to German: ", "translate German to English: ")
_BATCH_CHARACTERS = 4_000

Names = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]


class Paraphraser:
    """`translators` are two seq2seq models, there and back, or one T5 model for both ways."""

    def __init__(self, translators: Names, beams: int, device: torch.device) -> None:
        names = [translators] if isinstance(translators, str | os.PathLike) else translators
        if len(names) not in (1, 2):
            raise SettingError(
                f"translators takes one model, or two for there and back; got {translators!r}."
            )
        if beams < 1:
            raise SettingError(f"beams must be at least 1, got {beams}.")
        self._names, self._beams, self._device = list(map(str, names)), beams, device
        self._known: dict[str, list[str]] = {}

    def __call__(self, texts: Iterable[str]) -> dict[str, list[str]]:
        """For each text, the commonest of its round trips that differ from it."""
        texts = list(texts)
        new = [text for text in dict.fromkeys(texts) if text not in self._known]
        abroad = self._translate(new, 0)
        home = self._translate(list(dict.fromkeys(one for beams in abroad.values() for one in beams)), 1)
        for text in new:
            trips = Counter(back for one in abroad[text] for back in home[one] if back not in ("", text))
            self._known[text] = [wording for wording, _ in trips.most_common(KEPT)]
        return {text: self._known[text] for text in texts}

    @cached_property
    def models(self) -> dict[str, tuple[Any, Any]]:
        # T5 overflows in float16.
        dtype = torch.bfloat16 if fastest_dtype(self._device.type) == "auto" else torch.float32
        loaded = {name: AutoModelForSeq2SeqLM.from_pretrained(name, dtype=dtype) for name in set(self._names)}
        if len(self._names) == 1 and "t5" not in loaded[self._names[0]].config.model_type:
            raise SettingError(f"{self._names[0]} translates one way. Name a second model for the way back.")
        return {
            name: (model.to(self._device), load_tokenizer(Checkpoint(name))) for name, model in loaded.items()
        }

    def _translate(self, texts: list[str], way: int) -> dict[str, list[str]]:
        model, tokenizer = self.models[self._names[-way]]
        request = _T5_REQUESTS[way] if "t5" in model.config.model_type else ""
        beams = self._beams
        settings = {"num_beams": beams, "num_return_sequences": beams, "do_sample": False}

        def translate(batch: list[int]) -> list[list[str]]:
            inputs = tokenizer([request + texts[row] for row in batch], padding=True, return_tensors="pt")
            room = 2 * max(len(tokenizer.tokenize(texts[row])) for row in batch) + 4
            ids = model.generate(**inputs.to(model.device), max_new_tokens=room, **settings)
            written = [text.strip() for text in tokenizer.batch_decode(ids, skip_special_tokens=True)]
            return [written[at : at + beams] for at in range(0, len(written), beams)]

        lengths = [len(request + text) + 1 for text in texts]
        return dict(zip(texts, gather(translate, lengths, _BATCH_CHARACTERS, "Translating"), strict=True))
