"""Get a better answer: one of eight samples replaces the greedy one, if it is clearly more confident."""

import i2_hf

model = i2_hf.InternalInspectorForCausalLM.from_pretrained(i2_hf.probe_path("smollm2-360m-instruct"))

questions = ["What is the capital of France?", "Who wrote Middlemarch?", "Which gas is most of the air?"]
greedy, best = model.answer(questions), model.answer(questions, samples=8)
for question, first, winner in zip(questions, greedy, best, strict=True):
    print(question)
    print(f"  greedy  {first.confidence:4.0%}  {first.text}")
    print(f"  best    {winner.confidence:4.0%}  {winner.text}")
