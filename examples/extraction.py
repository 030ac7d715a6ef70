"""Extract fields from a document, and send the doubtful ones to review."""

from pydantic import BaseModel

import i2_hf

checker = i2_hf.InternalInspectorForCausalLM.from_pretrained(i2_hf.probe_path("grounding"))


class Invoice(BaseModel):
    supplier: str
    total_euros: float
    contact_email: str  # The document has none, so the model must make one up.


asked = {
    "question": "Extract the invoice.",
    "context": "Brightwell Ltd has sent invoice 1042 for office chairs. The total is 310 euros, due in May.",
    "response_format": {"type": "json_schema", "json_schema": {"schema": Invoice.model_json_schema()}},
}
[answer] = checker.answer(asked)  # Or `checker.inspect(asked, text)`, for another model's JSON.
for field in answer.fields:
    print("review" if field.flagged else "store ", f"{field.confidence:.2f}", field.path, "=", field.value)
