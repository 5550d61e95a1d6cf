"""Shake-Shake (Gastaldi, 2017): two branches, mixed at random for each image and again for its gradient."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from sra_ffcv.errors import whole_number
from sra_ffcv.training.networks.base import STEM_WIDTH, Network, Shake, block_strides, conv, uniform_per_image


class ShakeMix(nn.Module):
    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        if not self.training:
            return (first + second) / 2
        return second + Shake.apply(first - second, uniform_per_image(first), uniform_per_image(first))


class TwoPathShortcut(nn.Module):
    """Half of the channels come from the even pixels, and half from the pixels diagonally next to them."""

    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.even = conv(inputs, outputs // 2, 1, stride)
        self.odd = conv(inputs, outputs - outputs // 2, 1, stride)
        self.norm = nn.BatchNorm2d(outputs)

    def forward(self, x: Tensor) -> Tensor:
        x = functional.relu(x)
        shifted = functional.pad(x, (-1, 1, -1, 1))
        return self.norm(torch.cat([self.even(x), self.odd(shifted)], dim=1))


def _branch(inputs: int, outputs: int, stride: int) -> nn.Module:
    return nn.Sequential(
        nn.ReLU(),
        conv(inputs, outputs, 3, stride),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
        conv(outputs, outputs, 3),
        nn.BatchNorm2d(outputs),
    )


class ShakeBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.first, self.second = _branch(inputs, outputs, stride), _branch(inputs, outputs, stride)
        self.mix = ShakeMix()
        self.shortcut = nn.Identity() if inputs == outputs else TwoPathShortcut(inputs, outputs, stride)

    def forward(self, x: Tensor) -> Tensor:
        return self.shortcut(x) + self.mix(self.first(x), self.second(x))


class ShakeShake(Network):
    def __init__(self, depth: int, width: int, **settings: Any) -> None:
        blocks: list[nn.Module] = []
        inputs, outputs = STEM_WIDTH, whole_number("width", width, least=2)
        for stride in block_strides(depth, block_depth=2, other_layers=2):
            outputs *= stride
            blocks.append(ShakeBlock(inputs, outputs, stride))
            inputs = outputs
        super().__init__([nn.BatchNorm2d(STEM_WIDTH), *blocks, nn.ReLU()], outputs, **settings)
