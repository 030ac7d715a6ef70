"""Which column plays which role."""

import re
from collections.abc import Mapping, Sequence

# For each role, groups of names from the surest down. Two columns in one group are ambiguous.
ROLES: dict[str, tuple[str, ...]] = {
    "question": (
        "question",
        "question_stem question_text questions query prompt input instruction problem q",
        "dialogue_history user_message user_input",
    ),
    "messages": ("messages", "conversations conversation chat"),
    "answer": (
        "correct_answer right_answer reference references reference_answer gold gold_answer "
        "ground_truth expected expected_answer expected_output answer_key true_answer "
        "right_response right_summary",
        "answer answers",
        "target targets solution",
    ),
    "context": ("context", "passage contexts passages knowledge document documents paragraph"),
    "choices": ("choices options", "candidates"),
    "response": (
        "response model_response model_answer model_output completion reply generated_text "
        "assistant_response llm_response bot_response",
        "statement claim",
        "output prediction generation",
    ),
    "mark": (
        "mark correct is_correct",
        "label rating feedback thumbs thumb vote user_rating user_feedback verdict grade",
    ),
    "conversation": ("conversation_id chat_id thread_id session_id dialogue_id",),
}
# Columns of known datasets, which no option names.
_HALLUCINATED = ("hallucinated_answer", "hallucinated_response", "hallucinated_summary")
_OPTION = re.compile(r"(?:option|choice|answer)?([a-h])|(?:option|choice)(\d)")


def squash(name: str) -> str:
    """A column name without its case, spacing or punctuation."""
    return re.sub(r"[\W_]+", "", str(name).casefold())


_KNOWN = {squash(n) for groups in ROLES.values() for group in groups for n in group.split()}


class Columns:
    """The roles of one source's columns. `named` gives the user's own choices, by role."""

    def __init__(self, names: Sequence[str], named: Mapping[str, str], source: str) -> None:
        self.names, self.source = list(names), source
        self.roles = {role: self._named(role, name) for role, name in named.items()}
        for role in ROLES:
            if role not in self.roles and (found := self._find(role)):
                self.roles[role] = found
        self.hallucinated = next(iter(self.matching(*_HALLUCINATED)), None)
        self.distractors = self.matching("distractor1", "distractor2", "distractor3")
        options = [name for name in self._free() if _OPTION.fullmatch(squash(name))]
        self.options = sorted(options, key=squash) if len(options) > 1 else []
        self._settle(named)

    def matching(self, *wanted: str) -> list[str]:
        return [name for name in self.names if squash(name) in map(squash, wanted)]

    def error(self, problem: str, role: str) -> ValueError:
        return ValueError(
            f"{self.source}: {problem}. Its columns are: {', '.join(map(repr, self.names))}. "
            f"Say which to use with --{role}-column NAME, or columns={{{role!r}: NAME}}."
        )

    @property
    def statements(self) -> bool:
        return squash(self.roles.get("response", "")) in ("statement", "claim")

    def _settle(self, named: Mapping[str, str]) -> None:
        """Without a column of responses, `answer` and `label` can each mean two things."""
        roles = self.roles
        if not ({"question", "messages"} & roles.keys() or self.statements or self.hallucinated):
            raise self.error("found no column of questions", "question")
        if "response" in roles or "messages" in roles:
            return
        spare = [name for name in self._free() if squash(name) in ("answer", "a")]
        if spare and not self.options and "answer" not in named:
            # `answer` beside `ground_truth` is the model's; `A` beside `Q` is the reference.
            roles["response" if "answer" in roles else "answer"] = spare[0]
        if "response" in roles or "mark" not in roles:
            return
        mark = roles.pop("mark")
        if "mark" in named:
            if "answer" not in roles or "answer" in named:
                raise self.error("a mark needs the response that it rates", "response")
            roles["mark"], roles["response"] = mark, roles.pop("answer")
        elif "answer" not in roles:
            roles["answer"] = mark  # there is nothing to rate, so `label` is the right answer
        elif "answer" not in named and squash(mark) not in ("label", "grade"):
            raise self.error(
                f"{roles['answer']!r} may be the response that {mark!r} rates, or the right "
                "answer (for which use --answer-column)",
                "response",
            )

    def _free(self) -> list[str]:
        return [name for name in self.names if name not in self.roles.values()]

    def _find(self, role: str) -> str | None:
        for group in ROLES[role]:
            found = [name for name in self.matching(*group.split()) if name in self._free()]
            if len(found) > 1:
                raise self.error(f"{' and '.join(map(repr, found))} could each be the {role}", role)
            if found:
                return found[0]
        return None

    def _named(self, role: str, name: str) -> str:
        if role not in ROLES:
            raise ValueError(f"Unknown column role {role!r}. The roles are: {', '.join(ROLES)}.")
        found = [name] if name in self.names else self.matching(name)
        if len(found) != 1:
            raise self.error(f"there is no column named {name!r}", role)
        return found[0]


def is_known(name: str) -> bool:
    return squash(name) in _KNOWN
