"""One forward and backward pass, and the weight update when it is due. The host waits for no GPU here."""

import contextlib
import math
from typing import Any

import torch
from timm.utils import ModelEmaV3
from torch import nn
from torch.nn import functional
from torch.nn.parallel import DistributedDataParallel

from sra_ffcv.loading.dual import Batch
from sra_ffcv.training.optimisation import create_optimizer, learning_rate
from sra_ffcv.training.ranks import Ranks
from sra_ffcv.training.recipe import Recipe


class Loss(nn.Module):
    """The model is a part of the loss, so that DistributedDataParallel and the compiler see them as one."""

    def __init__(self, model: nn.Module, recipe: Recipe) -> None:
        super().__init__()
        self.model: Any = model
        self.cross_entropy = nn.CrossEntropyLoss(label_smoothing=recipe.label_smoothing)

    def forward(self, images: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        return self.cross_entropy(self.model(images), labels)


class TiedLoss(Loss):
    """Adds the mean squared distance between the features of two views, which are the halves of the batch."""

    def __init__(self, model: nn.Module, recipe: Recipe) -> None:
        super().__init__(model, recipe)
        self.weight = recipe.tied_weight

    def forward(self, images: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        features = self.model.forward_head(self.model.forward_features(images), pre_logits=True)
        logits = self.model.get_classifier()(features)
        return self.cross_entropy(logits, labels) + self.weight * functional.mse_loss(*features.chunk(2))


class CompiledWhenFull(nn.Module):
    """Runs an epoch's short last batches uncompiled: a new shape costs minutes to save milliseconds."""

    def __init__(self, module: nn.Module, full: int) -> None:
        super().__init__()
        self.module, self.full = module, full
        # With fallback_random, dropout draws what it would draw uncompiled.
        self.compiled = torch.compile(module, dynamic=False, options={"fallback_random": True})

    def forward(self, images: torch.Tensor, *more: torch.Tensor) -> torch.Tensor:
        return (self.compiled if len(images) >= self.full else self.module)(images, *more)


class Step:
    """Holds everything that learns. `scorer` is the model as DualLoader should run it."""

    def __init__(self, recipe: Recipe, model: nn.Module, ranks: Ranks) -> None:
        self.recipe, self.device = recipe, ranks.device
        self.model = place(model, self.device).train()
        self.autocast = autocast_type(recipe.precision, self.device)
        self.optimizer = create_optimizer(recipe, model)
        self.scaler = torch.amp.GradScaler(self.device.type, enabled=self.autocast == torch.float16)
        self.scorer = self.model
        self._loss: nn.Module = (TiedLoss if recipe.tied_weight else Loss)(model, recipe)
        if self.device.type == "cuda" if recipe.compile is None else recipe.compile:
            torch.compiler.reset()  # Earlier runs of this process would use up the limit on recompiling.
            pieces = ranks.size * math.ceil(recipe.batch_size / (ranks.size * recipe.micro_batch))
            full = recipe.batch_size // pieces * recipe.copies
            self.scorer, self._loss = CompiledWhenFull(model, full), CompiledWhenFull(self._loss, full)
        self._no_sync: Any = contextlib.nullcontext
        if ranks.size > 1:
            self._loss = DistributedDataParallel(self._loss, gradient_as_bucket_view=True)
            self._loss.broadcast_buffers = False  # BatchNorm is per rank, as in the paper.
            self._no_sync = self._loss.no_sync
        self.average = ModelEmaV3(model) if recipe.average else None

    @property
    def result(self) -> nn.Module:
        """The model to validate and to keep."""
        return self.average.module if self.average else self.model

    @property
    def lr(self) -> float:
        return self.optimizer.param_groups[0]["lr"]

    def __call__(
        self, images: torch.Tensor, labels: torch.Tensor, batch: Batch, updates_per_epoch: int
    ) -> torch.Tensor:
        with contextlib.nullcontext() if batch.ends_update else self._no_sync():
            with torch.autocast(self.device.type, self.autocast, enabled=self.autocast is not None):
                loss = self._loss(images, labels)
            self.scaler.scale(loss * batch.weight).backward()
        if batch.ends_update:
            self._update(batch.epoch * updates_per_epoch + batch.update, updates_per_epoch)
        return loss.detach()

    def _update(self, updates_done: int, updates_per_epoch: int) -> None:
        for group in self.optimizer.param_groups:
            group["lr"] = learning_rate(self.recipe, updates_done / updates_per_epoch)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad()
        if self.average:
            # The average starts short, or the random first weights would linger in it.
            self.average.decay = min(self.recipe.average, (1 + updates_done) / (10 + updates_done))
            self.average.update(self.model)

    def is_finite(self) -> bool:
        return bool(
            torch.stack([tensor.isfinite().all() for tensor in self.model.state_dict().values()]).all()
        )

    def state_dict(self) -> dict[str, Any]:
        return {
            "model": self.model.state_dict(),
            "average": self.average.module.state_dict() if self.average else None,
            "optimizer": self.optimizer.state_dict(),
            "scaler": self.scaler.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.model.load_state_dict(state["model"])
        self.optimizer.load_state_dict(state["optimizer"])
        if self.average:
            self.average.module.load_state_dict(state["average"])
        if state["scaler"]:  # It is empty if the run so far was not in fp16.
            self.scaler.load_state_dict(state["scaler"])


def place(model: Any, device: torch.device) -> nn.Module:
    return model.to(device, memory_format=torch.channels_last)


def autocast_type(precision: str, device: torch.device) -> torch.dtype | None:
    if precision == "auto" and device.type == "cuda":
        precision = "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
    return {"bf16": torch.bfloat16, "fp16": torch.float16}.get(precision)
