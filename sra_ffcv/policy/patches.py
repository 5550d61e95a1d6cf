"""The two augmentations of the CIFAR recipes that are not RandAugment operators."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sra_ffcv.errors import whole_number
from sra_ffcv.kernels import patches
from sra_ffcv.kernels import threads as pool
from sra_ffcv.kernels.memory import address_of
from sra_ffcv.policy.draws import whole_numbers
from sra_ffcv.policy.images import Colour, rgb, source_and_target


class _Patch:
    fill: Colour

    def apply(
        self,
        images: np.ndarray,
        keys: np.ndarray,
        indices: Any = None,
        out: np.ndarray | None = None,
        threads: int | None = None,
        urgent: bool = False,
        copies: Any = None,
    ) -> np.ndarray:
        """As `Policy.apply`."""
        images, out = source_and_target(images, out, len(keys))
        count, height, width, _ = images.shape
        fill = np.frombuffer(bytes(rgb(self.fill)) * width, np.uint8)
        kernel, *drawn = self.draw(keys, height, width)
        batch = address_of(images), address_of(out), height, width, address_of(fill)
        pool.run(kernel, count, threads, 0, batch, *drawn, urgent=urgent)
        return out

    def draw(self, keys: np.ndarray, height: int, width: int) -> tuple[Any, ...]:
        """A kernel, and its arguments after the batch."""
        raise NotImplementedError


@dataclass(frozen=True)
class CutoutPolicy(_Patch):
    """A square of `size` pixels, centred on any pixel and clipped at the border."""

    size: int = 16
    fill: Colour = 0

    def __post_init__(self) -> None:
        whole_number("size", self.size, least=0)
        rgb(self.fill)

    def draw(self, keys: np.ndarray, height: int, width: int) -> tuple[Any, ...]:
        centres = whole_numbers(keys, np.array([height, width]))
        return patches.cut_out, centres - self.size // 2, int(self.size)


@dataclass(frozen=True)
class PadCropPolicy(_Patch):
    """Pad each side, crop back to the image's size anywhere, and mirror half of the results."""

    padding: int = 4
    flip: bool = True
    fill: Colour = 0

    def __post_init__(self) -> None:
        whole_number("padding", self.padding, least=0)
        rgb(self.fill)

    def draw(self, keys: np.ndarray, height: int, width: int) -> tuple[Any, ...]:
        places = 2 * int(self.padding) + 1
        drawn = whole_numbers(keys, np.array([places, places, 2 if self.flip else 1]))
        return patches.shift_and_flip, drawn[:, :2] - int(self.padding), drawn[:, 2] == 1
