"""What the three networks share: timm's model interface, and the noise of Shake-Shake and ShakeDrop."""

from typing import Any

import torch
from timm.layers import ClassifierHead
from torch import Tensor, nn

from sra_ffcv.errors import InputError

STEM_WIDTH = 16


def conv(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Conv2d:
    layer = nn.Conv2d(inputs, outputs, size, stride, padding=size // 2, bias=False)
    nn.init.kaiming_normal_(layer.weight, mode="fan_out", nonlinearity="relu")
    return layer


def block_strides(depth: int, block_depth: int, other_layers: int) -> list[int]:
    """Each block's stride, in three equal stages of which the last two begin by halving the image."""
    per_stage, rest = divmod(depth - other_layers, 3 * block_depth)
    if rest or per_stage < 1:
        raise InputError(f"this network's depth is {3 * block_depth} n + {other_layers}, so not {depth}")
    return [2 if stage and not block else 1 for stage in range(3) for block in range(per_stage)]


class Network(nn.Module):
    """A stem, a body that ends in `features` channels, and a pooled linear head."""

    def __init__(
        self,
        body: list[nn.Module],
        features: int,
        num_classes: int = 10,
        in_chans: int = 3,
        drop_rate: float = 0.0,
        drop_path_rate: float = 0.0,
    ) -> None:
        super().__init__()
        if drop_path_rate:
            raise InputError(f"{type(self).__name__} has no drop-path: leave it at 0")
        self.num_classes = num_classes
        self.num_features = self.head_hidden_size = features
        self.stem = conv(in_chans, STEM_WIDTH, 3)
        self.body = nn.Sequential(*body)
        self.head = ClassifierHead(features, num_classes, drop_rate=drop_rate)

    def get_classifier(self) -> nn.Module:
        return self.head.fc

    def reset_classifier(self, num_classes: int, global_pool: str | None = None) -> None:
        self.num_classes = num_classes
        self.head.reset(num_classes, global_pool)

    def forward_features(self, x: Tensor) -> Tensor:
        return self.body(self.stem(x))

    def forward_head(self, x: Tensor, pre_logits: bool = False) -> Tensor:
        return self.head(x, pre_logits=pre_logits)

    def forward(self, x: Tensor) -> Tensor:
        return self.forward_head(self.forward_features(x))


def uniform_per_image(x: Tensor) -> Tensor:
    # Drawn in float32, so that a seed gives the same draws in every precision.
    return torch.rand(x.shape[0], 1, 1, 1, device=x.device)


class Shake(torch.autograd.Function):
    """Multiplies by one factor on the way forward, and the gradient by another on the way back."""

    @staticmethod
    def forward(context: Any, x: Tensor, forward_factor: Tensor, backward_factor: Tensor) -> Tensor:
        context.save_for_backward(backward_factor.to(x.dtype))
        return x * forward_factor.to(x.dtype)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return gradient * context.saved_tensors[0], None, None
