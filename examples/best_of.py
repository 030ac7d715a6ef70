"""Get a better answer: the most confident of the greedy one and eight samples."""

import i2_hf

model = i2_hf.InternalInspectorForCausalLM.from_pretrained(i2_hf.probe_path("smollm2-360m-instruct"))

questions = ["What is the capital of France?", "Who wrote Middlemarch?", "Which gas is most of the air?"]
greedy, best = model.answer(questions), model.answer(questions, samples=8)
for question, first, winner in zip(questions, greedy, best, strict=True):
    print(question)
    print(f"  greedy  {first.confidence:4.0%}  {first.text}")
    print(f"  best    {winner.confidence:4.0%}  {winner.text}")
