"""The training loss: contrastive on the embeddings, plus cross-entropy on the logits."""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, normalize

from i2_hf.probe.configuration import InternalInspectorConfig

Loss = Callable[[Tensor, Tensor, Tensor], Tensor | Mapping[str, Tensor]]
_EXCLUDED = -1e9  # Finite, so that a row with nothing left in it still has finite gradients.


class CombinedLoss(nn.Module):
    """Returns its parts by name. The Trainer minimises their sum and logs each."""

    def __init__(self, config: InternalInspectorConfig) -> None:
        super().__init__()
        self.config = config

    def forward(self, logits: Tensor, embeddings: Tensor, labels: Tensor) -> dict[str, Tensor]:
        config = self.config
        directions = normalize(embeddings, dim=1)
        similarity = directions @ directions.T / config.contrastive_temperature
        negatives = (labels[:, None] > 0.5) != (labels > 0.5)
        positives = ~negatives & ~torch.eye(len(labels), dtype=torch.bool, device=labels.device)
        anchors = positives.any(1) & negatives.any(1)

        if config.contrastive_loss == "paper":
            # One positive against a few negatives, and only the negatives in the denominator.
            positives = _sample(positives, 1)
            compared = _sample(negatives, config.contrastive_negatives)
        else:
            compared = positives | negatives
        attraction = (similarity * positives).sum(1) / positives.sum(1).clamp(min=1)
        per_anchor = similarity.masked_fill(~compared, _EXCLUDED).logsumexp(1) - attraction
        contrastive = per_anchor[anchors].sum() / anchors.sum().clamp(min=1)
        return {
            "contrastive": config.contrastive_weight * contrastive,
            "cross_entropy": binary_cross_entropy_with_logits(logits, labels.to(logits.dtype)),
        }


def _sample(candidates: Tensor, count: int) -> Tensor:
    """Keep up to `count` random True entries in each row."""
    draws = torch.rand(candidates.shape, device=candidates.device) + candidates
    chosen = draws.topk(min(count, len(candidates)), dim=1).indices
    return torch.zeros_like(candidates).scatter(1, chosen, True) & candidates
