"""Which documents train the checker, which calibrate it, and which test it."""

import random
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path

from i2_hf.checking.queries import passages_evidence
from recipes.grounding import augment, public, structured, written
from recipes.grounding.documents import Document

ENGLISH_TEST_PAIRS = ("pairs/tickets", "pairs/medicine", "pairs/housing")
TEST = (
    *ENGLISH_TEST_PAIRS,
    "pairs/german",
    "pairs/spanish",
    "pairs/french",
    "calls/clinic",
    "calls/support",
    "fields/incidents",
)
VALIDATION = ("pairs/telecom", "pairs/vehicles", "pairs/education", "calls/home", "fields/listings")
# The written fields that only the second pass has.
_LATER = {
    "pairs": "arts clubs gardening geography markets pensions projects safety utilities",
    "calls": "council freight leisure mail payroll restaurants sales workshops",
    "fields": "events filings itineraries reviews",
    "long": "",
}
# The share of each written part that the first and the second pass take of the other fields. "flipped" is the
# pairs with their evidence changed, which swaps their labels.
_WRITTEN = {
    "pairs": (1.0, 0.15),
    "flipped": (0.6, 0.15),
    "long": (0.55, 0.25),
    "calls": (1.0, 0.4),
    "fields": (1.0, 0.2),
}
_TRAINED_QUESTIONS = 85  # of RAGTruth. The others calibrate.
# Which documents of each public set the two passes take.
_PUBLIC = {
    "snli_counterfactual": (slice(80), slice(80, 110)),
    "negation_nli": (slice(70), slice(70, 90)),
    "vitaminc_small": (slice(130), slice(130, 250)),
    "paws": (slice(160), slice(160, 240)),
    "infotabs": (slice(50), slice(50, 100)),
    "q2": (slice(60), slice(60, 110)),
    "begin": (slice(20), slice(0)),
    "bfcl": (slice(70), slice(70, 190)),
    "snips": (slice(70), slice(70, 160)),
    "ragtruth_qa": (slice(_TRAINED_QUESTIONS), slice(_TRAINED_QUESTIONS)),
}
FIRST, SECOND, THIRD = 0, 1, 2
_THIRD_DOCUMENTS = 150
SOURCES = ["Model-written, model-labelled pairs, calls and fields", *_PUBLIC]
_UNRELATED = 20  # documents of each English test field
_CALIBRATING = 10  # documents of each set
_RIGHT_VALUES = 2  # of a call or a JSON answer, beside those that have a wrong twin


def training(data: Path, which: int) -> list[Document]:
    """One pass. In none does a claim come twice with the same evidence."""
    chance = random.Random(which)
    if which == THIRD:
        return _with_strays(training(data, FIRST) + training(data, SECOND), chance)
    documents = []
    for part, shares in _WRITTEN.items():
        folder = "pairs" if part == "flipped" else part
        later = [f"{folder}/{name}" for name in _LATER[folder].split()]
        others = [name for name in written.names(folder) if name not in (*TEST, *VALIDATION, *later)]
        found = _written_training(part, others, chance)
        documents += chance.sample(found, round(shares[which] * len(found)))
        if which == SECOND:
            documents += _written_training(part, later, chance)
    for name, slices in _PUBLIC.items():
        chosen = _public_training(data, name)[slices[which]]
        documents += augment.joined(chosen, chance, most=3) if name in ("paws", "vitaminc_small") else chosen
    chance.shuffle(documents)
    return documents


def _with_strays(earlier: list[Document], chance: random.Random) -> list[Document]:
    """Some earlier documents again, with claims that have nothing to do with them.

    Without those, only greetings and refusals stray from the evidence, and a checker passes what does.
    """
    fields = [name for name in written.names("pairs") if name not in (*TEST, *VALIDATION)]
    sources = [document for name in fields for document in written.documents(name)]
    documents = []
    for document in chance.sample(earlier, _THIRD_DOCUMENTS):
        cut = [augment.one_sentence(document, chance)] if chance.random() < 0.4 else []
        for one in (document, *cut):
            source = chance.choice([other for other in sources if other.evidence not in document.evidence])
            one = replace(one, rows=one.rows + augment.strays(source, chance, 2))
            documents.append(augment.repeated(one, chance) if chance.random() < 0.35 else one)
    return documents


def _written_training(part: str, names: list[str], chance: random.Random) -> list[Document]:
    if part in ("calls", "fields"):
        documents = [document for name in names for document in written.documents(name)]
        return [augment.thinned(document, chance, _RIGHT_VALUES) for document in documents]
    fields = map(written.flipped if part == "flipped" else written.documents, names)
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
    """Written documents of fields that are set aside, and public ones that training did not get."""
    documents = [document for name in VALIDATION for document in written.documents(name)[:_CALIBRATING]]
    for name in ("vitaminc_small", "infotabs", "q2"):
        documents += public.first(public.claims(data / name / "test.jsonl.gz", longest=600), 30)
    return documents + _public_training(data, "ragtruth_qa")[_TRAINED_QUESTIONS:][:_CALIBRATING]


def whole_answers(data: Path) -> list[Document]:
    """To calibrate an answer's confidence: the RAG answers to the sources that training did not get."""
    trained = {document.group for document in _public_training(data, "ragtruth_qa")[:_TRAINED_QUESTIONS]}
    answers = public.ragtruth_answers(data / "ragtruth_qa/train.jsonl")
    return [answer for answer in answers if answer.group not in trained and answer.rows]


def test(data: Path) -> dict[str, list[Document]]:
    """The public sets are sampled, among their shorter documents, so that a CPU gets through them."""
    return {name: written.documents(name) for name in TEST} | {
        "ragtruth_qa": public.balanced(public.ragtruth(data / "ragtruth_qa/test.jsonl", 3000), 2),
        "edited_summaries": public.edited_summaries(data / "halueval_summarization/data.jsonl"),
        "fever_symmetric": public.first(public.claims(data / "fever_symmetric/test.jsonl.gz"), 150),
        "fool_me_twice": public.first(
            public.claims(data / "fool_me_twice/test.jsonl.gz", column="evidence"), 100
        ),
        "expertqa": public.first(public.claims(data / "expertqa/test.jsonl.gz"), 150),
        "wiki_bio_gpt3": public.balanced(public.biographies(data / "wiki_bio_gpt3/test.jsonl"), 2),
        "bfcl": structured.bfcl(data / "bfcl/test.jsonl.gz")[:80],
        "snips": structured.snips(data / "snips/test.jsonl.gz")[:80],
        "unrelated": _unrelated(times=1),
        "unrelated_twice": _unrelated(times=2),
    }


def _unrelated(times: int) -> list[Document]:
    """Claims of one test field against a passage of another, as when retrieval has failed."""
    fields = [written.documents(name)[:_UNRELATED] for name in ENGLISH_TEST_PAIRS]
    chance = random.Random(0)
    return [
        Document(other.group, passages_evidence([other.evidence] * times), augment.strays(source, chance, 2))
        for index, field in enumerate(fields)
        for source, other in zip(field, fields[index - 1], strict=True)
    ]
