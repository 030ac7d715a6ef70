"""Tell a tool call from text."""

import re

# How the chat templates of the main families start one. In backticks it is only talked about.
_OPENING = re.compile(
    r"(?<!`)(?:<\|?(?:tool_calls?|python_tag|function_calls?)\|?>|\[TOOL_CALLS\]|<function=)"
)


def calls_tool(text: str) -> bool:
    """`text` is as decoded, special tokens included."""
    return bool(_OPENING.search(text))
