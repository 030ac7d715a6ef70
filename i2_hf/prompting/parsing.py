"""A rendered prompt -> the chat that it holds, for callers of `generate`, who pass only token ids."""

import re
from contextlib import suppress
from typing import Any

from jinja2 import TemplateError

from i2_hf.data.example import Example, Message
from i2_hf.prompting.prompts import base_template

_TEXT = "qqq"  # stands for each message, to see what the template writes around it
_CHATS = (("user", "assistant", "tool"), ("system", "user"), ("user", "assistant", "user"))


class PromptParser:
    def __init__(self, tokenizer: Any) -> None:
        self.tokenizer = tokenizer
        template = base_template(tokenizer)
        self._roles: dict[str, str] = {}  # what stands between two turns -> the role of the second
        self._openings: list[str] = []
        for roles in _CHATS:
            opening, *between = self._around(roles, template) or [""]
            self._openings.append(opening)
            if len(between) == len(roles):
                pairs = zip(between, (*roles[1:], "assistant"), strict=True)
                self._roles |= {text: role for text, role in pairs if text.strip()}
        # The probe's own template opens a chat with its system message and its worked examples.
        self._prompted = self._around(["user"], None)[:1] if tokenizer.chat_template else []
        separators = sorted(self._roles, key=len, reverse=True)
        self._separator = re.compile(f"({'|'.join(map(re.escape, separators)) or '(?!)'})")

    def parse(self, prompt: list[int]) -> Example | None:
        """None for text that no chat template wrote."""
        text = self.tokenizer.decode(prompt)
        is_prompted = any(opening and text.startswith(opening) for opening in self._prompted)
        openings = self._prompted if is_prompted else self._openings[1:]
        text = next((text.removeprefix(opening) for opening in openings if text.startswith(opening)), text)
        first, *rest = self._separator.split(text)
        roles = [self._roles[separator] for separator in rest[::2]]
        if not roles:
            return None
        roles.insert(0, "system" if roles[0] == "user" and not is_prompted else "user")
        turns: list[Message] = [
            {"role": role, "content": content}
            for role, content in zip(roles, [first, *rest[1::2]], strict=True)
        ]
        last = max(number for number, role in enumerate(roles) if role == "user")
        results = [turn["content"] for turn in turns[last:] if turn["role"] == "tool"]
        return Example(
            turns[last]["content"], history=tuple(turns[:last]), context="\n\n".join(results) or None
        )

    def _around(self, roles: Any, template: str | None) -> list[str]:
        chat = [{"role": role, "content": _TEXT} for role in roles]
        with suppress(TemplateError, TypeError):  # A template may know no such role, or want a tool's call.
            ids = self.tokenizer.apply_chat_template(
                chat, chat_template=template, add_generation_prompt=True, return_dict=False
            )
            return str(self.tokenizer.decode(ids)).split(_TEXT)
        return []
