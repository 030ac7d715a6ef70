"""Our errors and warnings. Each also subclasses the built-in kind, so `except ValueError` works too.

warnings.filterwarnings("error", category=i2_hf.errors.DriftWarning)
"""


class InspectorError(Exception):
    """The base of all our errors."""


class DataError(InspectorError, ValueError):
    """A file, a row or a question cannot be used."""


class ContextError(DataError):
    """A prompt and its answer do not fit the model's context."""


class GuaranteeError(DataError):
    """The rows cannot certify the risk that was asked for."""


class SettingError(InspectorError, ValueError):
    """An argument or a setting is invalid, or does not go with another."""


class ModelError(InspectorError, ValueError):
    """The language model cannot be read, or is not one that the probe fits."""


class FormatError(InspectorError, ValueError):
    """A stored probe or method is damaged, or was saved by a later release."""


class NotFoundError(InspectorError, FileNotFoundError):
    """A file, a folder or a model is missing."""


class OverwriteError(InspectorError, FileExistsError):
    """An output would replace something that must stay."""


class DiskError(InspectorError, OSError):
    """There is no room or no permission to write."""


class MissingExtraError(InspectorError, ImportError):
    """An optional library is not installed."""


class InspectorWarning(UserWarning):
    """The base of all our warnings."""


class DataWarning(InspectorWarning):
    """Rows or columns were skipped, or are used in a way that you may not expect."""


class TruncationWarning(DataWarning):
    """The length limit cut answers off."""


class DriftWarning(InspectorWarning):
    """The model, prompt, decoding or input departs from what the probe was made for."""


class CalibrationWarning(InspectorWarning):
    """Rows were left out of a calibration or a measurement, or too few are left for a good one."""


class UntrainedWarning(CalibrationWarning):
    """The probe is untrained, so it gives no confidence."""


class StorageWarning(InspectorWarning):
    """Something that is stored or uploaded needs attention."""
