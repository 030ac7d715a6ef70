"""The one definition of evidence: the text that an answer's claims are checked against.

It is the `context`, tool results, and documents in the system message. Without a context or a tool result,
documents in a user's turn count too. What the user asks or suggests is hearsay, and so is an earlier answer.
"""

import re
from dataclasses import dataclass, field

from i2_hf.claims.overlap import Vocabulary
from i2_hf.claims.sentences import split_sentences
from i2_hf.data.example import Example

# What a search gives when it finds nothing, as text or as JSON. Keys alone say nothing.
_JSON_KEY = re.compile(r"""["'][\w -]+["']\s*:""")
_NOTHING = re.compile(
    r"(?:[\W_0]|null|none|n/a|not found|no (?:\w+ )?(?:result|document|match|data|hit)\w*(?: \w+){0,2})*+",
    re.I,
)
_SOURCES = (
    r"(?:contexts?|doc(?:ument)?s?|passages?|sources?|articles?|texts?|excerpts?|(?:search )?results?"
    r"|knowledge|facts|information|policy|policies|faq|notes|data)"
)
_HEADING = re.compile(
    rf"\b{_SOURCES}(?: \d+| below| base)?\**:|<{_SOURCES}\b[^>]*>|^#+ {_SOURCES}$|^\[\d+\]|\"\"\"|```",
    re.I | re.M,
)
_PARAGRAPH_BREAK = re.compile(r"\n\s*\n")
# A sentence that asks something, or that tells the model what to do.
_REQUEST = re.compile(
    r"[?？:]\W*$|^\W*(?:please|always|never|do|don't|be|use|keep|act|speak|talk|write|say|tell|give|help|ask"
    r"|avoid|stay|make|think|explain|describe|summari[sz]e|list|provide|include|follow|refuse|greet|cite|check"
    r"|confirm|pretend|remember|assume|suppose|imagine|try|offer|treat|hi|hello|thanks|question)\b"
    r"|\b(?:answers?|repl(?:y|ies)|respond|responses?)\b",
    re.I,
)
# A sentence about the model, the user or their conversation.
_PERSONAL = re.compile(
    r"\b(?:(?-i:I)|me|my|you|your|du|dein\w*|eres|tu|vous|ass?ist[ae]nte?|chatbot|bot|the user|tone"
    r"|today is|(?:current|today's) date|cutoff)\b",
    re.I,
)
_CONFIRMATION = re.compile(r"\b(?:right|correct|true|confirm)\W*$", re.I)
# In words: the shortest statement that shows a document, and the text that does so right beside a question.
_SHORTEST_IN_SYSTEM, _SHORTEST_PASTED, _SHORTEST_INLINE = 5, 2, 25


@dataclass(frozen=True)
class Evidence:
    """How to read a claim that repeats hearsay: after a `prompt` that holds the evidence alone."""

    prompt: list[int]
    vocabulary: Vocabulary = field(repr=False)  # of that prompt
    hearsay: set[str] = field(repr=False)  # the `terms` that the conversation has and the evidence lacks


def find_evidence(example: Example) -> list[str]:
    """The passages of `example`; none if there is nothing to check its answer against."""
    chat = (*example.history, {"role": "user", "content": example.question}, *example.steps)
    turns = [(turn["role"], turn["content"]) for turn in chat]
    given = [text for role, text in turns if role == "tool"] + [example.context or ""]
    if example.evidence:
        named = [
            text if role != "user" else _without_questions(text)
            for role, text in turns
            if role in example.evidence
        ]
        found = [*named, example.context or ""]
    else:
        found = [text for role, text in turns if role == "system" and _holds_documents(text)]
        if not any(given):
            found += [document for role, text in turns if role == "user" for document in _pasted(text)]
        found += given
    return [text for text in found if not _is_empty(text)]


def _is_empty(text: str) -> bool:
    return bool(_NOTHING.fullmatch(_JSON_KEY.sub("", text)))


def _sentences(text: str) -> list[str]:
    return [text[start:end] for start, end in split_sentences(text)]


def _without_questions(text: str) -> str:
    return " ".join(sentence for sentence in _sentences(text) if not sentence.endswith(("?", "？")))


def _statements(text: str) -> list[str]:
    return [one for one in _sentences(text) if not _REQUEST.search(one) and not _PERSONAL.search(one)]


def _under_headings(text: str) -> list[str]:
    """The paragraph after each heading such as "Context:", unless it is one more instruction."""
    sections = (_PARAGRAPH_BREAK.split(section.strip())[0] for section in _HEADING.split(text)[1:])
    return [
        _without_questions(section)
        for section in sections
        if not all(_REQUEST.search(sentence) for sentence in _sentences(section))
    ]


def _holds_documents(system: str) -> bool:
    lines = system.replace(": ", ":\n")  # An instruction may lead into its document.
    states_facts = any(len(one.split()) >= _SHORTEST_IN_SYSTEM for one in _statements(lines))
    return states_facts or not all(map(_is_empty, _under_headings(system)))


def _pasted(turn: str) -> list[str]:
    """The documents in a user's turn: under a heading, in a paragraph of their own, or long."""
    found = _under_headings(turn)
    paragraphs = _PARAGRAPH_BREAK.split(turn.strip())
    for paragraph in paragraphs:
        stated = len(" ".join(_statements(paragraph)).split())
        stands_apart = len(paragraphs) > 1 and not paragraph.endswith(("?", "？"))
        shortest = _SHORTEST_PASTED if stands_apart and not _CONFIRMATION.search(turn) else _SHORTEST_INLINE
        if stated >= max(shortest, len(paragraph.split()) / 2) and not _HEADING.search(paragraph):
            found.append(_without_questions(paragraph))
    return found
