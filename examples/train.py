"""Train a probe with the Trainer, on generated arithmetic. It is saved in ./my-probe."""

import i2_hf

model = i2_hf.InternalInspectorForCausalLM.from_base_model("HuggingFaceTB/SmolLM2-135M-Instruct")
states = i2_hf.collect_states(model, i2_hf.calibrated_math(300, max_digits=1), max_new_tokens=16)

trainer = i2_hf.InternalInspectorTrainer(
    model=model,
    args=i2_hf.InternalInspectorTrainingArguments("my-probe"),
    train_dataset=states["train"],
    eval_dataset=states["validation"],
    calibration_dataset=states["calibration"],
)
trainer.train()
trainer.save_model()

results = i2_hf.evaluate_probe(model, states["test"])
print(f"AUROC {results['auroc']:.2f}; the model's own probability has {results['baseline']['auroc']:.2f}.")
