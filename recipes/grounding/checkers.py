"""The two ready-made checkers before they are trained, and the logits that a checker gives a document."""

from typing import Any

import torch

from i2_hf import InternalInspectorForCausalLM
from i2_hf.features.trace import Features
from recipes.grounding.documents import Document

_ASKED = {
    "before_evidence": "<|im_start|>user\nEvidence:\n",
    "after_evidence": "\n\nIs the claim below true, going only by the evidence above? Answer Yes or No.\n\n",
    "before_quote": "",
    "before_claim": "Claim:",
    "after_claim": "\nTrue:",
}
CHECKERS: dict[str, tuple[str, dict[str, Any]]] = {
    "grounding": ("cross-encoder/nli-deberta-v3-large", {}),
    "grounding-large": (
        "HuggingFaceTB/SmolLM3-3B",
        {
            "layers": [17, 19, 21],  # The verdict is formed by then, so the 14 blocks above never run.
            "checker": {"rank": 8, "frozen_blocks": 12, "window_tokens": 2048, "frame": _ASKED},
        },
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
