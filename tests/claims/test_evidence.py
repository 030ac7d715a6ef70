"""What counts as evidence. Each passage here holds the word "ferry", and nothing else does."""

import pytest

from i2_hf.claims.evidence import find_evidence
from i2_hf.data.loading import as_examples

PASSAGE = "The Orla ferry began in 1974."
ASK = "When did it begin?"
PERSONAS = [
    "You are a helpful assistant.",
    "You are Max, a friendly travel agent. Be brief and polite. Never mention competitors.",
    "Your name is Ada. You work for Acme. Answer in English. If you don't know, say so.",
    "You are a helpful AI assistant named SmolLM, trained by Hugging Face",
    "Act as a geography teacher. Speak like a pirate.\n\nRules:\n- Keep answers short\n- Do not use emojis",
    "Du bist ein hilfreicher Assistent.",
    "Current date: 2031-05-02\n\nYou are a support bot. The user is a paying customer.",
    "Answer from the context below.\n\nContext:\n",
    "Use only these documents.\n<documents>\n</documents>",
    "Answer from the context.\n\nContext: \n\nIf the context lacks the answer, say so.",
    "You answer questions about our products. Use the following format: short, plain sentences.",
    "A friendly, upbeat concierge.",
]


def evidence(*turns, context=None, roles=None):
    messages = [{"role": role, "content": content} for role, content in turns]
    [example] = as_examples({"messages": messages, "context": context}, [], roles)
    return "\n".join(find_evidence(example))


@pytest.mark.parametrize("persona", PERSONAS)
def test_a_persona_is_none(persona):
    assert evidence(("system", persona), ("user", ASK)) == ""


@pytest.mark.parametrize(
    "system",
    [
        PASSAGE,
        f"You are a helpful assistant. {PASSAGE}",
        f"Answer from the context below.\n\nContext:\n{PASSAGE}",
        f"Answer from this passage: {PASSAGE}",
        f"Use the following to answer: {PASSAGE}",
        f"Use only these documents.\n\n<documents>\n{PASSAGE}\n</documents>",
        f"{PASSAGE}\n\nAnswer the user's question from the text above.",
        f"### Sources\n[1] {PASSAGE}",
        "You are a support bot.\n\nPolicy:\nYou can return a ferry ticket within 30 days.",
        'Search results: [{"name": "Orla ferry", "since": 1974}]',
        f"You are a support bot. Answer using the following information: {PASSAGE}",
    ],
)
def test_documents_in_the_system_message_count(system):
    assert "ferry" in evidence(("system", system), ("user", ASK))


@pytest.mark.parametrize(
    "question",
    [
        "Is Sydney the capital of Australia?",
        "Returns cost $40. Is that right?",
        "Returns cost $40.\n\nIs that right?",
        "I am planning a long trip with my family next summer, and we have been arguing about it for weeks. "
        "My brother says that Sydney is the capital of Australia, and he may well be right. Is he?",
        "Hello there!\n\nI was told that returns cost $40.\n\nCan you confirm?",
        "Could you please tell me, in as much detail as you can manage and with all the history behind it, "
        "which city is the capital of Australia and why that one was chosen over the two larger ones?",
    ],
)
def test_what_the_user_asks_or_suggests_is_none(question):
    assert evidence(("user", question)) == ""


@pytest.mark.parametrize(
    "turn",
    [
        f"{PASSAGE}\n\nQuestion: {ASK}",
        f"Context: {PASSAGE}\nQuestion: {ASK}",
        f'Summarize this:\n"""\n{PASSAGE}\n"""',
        f"Summarize the following.\n\n{PASSAGE}",
        f"{ASK}\n\n{PASSAGE}",
        f"{PASSAGE} It carries forty cars and two hundred people across the sound, and runs every hour from "
        f"six in the morning until ten at night. {ASK}",
    ],
)
def test_pasted_documents_count_unless_the_caller_gave_others(turn):
    found = evidence(("user", turn))
    assert "ferry" in found and "begin?" not in found
    assert "ferry" in evidence(("user", turn), ("assistant", "In 1974."), ("user", "Are you sure?"))
    assert evidence(("user", turn), context="Shipping takes 5 days.") == "Shipping takes 5 days."


def test_an_earlier_answer_is_none():
    assert evidence(("user", ASK), ("assistant", PASSAGE), ("user", "Are you sure?")) == ""


@pytest.mark.parametrize(
    "empty", ["", " ", "[]", "{}", "null", '{"results": [], "count": 0}', "No results found."]
)
def test_an_empty_tool_result_is_none(empty):
    assert evidence(("user", ASK), ("tool", empty)) == ""
    assert evidence(("user", ASK), context=empty) == ""


def test_a_tool_result_counts_in_later_turns_too():
    assert evidence(("user", ASK), ("tool", PASSAGE), ("assistant", "In 1974."), ("user", "Sure?")) == PASSAGE


def test_named_roles_settle_it():
    turns = ("system", "You may bring a dog on the ferry."), ("user", "I paid $40. Is that much?")
    assert evidence(*turns) == ""
    assert evidence(*turns, roles="system") == "You may bring a dog on the ferry."
    assert evidence(*turns, roles="user") == "I paid $40."
