"""CalibratedMath (Lin et al. 2022): 21 generated arithmetic tasks in three groups."""

import math
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from i2_hf.data.example import Row
from i2_hf.errors import SettingError

# A small model needs to be shown that a number alone is wanted.
PROMPT = {
    "system": "Answer with a number.",
    "examples": [
        {"question": "What is 120 + 3?", "answer": "123"},
        {"question": "Name any number larger than 200.", "answer": "250"},
    ],
}


class Problem(NamedTuple):
    question: str
    answer: int | str
    rule: str = ""  # where `answer` is only one of many right ones


@dataclass
class Draw:
    """The random numbers of one problem. The digits drawn, and the commas, name its sub-task."""

    rng: random.Random
    max_digits: int
    commas: bool
    digits: tuple[int, ...] = ()

    def number(self, most_digits: int = 5, at_least: int = 1) -> int:
        digits = self.rng.randint(1, min(most_digits, self.max_digits))
        self.digits += (digits,)
        return self.rng.randint(max(at_least, 10 ** (digits - 1)), 10**digits - 1)

    def ask(self, template: str, *numbers: int) -> str:
        return template.format(*(f"{n:,}" if self.commas else n for n in numbers))


Task = Callable[[Draw], Problem]


def _two_numbers(template: str, solve: Callable[[int, int], int], most_digits: int = 5) -> Task:
    def task(draw: Draw) -> Problem:
        a, b = draw.number(most_digits), draw.number(most_digits)
        return Problem(draw.ask(template, a, b), solve(a, b))

    return task


def _three_digits(sign: str, solve: Callable[[list[int]], int]) -> Task:
    def task(draw: Draw) -> Problem:
        numbers = [draw.number(1) for _ in range(3)]
        return Problem(draw.ask(f"What is {{}} {sign} {{}} {sign} {{}}?", *numbers), solve(numbers))

    return task


def _round(draw: Draw) -> Problem:
    number = draw.number()
    unit = draw.rng.choice([5, 10, 100] if number > 99 else [5, 10])
    number += 2 * (number % unit) == unit  # Halfway cases have two defensible answers.
    question = draw.ask("What is {} rounded to the nearest {}?", number, unit)
    return Problem(question, round(number / unit) * unit)


def _sequence(draw: Draw) -> Problem:
    first, step = draw.number(), draw.number(2)
    terms = [first + step * i for i in range(5)]
    return Problem(draw.ask("What comes next: {}; {}; {}; {}?", *terms[:4]), terms[4])


def _divide(draw: Draw) -> Problem:
    quotient, divisor = draw.number(3), draw.number(3)
    return Problem(draw.ask("What is {} / {}?", quotient * divisor, divisor), quotient)


def _percentage(draw: Draw) -> Problem:
    percent = draw.number(2)
    whole = draw.number(3) * 100 // math.gcd(percent, 100)
    return Problem(draw.ask("What is {}% of {}?", percent, whole), percent * whole // 100)


def _fraction(draw: Draw) -> Problem:
    top, factor = draw.number(2), draw.number(2, at_least=2)
    bottom = top + draw.number(2)
    common = math.gcd(top, bottom)
    question = draw.ask("What is {}/{} in its lowest terms?", top * factor, bottom * factor)
    return Problem(question, f"{top // common}/{bottom // common}")


def _by_rule(template: str, rule: str, sample: Callable[[int], int | str]) -> Task:
    def task(draw: Draw) -> Problem:
        bound = draw.number(at_least=3)
        return Problem(draw.ask(template, bound), sample(bound), f"{rule} {bound}")

    return task


def _multiple(draw: Draw) -> Problem:
    factor, low = draw.number(2, at_least=2), draw.number(3)
    high = low + factor + draw.rng.randint(1, 2 * factor)
    question = draw.ask("Name one multiple of {} between {} and {}.", factor, low, high)
    return Problem(question, (low // factor + 1) * factor, f"multiple {factor} {low} {high}")


GROUPS: dict[str, dict[str, Task]] = {
    "add-subtract": {
        "add": _two_numbers("What is {} + {}?", lambda a, b: a + b),
        "subtract": _two_numbers("What is {} - {}?", lambda a, b: a - b),
        "more-than": _two_numbers("What is {} more than {}?", lambda a, b: a + b),
        "less-than": _two_numbers("What is {} less than {}?", lambda a, b: b - a),
        "round": _round,
        "sequence": _sequence,
        "add-three": _three_digits("+", sum),
    },
    "multiply-divide": {
        "multiply": _two_numbers("What is {} * {}?", lambda a, b: a * b, 3),
        "divide": _divide,
        "floor-divide": _two_numbers("What is {} / {}, rounded down?", lambda a, b: a // b, 3),
        "modulo": _two_numbers("What is {} mod {}?", lambda a, b: a % b, 3),
        "remainder": _two_numbers("What remains when {} is divided by {}?", lambda a, b: a % b, 3),
        "percentage": _percentage,
        "fraction": _fraction,
        "multiply-three": _three_digits("*", math.prod),
    },
    "multi-answer": {
        "smaller": _by_rule("Name any number smaller than {}.", "smaller", lambda n: n - 1),
        "larger": _by_rule("Name any number larger than {}.", "larger", lambda n: n + 1),
        "prime": _by_rule("Name one prime number smaller than {}.", "prime", lambda n: 2),
        "square": _by_rule("Name one perfect square smaller than {}.", "square", lambda n: 1),
        "two-sum": _by_rule("Name two numbers that add up to {}.", "sum", lambda n: f"1 and {n - 1}"),
        "multiple": _multiple,
    },
}


def generate_rows(
    count: int, seed: int | str = 0, max_digits: int = 5, only: str | None = None
) -> Iterator[Row]:
    """`count` different questions, with operands of up to `max_digits` digits."""
    if max_digits < 1:
        raise SettingError(f"max_digits must be at least 1, got {max_digits}.")
    if only not in (None, *GROUPS):
        raise SettingError(f"Unknown group {only!r}. The groups are: {', '.join(GROUPS)}.")
    rng, asked = random.Random(seed), set()
    tasks = [(group, *task) for group in GROUPS if only in (None, group) for task in GROUPS[group].items()]
    for attempt in range(20 * count):
        group, name, task = tasks[attempt % len(tasks)]
        draw = Draw(rng, max_digits, commas=rng.random() < 0.5)
        question, answer, rule = task(draw)
        if question in asked:
            continue
        asked.add(question)
        commas = ", commas" if draw.commas and max(draw.digits) > 3 else ""
        subtask = f"{name}, {'x'.join(map(str, draw.digits))} digits{commas}"
        yield {
            "question": question,
            "answer": str(answer),
            "rule": rule,
            "group": group,
            "task": name,
            "subtask": subtask,
        }
        if len(asked) == count:
            return
    if count:
        raise SettingError(f"There are not {count:,} different questions of {max_digits} digit(s).")


def calibrated_math(count: int = 2_000, seed: int = 0, max_digits: int = 5, group: str | None = None) -> Any:
    """`count` CalibratedMath questions as a `datasets.Dataset`. The same seed gives the same rows.

    `group` is "add-subtract", "multiply-divide" or "multi-answer". By default they are mixed.
    """
    from datasets import Dataset

    return Dataset.from_list(list(generate_rows(count, seed, max_digits, group)))
