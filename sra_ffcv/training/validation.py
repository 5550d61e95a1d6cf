"""Measures a model on batches that hold every image once."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch.nn import functional

from sra_ffcv.training.ranks import Ranks


@torch.no_grad()
def validate(
    model: torch.nn.Module,
    batches: Iterable[tuple[torch.Tensor, torch.Tensor]],
    ranks: Ranks,
    autocast: torch.dtype | None,
) -> dict[str, Any]:
    """Loss without smoothing, and accuracies in percent, over all ranks. A non-finite loss is None."""
    was_training = model.training
    model.eval()
    ranks.share_buffers(model)
    sums = torch.zeros(4, dtype=torch.float64, device=ranks.device)
    for images, labels in batches:
        with torch.autocast(ranks.device.type, autocast, enabled=autocast is not None):
            logits = model(images).float()
        hits = logits.topk(min(5, logits.shape[1])).indices == labels[:, None]
        hits &= ~logits.isnan().any(1, keepdim=True)  # topk ranks NaN, and some labels would match by chance.
        loss = functional.cross_entropy(logits, labels, reduction="sum")
        for total, part in zip(sums, (len(labels), loss, hits[:, 0].sum(), hits.sum()), strict=True):
            total.add_(part)
    model.train(was_training)
    count, loss_sum, top1, top5 = ranks.sum(sums).tolist()
    divisor = max(count, 1)
    return {
        "val_loss": loss_sum / divisor if math.isfinite(loss_sum) else None,
        "val_top1": 100 * top1 / divisor,
        "val_top5": 100 * top5 / divisor,
        "val_images": int(count),
    }
