"""Bring the cache up to date with a list of requests, and say where each result is."""

from collections.abc import Sequence

from i2_hf.capture.content import Completion
from i2_hf.capture.reader import StateReader
from i2_hf.capture.requests import Replay, Request, fulfil
from i2_hf.progress import progress_bar
from i2_hf.training.cache import StateCache, StoredRow, states_key


def fill(
    cache: StateCache, reader: StateReader, requests: Sequence[Request], label: str
) -> list[tuple[Completion, StoredRow]]:
    """Compute what the cache lacks, saving each batch as it is done."""
    # Equal requests are computed once, so that they agree to the last bit.
    distinct = {repr(request): request for request in requests}
    work = dict(zip(distinct, _with_cached_answers(cache, list(distinct.values())), strict=True))
    keys = {name: states_key(r) for name, r in work.items() if isinstance(r, Replay)}
    stored = cache.find_states(set(keys.values()), reader.spec)
    results = {
        name: (request.completion, stored[keys[name]])
        for name, request in work.items()
        if isinstance(request, Replay) and keys[name] in stored
    }

    names = [name for name in work if name not in results]
    todo = [work[name] for name in names]
    with progress_bar(label, len(work), len(results)) as progress:
        for batch in fulfil(reader, todo):
            done = {i: Replay(todo[i].prompt, reply.completion) for i, reply in batch.items()}
            # States go first: a run killed between the two then redoes this batch as it was.
            features = {states_key(done[i]): reply.features for i, reply in batch.items()}
            stored = cache.add_states(features, reader.spec, reader.model.dtype)
            asked = [(todo[i], reply.completion) for i, reply in batch.items()]
            if answers := [(r, c) for r, c in asked if not isinstance(r, Replay)]:
                cache.add_answers(answers)
            results |= {names[i]: (r.completion, stored[states_key(r)]) for i, r in done.items()}
            progress.update(len(batch))
    return [results[repr(request)] for request in requests]


def _with_cached_answers(cache: StateCache, requests: list[Request]) -> list[Request]:
    """An answer that is cached needs at most a teacher-forced pass, never a new generation."""
    open_requests = {i: r for i, r in enumerate(requests) if not isinstance(r, Replay)}
    found = dict(zip(open_requests, cache.find_answers(list(open_requests.values())), strict=True))
    return [Replay(r.prompt, c) if (c := found.get(i)) else r for i, r in enumerate(requests)]
