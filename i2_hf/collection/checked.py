"""A checker's features, through the cache."""

import hashlib
from collections.abc import Sequence
from dataclasses import astuple, replace
from itertools import chain
from pathlib import Path

import torch

from i2_hf.backends.identity import digest
from i2_hf.checking.queries import Check, find_checks
from i2_hf.claims.claim import Completion
from i2_hf.collection.cache import StateCache, StoredRow
from i2_hf.collection.dataset import StateDataset
from i2_hf.data.example import Example
from i2_hf.errors import ContextError, DataError
from i2_hf.features.trace import PooledAnswer
from i2_hf.inference.outputs import Answer
from i2_hf.modeling import InternalInspectorForCausalLM
from i2_hf.probe.caveats import Caveat, Voids
from i2_hf.probe.configuration import feature_spec
from i2_hf.runtime.progress import progress_bar

_SHARD_ANSWERS = 16


def checker_cache(model: InternalInspectorForCausalLM, root: Path) -> StateCache:
    """The probe has a say too, as it picks the window of long evidence."""
    assert model.checker
    found = hashlib.sha256(repr((digest(model.probed_model), model.config.checker)).encode())
    probe = model.probe
    adapter = model.checker.reader.adapter_state().values()
    for weight in chain(adapter, probe.parameters(), probe.state_scaler.buffers()):
        found.update(weight.detach().float().cpu().numpy().tobytes())
    return StateCache(root, found.hexdigest())


def store_checked(
    model: InternalInspectorForCausalLM,
    cache: StateCache,
    replies: Sequence[tuple[Example, str, bool]],
    retry: bool = True,
) -> list[tuple[Completion, StoredRow]]:
    """For each question, text, and whether that text is whole: its claims, and where their features are."""
    checker, spec = model.checker, feature_spec(model.config)
    assert checker
    checks = [find_checks(example, text) for example, text, _ in replies]
    completions = [checker.completion(found, reply[2]) for found, reply in zip(checks, replies, strict=True)]
    keys = list(map(_key, checks))
    stored = cache.find_states(set(keys), spec)
    missing = [
        (key, found) for key, found in dict(zip(keys, checks, strict=True)).items() if key not in stored
    ]
    with progress_bar("Checking", len(stored) + len(missing), len(stored)) as progress:
        for start in range(0, len(missing), _SHARD_ANSWERS):
            features = {}
            for key, found in missing[start : start + _SHARD_ANSWERS]:
                features[key] = checker.pool(found).features
                progress.update()
            stored |= cache.add_states(features, spec, torch.float32)
    if retry and cache.has_lost(stored.values()):
        return store_checked(model, cache, replies, retry=False)
    return [(completion, stored[key]) for completion, key in zip(completions, keys, strict=True)]


def checked_answers(
    model: InternalInspectorForCausalLM, cache: StateCache, examples: Sequence[Example]
) -> list[Answer]:
    """For their responses. One that is past a limit gets no confidence, and the others go on."""
    assessor, spec = model.assessor, feature_spec(model.config)
    replies = [(example, example.response or "", not example.truncated) for example in examples]
    refusals = [_refusal(model, example, text) for example, text, _ in replies]
    readable = [reply for reply, refusal in zip(replies, refusals, strict=True) if not refusal]
    results = iter(store_checked(model, cache, readable))
    answers = []
    for (example, text, _), refusal in zip(replies, refusals, strict=True):
        if refusal:
            answers.append(assessor.unscored(text, refusal))
            continue
        completion, stored = next(results)
        scored = model.scorer.score([PooledAnswer(completion, stored.load(spec))])
        answers.append(assessor.answer(example, text, completion, scored, 0))
    assessor.warn(answers)
    return answers


def _refusal(model: InternalInspectorForCausalLM, example: Example, text: str) -> Caveat | None:
    assert model.checker
    try:
        checks = find_checks(example, text)
        model.checker.completion(checks)
        for evidence in {check.evidence for check in checks}:
            model.checker.reader.split(evidence)
    except (ContextError, DataError) as error:
        return Caveat(f"There is no confidence. {error}", "skipped", Voids.PARTS)
    return None


def checked_again(model: InternalInspectorForCausalLM, rows: StateDataset) -> StateDataset:
    """The same answers and labels, with the features that the checker gives now."""
    cache = checker_cache(model, rows.provenance.cache.root)
    replies = [(row.example, row.text, row.completion.stopped) for row in rows.rows]
    found = zip(rows.rows, store_checked(model, cache, replies), strict=True)
    renewed = [replace(row, completion=completion, stored=stored) for row, (completion, stored) in found]
    return StateDataset(renewed, feature_spec(model.config), replace(rows.provenance, cache=cache))


def _key(checks: Sequence[Check]) -> str:
    asked = [(evidence, astuple(query), claim.error) for claim, evidence, query in checks]
    return hashlib.sha256(ascii(asked).encode()).hexdigest()[:32]
