"""Answers with a confidence from the stock pipeline, with the ready-made probe."""

from transformers import pipeline

import i2_hf

pipe = pipeline("text-generation", model=i2_hf.probe_path("smollm2-360m-instruct"))

questions = ["What is the capital of France?", "Who wrote Emma?", "Who won the 1938 Tour de France?"]
chats = [[{"role": "user", "content": question}] for question in questions]
for question, [result] in zip(questions, pipe(chats, batch_size=3), strict=True):
    print(f"{result['confidence']:4.0%}  {question}  {result['generated_text'][-1]['content']}")
