"""The model card. Only the part between its two markers is ours; the rest is the user's."""

import json
import re
from collections.abc import Sequence
from importlib.metadata import PackageNotFoundError, distribution
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast
from urllib.parse import urlsplit

from huggingface_hub import EvalResult, ModelCard, ModelCardData
from jinja2 import Environment, PackageLoader, StrictUndefined
from yaml import YAMLError

from i2_hf.errors import FormatError
from i2_hf.metrics.result_types import Estimates, Figure, Results
from i2_hf.ready_made import ready_made_probes
from i2_hf.report import formatting
from i2_hf.runtime.files import write_text

if TYPE_CHECKING:
    from i2_hf.probe.configuration import InternalInspectorConfig
    from i2_hf.probe.record import Training

CARD, DIAGRAM = "README.md", "reliability.png"
_START = "<!-- i2-hf: generated from here; write above or below this part -->"
_END = "<!-- i2-hf: generated up to here -->"
_TAGS = ["i2-hf", "confidence-estimation", "calibration", "hallucination-detection"]
_METRICS: dict[Figure, str] = {"auroc": "AUROC", "ece": "ECE", "accuracy": "accuracy", "brier": "Brier score"}


def write_card(
    folder: Path,
    config: "InternalInspectorConfig",
    name: str,
    earlier: Sequence[Path],
    tags: Sequence[str] = (),
) -> None:
    """Write the card of the probe `name`, keeping what the user put in the `earlier` cards."""
    metadata: dict[str, Any] = {}
    above, below = "", ""
    for card in (_read(path) for path in earlier if path.is_file()):
        theirs = cast(ModelCardData, card.data)
        theirs.eval_results = theirs.model_name = None
        tags = [*tags, *(theirs.tags or ())]
        metadata |= theirs.to_dict()
        their_above, _, rest = card.text.partition(_START)
        above, below = _merged(above, their_above.strip()), _merged(below, rest.rpartition(_END)[2].strip())
    metadata.update(library_name="transformers", pipeline_tag="text-generation", tags=[*_TAGS, *tags])
    if (base := config.base_model_name_or_path) and not Path(base).is_absolute():
        metadata.update(base_model=base, base_model_relation="adapter")
    data = ModelCardData(**metadata)
    if results := cast(Results | None, config.results):
        from i2_hf.report.plots import draw_reliability

        data.model_name = name.rpartition("/")[2]
        data.eval_results = _eval_results(results, config.training)
        bins = formatting.reliabilities(results.get("sentences", results))
        diagram = draw_reliability(bins, "sentences" if "sentences" in results else "answers")
        (folder / DIAGRAM).write_bytes(diagram.encode("png"))
    parts = [f"---\n{data.to_yaml()}\n---", above, _START, _body(config, name), _END, below]
    write_text(folder / CARD, "\n\n".join(filter(None, parts)) + "\n")


def _read(path: Path) -> ModelCard:
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    try:
        return ModelCard(text, ignore_metadata_errors=True)
    except (YAMLError, TypeError, ValueError) as error:
        raise FormatError(f"The metadata at the top of {path} is not valid: {error}") from error


def _merged(first: str, second: str) -> str:
    if first in second or second in first:
        return max(first, second, key=len)
    new = [paragraph for paragraph in second.split("\n\n") if paragraph not in first]
    return "\n\n".join([first, *new])


def _eval_results(results: Results, training: "Training | None") -> list[EvalResult]:
    data = ", ".join(training["calibration_data"] or training["data"]) if training else "unnamed"
    levels: dict[str, Estimates | None] = {"Answer": results, "Sentence": results.get("sentences")}
    return [
        EvalResult(
            task_type="text-generation",
            task_name="Answer confidence",
            dataset_type=re.sub(r"[^\w./-]+", "-", data),
            dataset_name=data,
            metric_type=key if figures is results else f"sentence_{key}",
            metric_name=f"{level} {label}",
            metric_value=round(value, 4),
        )
        for level, figures in levels.items()
        for key, label in _METRICS.items()
        if figures and (value := figures.get(key)) is not None
    ]


def _body(config: "InternalInspectorConfig", name: str) -> str:
    loader = PackageLoader("i2_hf.report")
    templates = Environment(loader=loader, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    templates.filters["code"] = _code
    templates.globals.update(formatting=formatting, install=_install_line())
    source = f"i2_hf.probe_path({json.dumps(name)})" if name in ready_made_probes() else json.dumps(name)
    return templates.get_template("card.md").render(config=config, source=source).strip()


def _code(value: object) -> str:
    """The user's text as a Markdown code span, in which no markup or marker has any effect."""
    text = str(value).replace("\r", "\\r").replace("\n", "\\n").replace("<!--", "<! --")
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}" if "`" in text else f"`{text or ' '}`"


def _install_line() -> str:
    """Install the package from where this copy came from, if others can reach that place."""
    try:
        origin = json.loads(distribution("i2-hf").read_text("direct_url.json") or "{}")
    except PackageNotFoundError:
        origin = {}
    url = urlsplit(origin.get("url", ""))
    if "vcs_info" in origin and url.scheme == "https":
        return f'pip install "i2-hf @ git+https://{url.hostname}{url.path}"'
    return "pip install .   # in a clone of the i2-hf repository"
