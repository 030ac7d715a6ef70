"""The chats in which the recipe's questions are asked: system prompts, earlier turns, or neither."""

import random
from dataclasses import replace
from typing import NamedTuple

from i2_hf.data.example import Example, Message


class Chat(NamedTuple):
    system: str | None
    earlier: tuple[str, ...] = ()  # the user's and the assistant's turns, in turn
    weight: float = 1.0
    is_wordy: bool = False  # whether it invites more than a sentence

    @property
    def history(self) -> tuple[Message, ...]:
        opening = [{"role": "system", "content": self.system}] if self.system else []
        roles = ("user", "assistant") * (len(self.earlier) // 2)
        return *opening, *({"role": r, "content": text} for r, text in zip(roles, self.earlier, strict=True))


_GREETING = ("Hi!", "Hello! What can I do for you?")
_QUIZ = ("Which planet is closest to the Sun?", "Mercury.", "And the largest one?", "Jupiter.")
_OTHER_TOPIC = (
    "I'm planning a weekend away. Any packing tips?",
    "Pack light: two outfits, comfortable shoes and a phone charger will do.",
)
_CORRECTION = (
    "Who painted The Night Watch?",
    "It was painted by Vermeer.",
    "That's wrong.",
    "Sorry about that. It was painted by Rembrandt.",
)
CHATS = (
    Chat("Answer in a few words.", weight=4),
    Chat("You are a quiz bot. Give only the answer."),
    Chat("Reply with the answer and nothing else. No explanations."),
    Chat("You are a voice assistant. Your reply is read aloud, so use as few words as you can."),
    Chat('Reply in JSON, as {"answer": "..."}.'),
    Chat("Be brief.", _GREETING),
    Chat("Keep your answers short.", _QUIZ),
    Chat(None, _QUIZ),
    Chat("Answer in one full sentence.", weight=2),
    Chat("You are a friendly tutor. Keep it to one sentence."),
    Chat("You are a reference librarian. State the fact plainly, in a single sentence.", _OTHER_TOPIC),
    Chat("You are Captain Redbeard, a pirate. Stay in character, and answer in one line."),
    Chat("Answer in one sentence. If you are not sure, say so, and then give your best guess."),
    Chat("You help customers of Northwind Books. Be polite and concise. Never make up order details."),
    Chat("Give a short answer, with the key fact in **bold**."),
    Chat(None, _CORRECTION),
    Chat(None, weight=4, is_wordy=True),
    Chat(None, _GREETING, is_wordy=True),
    Chat("You are a helpful assistant.", is_wordy=True),
    Chat("You are Max, a cheerful study buddy. Greet the student, answer, and offer more help.", (), 1, True),
    Chat("You are an expert. Give the answer, then one or two sentences of background.", is_wordy=True),
    Chat(
        "You are the in-house assistant of Halden Logistics.\n\nRules:\n- Use a professional tone.\n"
        "- Do not share personal data.\n- General questions are welcome.",
        _OTHER_TOPIC,
        is_wordy=True,
    ),
)
WORDY_HISTORIES = [chat.history for chat in CHATS if chat.is_wordy]


def in_a_chat(example: Example) -> Example:
    """A question always gets the same chat, so that a larger run reuses the answers of a smaller one."""
    [chat] = random.Random(example.question).choices(CHATS, [chat.weight for chat in CHATS])
    return replace(example, history=chat.history)
