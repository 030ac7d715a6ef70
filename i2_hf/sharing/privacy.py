"""What of a probe's config may be published."""

import copy
import re
from pathlib import Path, PureWindowsPath

from i2_hf.checking.settings import WRITER
from i2_hf.data import calibrated_math
from i2_hf.data.readers import READERS, file_format
from i2_hf.errors import SettingError
from i2_hf.probe.configuration import InternalInspectorConfig
from i2_hf.prompting.prompts import INSTRUCTIONS
from i2_hf.ready_made import ready_made_probes
from i2_hf.storage.layout import CONFIG, read_settings

_HUB_ID = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
# A file with such a name is recorded with its folder, which makes it look like a Hub id.
_SPLIT_FILE = re.compile(r"/(data\.|(.*[^a-z])?(train|val|dev|test|eval))[^/]*$", re.I)


def check_prompt_is_public(config: InternalInspectorConfig) -> None:
    """A probe cannot do without its prompt, so one that quotes the user's data is refused."""
    typed = config.prompt or {}
    public = (None, typed.get("system"), calibrated_math.PROMPT["system"], *INSTRUCTIONS.values())
    for prompt in (typed, *(config.prompts or {}).values()):
        from_log = prompt.get("system") not in public
        if from_log or prompt.get("examples") not in (None, [], calibrated_math.PROMPT["examples"]):
            quoted = "a system message from your log" if from_log else "your examples"
            raise SettingError(
                f"The probe's prompt holds {quoted}. Read `prompts` in its config.json. To publish that text "
                "too, pass --publish-prompt, or `publish_prompt=True` to `push_to_hub`."
            )


def without_local_paths(config: InternalInspectorConfig) -> InternalInspectorConfig:
    config = copy.deepcopy(config)
    if not _HUB_ID.fullmatch(config.base_model_name_or_path or ""):
        config.base_model_name_or_path = config.base_model_kwargs = None
    if config.checker and config.writer and not _HUB_ID.fullmatch(config.writer):
        config.checker["writer"] = WRITER
    if training := config.training:
        training["data"] = [_data_name(name) for name in training["data"]]
        training["calibration_data"] = [_data_name(name) for name in training.get("calibration_data", ())]
        training["writers"] = [_model_name(name) for name in training.get("writers", ())]
        kind, colon, model = training["grader"].partition(":")
        training["grader"] = kind + colon + _model_name(model)
    return config


def _model_name(name: str) -> str:
    """A Hub id, or else the last part of a path, whichever its slashes."""
    is_hub_id = _HUB_ID.fullmatch(name) and not name.endswith(".gguf") and not Path(name).exists()
    return name if is_hub_id else PureWindowsPath(name).name


def _data_name(name: str) -> str:
    """A file's name, a Hub id, or the name of a built-in set. Any other name may be a folder's."""
    if file_format(Path(name)) in READERS or _SPLIT_FILE.search(name):
        return PureWindowsPath(name).name
    shipped = (read_settings(folder / CONFIG)["training"]["data"] for folder in ready_made_probes().values())
    is_hub_id = "/" in name and _HUB_ID.fullmatch(name.partition(":")[0])
    return name if is_hub_id or name in {"calibrated-math"}.union(*shipped) else "local data"
