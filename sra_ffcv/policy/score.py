"""The magnitude instructor score (MIS): how easy the model finds each sample."""

import math

import torch
from torch.nn import functional

from sra_ffcv.errors import InputError, real_number


def magnitude_score(
    logits: torch.Tensor, labels: torch.Tensor, epsilon: float = 2.0, gamma: float | None = None
) -> torch.Tensor:
    """cos(softmax(logits), onehot(labels)) ** gamma in float32. By default gamma = epsilon / ln(classes)."""
    logits, labels = _checked(logits, labels)
    if gamma is None:
        gamma = real_number("epsilon", epsilon, least=0) / math.log(logits.shape[1])
    # The squared cosine is softmax(2 logits) at the label, and its logarithm does not underflow.
    surprise = -functional.log_softmax(2 * logits, dim=1).gather(1, labels)[:, 0]
    return torch.exp(-real_number("gamma", gamma, least=0) / 2 * surprise)


def euclidean_score(logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    """The paper's ablation: 1 - |softmax(logits) - onehot(labels)| / sqrt(2)."""
    logits, labels = _checked(logits, labels)
    error = logits.softmax(dim=1) - torch.zeros_like(logits).scatter_(1, labels, 1.0)
    return (1 - error.norm(dim=1) / math.sqrt(2)).clamp(min=0)


def _checked(logits: torch.Tensor, labels: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Float32 logits, and the labels as a column on their device."""
    logits, labels = torch.as_tensor(logits).detach(), torch.as_tensor(labels)
    if logits.ndim != 2 or logits.shape[1] < 2:
        raise InputError(f"logits must have shape [samples, 2 or more classes], not {list(logits.shape)}")
    if labels.is_floating_point() or labels.shape not in ((len(logits),), (len(logits), 1)):
        raise InputError(
            f"labels must be {len(logits)} class numbers, not {labels.dtype} of shape {list(labels.shape)}"
        )
    labels = labels.long().reshape(-1, 1)
    # On a GPU this check would stall the host. There `gather` asserts the same.
    if labels.is_cpu and len(outside := labels[(labels < 0) | (labels >= logits.shape[1])]):
        raise InputError(f"label {int(outside[0])} is outside the model's {logits.shape[1]} classes")
    return logits.float(), labels.to(logits.device, non_blocking=logits.is_cuda)
