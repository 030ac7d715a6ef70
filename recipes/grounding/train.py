"""Train and calibrate a ready-made checker. A run that was killed goes on where it was."""

import argparse
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from scipy.special import expit
from sklearn.metrics import log_loss
from transformers import GenerationConfig

from i2_hf import InternalInspectorForCausalLM
from i2_hf.checking.training import LabelledClaims, Schedule, fit_ridge, train
from i2_hf.data.example import LONG_ANSWER
from i2_hf.features.trace import Features
from i2_hf.probe.calibration import fit_scaling
from i2_hf.probe.network import all_right
from i2_hf.probe.record import Training
from i2_hf.prompting.prompts import default_prompt
from recipes.grounding import mix
from recipes.grounding.checkers import CHECKERS, features_of, new_checker
from recipes.grounding.documents import Document

_FIRST_DOCUMENTS = 40  # which the probe is fitted on before the adapter is trained
_PASSES = {"grounding": (mix.FIRST, mix.SECOND, mix.THIRD), "grounding-large": (mix.SECOND,)}
_GENTLE = Schedule(adapter_rate=1e-4, probe_rate=5e-4, warmup_steps=8)  # for the short third pass
_INTERCEPTS = (0.0, 0.25, 0.5, 1.0, 1.5, 2.0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=CHECKERS)
    parser.add_argument("data", type=Path, help="the folder of the public sets")
    parser.add_argument("run", type=Path, help="the folder for the results")
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    run = arguments.run / arguments.name
    run.mkdir(parents=True, exist_ok=True)

    model = new_checker(arguments.name, arguments.device)
    passes = [mix.training(arguments.data, which) for which in _PASSES[arguments.name]]
    first = passes[0][:_FIRST_DOCUMENTS]
    fit_ridge(model.probe, Features.concat(_features(model, first, run)), _labels(first))
    for which, documents in zip(_PASSES[arguments.name], passes, strict=True):
        schedule = _GENTLE if which == mix.THIRD else Schedule()
        train_adapter(model, documents, schedule, run / f"pass-{which + 1}.safetensors")
    calibrate(model, mix.calibration(arguments.data), mix.whole_answers(arguments.data), run / "trained")
    record(model, [document for documents in passes for document in documents])
    model.save_pretrained(run / "probe")


def train_adapter(
    model: InternalInspectorForCausalLM, documents: Sequence[Document], schedule: Schedule, checkpoint: Path
) -> None:
    examples = [
        LabelledClaims(one.evidence, [row.query for row in one.rows], [row.supported for row in one.rows])
        for one in documents
    ]
    train(model.checker, examples, schedule, checkpoint)


@torch.no_grad()
def calibrate(
    model: InternalInspectorForCausalLM,
    validation: Sequence[Document],
    answers: Sequence[Document],
    folder: Path,
) -> None:
    """The claims' scaling goes into the weights, so that an answer's logit is made from calibrated ones."""
    features, labels = Features.concat(_features(model, validation, folder)), _labels(validation).numpy()
    scaling = fit_scaling(model.probe(features).logits.double().cpu().numpy(), labels)
    model.probe.head.weight *= scaling["slope"]
    model.probe.head.bias.mul_(scaling["slope"]).add_(scaling["intercept"])

    unchanged = scaling | {"slope": 1.0, "intercept": 0.0}
    whole = {"rows": len(answers), "intercept": answer_intercept(model, answers, folder)}
    model.config.calibration = {"sentence": unchanged, "probe": unchanged | whole}


@torch.no_grad()
def answer_intercept(model: InternalInspectorForCausalLM, answers: Sequence[Document], folder: Path) -> float:
    """An answer's sentences tend to be right together, so the product of their confidences is too low.

    The slope stays 1 and the intercept above 0. An answer of one claim then has that claim's confidence.
    """
    claims = [model.probe(found).logits.cpu() for found in _features(model, answers, folder)]
    products = np.array([all_right(one, torch.zeros(len(one), dtype=torch.long), 1).item() for one in claims])
    weakest = np.array([one.min().item() for one in claims])
    right = np.array([all(row.supported for row in answer.rows) for answer in answers])
    return min(_INTERCEPTS, key=lambda one: log_loss(right, expit(np.minimum(products + one, weakest))))


def record(model: InternalInspectorForCausalLM, documents: Sequence[Document]) -> None:
    config = model.config
    prompt = default_prompt(LONG_ANSWER, None)
    config.prompts = {LONG_ANSWER: prompt.to_dict()}
    model.generation_config = GenerationConfig(do_sample=False, max_new_tokens=prompt.max_new_tokens)
    count = sum(len(document.rows) for document in documents)
    config.training = Training(
        data=mix.SOURCES,
        calibration_data=[],
        rows=count,
        pairs=0,
        grader="auto",
        marks=True,
        labels={"marks": count},
        target="support",
        real_labels=True,
        writers=[],
        temperatures=[0.0, 0.0],
        longest_answer=None,
        missing_states={},
    )


def _features(
    model: InternalInspectorForCausalLM, documents: Sequence[Document], run: Path
) -> list[Features]:
    """They are kept in the folder `run`, which must be of one state of the reader."""
    (run / "states").mkdir(parents=True, exist_ok=True)
    files = [run / "states" / f"{document.key}.safetensors" for document in documents]
    for document, file in zip(documents, files, strict=True):
        if not file.exists():
            found = features_of(model, document)._asdict()
            save_file({name: tensor.contiguous() for name, tensor in found.items()}, run / "partial")
            (run / "partial").replace(file)
    return [Features(**load_file(file)) for file in files]


def _labels(documents: Sequence[Document]) -> torch.Tensor:
    return torch.tensor([row.supported for document in documents for row in document.rows])


if __name__ == "__main__":
    main()
