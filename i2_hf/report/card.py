"""The model card. Only the part between its two markers is ours; the rest is the user's."""

import json
import re
from collections.abc import Sequence
from importlib.metadata import PackageNotFoundError, distribution
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import yaml
from jinja2 import Environment, PackageLoader, StrictUndefined

from i2_hf.metrics.scores import Bins
from i2_hf.ready_made import ready_made_probes
from i2_hf.report import wording

CARD, DIAGRAM = "README.md", "reliability.png"
_START = "<!-- i2-hf: generated from here; write above or below this part -->"
_END = "<!-- i2-hf: generated up to here -->"
_TAGS = ["i2-hf", "confidence-estimation", "calibration", "hallucination-detection"]
_METRICS = {"auroc": "AUROC", "ece": "ECE", "accuracy": "Accuracy", "brier": "Brier score"}


def write_card(
    folder: Path,
    config: dict[str, Any],
    name: str,
    earlier: Sequence[Path],
    tags: Sequence[str] = (),
) -> None:
    """Write the card of the probe `name`, keeping what the user put in the `earlier` cards."""
    metadata: dict[str, Any] = {}
    above, below = "", ""
    for own_metadata, own_above, own_below in (_users_parts(p) for p in earlier if p.is_file()):
        tags = [*tags, *(own_metadata.get("tags") or ())]
        metadata |= own_metadata
        above, below = _merged(above, own_above), _merged(below, own_below)
    metadata.pop("model-index", None)
    metadata |= _metadata(config, name, tags)

    if results := config["results"]:
        from i2_hf.report.plots import draw_reliability

        sides = {wording.PROBE: results, wording.BASELINE: results["baseline"]}
        diagram = draw_reliability({k: Bins(**side["reliability"]) for k, side in sides.items()})
        (folder / DIAGRAM).write_bytes(diagram.encode("png"))
    header = yaml.safe_dump(metadata, sort_keys=False, allow_unicode=True)
    parts = [f"---\n{header}---", above, _START, _body(config, name), _END, below]
    (folder / CARD).write_text("\n\n".join(filter(None, parts)) + "\n", encoding="utf-8")


def _users_parts(card: Path) -> tuple[dict[str, Any], str, str]:
    """A card's metadata, and its text above and below the generated part."""
    text = card.read_text(encoding="utf-8-sig", errors="replace")
    metadata = {}
    if header := re.match(r"\s*---\n(.*?\n)---\n?", text, re.S):
        try:
            metadata, text = dict(yaml.safe_load(header[1]) or {}), text[header.end() :]
        except (yaml.YAMLError, TypeError, ValueError) as error:
            raise ValueError(f"The metadata at the top of {card} is not valid YAML: {error}") from error
    above, _, rest = text.partition(_START)
    return metadata, above.strip(), rest.rpartition(_END)[2].strip()


def _merged(first: str, second: str) -> str:
    if first in second or second in first:
        return max(first, second, key=len)
    new = [paragraph for paragraph in second.split("\n\n") if paragraph not in first]
    return "\n\n".join([first, *new])


def _metadata(config: dict[str, Any], name: str, tags: Sequence[str]) -> dict[str, Any]:
    metadata: dict[str, Any] = {
        "library_name": "transformers",
        "pipeline_tag": "text-generation",
        "tags": list(dict.fromkeys([*_TAGS, *tags])),
    }
    if (base := config["base_model_name_or_path"]) and not Path(base).is_absolute():
        metadata |= {"base_model": base, "base_model_relation": "adapter"}
    if results := config["results"]:
        data = ", ".join(config["training"].get("calibration_data") or config["training"]["data"])
        result = {
            "task": {"type": "text-generation", "name": "Answer confidence"},
            "dataset": {"name": data, "type": re.sub(r"[^\w./-]+", "-", data)},
            "metrics": [
                {"type": key, "name": label, "value": round(results[key], 4)}
                for key, label in _METRICS.items()
                if results[key] is not None
            ],
        }
        metadata["model-index"] = [{"name": name.rpartition("/")[2], "results": [result]}]
    return metadata


def _body(config: dict[str, Any], name: str) -> str:
    templates = Environment(
        loader=PackageLoader("i2_hf.report"),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["code"] = _code
    ready_made = name in ready_made_probes()
    source = f"i2_hf.probe_path({json.dumps(name)})" if ready_made else json.dumps(name)
    body = templates.get_template("card.md").render(
        config=config, source=source, wording=wording, install=_install_line()
    )
    return body.strip()


def _code(value: Any) -> str:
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
    return "pip install i2-hf"
