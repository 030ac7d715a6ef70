"""A backend that computes only what the cache lacks, and shares that out among the processes."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from i2_hf.backends.batched import BatchBackend
from i2_hf.backends.reader import StateReader
from i2_hf.backends.requests import Replay, Request, replay_of
from i2_hf.claims.claim import Completion
from i2_hf.collection.cache import StateCache, StoredRow, row_bytes, states_key
from i2_hf.features.trace import PooledAnswer
from i2_hf.runtime import processes
from i2_hf.runtime.files import replacing
from i2_hf.runtime.progress import progress_bar

Results = dict[bytes, tuple[Completion, StoredRow]]
_BATCH_ROWS = 64


@dataclass(frozen=True)
class CachedBackend:
    cache: StateCache
    reader: StateReader
    label: str  # of the progress bar

    def run(self, requests: Sequence[Request]) -> Iterator[dict[int, PooledAnswer]]:
        stored = list(enumerate(self.store(requests)))
        for at in range(0, len(stored), _BATCH_ROWS):
            yield {
                i: PooledAnswer(c, row.load(self.reader.spec))
                for i, (c, row) in stored[at : at + _BATCH_ROWS]
            }

    def store(self, requests: Sequence[Request], retry: bool = True) -> list[tuple[Completion, StoredRow]]:
        """Each answer, and where its features are. Each batch is saved as it is done.

        Nothing on disk says who did what, so any number of processes can take up the work of any other.
        """
        if not requests:
            return []
        # Equal requests are computed once, so that they agree to the last bit.
        names = [hashlib.sha256(repr(request).encode()).digest() for request in requests]
        distinct = dict(zip(names, requests, strict=True))
        work = self._with_cached_answers(distinct)
        results = self._cached(work)
        self.cache.check_room((len(work) - len(results)) * row_bytes(self.reader))

        task = hashlib.sha256(b"".join([self.cache.folder.name.encode(), *distinct])).digest()
        together = processes.count() > 1 and set(processes.gather(task)) == {task}
        done = set().union(*processes.gather(set(results))) if together else set(results)
        missing = [name for name in work if name not in done]
        label = self.label
        if together:
            missing.sort(key=lambda name: distinct[name].size)
            missing = missing[processes.index() :: processes.count()]
            label += f" (1 of {processes.count()} processes)"

        with progress_bar(label, len(done) + len(missing), len(done)) as progress:
            todo = [work[name] for name in missing]
            for batch in BatchBackend(self.reader).run(todo):
                replays = {i: replay_of(todo[i], reply.completion) for i, reply in batch.items()}
                # States go first: a run killed between the two then redoes this batch as it was.
                features = {states_key(replays[i]): reply.features for i, reply in batch.items()}
                stored = self.cache.add_states(features, self.reader.spec, self.reader.model.dtype)
                self.cache.add_answers((todo[i], reply.completion) for i, reply in batch.items())
                results |= {missing[i]: (r.completion, stored[states_key(r)]) for i, r in replays.items()}
                progress.update(len(batch))
        is_lost = retry and self.cache.has_lost(row for _, row in results.values())
        if any(processes.gather(is_lost)) if together else is_lost:
            return self.store(requests, retry=False)
        if together:
            results = _gather_results(self.cache, results, work)
        return [results[name] for name in names]

    def _with_cached_answers(self, requests: dict[bytes, Request]) -> dict[bytes, Request]:
        """An answer that is cached needs at most a teacher-forced pass, never a new generation."""
        unanswered = {name: r for name, r in requests.items() if not isinstance(r, Replay)}
        found = zip(unanswered, self.cache.find_answers(list(unanswered.values())), strict=True)
        return requests | {name: replay_of(requests[name], answer) for name, answer in found if answer}

    def _cached(self, work: dict[bytes, Request]) -> Results:
        replays = {name: request for name, request in work.items() if isinstance(request, Replay)}
        keys = {name: states_key(request) for name, request in replays.items()}
        stored = self.cache.find_states(set(keys.values()), self.reader.spec)
        return {name: (replays[name].completion, stored[key]) for name, key in keys.items() if key in stored}


def _gather_results(cache: StateCache, computed: Results, work: dict[bytes, Request]) -> Results:
    """The results of all processes. A node that does not share their cache gets copies of the shards."""
    results: Results = {}
    holders: dict[str, int] = {}
    for process, theirs in enumerate(processes.gather(computed)):
        for name in theirs.keys() - results.keys():
            results[name] = theirs[name]
            holders.setdefault(_within_cache(theirs[name][1]), process)

    paths = {shard: cache.root / shard for shard in holders}
    lacking = {shard for shard, path in paths.items() if not path.exists()}
    for shard in sorted(set().union(*processes.gather(lacking))):
        held = paths[shard].read_bytes() if holders[shard] == processes.index() else None
        content = processes.broadcast(held, holders[shard])
        if not paths[shard].exists():
            with replacing(paths[shard]) as partial:
                partial.write_bytes(content)
    cache.add_answers((work[name], c) for name, (c, row) in results.items() if _within_cache(row) in lacking)
    return {name: (c, replace(row, shard=paths[_within_cache(row)])) for name, (c, row) in results.items()}


def _within_cache(row: StoredRow) -> str:
    """The shard's version, model, kind and name."""
    return "/".join(row.shard.parts[-4:])
