"""Multiple-choice options, and the many ways a file points at the right one."""

import hashlib
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from string import ascii_uppercase as LETTERS
from typing import Any

from i2_hf.data import values
from i2_hf.errors import DataError

# "B) 21", "(b) 21", "2. x". A digit needs the space, or 1.5 would be option 1.
_OWN_LABEL = re.compile(r"[(\[]?([A-Za-z]|\d+(?=[.):]\s|\))) ?[.):\]]\s*(\S.*)", re.S)


@dataclass(frozen=True)
class Options:
    texts: tuple[str, ...] = ()
    labels: tuple[str, ...] = ()  # the file's own, where it has any
    written: tuple[str, ...] = ()  # the texts with those labels in front, if the file has them so


def parse_options(value: Any) -> Options:
    value = values.structure(value)
    labels: Sequence[Any] = ()
    if isinstance(value, Mapping):
        if "text" in value:
            value, labels = values.structure(value["text"]), values.structure(value.get("label", ()))
        else:
            value, labels = list(value.values()), list(value)
    elif isinstance(value, list) and value and all(isinstance(o, Mapping) for o in value):
        value, labels = [o.get("text") for o in value], [o.get("label") for o in value]
    if not isinstance(value, list | tuple):
        written = values.text(value).strip()
        separator = next((s for s in "\n|;" if s in written), None)
        if written and separator is None:
            raise DataError(f"expected the choices as a list, or split by | or ;, found {written!r}")
        value = written.split(separator)
    if not isinstance(labels, list | tuple):
        raise DataError(f"expected the choices' labels as a list, found {labels!r}")
    texts = tuple(values.text(option).strip() for option in value)
    if len(texts) > len(LETTERS):
        raise DataError(f"a question may have at most {len(LETTERS)} choices")
    labelled = [match for option in texts if (match := _OWN_LABEL.fullmatch(option))]
    in_order = (LETTERS[: len(texts)], "".join(map(str, range(1, len(texts) + 1))))
    if len(labelled) == len(texts) > 1 and "".join(match[1] for match in labelled).upper() in in_order:
        return Options(tuple(match[2] for match in labelled), tuple(match[1] for match in labelled), texts)
    return Options(texts, tuple(values.text(label) for label in labels))


def shuffled(options: Sequence[str], question: str) -> Options:
    """Options in an order that does not give the right one away, and is the same in every run."""
    ordered = sorted(options, key=lambda o: hashlib.sha256((question + o).encode()).digest())
    return Options(tuple(ordered))


def _among(key: str, names: Sequence[str]) -> int | None:
    for spell in (str, str.casefold):
        if spell(key) in (spelled := [spell(name) for name in names]):
            return spelled.index(spell(key))
    return None


def _counting_from(first: int) -> Callable[[str, Options], int | None]:
    return lambda key, o: _among(key, [str(first + i) for i in range(len(o.texts))])


# How a key may point at an option, in order of preference.
_READINGS: dict[str, Callable[[str, Options], int | None]] = {
    "label": lambda key, o: _among(key, o.labels[: len(o.texts)]),
    "text": lambda key, o: _among(key, o.texts) if key not in o.written else o.written.index(key),
    "letter": lambda key, o: _among(key.strip("()."), list(LETTERS[: len(o.texts)])),
    "from 0": _counting_from(0),
    "from 1": _counting_from(1),
}


def key_reader(
    keys: Sequence[tuple[str, Options]], source: str, numbered: bool
) -> Callable[[str, Options], str | None]:
    """A function from a key to its option's text, by the one reading that fits most of `keys`.

    The choice is made per source, since a row alone cannot say if "2" is a text or a position.
    `numbered` says that the source is known to count from 0.
    """
    fits = {
        name: sum(read(key, options) is not None for key, options in keys) for name, read in _READINGS.items()
    }
    best = "from 0" if numbered and fits["from 0"] == len(keys) else max(fits, key=fits.__getitem__)
    if best == "from 0" and not numbered and fits["from 1"] == fits["from 0"] > 0:
        raise DataError(
            f"{source}: the answers could count the choices from 0 or from 1. Write each as a letter or as "
            "the option's text, and name that column with --answer-column."
        )

    def right_option(key: str, options: Options) -> str | None:
        for name in (best, "label", "text", "letter"):
            if (index := _READINGS[name](key, options)) is not None:
                return options.texts[index]
        return None

    return right_option
