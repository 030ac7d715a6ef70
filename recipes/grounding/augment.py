"""Changes to documents that need no new labelling."""

import random
from dataclasses import replace

from i2_hf.claims.sentences import split_sentences
from recipes.grounding.documents import Document, Row

_HEARSAY_SHARE = 0.3
_STANDS_ALONE = 5  # words
_LONGEST_REPEATED = 1200  # characters, so that twice as many fit in a window


def joined(documents: list[Document], chance: random.Random, most: int) -> list[Document]:
    """Neighbours share one evidence, as retrieved passages do, of which most are beside the point."""
    found = []
    start = 0
    while start < len(documents):
        group = documents[start : start + chance.randint(1, most)]
        evidence = "\n\n".join(document.evidence for document in group)
        found.append(Document(group[0].group, evidence, [row for document in group for row in document.rows]))
        start += len(group)
    return found


def thinned(document: Document, chance: random.Random, most: int) -> Document:
    """Every wrong value with its right twin, and at `most` so many of the other right ones."""
    changed = {row.path for row in document.rows if not row.supported}
    others = [row for row in document.rows if row.path not in changed]
    kept = [row for row in document.rows if row.path in changed]
    return replace(document, rows=kept + chance.sample(others, min(most, len(others))))


def with_hearsay(document: Document, chance: random.Random) -> Document:
    """Some pairs follow another sentence, or one of their own two, which is no evidence."""
    claims = [row.query.claim for row in document.rows if _stands_alone(row)]
    pairs = [row for row in document.rows if row.kind != "no claim"]
    rows = []
    for pair in zip(pairs[::2], pairs[1::2], strict=True):
        if all(map(_stands_alone, pair)) and chance.random() < _HEARSAY_SHARE:
            hearsay = chance.choice(claims if chance.random() < 0.6 else [row.query.claim for row in pair])
            place = {"before" if chance.random() < 0.7 else "question": hearsay}
            rows += [replace(row, query=replace(row.query, **place)) for row in pair]
        else:
            rows += pair
    return replace(document, rows=rows + document.rows[len(pairs) :])


def strays(source: Document, chance: random.Random, count: int) -> list[Row]:
    """Claims of `source`, for evidence about something else, which supports none of them."""
    claims = [row for row in source.rows if row.kind != "no claim"]
    return [Row(row.query, False, "stray") for row in chance.sample(claims, min(count, len(claims)))]


def repeated(document: Document, chance: random.Random) -> Document:
    """The evidence comes twice, or one of its sentences many times, as in retrieved text and logs."""
    evidence = document.evidence
    if len(evidence) > _LONGEST_REPEATED:
        return document
    start, end = chance.choice(list(split_sentences(evidence)))
    again = " ".join([evidence[start:end]] * chance.randint(2, _LONGEST_REPEATED // (end - start) + 2))
    return replace(document, evidence=f"{evidence}\n\n{chance.choice([evidence, again])}")


def one_sentence(document: Document, chance: random.Random) -> Document:
    """Its claims are dropped, since that sentence may not support them."""
    start, end = chance.choice(list(split_sentences(document.evidence)))
    return Document(document.group, document.evidence[start:end], [])


def _stands_alone(row: Row) -> bool:
    query = row.query
    return not (query.question or query.before) and len(query.claim.split()) >= _STANDS_ALONE
