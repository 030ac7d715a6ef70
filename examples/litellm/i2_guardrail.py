"""A LiteLLM guardrail that blocks an answer unless `i2-hf serve` is confident of it.

i2-hf serve --probe grounding
litellm --config examples/litellm/config.yaml
"""

import os

import httpx
from fastapi import HTTPException
from litellm.integrations.custom_guardrail import CustomGuardrail

URL = os.environ.get("I2_HF_URL", "http://localhost:8000")
HEADERS = {"authorization": f"Bearer {os.environ.get('I2_HF_API_KEY', 'none')}"}
LEAST_CONFIDENCE = 0.5


class ConfidenceGuardrail(CustomGuardrail):
    streaming_buffer_until_moderated = True  # Otherwise a stream reaches the user before it is checked.

    async def apply_guardrail(self, inputs, request_data, input_type, logging_obj=None):
        if input_type != "response":
            return inputs
        asked = {name: request_data.get(name) for name in ("tools", "response_format")}
        replies = [choice.message.model_dump() for choice in request_data["response"].choices]
        data = [asked | {"messages": [*request_data["messages"], reply]} for reply in replies]
        async with httpx.AsyncClient(headers=HEADERS, timeout=60) as client:
            scored = await client.post(f"{URL}/v1/score", json={"data": data})
        for row in scored.raise_for_status().json()["data"]:
            if row["confidence"] is None or row["confidence"] < LEAST_CONFIDENCE:
                reason = " ".join(row["warnings"]) or f"Its confidence is {row['confidence']:.2f}."
                raise HTTPException(400, f"The answer was blocked. {reason}")
        return inputs
