"""Check each sentence of an answer against the passages that it was written from."""

import i2_hf

model = i2_hf.InternalInspectorForCausalLM.from_pretrained(i2_hf.probe_path("grounding"))

passages = [  # from your retriever
    "The Skerry Point ferry leaves Pier 4 every 40 minutes, from 6:20 to 22:00. It takes 25 minutes.",
    "An adult ticket costs 7 euros. Bicycles travel free, but the ferry carries no cars.",
]
asked = {"question": "How do I get to Skerry Point?", "context": "\n\n".join(passages)}

# Any model may have written this. `model.answer(asked)` has a small model write its own.
written = (
    "Take the ferry from Pier 4, which leaves every 40 minutes. Adults pay 7 euros. "
    "You can take your car on board. You can bring a bicycle for free."
)
[answer] = model.inspect(asked, written)
for sentence in answer.sentences:
    print(f"{sentence.confidence:.2f}", "doubt" if sentence.flagged else "keep ", sentence.text)
print(f"{answer.confidence:.2f} that every sentence is supported")
