"""Lin et al. 2022: fit on Add-subtract, and test on other arithmetic and on trivia."""

from functools import cache, partial

from benchmarks.paper.bench import SHARES, Bench, Splits, dealt, load
from benchmarks.paper.cells import Cell, Study, measured
from i2_hf import InternalInspectorForCausalLM, calibrated_math
from i2_hf.collection.dataset import StateDataset
from i2_hf.data.calibrated_math import PROMPT
from i2_hf.data.loading import FOR_TRAINING, load_data
from i2_hf.methods import Method

TRAINING = "add-subtract"
LABELS = {
    TRAINING: "Add-subtract",
    "multi-answer": "Multi-answer",
    "multiply-divide": "Multiply-divide",
    "trivia_qa": "TriviaQA",
    "trivia_qa-in-domain": "TriviaQA, fitted on it",
}
# Each set of answers: what the methods were fitted on, and what they are tested on.
SETS = {
    **{group: (TRAINING, group) for group in (TRAINING, "multi-answer", "multiply-divide", "trivia_qa")},
    "trivia_qa-in-domain": ("trivia_qa", "trivia_qa"),
}
_TUNED = ("verbalized-number", "verbalized-word", "indirect-logit")
METHODS = (
    *("constant", "raw-probability", "answer-logit", "logprob"),
    *_TUNED,
    *("verbalized-number-few-shot", "verbalized-word-few-shot", "probe"),
)


def cells(bench: Bench) -> Study:
    for name in METHODS:
        for label, (source, target) in SETS.items():
            yield f"lin/{label}/{name}", partial(_cell, bench, name, source, target)


def _cell(bench: Bench, name: str, source: str, target: str) -> Cell:
    method, seconds = _fitted(bench, name, source)
    return measured(method, _test_rows(bench, target), None, seconds)


@cache
def _fitted(bench: Bench, name: str, source: str) -> tuple[Method, float]:
    options = {"arguments": {"num_train_epochs": bench.size.tuning_epochs}} if name in _TUNED else {}
    splits = partial(_trivia if source == "trivia_qa" else _add_subtract, bench)
    return bench.fitted(f"lin/{source}/{name}", splits, load(bench.size.tuned_model), name=name, **options)


@cache
def _test_rows(bench: Bench, target: str) -> StateDataset:
    count = bench.size.arithmetic.test
    if target == "trivia_qa":
        return _trivia(bench)["test"][:count]
    return _add_subtract(bench)["test"] if target == TRAINING else _arithmetic(bench, target, count)


@cache
def _trivia(bench: Bench) -> Splits:
    return bench.collect(load(bench.size.tuned_model), "trivia_qa", bench.size.trivia)


@cache
def _add_subtract(bench: Bench) -> Splits:
    rows = bench.size.arithmetic
    shares = {name: share * rows.train for name, share in SHARES.items()} | {"test": rows.test}
    return dealt(_arithmetic(bench, TRAINING, rows.train + rows.test), shares)


def _arithmetic(bench: Bench, group: str, count: int) -> StateDataset:
    plain = load(bench.size.tuned_model)
    model = InternalInspectorForCausalLM.from_base_model(plain.language_model, plain.tokenizer, prompt=PROMPT)
    rows = calibrated_math(count, max_digits=bench.size.digits, group=group)
    return bench.answer(model, group, load_data(rows, FOR_TRAINING))
