"""Costly verdicts, each made once: they are kept on disk as they come, and shared among the processes.

Each run appends to a file of its own, so runs can share a folder without a lock.
"""

import hashlib
import json
import uuid
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import TypeVar

from i2_hf.runtime import processes

Case = TypeVar("Case")
Verdict = list[float]  # a chance for each thing that was asked

VERDICTS_VERSION = 1


def cached_verdicts(
    cache: Path,
    maker: str,
    cases: Sequence[Case],
    decide: Callable[[list[Case]], Generator[tuple[int, Verdict | None], None, None]],
    label: str,
    announce: Callable[[int, int], None] = lambda missing, known: None,
) -> list[Verdict | None]:
    """A verdict for each of `cases`, or None where `decide` had none. Those are not kept.

    Args:
        maker: all that decides a verdict, beside the case. Only its hash is stored.
        cases: anything that JSON can hold.
        decide: yields the verdicts in any order, each with its case's index.
        label: of the progress bar.
        announce: is told how many verdicts all the processes are about to make, and how many they have.
    """
    from i2_hf.runtime.progress import progress_bar  # It loads transformers.

    if not cases:
        return []
    folder = cache / "verdicts" / f"v{VERDICTS_VERSION}" / _hash(maker)
    keys = [_hash(case) for case in cases]
    distinct = dict(zip(keys, cases, strict=True))
    together = len(set(processes.gather(_hash([maker, keys])))) == 1

    def gathered(verdicts: Mapping[str, Verdict]) -> dict[str, Verdict]:
        parts = processes.gather(verdicts) if together else [verdicts]
        return {key: verdict for part in parts for key, verdict in part.items()}

    known = gathered({key: verdict for key, verdict in _read(folder).items() if key in distinct})
    missing = [key for key in distinct if key not in known]
    announce(len(missing), len(known))
    share = missing[processes.index() :: processes.count()] if together else missing

    made: dict[str, Verdict] = {}
    path = folder / f"{uuid.uuid4().hex}.jsonl"
    with progress_bar(label, len(share)) as progress, closing(decide([distinct[k] for k in share])) as coming:
        for index, verdict in coming:
            if verdict is not None:
                made[share[index]] = verdict
                folder.mkdir(parents=True, exist_ok=True)  # The cache may be cleared during a run.
                with path.open("a", encoding="utf-8") as file:
                    file.write(json.dumps([share[index], verdict]) + "\n")
            progress.update()
    known |= gathered(made)
    return [known.get(key) for key in keys]


def _read(folder: Path) -> dict[str, Verdict]:
    found = {}
    for path in sorted(folder.glob("*.jsonl")):
        for line in path.read_bytes().splitlines():
            with suppress(ValueError, TypeError):  # A run was killed while it wrote this line.
                key, verdict = json.loads(line)
                found[key] = verdict
    return found


def _hash(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:32]
