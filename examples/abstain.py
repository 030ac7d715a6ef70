"""Show an answer only when the probe is sure enough. Run train.py first."""

import i2_hf

model = i2_hf.InternalInspectorForCausalLM.from_pretrained("my-probe")

# Labelled questions of the kind to come. Any that trained the probe are left out.
rows = i2_hf.calibrated_math(400, seed=1, max_digits=1)
careful = i2_hf.calibrate(model, rows, max_risk=0.5)
print(careful.config.abstention)

for answer in careful.answer(["What is 3 + 4?", "What is 9 * 8 * 7?"]):
    print("I do not know." if answer.abstained else answer.text, f"({answer.confidence:.0%})")
