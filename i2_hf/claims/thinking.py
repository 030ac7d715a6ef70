"""The one definition of what is thinking and what is the answer, for prompting, capture and grading.

Texts are as decoded, special tokens included.
"""

import re

_FINAL_CHANNEL = "<|channel|>final<|message|>"

# What opens a thinking section, and what closes it.
MARKERS = {
    "<think>": "</think>",
    "<thinking>": "</thinking>",
    "<thought>": "</thought>",  # EXAONE
    "<reasoning>": "</reasoning>",
    "[THINK]": "[/THINK]",  # Mistral
    "<seed:think>": "</seed:think>",
    "◁think▷": "◁/think▷",  # Kimi
    "<|begin_of_thought|>": "<|end_of_thought|>",  # OpenThinker
    "<|START_THINKING|>": "<|END_THINKING|>",  # Command
    "<|inner_prefix|>": "<|inner_suffix|>",  # Apertus
    "<|channel>thought": "<channel|>",  # Gemma
    '<details type="reasoning"': "</details>",  # Open WebUI
    # In a turn of gpt-oss, nothing is the answer until the final channel starts.
    "<|start|>assistant": _FINAL_CHANNEL,
    "<|channel|>": _FINAL_CHANNEL,
    "<|channel|>analysis<|message|>": "<|end|><|start|>assistant" + _FINAL_CHANNEL,
}
# What some models put around the answer once they have thought.
_ANSWER_OPENS = ("<answer>", "<response>", "<|begin_of_solution|>", "<|START_RESPONSE|>")
_ANSWER_CLOSES = ("</answer>", "</response>", "<|end_of_solution|>", "<|END_RESPONSE|>", "<|return|>")

_CLOSERS = "|".join(map(re.escape, MARKERS.values()))
# A marker that is quoted, or that stands among the words of a line, is only talked about.
_UNQUOTED_CLOSE = re.compile(rf"(?<![ `\"'(])(?:{_CLOSERS})|(?:{_CLOSERS})[ \r]*(?:\n|$)")
_BLANK = re.compile(r"\s*")
_AFTER_THINKING = re.compile(rf"\s*(?:{'|'.join(map(re.escape, _ANSWER_OPENS))})?\s*")
_END = re.compile("|".join(map(re.escape, (*MARKERS, *_ANSWER_CLOSES))))


def answer_start(text: str, opened: bool = False) -> int | None:
    """The offset of the answer's first non-blank character, or None while the model still thinks.

    Thinking stands at the very start, or the prompt has `opened` it. An answer that is blank so far
    starts at `len(text)`.
    """
    at = _skip(_BLANK, text, 0)
    while True:
        closer = next((closes for opens, closes in MARKERS.items() if text.startswith(opens, at)), None)
        if closer is None and not opened:
            return at
        if (closed := re.compile(re.escape(closer) if closer else _CLOSERS).search(text, at)) is None:
            return None
        at, opened = _skip(_AFTER_THINKING, text, closed.end()), False


def _skip(pattern: re.Pattern[str], text: str, at: int) -> int:
    match = pattern.match(text, at)
    return match.end() if match else at


def starts_marker(text: str) -> bool:
    """Whether the answer so far may yet turn out to be a marker that several tokens spell."""
    start = answer_start(text)
    answer = "" if start is None else text[start:]
    return bool(answer) and any(marker.startswith(answer) for marker in (*MARKERS, *_ANSWER_OPENS))


def has_thinking(logged: str) -> bool:
    """Whether a logged answer holds the end of a thinking section, whose start may have been the prompt's."""
    return bool(_UNQUOTED_CLOSE.search(logged))


def final_answer(text: str) -> str:
    """The answer alone, for grading; "" if the model never stopped thinking."""
    start = answer_start(text, opened=has_thinking(text))
    return "" if start is None else _END.split(text[start:], maxsplit=1)[0].strip()


def closing_marker(prompt_text: str) -> str:
    """What closes the section that the prompt opened; "" if it opened none."""
    ending = prompt_text.rstrip()
    return next((closes for opens, closes in MARKERS.items() if ending.endswith(opens)), "")


def will_think(chat_template: str, prompt_text: str) -> bool:
    """A template that knows of thinking turns it off by ending the prompt with a closed section."""
    knows = any(marker in chat_template for pair in MARKERS.items() for marker in pair)
    return knows and not prompt_text.rstrip().endswith(tuple(MARKERS.values()))
