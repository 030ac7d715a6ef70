"""Train a probe on bare questions: it learns whether the model's own samples would agree with its answer."""

import i2_hf

model = i2_hf.InternalInspectorForCausalLM.from_base_model("HuggingFaceTB/SmolLM2-135M-Instruct")
questions = i2_hf.calibrated_math(120, max_digits=1).select_columns("question")
states = i2_hf.collect_states(model, questions, grader="agreement", max_new_tokens=16)

i2_hf.InternalInspectorTrainer(
    model=model,
    args=i2_hf.InternalInspectorTrainingArguments("agreement-probe"),
    train_dataset=states["train"],
    eval_dataset=states["validation"],
    calibration_dataset=states["calibration"],
).train()

# So far its confidence is a chance of agreement. Some real labels make it a chance of being right.
labelled = i2_hf.calibrated_math(120, seed=1, max_digits=1)
calibrated = i2_hf.calibrate(model, labelled)
results = calibrated.config.results
print(f"AUROC {results['auroc']:.2f}; the model's own probability has {results['baseline']['auroc']:.2f}.")
