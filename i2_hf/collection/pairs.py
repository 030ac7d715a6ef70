"""Right and wrong answers to one question in one wording, between which only the truth differs.

Among a model's own answers, the topic and the wording give the label away, and a probe learns those.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from i2_hf.collection import phrasings
from i2_hf.collection.collector import Collector, Decoding
from i2_hf.collection.dataset import Answered, StateDataset
from i2_hf.data.example import SHORT_ANSWER
from i2_hf.errors import ContextError
from i2_hf.labeling.base import Response
from i2_hf.labeling.sources import label_responses
from i2_hf.modeling import InternalInspectorForCausalLM

_ROWS_OF_A_PAIR, _MOST_PAIRS = 6, 500
_SAMPLING, _ONE_SAMPLED_IN, _FEWEST_SAMPLED, _MOST_SAMPLED = Decoding(1.0, 4), 6, 50, 350
_LONGEST_WORDS, _POOL, _CANDIDATES = 6, 5_000, 3


class Pair(NamedTuple):
    row: Answered  # the model's own answer to the question
    right: str
    wrong: str


def with_pairs(model: InternalInspectorForCausalLM, rows: StateDataset) -> StateDataset:
    """Training `rows`, with pairs that are made up from their references, and with some samples.

    Only questions that the model answered rightly get a pair. Elsewhere it cannot tell the reference
    from a wrong answer, and the probe would learn that a surprising answer is a right one.
    """
    config = model.config
    if not config.scores_whole_answers or config.positions == ["prompt"] or any(r.made_up for r in rows.rows):
        return rows
    usable = rows.where(_has_short_reference).one_per_group()
    known = usable.where(lambda row: row.correct).sample(min(_MOST_PAIRS, len(rows) // _ROWS_OF_A_PAIR))
    if not known:
        return rows
    pairs = worded(model, rows, _find_pairs(known, usable.sample(_POOL).rows))
    if any(row.temperature for row in rows.rows) or len(usable) < _FEWEST_SAMPLED * _ONE_SAMPLED_IN:
        return rows + pairs
    return rows + pairs + _sampled(model, usable.sample(min(_MOST_SAMPLED, len(usable) // _ONE_SAMPLED_IN)))


def _sampled(model: InternalInspectorForCausalLM, rows: StateDataset) -> StateDataset:
    """The model's own right and wrong answers to one question. They also show when a sample should win."""
    made = rows.provenance
    collector = Collector(model, made.labeler, made.cache.root, None, _SAMPLING, made.prompts)
    answers = collector.answer(rows.examples, rows.groups, "Sampling")
    return replace(
        rows, rows=[replace(row, made_up=True) for row in answers if row.temperature and row.label]
    )


def worded(model: InternalInspectorForCausalLM, like: StateDataset, pairs: Iterable[Pair]) -> StateDataset:
    """Each pair in three wordings, read by the model under the prompts of `like`."""
    made = like.provenance
    collector = Collector(model, made.labeler, made.cache.root, None, prompts=made.prompts)
    examples, groups = [], []
    for row, right, wrong in pairs:
        question, answers = row.example.question, []
        for wording in phrasings.draw(question):
            true, false = (phrasings.word(wording, question, answer) for answer in (right, wrong))
            # Only the sentence in which the two differ is false.
            at = next(
                (at for at, (one, other) in enumerate(zip(true, false, strict=False)) if one != other), 0
            )
            answers.append(replace(row.example, response=true, bad_spans=()))
            answers.append(replace(row.example, response=false, bad_spans=((at, at + 1),)))
        try:
            for example in answers:
                collector.builder.request(example)
        except ContextError:  # The prompt leaves room for a short answer alone.
            continue
        examples += answers
        groups += [row.group] * len(answers)
    rows = collector.answer(examples, groups, "Pairing")
    return replace(like, rows=[replace(row, made_up=True) for row in rows])


def _has_short_reference(row: Answered) -> bool:
    example = row.example
    return (
        example.task == SHORT_ANSWER
        and bool(row.label and row.label.source == "references")
        and not (row.temperature or example.rule or example.response is not None)
        and not row.completion.start  # A made-up answer would lack the thinking that came before it.
        and 0 < len(_reference(row).split()) <= _LONGEST_WORDS
    )


def _find_pairs(known: StateDataset, pool: Sequence[Answered]) -> Iterator[Pair]:
    """The wrong answer is the reference of the most similar question, if the grader rejects it."""
    from sklearn.feature_extraction.text import TfidfVectorizer

    vectorizer = TfidfVectorizer(token_pattern=r"\w+|[^\w\s]", ngram_range=(1, 2), sublinear_tf=True)
    vectors = vectorizer.fit_transform([row.example.question for row in pool])
    similarity = (vectorizer.transform([e.question for e in known.examples]) @ vectors.T).toarray()
    answers, made = list(map(_reference, pool)), known.provenance
    shapes = list(map(_shape, answers))
    for row, similar in zip(known.rows, similarity, strict=True):
        right, shape = _reference(row), _shape(_reference(row))
        alike = dict.fromkeys(answers[i] for i in (-similar).argsort(kind="stable") if shapes[i] == shape)
        texts = [right, *[answer for answer in alike if answer != right][:_CANDIDATES]]
        responses = [Response(row.example, text) for text in texts]
        labels = label_responses(made.labeler, responses, made.cache.root)
        verdicts = {text: label.probability for text, label in zip(texts, labels, strict=True) if label}
        wrong = [text for text, probability in verdicts.items() if probability == 0]
        if verdicts.get(right) == 1 and wrong:
            yield Pair(row, right, wrong[0])


def _reference(row: Answered) -> str:
    """No model writes a name in capitals, as some quizzes do."""
    text = row.example.references[0]
    return text.title() if text.isupper() and len(text) > 4 else text


def _shape(answer: str) -> tuple[bool, bool, bool]:
    """Numbers, names and common words are told apart at a glance, so a pair never mixes them."""
    return any(map(str.isdigit, answer)), answer[0].isupper(), " " in answer
