"""The layouts of known tools and datasets. To add one, add a row; the first that fits is taken.

A file whose columns have the usual names (`columns.ROLES`) needs none.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

from i2_hf.data.example import LONG_ANSWER


@dataclass(frozen=True)
class Layout:
    name: str = ""
    needs: str = ""  # the columns that give it away
    roles: Mapping[str, str] = field(default_factory=dict)  # role -> column
    question: str = ""  # put together from the {columns} that it names
    task: str | None = None
    nested: bool = False  # a cell that holds JSON wraps the question or the response
    numbered: bool = False  # the answer counts the choices from 0
    alternatives: bool = False  # each argument of a reference call lists its accepted values
    ignores: str = ""  # columns that look useful and are not


_TRACE = {"question": "input", "response": "output"}

LAYOUTS = (
    Layout("OpenAI log", "request response", {"question": "request"}, nested=True),
    Layout("Langfuse", "input output trace_id start_time", _TRACE, nested=True),
    Layout("Langfuse", "input output session_id tags", _TRACE, nested=True),
    Layout("LangSmith", "inputs outputs", {"question": "inputs", "response": "outputs"}, nested=True),
    Layout("Ragas", "retrieved_contexts", {"context": "retrieved_contexts"}, ignores="reference_contexts"),
    Layout("DeepEval", "retrieval_context", {"context": "retrieval_context"}),
    Layout("Alpaca", "instruction input", question="{instruction}\n\n{input}"),
    Layout("BFCL", "messages tools calls subset", {"reference_calls": "calls"}, alternatives=True),
    Layout("MMLU", "subject choices answer", numbered=True),
    Layout("HaluEval", "document summary hallucination", {"response": "summary"}),
    Layout("HaluEval", "user_query chatgpt_response", {"response": "chatgpt_response"}),
    Layout(
        "RAGTruth", "source_info", {"context": "source_info"}, task=LONG_ANSWER, nested=True, ignores="prompt"
    ),
    Layout(
        "WikiBio GPT-3",
        "gpt3_text",
        {"response": "gpt3_text", "sentences": "gpt3_sentences"},
        question="Write a Wikipedia passage about {entity}.",
        task=LONG_ANSWER,
    ),
)
