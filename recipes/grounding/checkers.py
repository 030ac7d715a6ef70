"""The two ready-made checkers before they are trained, and the logits that a checker gives a document."""

from typing import Any

import torch

from i2_hf import InternalInspectorForCausalLM
from i2_hf.features.trace import Features
from recipes.grounding.documents import Document

_ASKED_IN_A_CHAT = {
    "before_evidence": "<|im_start|>user\nEvidence:\n",
    "after_evidence": "\n\nIs the claim below fully supported by the evidence above? Answer Yes or No.\n\n",
    "before_quote": "",
    "before_claim": "Claim:",
    "after_claim": "\nSupported?<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n",
}
CHECKERS: dict[str, tuple[str, dict[str, Any]]] = {
    "grounding": ("cross-encoder/nli-deberta-v3-large", {}),
    "grounding-large": (
        "HuggingFaceTB/SmolLM3-3B",
        {"layers": [20, 23, 26], "checker": {"rank": 0, "window_tokens": 2048, "frame": _ASKED_IN_A_CHAT}},
    ),
}


def new_checker(name: str, device: str) -> InternalInspectorForCausalLM:
    reader, settings = CHECKERS[name]
    options = {"dtype": torch.bfloat16, "device_map": device}
    return InternalInspectorForCausalLM.from_base_model(reader, None, options, preset="checker", **settings)


@torch.no_grad()
def features_of(model: InternalInspectorForCausalLM, document: Document) -> Features:
    return model.checker.features(document.evidence, [row.query for row in document.rows]).cpu()


@torch.no_grad()
def logits_of(model: InternalInspectorForCausalLM, document: Document) -> list[float]:
    return model.probe(features_of(model, document)).logits.tolist()
