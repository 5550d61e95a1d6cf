"""A policy as a torchvision-style transform, for use outside FFCV."""

import math
from typing import Any

import numpy as np
import torch
from PIL import Image

from sra_ffcv.errors import InputError
from sra_ffcv.policy.policy import checked_policy


class Transform:
    """Applies a policy to a Pillow image, a uint8 array [..., H, W, 3] or a uint8 tensor [..., 3, H, W].

    The result is of the same kind, and each image of a batch has its own draws. As in torchvision they come
    from torch's generator, which a DataLoader seeds afresh for each worker and epoch. `index` is the sample's
    number, or the samples' numbers, and only a policy with a `MISBuffer` needs it.
    """

    def __init__(self, policy: Any) -> None:
        self.policy = checked_policy(policy)

    def __repr__(self) -> str:
        return f"Transform({self.policy!r})"

    def __call__(self, image: Any, index: Any = None) -> Any:
        if isinstance(image, Image.Image):
            return self._picture(image, index)
        if isinstance(image, np.ndarray):
            return self._array(image, index)
        if isinstance(image, torch.Tensor):
            return self._tensor(image, index)
        raise InputError(f"expected a Pillow image, an array or a tensor, not {type(image).__name__}")

    def _picture(self, image: Image.Image, index: Any) -> Image.Image:
        if image.mode == "L":
            return self._picture(image.convert("RGB"), index).convert("L")
        if image.mode != "RGB":
            raise InputError(f"a Pillow image must be RGB or L, not {image.mode}: call .convert('RGB') first")
        pixels = np.ndarray((image.height, image.width, 3), np.uint8, image.tobytes())
        return Image.frombytes("RGB", image.size, self._array(pixels, index).data)

    def _tensor(self, image: torch.Tensor, index: Any) -> torch.Tensor:
        if image.dtype != torch.uint8 or image.ndim < 3 or image.shape[-3] not in (1, 3) or not image.is_cpu:
            raise InputError(
                f"a tensor must be uint8 of shape [..., 1 or 3, H, W] on the CPU, not {image.dtype} of "
                f"{list(image.shape)} on {image.device}: put the transform before ToTensor and Normalize"
            )
        planes = np.moveaxis(image.numpy(), -3, 0)
        pixels = np.empty((*planes.shape[1:], 3), np.uint8)
        for channel in range(3):  # Several times faster than NumPy's or torch's own transposing copy.
            pixels[..., channel] = planes[channel % len(planes)]
        result = np.moveaxis(self._array(pixels, index)[..., : len(planes)], -1, -3)
        return torch.from_numpy(result).as_subclass(type(image))

    def _array(self, image: np.ndarray, index: Any) -> np.ndarray:
        if image.dtype != np.uint8 or image.ndim < 3 or image.shape[-1] != 3:
            raise InputError(
                f"an array must be uint8 of shape [..., H, W, 3], not {image.dtype} of {list(image.shape)}"
            )
        images = image.reshape(math.prod(image.shape[:-3]), *image.shape[-3:])
        # For one image, a list is quicker than torch's bridge to NumPy.
        keys = np.array(torch.randint(2**63 - 1, (len(images),)).tolist(), np.uint64)
        indices = None if index is None else np.atleast_1d(index).ravel()
        return self.policy.apply(images, keys, indices, threads=1).reshape(image.shape)
