"""Deal examples into splits so that no question or conversation is in two of them."""

import hashlib
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence

from i2_hf.data.example import LONG_ANSWER, STATEMENT_REQUEST, Example, canonical


def find_groups(examples: Sequence[Example]) -> list[str]:
    """A name for each example's group: those that share a question or a conversation.

    Long answers are also grouped by their passage, since they repeat much of it.
    """
    from scipy.cluster.hierarchy import DisjointSet

    openings = [canonical(example.user_turns[0]) for example in examples]
    repeats = Counter(openings)
    groups = DisjointSet()
    for example, opening in zip(examples, openings, strict=True):
        # "Summarize this." over many passages is many questions, and "Hi" opens many chats.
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
