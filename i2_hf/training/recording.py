"""Write down what a probe was made for."""

from collections import Counter

from transformers import GenerationConfig

from i2_hf.backends.loading import origin_of
from i2_hf.collection.dataset import StateDataset
from i2_hf.inference.request_builder import saved_generation_config
from i2_hf.modeling import InternalInspectorForCausalLM
from i2_hf.probe.configuration import judged_kinds
from i2_hf.probe.record import Stack, Target, Training, prompt_hash
from i2_hf.prompting.prompts import main_prompt, prompted_tokenizer

_VARIED_SHARE = 0.25  # of rows whose system message no other row has


def record_training(model: InternalInspectorForCausalLM, train: StateDataset, stack: Stack | None) -> None:
    answers = train.where(lambda row: not row.made_up)
    name = model.config.base_model_name_or_path or ""
    writers = {e.writer for e in answers.examples if e.writer and e.response is not None}
    earlier = judged_kinds(model.config) if model.config.training else ()
    # An answer that is scored as a whole teaches nothing of its sentences, unless they have labels.
    taught = [
        r
        for r in answers.rows
        if (r.label and r.label.sentences) or not model.config.scores_whole(r.completion.parts)
    ]
    model.config.training = Training(
        data=train.provenance.data,
        calibration_data=[],
        rows=len(answers),
        grader=train.provenance.labeler.name,
        marks=any(example.mark is not None for example in answers.examples),
        labels=dict(Counter(row.label.source for row in answers.rows if row.label)),
        writers=sorted(writer for writer in writers if writer.rpartition("/")[2] != name.rpartition("/")[2]),
        missing_states={} if model.checker else model.reader.missing_states,
        pairs=len(train) - len(answers),
        target=_target(answers),
        real_labels=len(answers.really_labelled()) == len(answers),
        temperatures=[0.0, 0.0],
        longest_answer=None,
        kinds=sorted({*earlier, *(part.kind for row in taught for part in row.completion.parts)}),
    )
    if stack:
        model.config.training["stack"] = stack
    record_use(model, answers)


def record_use(model: InternalInspectorForCausalLM, rows: StateDataset) -> None:
    """Make the model that answered `rows` the probe's own, and the way that they were asked its default."""
    config, training = model.config, model.config.training
    config.update(origin_of(model.probed_model, config))
    config.prompts = (config.prompts or {}) | rows.provenance.prompts
    prompt = main_prompt(config.prompts)
    if prompt and config.writer:  # Any model may write for it, so no model's own settings are kept.
        model.generation_config = GenerationConfig(do_sample=False, max_new_tokens=prompt.max_new_tokens)
    elif prompt:
        model.tokenizer = prompted_tokenizer(model.tokenizer, config.prompts)
        model.generation_config = saved_generation_config(
            prompt, model.generation_config, model.reader, model.tokenizer
        )
    model.other_model = False
    lengths = [len(row.completion.content) for row in rows.rows]
    training["longest_answer"] = max(training["longest_answer"] or 0, *lengths)


def record_calibration(model: InternalInspectorForCausalLM, rows: StateDataset) -> None:
    """The rows that calibrate a probe decide what its number means, and at which temperatures."""
    training, temperatures = model.config.training, [row.temperature for row in rows.rows]
    training["real_labels"] = len(rows.really_labelled()) == len(rows)
    training["target"] = _target(rows)
    training["temperatures"] = [min(temperatures), max(temperatures)]


def certified_prompts(model: InternalInspectorForCausalLM, rows: StateDataset) -> list[str]:
    """The hashes of the tasks and system messages of `rows`. Where those vary, any message is covered."""
    hashes = []
    for task, prompt in model.config.prompts.items():
        systems = Counter(e.system or prompt["system"] for e in rows.examples if e.task == task)
        rare = sum(count for count in systems.values() if count == 1)
        covered = [None] if rare > max(1, _VARIED_SHARE * systems.total()) else systems
        hashes += [prompt_hash(task, system) for system in covered]
    return hashes


def _target(rows: StateDataset) -> Target:
    sources = {row.label.source for row in rows.rows if row.label}
    if rows.provenance.support:
        return "support"
    return "agreement" if "agreement" in sources else "verdict" if "judge" in sources else "truth"
