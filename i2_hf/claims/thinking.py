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
    # In a turn of gpt-oss, nothing is the answer until the final channel starts.
    "<|start|>assistant": _FINAL_CHANNEL,
    "<|channel|>": _FINAL_CHANNEL,
    "<|channel|>analysis<|message|>": "<|end|><|start|>assistant" + _FINAL_CHANNEL,
}
# What some models put around the answer once they have thought.
_ANSWER_OPENS = ("<answer>", "<response>", "<|begin_of_solution|>", "<|START_RESPONSE|>")
_ANSWER_CLOSES = ("</answer>", "</response>", "<|end_of_solution|>", "<|END_RESPONSE|>", "<|return|>")

_CLOSE = re.compile(
    rf"(?:{'|'.join(map(re.escape, MARKERS.values()))})\s*(?:{'|'.join(map(re.escape, _ANSWER_OPENS))})?"
)
_END = re.compile("|".join(map(re.escape, (*MARKERS, *_ANSWER_CLOSES))))


def answer_start(text: str, opened: bool = False) -> int | None:
    """The offset of the answer's first non-blank character, or None while the model still thinks.

    `opened` says that the prompt ended inside a thinking section. A closing marker counts without
    its opening one, which logs often lack. An answer that is blank so far starts at `len(text)`.
    """
    closed = max((match.end() for match in _CLOSE.finditer(text)), default=0)
    answer = text[closed:].lstrip()
    if (opened and not closed) or answer.startswith(tuple(MARKERS)):
        return None
    return len(text) - len(answer)


def final_answer(text: str) -> str:
    """The answer alone; "" if the model never stopped thinking."""
    start = answer_start(text)
    if start is None:
        return ""
    return _END.split(text[start:], maxsplit=1)[0].strip()


def opens_thinking(prompt_text: str) -> bool:
    """Whether the prompt ends inside a thinking section."""
    return bool(closing_marker(prompt_text))


def closing_marker(prompt_text: str) -> str:
    """What closes the section that the prompt opened; "" if it opened none."""
    ending = prompt_text.rstrip()
    return next((closes for opens, closes in MARKERS.items() if ending.endswith(opens)), "")


def can_think(chat_template: str | None) -> bool:
    """Whether a chat template knows of thinking."""
    return any(marker in (chat_template or "") for pair in MARKERS.items() for marker in pair)
