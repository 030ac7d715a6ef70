"""Many ways to word one short answer."""

import random
import re

# {a} is the answer, {A} the same with a capital, and {s} a sentence that states it.
_PLAIN = ("{A}", "{A}.", "{a}", "{s}", "{s}", "{s}")
_MARKED = (
    "The answer is {a}.",
    "That would be {a}.",
    "Answer: {A}",
    "**{A}**",
    "{A} is the correct answer.",
    "I believe it is {a}.",
    "{A}, of course.",
    '"{A}"',
    "- {A}",
    "### Answer\n{A}",
    "| Answer |\n|---|\n| {A} |",
    "<answer>{A}</answer>",
    "answer: {a}\nsource: memory",
    'result = "{a}"',
    '["{A}"]',
    "{{'text': '{s}'}}",
    '{{"result": "{a}"}}',
    '{{\n  "value": "{A}"\n}}',
    '{{"response": "{A}", "status": "ok"}}',
    '{{"type": "fact", "reply": "{A}"}}',
    '{{"data": {{"name": "{A}"}}}}',
    '```json\n{{"output": "{a}"}}\n```',
)
_OPENINGS = (
    "",
    "",
    "Sure!",
    "Of course.",
    "Good one!",
    "Hi there!",
    "Hmm, let me think.",
    "Thanks for asking.",
    "Ah, I know this one.",
    "Okay, here you go:",
    "Certainly, I can help with that.",
    "What a fun thing to ask!",
    "Hey, I love this kind of trivia.",
    "No problem, my friend.",
)
_CLAIMS = (
    "{s}",
    "{s}",
    "It's {a}.",
    "The answer is {a}.",
    "I'd say {a}.",
    "That's {a}, as far as I know.",
    "You're looking for {a}.",
    "Well, I'm fairly sure that would be {a}.",
    "Off the top of my head, I think the answer is {a}, actually.",
)
_CLOSINGS = (
    "",
    "",
    "Anything else?",
    "Hope this is useful!",
    "Have a nice day!",
    "Does that answer it?",
    "Happy to help :)",
    "Would you like more details?",
    "Good luck with your quiz!",
    "Just ask if you want to know more.",
    "Feel free to come back with any other questions you have.",
    "I hope that helps, and do tell me if you need something else!",
    "Pretty neat, right?",
)
_BE = "(is|was|are|were)"
_STATEMENTS = (
    (rf"(?:What|Who|Which) {_BE} (.+) (called|made from|made of|known as)", "{1} {0} {2} {a}"),
    (rf"(?:What|Who|Which|Where|When)(?: colou?r| nationality)? {_BE} (.+)", "{1} {0} {a}"),
    (rf"(?:In|On) (?:which|what) \w+ {_BE} (.+)", "{1} {0} in {a}"),
    (r"Who (.+)", "{a} {0}"),
    (r"(?:Which|What) (\w+) (?!does)((?:\w+s|\w+ed|can) .+)", "the {0} that {1} is {a}"),
    (r"How many (\w+ are .+)", "{a} {0}"),
)


def draw(question: str) -> list[str]:
    """A plain wording, a chatty one, and a phrase or markup. A question always gets the same three."""
    rng = random.Random(question)
    chatty = " ".join(map(rng.choice, (_OPENINGS, _CLAIMS, _CLOSINGS))).strip()
    return [rng.choice(_PLAIN), chatty, rng.choice(_MARKED)]


def word(wording: str, question: str, answer: str) -> str:
    return wording.format(a=answer, A=_capital(answer), s=_capital(_statement(question, answer)) + ".")


def _statement(question: str, answer: str) -> str:
    """Its grammar may slip, which does no harm: it slips alike for the right answer and the wrong one."""
    for pattern, template in _STATEMENTS:
        if match := re.fullmatch(pattern, question.strip().rstrip("?")):
            return template.format(*match.groups(), a=answer)
    return f"it is {answer}"


def _capital(text: str) -> str:
    return text[:1].upper() + text[1:]
