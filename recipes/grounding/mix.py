"""Which documents train the checker, which calibrate it, and which test it."""

import random
from itertools import zip_longest
from pathlib import Path

from recipes.grounding import augment, public, structured, written
from recipes.grounding.documents import Document

TEST = (
    "pairs/tickets",
    "pairs/medicine",
    "pairs/housing",
    "pairs/german",
    "pairs/spanish",
    "pairs/french",
    "calls/clinic",
    "calls/support",
    "fields/incidents",
)
VALIDATION = ("pairs/telecom", "pairs/vehicles", "pairs/education", "calls/home", "fields/listings")
# How many documents each public set gives.
_PUBLIC = {
    "snli_counterfactual": 80,
    "negation_nli": 70,
    "vitaminc_small": 130,
    "paws": 160,
    "infotabs": 50,
    "q2": 60,
    "begin": 20,
    "bfcl": 70,
    "snips": 70,
    "ragtruth_qa": 85,
}
# The share of each written part that is used. "flipped" is the pairs with their evidence changed, which
# swaps their labels.
_WRITTEN = {"pairs": 1.0, "flipped": 0.6, "long": 0.55, "calls": 1.0, "fields": 1.0}
SOURCES = ["Model-written, model-labelled pairs, calls and fields", *_PUBLIC]
_CALIBRATING = 10  # documents of each set
_RIGHT_VALUES = 2  # of a call or a JSON answer, beside those that have a wrong twin


def training_names(folder: str) -> list[str]:
    return [name for name in written.names(folder) if name not in TEST + VALIDATION]


def training(data: Path) -> list[Document]:
    """One pass, in which no claim comes twice with the same evidence."""
    chance = random.Random(0)
    documents = []
    for part, share in _WRITTEN.items():
        found = _written_training(part, chance)
        documents += chance.sample(found, round(share * len(found)))
    for name, count in _PUBLIC.items():
        chosen = _public_training(data, name)[:count]
        documents += augment.joined(chosen, chance, most=3) if name in ("paws", "vitaminc_small") else chosen
    chance.shuffle(documents)
    return documents


def _written_training(part: str, chance: random.Random) -> list[Document]:
    if part in ("calls", "fields"):
        documents = [document for name in training_names(part) for document in written.documents(name)]
        return [augment.thinned(document, chance, _RIGHT_VALUES) for document in documents]
    read = written.flipped if part == "flipped" else written.documents
    fields = [read(name) for name in training_names("long" if part == "long" else "pairs")]
    # Neighbours come from different fields, so that joining them changes no label.
    documents = [document for group in zip_longest(*fields) for document in group if document]
    documents = [augment.with_hearsay(document, chance) for document in documents]
    return documents if part == "long" else augment.joined(documents, chance, most=2)


def _public_training(data: Path, name: str) -> list[Document]:
    path = data / name / "train.jsonl.gz"
    if name == "bfcl":
        return structured.bfcl(path)
    if name == "snips":
        return structured.snips(path)
    if name == "ragtruth_qa":
        return public.balanced(public.ragtruth(data / name / "train.jsonl", 3000), each=6)
    documents = public.claims(path, longest=600)
    if name in ("snli_counterfactual", "negation_nli", "infotabs"):
        return public.balanced(documents, each=3)
    return documents


def calibration(data: Path) -> list[Document]:
    """Written documents of fields that are set aside, and RAG answers that training did not get."""
    documents = [document for name in VALIDATION for document in written.documents(name)[:_CALIBRATING]]
    return documents + _public_training(data, "ragtruth_qa")[_PUBLIC["ragtruth_qa"] :][:_CALIBRATING]


def whole_answers(data: Path) -> list[Document]:
    """To calibrate an answer's confidence: the RAG answers to the sources that training did not get."""
    trained = {document.group for document in _public_training(data, "ragtruth_qa")[: _PUBLIC["ragtruth_qa"]]}
    answers = public.ragtruth_answers(data / "ragtruth_qa/train.jsonl")
    return [answer for answer in answers if answer.group not in trained and answer.rows]


def test(data: Path) -> dict[str, list[Document]]:
    """The public sets are sampled, among their shorter documents, so that a CPU gets through them."""
    return {name: written.documents(name) for name in TEST} | {
        "ragtruth_qa": public.balanced(public.ragtruth(data / "ragtruth_qa/test.jsonl", 1400), 2),
        "edited_summaries": public.edited_summaries(data / "halueval_summarization/data.jsonl"),
        "fever_symmetric": public.first(public.claims(data / "fever_symmetric/test.jsonl.gz"), 50),
        "fool_me_twice": public.first(
            public.claims(data / "fool_me_twice/test.jsonl.gz", column="evidence"), 40
        ),
        "expertqa": public.first(public.claims(data / "expertqa/test.jsonl.gz", 700), 25),
        "wiki_bio_gpt3": public.balanced(public.biographies(data / "wiki_bio_gpt3/test.jsonl"), 2)[:14],
        "bfcl": structured.bfcl(data / "bfcl/test.jsonl.gz")[:30],
        "snips": structured.snips(data / "snips/test.jsonl.gz")[:30],
    }
