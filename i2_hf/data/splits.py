"""Deal examples into splits so that no question or conversation is in two of them."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from itertools import accumulate, pairwise

from i2_hf.data.example import LONG_ANSWER, STATEMENT_REQUEST, Example, canonical

_MOST_BRANCHES = 5  # of one conversation, whose user edited a turn


def find_groups(examples: Sequence[Example]) -> list[str]:
    """A name for each example's group: those that share a question or a conversation.

    Long answers are also grouped by their passage, since they repeat much of it.
    """
    from scipy.cluster.hierarchy import DisjointSet

    openings = _openings(examples)
    repeats = Counter(openings)
    groups = DisjointSet()
    for example, opening in zip(examples, openings, strict=True):
        # "Summarize this." over many passages is many questions.
        stock = repeats[opening] > max(5, len(examples) // 20)
        told_apart = example.context or example.choices or example.conversation
        links: list[Hashable] = [example.identity]
        if example.conversation:
            links.append(("conversation", example.conversation))
        if example.task == LONG_ANSWER and example.context:
            links.append(("passage", canonical(example.context)))
        if example.question != STATEMENT_REQUEST and not (stock and told_apart):
            links.append(("opening", opening))
        for link in links:
            groups.add(link)
            groups.merge(example.identity, link)
    names: dict[Hashable, str] = {}
    return [names.setdefault(groups[e.identity], e.identity) for e in examples]


def _openings(examples: Sequence[Example]) -> list[int]:
    """A hash of each chat's start. "Hi" and worked examples open many chats, so it reaches past them."""
    chats = [list(accumulate(map(canonical, e.user_turns), _chain, initial=0))[1:] for e in examples]
    branches = defaultdict(set)
    for chat in chats:
        for before, after in pairwise(chat):
            branches[before].add(after)
    past_stock = (
        [after for before, after in pairwise(chat) if len(branches[before]) > _MOST_BRANCHES]
        for chat in chats
    )
    return [past[-1] if past else chat[0] for chat, past in zip(chats, past_stock, strict=True)]


def _chain(earlier: int, turn: str) -> int:
    return hash((earlier, turn))


def deal(groups: Sequence[str], shares: Mapping[str, float], seed: int) -> dict[str, list[int]]:
    """Row numbers by split. It never looks at a label, so regrading moves no row."""
    sizes = Counter(groups)
    filled, split_of = dict.fromkeys(shares, 0), {}
    wanted = [name for name, share in shares.items() if share > 0]
    for group in sorted(sizes, key=lambda g: hashlib.sha256(f"{seed} {g}".encode()).digest()):
        emptiest = min(wanted, key=lambda name: filled[name] / shares[name])
        split_of[group] = emptiest
        filled[emptiest] += sizes[group]
    return {name: [i for i, g in enumerate(groups) if split_of[g] == name] for name in shares}
