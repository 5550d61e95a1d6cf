"""Tries the model on one image before a run starts, to refuse a resolution or a batch that cannot work."""

import math

import torch

from sra_ffcv.beton.progress import in_bytes
from sra_ffcv.errors import InputError, one_line
from sra_ffcv.loading.pages import memory_limit
from sra_ffcv.training.step import Step


def check_fits(step: Step, samples_per_rank: int) -> None:
    recipe = step.recipe
    try:
        kept = kept_for_backward(step.model, recipe.resolution)
    except torch.OutOfMemoryError, torch.AcceleratorError:
        raise
    except (RuntimeError, AssertionError) as error:
        cause = one_line(error)
        raise InputError(f"{recipe.model} cannot take images of {recipe.resolution} px: {cause}") from error
    samples = min(recipe.micro_batch, samples_per_rank)
    each = recipe.copies * kept // (2 if step.autocast else 1)
    # A GPU that runs out of memory raises an error, but Linux kills the process without a word.
    if step.device.type == "cpu" and samples * each > (limit := memory_limit()):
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
        model.eval()(next(model.parameters()).new_zeros(1, 3, resolution, resolution))
    weights = {tensor.untyped_storage().data_ptr() for tensor in model.train().state_dict().values()}
    return sum(size for address, size in kept.items() if address not in weights)
