"""Rank answers that were written earlier, the most doubtful first. Nothing is generated."""

import i2_hf

model = i2_hf.InternalInspectorForCausalLM.from_pretrained(i2_hf.probe_path("smollm2-360m-instruct"))

log = [
    ("What is the capital of Italy?", "Rome."),
    ("What is the capital of Italy?", "Milan."),
    ("Which planet is closest to the Sun?", "Mercury."),
    ("Who painted The Night Watch?", "Claude Monet."),
]
questions, answers = zip(*log, strict=True)
for confidence, (question, answer) in sorted(zip(model.score(questions, answers), log, strict=True)):
    print(f"{confidence:4.0%}  {question}  {answer}")
