"""The settings of a new checker, by the kind of model that reads for it."""

from typing import Any

from i2_hf.errors import SettingError
from i2_hf.probe.record import CheckerSettings, Frame
from i2_hf.runtime.model_record import ENCODER_TYPE

WRITER = "ibm-granite/granite-4.0-350m"
_DEPTHS = (0.75, 0.875, 1.0)
_ASKED = Frame(
    before_evidence="Evidence:\n",
    after_evidence="\n\nDoes the evidence support the claim? Answer Yes or No.\n",
    before_quote="",
    before_claim="Claim:",
    after_claim="\nSupported:",
)


def new_checker(model: Any, tokenizer: Any, given: dict[str, Any]) -> dict[str, Any]:
    """The config's `checker` and `layers`, where those that are `given` go first."""
    if tokenizer is None:
        raise SettingError("A checker needs a tokenizer: pass `tokenizer=`.")
    if unknown := given["checker"].keys() - CheckerSettings.__annotations__.keys():
        known = ", ".join(CheckerSettings.__annotations__)
        raise SettingError(f"Unknown checker settings {sorted(unknown)}. They are: {known}.")
    depth = model.config.get_text_config().num_hidden_layers
    settings = CheckerSettings(
        rank=16, frozen_blocks=depth // 3, window_tokens=768, quote_tokens=0, frame=_ASKED, writer=None
    )
    if model.config.model_type == ENCODER_TYPE:
        first, between = tokenizer.cls_token, tokenizer.sep_token
        settings["frame"] = Frame(
            before_evidence=first,
            after_evidence=between,
            before_quote=first,
            before_claim=between,
            after_claim=between,
        )
        settings["quote_tokens"] = 112
        settings["filled_words"] = 72
        settings["writer"] = WRITER
    layers = given.get("layers") or [round(share * depth) - 1 for share in _DEPTHS]
    return {"checker": settings | given["checker"], "layers": layers}
