"""Try a tiny model of every causal architecture in `transformers`: the bare tokens, and one confidence.

Each result is appended to RESULTS, and a second run goes on where the first ended.
"""

import json
import warnings
from collections import defaultdict
from pathlib import Path
from typing import Annotated, Any
from unittest.mock import patch

import torch
import transformers
import typer
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

import i2_hf
from benchmarks.tiny_models import EOS, VOCABULARY, tiny_model, word_tokenizer, words
from i2_hf.backends.runner import Caching
from i2_hf.errors import ModelError, UntrainedWarning
from i2_hf.probe.caveats import UNTRAINED, Voids

NEW_TOKENS, TOLERANCE = 5, 1e-5
_HOW = {
    Caching.SHARED: "batched, with shared prefixes",
    Caching.PADDED: "batched",
    Caching.ONE_ROW: "written a row at a time",
    Caching.NONE: "written a row at a time, then replayed",
}


class WrongResultError(Exception):
    """A route gave other tokens than the bare model, or another confidence than one plain pass."""


def prompts() -> list[list[int]]:
    """Shorter and longer than a sliding window. Two start alike, and two are equal."""
    ids = torch.randint(4, VOCABULARY, (50,), generator=torch.Generator().manual_seed(0)).tolist()
    return [ids[:3], ids[3:25], ids[3:19] + ids[25:28], ids[28:38], ids[28:38]]


@torch.no_grad()
def bare_answers(bare: Any) -> list[list[int]]:
    bare.generation_config = transformers.GenerationConfig(
        do_sample=False, max_new_tokens=NEW_TOKENS, eos_token_id=EOS, pad_token_id=EOS
    )
    rows = [torch.tensor([prompt]) for prompt in prompts()]
    return [
        _content(bare.generate(ids, attention_mask=torch.ones_like(ids))[0, ids.shape[1] :]) for ids in rows
    ]


@patch.object(UNTRAINED, "voids", Voids.GUARANTEE)  # Any weights will do to compare two routes.
def check_routes(bare: Any, answers: list[list[int]]) -> Any:
    """Raises WrongResultError unless every route agrees. Returns the model with its probe."""
    tokenizer = word_tokenizer()
    model = i2_hf.InternalInspectorForCausalLM.from_base_model(
        bare, tokenizer, layers="all", prompt={"system": ""}
    )
    asked, texts = ([words(row) for row in rows] for rows in (prompts(), answers))

    def forward(rows: list[tuple[list[int], list[int]]]) -> list[float]:
        batch = tokenizer.pad(
            {"input_ids": [prompt + answer for prompt, answer in rows]}, return_tensors="pt"
        )
        width = batch.input_ids.shape[1]
        marks = torch.tensor([[0] * (width - len(answer)) + [1] * len(answer) for _, answer in rows])
        return model(**batch, answer_mask=marks).confidence.tolist()

    def check(route: str, confidences: list[float], written: list[list[int]] = answers) -> None:
        pairs = list(zip(prompts(), written, strict=True))[: len(confidences)]
        expected = reference[: len(pairs)] if written == answers else [forward([pair])[0] for pair in pairs]
        if not (gap := max(abs(a - b) for a, b in zip(confidences, expected, strict=True))) <= TOLERANCE:
            raise WrongResultError(f"{route}: a confidence is off by {gap:.1g}")

    def check_tokens(route: str, found: object, expected: object) -> None:
        if found != expected:
            raise WrongResultError(f"{route}: {found}, and the bare model wrote {expected}")

    rows = list(zip(prompts(), answers, strict=True))
    reference = [forward([row])[0] for row in rows]
    check("forward in a batch", forward(rows))
    for count in (1, len(asked)):
        replies = model.answer(asked[:count], max_new_tokens=NEW_TOKENS)
        check_tokens(f"answer of {count}", [reply.text for reply in replies], texts[:count])
        check(f"answer of {count}", [reply.confidence for reply in replies])
        check(f"score of {count}", model.score(asked[:count], texts[:count]))

    batch = tokenizer.pad({"input_ids": prompts()}, return_tensors="pt")
    output = model.generate(**batch)
    check_tokens("generate", output.sequences.tolist(), bare.generate(**batch).tolist())
    written = [_content(row) for row in output.sequences[:, batch.input_ids.shape[1] :]]
    check("generate", output.confidence.tolist(), written)

    pipeline = transformers.pipeline("text-generation", model, tokenizer=tokenizer, device="cpu")
    [record] = pipeline(asked[0], do_sample=False, max_new_tokens=NEW_TOKENS, return_full_text=False)
    check_tokens("pipeline", record["generated_text"].strip(), texts[0])
    check("pipeline", [record["confidence"]])
    return model


def try_architecture(model_type: str) -> tuple[str, str]:
    """The outcome, and what there is to say of it."""
    try:
        bare = tiny_model(model_type)
        answers = bare_answers(bare)
    except Exception as error:
        return "not built", _summary(error)
    try:
        reader = check_routes(bare, answers).reader
    except WrongResultError as error:
        return "wrong", str(error)
    except Exception as error:
        return "refused" if isinstance(error, ModelError) else "failed", _summary(error)
    return "passed", _HOW[reader.caching]


def _content(tokens: torch.Tensor) -> list[int]:
    row = [*tokens.tolist(), EOS]
    return row[: row.index(EOS)]


def _summary(error: Exception) -> str:
    return " ".join(f"{type(error).__name__}: {error}".split())[:200]


def main(
    results: Path, only: Annotated[list[str] | None, typer.Option(help="Try these again.")] = None
) -> None:
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    warnings.filterwarnings("ignore", category=UntrainedWarning)
    results.touch()
    found = {name: rest for name, *rest in map(json.loads, results.read_text().splitlines())}
    for name in only or [name for name in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES if name not in found]:
        if name != i2_hf.InternalInspectorConfig.model_type:
            found[name] = list(try_architecture(name))
            with results.open("a") as file:
                print(json.dumps([name, *found[name]]), file=file)

    groups = defaultdict(list)
    for name, (outcome, detail) in found.items():
        groups[outcome, detail].append(name)
    print(f"transformers {transformers.__version__}: {len(found)} architectures")
    for (outcome, detail), names in sorted(groups.items()):
        print(f"{len(names)} {outcome} ({detail}): {', '.join(names)}")


if __name__ == "__main__":
    typer.run(main)
