"""Tell a reply that claims nothing: a refusal, a greeting or a question back. It knows English."""

import re

from i2_hf.claims.sentences import split_sentences

_COURTESY = re.compile(
    r"(?:(?:hi|hello|hey|greetings|good (?:morning|afternoon|evening|day))(?: there)?|thanks|thank you"
    r"(?: for (?:asking|your \w+))?|you're (?:very )?welcome|(?:i'm |i am )?(?:so |really )?(?:sorry|afraid)"
    r"(?: for (?:the|any) \w+)?|(?:i )?apologi[sz]e(?: for (?:the|any) \w+)?|unfortunately|goodbye"
    r"|as an? (?:\w+[ -]){0,3}(?:ai|model|assistant|chatbot))\b\W*(?:but\b\W*)?"
)
_REFUSAL = re.compile(
    r"i(?: \w+ly)?(?: do not| don't| cannot| can not| can't| won't|'m| am)"
    r"(?: \w+ly)?(?: (?:not |un)able to)? "
    r"(?:know|recall|remember|help|assist|answer|provide|share|say|tell|find|access|determine|discuss|comment"
    r"|understand|do that|not (?:sure|certain|familiar)|here to|(?:happy|glad) to|doing (?:well|fine|great)"
    r"|have (?:\S+ ){0,3}(?:access|information|details|data|knowledge|answer|ability|capability|context))\b"
    r"|i have no (?:idea|access|information|way)\b|(?:no idea|unable to answer)\b"
)
_TO_THE_USER = re.compile(
    r"(?:what|which|who|when|where|how|can|could|would|do|did|are|is there|may)\b.*\b(?:you|your|help)\b.*\?$"
    r"|(?:please|feel free to|if you)\b.*"
    r"\b(?:ask|provide|clarify|specify|rephrase|consult|contact|let me know)\b"
    r"|let me know\b|i(?:'d| would)? (?:recommend|suggest) (?:check|consult|contact|ask|search|look)"
)
# After one of these, a sentence may go on to an answer.
_HEDGE = re.compile(
    r"\b(?:but|however|though|although|maybe|perhaps|probably|possibly|likely|think|believe|guess)\b"
    r"|[:;–—]|, (?!(?:and|or|so|as|please|feel free|let me|i (?:do not|don't|cannot|can't))\b)"
)


def claims_nothing(question: str, answer: str) -> bool:
    """A hedged answer is still an answer. So is a bare "Hello", unless the question is a courtesy too."""
    sentences = _beyond_courtesy(answer)
    if not sentences:
        return bool(answer.strip()) and bool(question.strip()) and _is_small_talk(_beyond_courtesy(question))
    return _is_small_talk(sentences)


def is_courtesy(sentence: str) -> bool:
    """Whether it is only a greeting, thanks or an apology."""
    return not _beyond_courtesy(sentence)


def _beyond_courtesy(text: str) -> list[str]:
    found = []
    for start, end in split_sentences(text):
        sentence = text[start:end].casefold().replace("’", "'")
        while courtesy := _COURTESY.match(sentence):
            sentence = sentence[courtesy.end() :]
        if sentence:
            found.append(sentence)
    return found


def _is_small_talk(sentences: list[str]) -> bool:
    return all(
        (_REFUSAL.match(sentence) or _TO_THE_USER.match(sentence)) and not _HEDGE.search(sentence)
        for sentence in sentences
    )
