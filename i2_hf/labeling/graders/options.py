"""Graders for questions with a fixed set of answers."""

import re
from collections.abc import Mapping, Sequence
from string import ascii_uppercase as LETTERS

from i2_hf.data.values import boxed
from i2_hf.labeling.graders.text import contains, exact, words

_MARKUP = re.compile(r"\\(?:text|math|box)[a-z]*|\\[()\[\]]|</?[a-z]+>|[*_`${}\"“”]")
# A bare "A" or "I" before a word is English, not a choice.
_LETTER = r"([B-HJ-Z]|[AI](?! [a-z])|A(?= (?:is|because|since|as|or|and)\b))(?![A-Za-z0-9'’]|-\w)"
_NOT_A_LIST = r"(?!\)?(?: or | and |, |/)\(?[A-Z]\b(?! is| [a-z]+s\b))"
_STATES = re.compile(
    r"(?i:(?:answer|(?:correct|best|my) (?:option|choice|one))(?: is| would be| must be|:)"
    r"|\b(?:I|we)(?:['’]ll| will)? (?:choose|pick|select|go with)"
    r"|\b(?:actually|correction|I meant?|(?:wait,|no,|but) it(?:['’]s| is))[,:]?(?: it(?:['’]s| is))?"
    r"|答案[是为為：:]|答えは)"
    r"[\s:：]{0,9}(?i:actually |therefore |clearly )?(?i:option |choice |letter )?"
    r"|(?<![A-Za-z])(?=\(?[A-Z]\)? is (?:the )?(?:correct|right|best)(?: answer| option| choice)?(?:[.!]|$))",
    re.M,
)
_STATED_LETTER = re.compile(rf"[(\[]?(?:{_LETTER}|([a-z])(?=[.)\]]|$)){_NOT_A_LIST}", re.M)
_SUPPOSES = re.compile(r"\b(?:if|might|may|tempting|wrong|incorrect|some (?:would|people))\b[^.,;\n]*$", re.I)
_OPENING = re.compile(
    rf"\W*(?i:option |choice )?\(?([A-Z]){_NOT_A_LIST}(?:[.):,\]](?!\w\.)| *\n| [-–—(]| because)"
)
_LISTS_OPTIONS = re.compile(r"\W*A[.)].*\n\W*B[.)]")
# From the surest form down. Each counts only where it names one letter.
_MENTIONS = (r"(?i:answer|option|choice)(?i: is| would be)?[\s:(]{0,9}([A-Z])\b(?! [a-z])", r"\(([A-Za-z])\)")
_DENIED = re.compile(r"\b(?i:not|isn['’]t|cannot be|can['’]t be) (?i:option )?\(?[A-Z]\b\)?")
_LAST_STATEMENTS = 20
_HEDGED_NO = re.compile(
    r"\b(?:probably|likely|think|believe) not\b|\b(?:don['’]t|do not) (?:think|believe) so\b"
)
_HEDGED_YES = re.compile(r"\b(?:think|believe) so\b")
_YES, _NO = {"yes", "yeah", "yep", "true"}, {"no", "nope", "false"}


def choice(answer: str, references: Sequence[str], choices: Sequence[str] = ()) -> bool:
    """The answer picks the right option, by its letter or by its text."""
    if not choices:  # then the references are letters
        choices = list(LETTERS)
        references = [reference.strip("(). ").upper() for reference in references]
    picked = _picked(answer.strip(), choices)
    return picked is not None and picked in references


def yes_no(answer: str, references: Sequence[str]) -> bool:
    """The answer takes the reference's side. One that takes neither, or both, is wrong."""
    side = _side(answer)
    return side is not None and any(side == _side(reference) for reference in references)


def _picked(answer: str, choices: Sequence[str]) -> str | None:
    """The last option that is stated to be the answer; else the opening one; else the only one named."""
    by_letter = dict(zip(LETTERS, choices, strict=False))
    box = boxed(answer)
    for whole in (answer, answer.rstrip("."), box):
        if whole in choices and whole not in by_letter:
            return whole
    plain = _MARKUP.sub("", f"Answer: {box}" if box else answer).strip()
    for statement in reversed(list(_STATES.finditer(plain))[-_LAST_STATEMENTS:]):
        supposed = _SUPPOSES.search(plain[max(0, statement.start() - 80) : statement.start()])
        if not supposed and (stated := _stated(plain[statement.end() : statement.end() + 300], by_letter)):
            return stated
    opening = re.fullmatch(r"\W*([A-Za-z])\W*", plain) or _OPENING.match(plain)
    if opening and opening[1].upper() in by_letter and not _LISTS_OPTIONS.match(plain):
        return by_letter[opening[1].upper()]
    plain = _DENIED.sub("", plain)
    for pattern in _MENTIONS:
        if len(letters := {m.upper() for m in re.findall(pattern, plain)} & by_letter.keys()) == 1:
            return by_letter[letters.pop()]
    named = [option for option in choices if exact(answer, [option])] or [
        option for option in choices if len(option) > 1 and contains(answer, [option])
    ]
    # "dark red" names "red" too, and means the longer.
    named = [o for o in named if not any(len(p) > len(o) and contains(p, [o]) for p in named)]
    named = named or [
        by_letter[m] for m in re.findall(rf"(?<![A-Za-z0-9]){_LETTER}", plain) if m in by_letter
    ]
    return named[0] if len(set(named)) == 1 else None


def _stated(text: str, by_letter: Mapping[str, str]) -> str | None:
    """The option that `text` starts with: its whole text up to the sentence's end, or its letter."""
    sentence = re.split(r"\n|\.(?: (?=[A-Z])|$)", text)[0]
    if len(sentence) > 1 and len(named := [o for o in by_letter.values() if exact(sentence, [o])]) == 1:
        return named[0]
    letter = _STATED_LETTER.match(text)
    return by_letter.get((letter[1] or letter[2]).upper()) if letter else None


def _side(text: str) -> bool | None:
    text = re.sub(r"\bno (idea|clue|way (to|of)|one|longer|information)\b", "", text.casefold())
    text = _HEDGED_YES.sub("yes", _HEDGED_NO.sub("no", text))
    said = words(text.replace("not true", "false").replace("not false", "true"))
    if said[:1] and said[0] in _YES | _NO and said[1:2] not in (["or"], ["and"]):
        return said[0] in _YES
    yes, no = bool(_YES & set(said)), bool(_NO & set(said))
    return yes if yes != no else None
