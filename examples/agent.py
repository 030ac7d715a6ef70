"""An agent that asks the user before it makes a doubtful tool call."""

import json

import i2_hf

checker = i2_hf.InternalInspectorForCausalLM.from_pretrained(i2_hf.probe_path("grounding"))

parameters = {
    "type": "object",
    "properties": {
        "origin": {"type": "string", "description": "The city of departure."},
        "destination": {"type": "string", "description": "The city of arrival."},
        "passengers": {"type": "integer"},
    },
    "required": ["origin", "destination", "passengers"],
}
function = {"name": "book_train", "description": "Book train tickets.", "parameters": parameters}
asked = {
    "messages": [{"role": "user", "content": "Please book a train from Leeds to York for 2 passengers."}],
    "tools": [{"type": "function", "function": function}],
}


def act(answer: i2_hf.Answer) -> None:
    for call in answer.tool_calls:
        if call.flagged:
            doubted = [f"{field.path[1:]} = {field.value}" for field in call.fields if field.flagged]
            print(f"Ask:  Before I call {call.name}, is this right: {', '.join(doubted) or call.arguments}?")
        else:
            print(f"Call: {call.name}({call.arguments})")


# Any model may have made these. `checker.answer(asked)` has a small model make its own.
for origin, destination in (("Leeds", "York"), ("York", "Leeds")):
    arguments = json.dumps({"origin": origin, "destination": destination, "passengers": 2})
    call = {"type": "function", "function": {"name": "book_train", "arguments": arguments}}
    [answer] = checker.inspect(asked, {"role": "assistant", "tool_calls": [call]})
    act(answer)
