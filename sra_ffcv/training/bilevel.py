"""The second-order term of RandAugment's appendix A.1, by one virtual step and finite differences."""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor

Weights = dict[str, Tensor]
RADIUS = 0.01  # How far the finite differences move the model, as in DARTS, which the appendix follows.


def second_order_term(
    weights: Weights,
    chances: Tensor,
    training_losses: Callable[[Weights], Iterable[Tensor]],
    validation_loss: Callable[[Weights], Tensor],
    rate: float,
    radius: float = RADIUS,
) -> Tensor:
    """The gradient in `chances` of the validation loss after one step of size `rate`: equations 2 to 4.

    `training_losses` yields vectors that add up to each operator's loss, so only one part's graph is held at
    a time. The training loss is their mean under `chances`, so its gradient in `chances` is those losses.
    """
    start = _moved(weights, weights, 0)
    virtual = start
    for losses in training_losses(start):
        virtual = _moved(virtual, _gradient(losses @ chances, start), -rate)
    direction = _gradient(validation_loss(virtual), virtual)
    length = float(torch.nn.utils.get_total_norm(direction.values()))
    if length == 0:
        return torch.zeros_like(chances)
    epsilon = radius / length
    # A GPU's TF32 convolutions would round so small a change of the weights away.
    with torch.no_grad(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        above, below = (
            torch.stack(list(training_losses(_moved(start, direction, sign * epsilon)))) for sign in (1, -1)
        )
    return -rate * (above - below).sum(0) / (2 * epsilon)


def _gradient(loss: Tensor, weights: Weights) -> Weights:
    gradients = torch.autograd.grad(loss, list(weights.values()), materialize_grads=True)
    return dict(zip(weights, gradients, strict=True))


def _moved(weights: Weights, direction: Weights, distance: float) -> Weights:
    return {
        name: weight.detach().add(direction[name].detach(), alpha=distance).requires_grad_()
        for name, weight in weights.items()
    }
