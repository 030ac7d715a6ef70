"""Graders for questions with a fixed set of answers."""

import re
from collections.abc import Sequence
from string import ascii_uppercase as LETTERS

from i2_hf.data.graders.text import contains, exact, words

# From the surest form down. A bare "A" or "I" before a word is English, not a choice.
_STATED_LETTERS = (
    r"^\W*([A-Za-z])\W*$",
    r"(?i:answer|option|choice)(?i: is| would be)?[\s:*(]*([A-Z])\b(?! [a-z])",
    r"^\W*([A-Z])[.):]",
    r"\(([A-Za-z])\)",
)
_LOOSE_LETTER = r"\b([B-HJ-Z]|[AI](?! [a-z])|A(?= (?:is|because|or|and)\b))\b(?!['’])"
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
    by_letter = dict(zip(LETTERS, choices, strict=False))
    if answer in choices and answer not in by_letter:
        return answer
    for pattern in _STATED_LETTERS:
        if len(letters := {m.upper() for m in re.findall(pattern, answer)} & by_letter.keys()) == 1:
            return by_letter[letters.pop()]
    named = [option for option in choices if exact(answer, [option])] or [
        option for option in choices if len(option) > 1 and contains(answer, [option])
    ]
    # "dark red" names "red" too, and means the longer.
    named = [o for o in named if not any(len(p) > len(o) and contains(p, [o]) for p in named)]
    named = named or [by_letter[m] for m in re.findall(_LOOSE_LETTER, answer) if m in by_letter]
    return named[0] if len(set(named)) == 1 else None


def _side(text: str) -> bool | None:
    text = re.sub(r"\bno (idea|clue|way (to|of)|one|longer|information)\b", "", text.casefold())
    said = words(text.replace("not true", "false").replace("not false", "true"))
    if said[:1] and said[0] in _YES | _NO and said[1:2] not in (["or"], ["and"]):
        return said[0] in _YES
    yes, no = bool(_YES & set(said)), bool(_NO & set(said))
    return yes if yes != no else None
