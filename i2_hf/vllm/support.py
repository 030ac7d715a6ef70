"""What has been tested inside vLLM. Anything else is refused. This file needs no vLLM."""

from typing import Any

from i2_hf.errors import ModelError, SettingError
from i2_hf.ready_made import locate_probe

NAME = "i2_hf"  # of the plugin, and of its entry in `additional_config`
VERSION = "0.36.0"
MODEL_TYPES = ("granite", "granitemoehybrid", "llama", "mistral", "qwen2", "qwen3", "smollm3")
WAY_OUT = "With any vLLM server, you can put `i2-hf serve --upstream URL` in front of it instead."


def check_version(installed: str) -> None:
    if installed.partition("+")[0] != VERSION:
        raise SettingError(
            f"The probe has been tested inside vLLM {VERSION}, and this is {installed}. "
            f"Run: pip install vllm=={VERSION}. {WAY_OUT}"
        )


def check_architecture(config: Any) -> None:
    """`config` is that of the language model."""
    if config.model_type not in MODEL_TYPES:
        found = f"{config.model_type} model"
    elif getattr(config, "quantization_config", None):
        found = "quantised model"
    elif getattr(config, "num_local_experts", 0):
        found = "mixture of experts"
    else:
        return
    raise ModelError(
        f"The probe does not run in vLLM on a {found}, only on dense, unquantised models of the types "
        f"{', '.join(MODEL_TYPES)}. {WAY_OUT}"
    )


def probe_named(additional_config: Any) -> str:
    """The probe's folder or Hub id."""
    settings = additional_config.get(NAME)
    if not isinstance(settings, dict) or not isinstance(name := settings.get("probe"), str):
        raise SettingError(f'Name the probe in vLLM\'s additional config: {{"{NAME}": {{"probe": "NAME"}}}}.')
    return locate_probe(name)
