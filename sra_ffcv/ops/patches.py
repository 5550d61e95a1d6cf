"""Cutout and pad-and-crop as FFCV operations."""

from sra_ffcv.ops.augment import Augment
from sra_ffcv.policy.images import Colour
from sra_ffcv.policy.patches import CutoutPolicy, PadCropPolicy


class Cutout(Augment):
    """The paper's Cutout. Unlike FFCV's own, its square may hang over the border."""

    def __init__(
        self, size: int = 16, fill: Colour = 0, *, seed: int | None = None, stream: str | None = None
    ) -> None:
        super().__init__(CutoutPolicy(size, fill), seed=seed, stream=stream)


class PadCrop(Augment):
    """torchvision's `RandomCrop(side, padding)` followed by `RandomHorizontalFlip`."""

    def __init__(
        self,
        padding: int = 4,
        flip: bool = True,
        fill: Colour = 0,
        *,
        seed: int | None = None,
        stream: str | None = None,
    ) -> None:
        super().__init__(PadCropPolicy(padding, flip, fill), seed=seed, stream=stream)
