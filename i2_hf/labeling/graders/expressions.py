"""Mathematics that is more than a number. `math-verify` compares it, and loads SymPy on first use."""

import re
import threading

from i2_hf.data.values import boxed

# What announces the result.
FINAL = re.compile(r"(?:\\boxed\{|####|answer is:?|answer:|答案[是为為]?:?|答えは)[\s*$]*", re.I)

_FUNCTIONS = "sqrt|sin|cos|tan|log|exp|abs|inf"
_COMMAND = re.compile(r"\\(?:text|mbox|mathrm|begin|end)\{[^{}]*\}|\\[a-zA-Z]+")
_PROSE = re.compile(rf"(?<![\\a-zA-Z{{])(?!(?:{_FUNCTIONS}|pi|ln)(?![a-z]))[^\W\d_π²³]{{2,}}")
_VARIABLE = r"(?<![A-Za-z])[a-z](?![A-Za-z])"
_SIGNS = re.compile(
    rf"(?<![:\w])\\(?!text)[a-zA-Z]{{2,}}|\d\\[a-z]|[√∞]|\dπ|π ?/|\b(?:{_FUNCTIONS})\("
    r"|[\w)}] ?(?:[+^=<>≤≥≠]|[<>!]=|\*\*|\*(?! ?[A-Z])) ?[-\w({\\]|[xyz][²³]"
    rf"|{_VARIABLE} ?[-/] ?(?:\d|{_VARIABLE})|\d ?[-/] ?\d*{_VARIABLE}|^-?\d+[xyz]$"
    r"|^[(\[] ?-?[\d.]+ ?(?:, ?-?[\d.]+ ?)+[)\]]$"
)
_AS_LATEX = (
    (r"(?:√|(?<!\\)sqrt) ?(?:\(([^()]*)\)|(\d+|[a-z]))", r"\\sqrt{\1\2}"),
    (rf"(?<![\\a-z])({_FUNCTIONS}|pi|ln)(?![a-z])", r"\\\1 "),
    (r"\*\*", "^"),
    (r"\^(-?\d+)", r"^{\1}"),
)
_SYMBOLS = str.maketrans(
    {"π": r"\pi ", "∞": r"\infty ", "≤": "<=", "≥": ">=", "×": "*", "·": "*", "−": "-", "²": "^2", "³": "^3"}
)
_LONGEST, _SECONDS = 500, 5


def is_expression(reference: str) -> bool:
    """Not C++, B-52 or x-ray."""
    reference = reference.strip(" $")
    words = _PROSE.findall(_COMMAND.sub(" ", reference))
    return len(reference) <= _LONGEST and all(len(w) < 3 for w in words) and bool(_SIGNS.search(reference))


def states_expression(answer: str, reference: str, question: str = "") -> bool:
    """The answer's final expression equals the reference, and is no copy of the question's."""
    if _dense(answer) == _dense(reference):
        return True
    given = boxed(answer) or _final_expression(answer, reference, question)
    if _dense(given) == _dense(reference):
        return True
    return _dense(given) not in _dense(question) and equivalent(given, reference)


def equivalent(given: str, wanted: str) -> bool:
    if len(given) > _LONGEST:
        return False
    from math_verify import LatexExtractionConfig, parse, verify

    # Its time limit is a signal, which only the main thread can receive.
    seconds = _SECONDS if threading.current_thread() is threading.main_thread() else None
    gold, target = (
        parse(f"${_latex(text)}$", [LatexExtractionConfig()], parsing_timeout=seconds)
        for text in (wanted, given)
    )
    return bool(verify(gold, target, timeout_seconds=seconds))


def _final_expression(answer: str, reference: str, question: str) -> str:
    """Of the stretches between words: the first after "the answer is", or else the last that is new."""
    *before, tail = FINAL.split(answer)
    products = _PROSE.findall(reference)  # "xy" is no word
    tail = _PROSE.sub(lambda word: word[0] if word[0] in products else "\n", tail)
    stretches = (s.strip(" .,:;*`!?") for s in re.split(r"[\n$。]|(?<!\\)\\[()\[\]]|[.:] ", tail))
    found = [
        stretch for stretch in stretches if re.search(r"[\d\\π∞]|pi|\w.*[-+*/^=<>≤≥]", stretch[:_LONGEST])
    ]
    if before and found:
        return found[0]
    new = [stretch for stretch in found if _dense(stretch) not in _dense(question)]
    return (new or found or [""])[-1]


def _latex(text: str) -> str:
    text = text.strip(" $").translate(_SYMBOLS)
    for pattern, replacement in _AS_LATEX:
        text = re.sub(pattern, replacement, text)
    return text


def _dense(text: str) -> str:
    return re.sub(r"[\s$]", "", text).rstrip(".")
