"""FFCV decoders that give torchvision's crops with Pillow's pixels."""

from typing import Any

import numpy as np
from ffcv.fields.rgb_image import SimpleRGBImageDecoder
from ffcv.pipeline.state import State

from sra_ffcv.errors import InputError, one_of, whole_number
from sra_ffcv.kernels.decode import decode
from sra_ffcv.kernels.memory import address_of
from sra_ffcv.kernels.resize_weights import BICUBIC, BILINEAR
from sra_ffcv.ops.base import KeyedOperation
from sra_ffcv.policy.crops import RandomResizedCrop, centre_windows, height_and_width

INTERPOLATIONS = {"bicubic": BICUBIC, "bilinear": BILINEAR}
Size = int | tuple[int, int]


class _WindowDecoder(KeyedOperation, SimpleRGBImageDecoder):
    """FFCV accepts only a subclass of its own decoder at the head of an image pipeline."""

    decodes = True
    exact: bool  # Whether to keep all 22 bits of Pillow's weights. With 14, a rare pixel is a level off.

    def __init__(
        self, size: Size, interpolation: str, seed: int | None, stream: str | None, threads: int | None
    ) -> None:
        super().__init__(seed, stream)
        name = getattr(interpolation, "value", interpolation)  # torchvision's InterpolationMode
        self.interpolation = one_of("interpolation", name, INTERPOLATIONS)
        self.threads = None if threads is None else whole_number("threads", threads)
        self._size = height_and_width("size", size)

    @property
    def output_size(self) -> tuple[int, int]:
        """(height, width). A new one applies from the next `iter()`."""
        return self._size

    @output_size.setter
    def output_size(self, size: Size) -> None:
        self._size = height_and_width("output_size", size)

    def windows(self, records: np.ndarray, size: tuple[int, int], *draw: Any) -> np.ndarray:
        """What to show of the images with these beton records. `draw` is the arguments of `keys`."""
        raise NotImplementedError

    def declare_state_and_memory(self, previous_state: State) -> tuple[State, Any]:
        return self.declare(previous_state, (*self.output_size, 3))

    def process(
        self,
        source: Any,
        out: np.ndarray,
        indices: np.ndarray,
        copies: np.ndarray,
        epoch: int,
        threads: int | None,
    ) -> None:
        metadata, storage_state = source
        records, memory = metadata[indices], storage_state[0]
        decode(
            out,
            _locate(records, storage_state),
            self.windows(records, out.shape[1:3], epoch, indices, copies),
            indices,
            address_of(memory) + memory.size,
            INTERPOLATIONS[self.interpolation],
            self.exact,
            self.threads or threads,
        )


class RandomResizedCropDecoder(_WindowDecoder):
    """torchvision's `RandomResizedCrop`, and with `flip` its `RandomHorizontalFlip`.

    Only the part of a JPEG under the crop is decoded. `threads` defaults to the loader's `num_workers`.
    """

    exact = False

    def __init__(
        self,
        size: Size,
        scale: tuple[float, float] = (0.08, 1.0),
        ratio: tuple[float, float] = (3 / 4, 4 / 3),
        *,
        flip: bool = False,
        interpolation: str = "bicubic",
        seed: int | None = None,
        stream: str | None = None,
        threads: int | None = None,
    ) -> None:
        super().__init__(size, interpolation, seed, stream, threads)
        self.crop = RandomResizedCrop(scale, ratio, flip)

    def windows(self, records: np.ndarray, size: tuple[int, int], *draw: Any) -> np.ndarray:
        return self.crop.windows(records["height"], records["width"], size, self.keys(*draw))


class CenterCropDecoder(_WindowDecoder):
    """torchvision's `Resize(resize)` then `CenterCrop(size)`, to the pixel.

    `resize` is the short side, or (height, width). By default it is 256/224 of the output's longer side.
    """

    exact = True

    def __init__(
        self,
        size: Size,
        resize: Size | None = None,
        *,
        interpolation: str = "bilinear",
        threads: int | None = None,
    ) -> None:
        super().__init__(size, interpolation, 0, None, threads)
        self.resize = resize

    @property
    def resize(self) -> Size | None:
        return self._resize

    @resize.setter
    def resize(self, resize: Size | None) -> None:
        if isinstance(resize, float) and 0 < resize <= 1:
            pixels = round(max(self.output_size) / resize)
            raise InputError(f"resize is in pixels, not FFCV's ratio: for {resize:g}, pass resize={pixels}")
        sides = None if resize is None else height_and_width("resize", resize)
        self._resize: Size | None = sides[0] if sides and not np.iterable(resize) else sides

    def windows(self, records: np.ndarray, size: tuple[int, int], *draw: Any) -> np.ndarray:
        resize = self.resize or round(max(size) * 256 / 224)
        return centre_windows(records["height"], records["width"], size, resize)


def _locate(records: np.ndarray, storage_state: Any) -> np.ndarray:
    """The fields of `Stored` for each record. One that points outside the stored data gets the size 0."""
    memory, pointers, sizes, *page_to_slot = storage_state
    # An empty field shares its address with the data that follows, and FFCV sorts the two either way.
    first, last = (
        pointers[:-1].searchsorted(records["data_ptr"]),
        pointers[1:].searchsorted(records["data_ptr"], "right"),
    )
    found = np.where(sizes[first] > sizes[last], first, last)
    start, size = records["data_ptr"].astype(np.int64), sizes[found].astype(np.int64)
    valid = (pointers[found] == records["data_ptr"]) & (start >= 0)
    if page_to_slot:  # With os_cache=False, `memory` has a row for each page that is loaded.
        slots, page_size = page_to_slot[0], memory.shape[1]
        page, offset = np.divmod(start, page_size)
        valid &= (page < len(slots)) & (size <= page_size - offset)
        start = slots.take(page, mode="clip").astype(np.int64) * page_size + offset
    valid &= size <= memory.size - start
    fields = address_of(memory) + start, size * valid, records["mode"], records["height"], records["width"]
    return np.array(fields, np.int64).T.copy()
