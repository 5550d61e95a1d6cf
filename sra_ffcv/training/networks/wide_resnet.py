"""Wide ResNet (Zagoruyko and Komodakis, 2016): pre-activation blocks, without dropout between layers."""

from typing import Any

from torch import Tensor, nn

from sra_ffcv.errors import whole_number
from sra_ffcv.training.networks.base import STEM_WIDTH, Network, block_strides, conv


class WideBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.activate = nn.Sequential(nn.BatchNorm2d(inputs), nn.ReLU(inplace=True))
        self.branch = nn.Sequential(
            conv(inputs, outputs, 3, stride),
            nn.BatchNorm2d(outputs),
            nn.ReLU(inplace=True),
            conv(outputs, outputs, 3),
        )
        self.projection = conv(inputs, outputs, 1, stride) if inputs != outputs or stride > 1 else None

    def forward(self, x: Tensor) -> Tensor:
        activated = self.activate(x)
        return self.branch(activated) + (x if self.projection is None else self.projection(activated))


class WideResNet(Network):
    def __init__(self, depth: int, width: int, **settings: Any) -> None:
        blocks: list[nn.Module] = []
        inputs, outputs = STEM_WIDTH, STEM_WIDTH * whole_number("width", width)
        for stride in block_strides(depth, block_depth=2, other_layers=4):
            outputs *= stride
            blocks.append(WideBlock(inputs, outputs, stride))
            inputs = outputs
        super().__init__([*blocks, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)], outputs, **settings)
