"""PyramidNet with bottleneck blocks (Han et al., 2017), regularised by ShakeDrop (Yamada et al., 2018)."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from sra_ffcv.errors import whole_number
from sra_ffcv.training.networks.base import STEM_WIDTH, Network, Shake, block_strides, conv, uniform_per_image

EXPANSION = 4
LAST_SURVIVAL = 0.5


class ShakeDrop(nn.Module):
    """An image's branch passes with chance `survival`. Else it gets U(-1, 1), and its gradient U(0, 1)."""

    def __init__(self, survival: float) -> None:
        super().__init__()
        self.survival = survival

    def forward(self, x: Tensor) -> Tensor:
        if not self.training:
            return x * self.survival
        passes = uniform_per_image(x) < self.survival
        alpha, beta = 2 * uniform_per_image(x) - 1, uniform_per_image(x)
        return Shake.apply(x, torch.where(passes, 1.0, alpha), torch.where(passes, 1.0, beta))


class PyramidBlock(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int, survival: float) -> None:
        super().__init__()
        self.branch = nn.Sequential(
            nn.BatchNorm2d(inputs),
            conv(inputs, width, 1),
            nn.BatchNorm2d(width),
            nn.ReLU(inplace=True),
            conv(width, width, 3, stride),
            nn.BatchNorm2d(width),
            nn.ReLU(inplace=True),
            conv(width, EXPANSION * width, 1),
            nn.BatchNorm2d(EXPANSION * width),
            ShakeDrop(survival),
        )
        self.pool = nn.AvgPool2d(stride, ceil_mode=True) if stride > 1 else nn.Identity()
        self.new_channels = EXPANSION * width - inputs

    def forward(self, x: Tensor) -> Tensor:
        return self.branch(x) + functional.pad(self.pool(x), (0, 0, 0, 0, 0, self.new_channels))


class PyramidNet(Network):
    """`widening` is the paper's alpha: the channels that a block's middle layers gain, in all."""

    def __init__(self, depth: int, widening: int, **settings: Any) -> None:
        widening = whole_number("widening", widening, least=0)
        strides = block_strides(depth, block_depth=3, other_layers=2)
        blocks: list[nn.Module] = [nn.BatchNorm2d(STEM_WIDTH)]
        inputs = STEM_WIDTH
        for number, stride in enumerate(strides, start=1):
            # Rounding down gives the published 26.0 M parameters; rounding to nearest gives 26.2 M.
            width = STEM_WIDTH + widening * number // len(strides)
            blocks.append(
                PyramidBlock(inputs, width, stride, 1 - (1 - LAST_SURVIVAL) * number / len(strides))
            )
            inputs = EXPANSION * width
        super().__init__([*blocks, nn.BatchNorm2d(inputs), nn.ReLU(inplace=True)], inputs, **settings)
