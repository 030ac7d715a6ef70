"""The fine-tuning losses of Jiang et al. 2021.

Each takes the options' summed log-probabilities (questions, options), with the right option first
and -inf where a question has fewer.
"""

from torch import Tensor

MARGIN = 1.0


def qa(scores: Tensor) -> Tensor:
    """Plain training on the right answer."""
    return -scores[:, 0].mean()


def softmax(scores: Tensor) -> Tensor:
    return (scores.logsumexp(1) - scores[:, 0]).mean()


def margin(scores: Tensor) -> Tensor:
    return (MARGIN + scores[:, 1:] - scores[:, :1]).relu().sum(1).mean()


LOSSES = {"qa": qa, "softmax": softmax, "margin": margin}
