"""Write down what a probe was made for."""

from collections import Counter
from typing import Literal

from i2_hf.backends.loading import origin_of
from i2_hf.collection.dataset import StateDataset
from i2_hf.inference.request_builder import main_prompt, prompted_tokenizer, saved_generation_config
from i2_hf.modeling import InternalInspectorForCausalLM
from i2_hf.probe.record import Training

# A system message is recorded if this share of the rows has it. Rarer ones may be private.
_COMMON_SHARE, _VARIED_SHARE = 0.01, 0.25


def record_training(model: InternalInspectorForCausalLM, train: StateDataset) -> None:
    own, name = train.where(lambda row: not row.made_up), model.config.base_model_name_or_path or ""
    writers = {e.writer for e in own.examples if e.writer and e.response is not None}
    model.config.training = Training(
        data=train.provenance.data,
        calibration_data=[],
        rows=len(own),
        grader=train.provenance.labeler.name,
        marks=any(example.mark is not None for example in own.examples),
        labels=dict(Counter(row.label.source for row in own.rows if row.label)),
        writers=sorted(writer for writer in writers if writer.rpartition("/")[2] != name.rpartition("/")[2]),
        missing_states=model.reader.missing_states,
        pairs=len(train) - len(own),
    )
    record_use(model, own)


def record_use(model: InternalInspectorForCausalLM, rows: StateDataset) -> None:
    """Make the model that answered `rows` the probe's own, and the way that they were asked its default."""
    config, training = model.config, model.config.training
    config.update(origin_of(model.language_model, config))
    config.prompts = (config.prompts or {}) | rows.provenance.prompts
    model.tokenizer = prompted_tokenizer(model.tokenizer, config)
    if prompt := main_prompt(config):
        model.generation_config = saved_generation_config(
            prompt, model.generation_config, model.reader, model.tokenizer
        )

    systems = Counter(e.history[0]["content"] for e in rows.examples if e.has_system)
    if systems:
        common = {text: n for text, n in systems.items() if n >= max(2, _COMMON_SHARE * len(rows))}
        known = training.get("system_messages") if training.get("own_system_messages") else []
        varied = known is None or systems.total() - sum(common.values()) > _VARIED_SHARE * len(rows)
        training["own_system_messages"] = True
        training["system_messages"] = None if varied else list(dict.fromkeys([*known, *common]))
    lengths = [len(row.completion.content) for row in rows.rows]
    training["longest_answer"] = max(training.get("longest_answer", 0), *lengths)


def record_calibration(model: InternalInspectorForCausalLM, rows: StateDataset) -> None:
    """The rows that calibrate a probe decide what its number means, and at which temperatures."""
    training, temperatures = model.config.training, [row.temperature for row in rows.rows]
    training["real_labels"] = len(rows.really_labelled()) == len(rows)
    training["target"] = _target(rows)
    training["temperatures"] = [min(temperatures), max(temperatures)]


def _target(rows: StateDataset) -> Literal["truth", "support", "agreement", "verdict"]:
    sources = {row.label.source for row in rows.rows if row.label}
    if "agreement" in sources:
        return "agreement"
    if "judge" in sources:
        return "verdict"
    by_passages = sum(bool(row.example.context and row.example.mark is not None) for row in rows.rows)
    return (
        "support"
        if "passages" in sources or (rows.spec.sentences and by_passages > len(rows) / 2)
        else "truth"
    )
