"""A recipe's optimiser and learning rate."""

import math
from typing import Any

import torch
from timm.optim import create_optimizer_v2

from sra_ffcv.training.recipe import Recipe

# timm's names. Its `rmsproptf` is TensorFlow's RMSProp, which EfficientNet was tuned with.
OPTIMIZERS: dict[str, dict[str, Any]] = {
    "nesterov": {"opt": "nesterov", "fused": True},
    "momentum": {"opt": "momentum", "fused": True},
    "adamw": {"opt": "adamw", "fused": True},
    "rmsprop": {"opt": "rmsproptf", "alpha": 0.9, "eps": 1e-3},
}


def create_optimizer(recipe: Recipe, model: torch.nn.Module) -> torch.optim.Optimizer:
    # Without momentum, Nesterov's method is plain SGD, but torch refuses the pair.
    name = "momentum" if recipe.optimizer == "nesterov" and not recipe.momentum else recipe.optimizer
    optimizer = create_optimizer_v2(
        model,
        lr=recipe.lr,
        momentum=recipe.momentum,
        weight_decay=recipe.weight_decay,
        filter_bias_and_bn=not recipe.decay_all,
        **OPTIMIZERS[name],
    )
    if isinstance(optimizer, torch.optim.SGD) and recipe.momentum:
        # Fused SGD would leave its momentum uninitialised if loss scaling skipped the first step.
        for parameter in model.parameters():
            optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
    return optimizer


def learning_rate(recipe: Recipe, epochs_done: float) -> float:
    if epochs_done < recipe.warmup_epochs:
        return recipe.lr * epochs_done / recipe.warmup_epochs
    match recipe.schedule:
        case "cosine":
            done = (epochs_done - recipe.warmup_epochs) / (recipe.epochs - recipe.warmup_epochs)
            return recipe.lr * (1 + math.cos(math.pi * done)) / 2
        case "steps":  # ResNet's usual tenfold drops after 30, 60 and 80 of 90 epochs
            return recipe.lr * 0.1 ** sum(90 * epochs_done >= drop * recipe.epochs for drop in (30, 60, 80))
        case "exponential":  # EfficientNet's 3% drop after every 2.4 of 350 epochs
            return recipe.lr * 0.97 ** math.floor(350 * epochs_done / (2.4 * recipe.epochs))
