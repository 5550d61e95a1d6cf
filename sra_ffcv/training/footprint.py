"""Refuses a batch that cannot fit in main memory, where Linux would kill the process without a word."""

import math

import torch

from sra_ffcv.beton.progress import in_bytes
from sra_ffcv.errors import InputError
from sra_ffcv.loading.pages import memory_limit
from sra_ffcv.training.step import Step


def check_fits(step: Step, samples_per_rank: int) -> None:
    recipe = step.recipe
    if step.device.type != "cpu":
        return
    samples = min(recipe.micro_batch, samples_per_rank)
    each = recipe.copies * kept_for_backward(step.model, recipe.resolution) // (2 if step.autocast else 1)
    if samples * each > (limit := memory_limit()):
        fitting = 2 ** int(math.log2(max(1, limit // 2 // each)))
        raise InputError(
            f"a pass over {samples:,} samples needs {in_bytes(samples * each)} of memory, and there are "
            f"{in_bytes(limit)}. --micro-batch {fitting} keeps the batch size"
        )


def kept_for_backward(model: torch.nn.Module, resolution: int) -> int:
    """The bytes of one image's activations."""
    kept: dict[int, int] = {}

    def note(tensor: torch.Tensor) -> torch.Tensor:
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor.detach()

    # Evaluation mode leaves BatchNorm's statistics alone.
    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        model.eval()(torch.zeros(1, 3, resolution, resolution))
    weights = {tensor.untyped_storage().data_ptr() for tensor in model.train().state_dict().values()}
    return sum(size for address, size in kept.items() if address not in weights)
