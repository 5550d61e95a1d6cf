"""Stored images, and a way to run the kernel on them in which any stray read or write is a crash."""

import ctypes
import io
import mmap
from typing import NamedTuple
from unittest import mock

import numpy as np
from PIL import Image

from sra_ffcv.kernels import decode as kernel
from sra_ffcv.kernels import threads, turbojpeg
from sra_ffcv.kernels.resize_weights import BICUBIC


class Sample(NamedTuple):
    data: bytes
    mode: int
    height: int
    width: int

    def pillow(self):
        if self.mode == kernel.RAW:
            return Image.frombytes("RGB", (self.width, self.height), self.data)
        return Image.open(io.BytesIO(self.data)).convert("RGB")


def scene(height, width, seed=0):
    """Gradients, saturated patches with hard edges, and patches of noise."""
    generator = np.random.default_rng(seed)
    coarse = Image.fromarray(generator.integers(256, size=(4, 5, 3), dtype=np.uint8))
    smooth = np.asarray(coarse.resize((width, height)))
    rows, columns = np.ogrid[:height, :width]
    kinds = generator.integers(4, size=(height // 11 + 1, width // 13 + 1, 1))[rows // 11, columns // 13]
    patches = 255 * generator.integers(2, size=(height // 5 + 1, width // 3 + 1, 3))[rows // 5, columns // 3]
    noise = generator.integers(256, size=smooth.shape)
    return np.choose(kinds, [smooth, smooth, patches, noise]).astype(np.uint8)


def raw(pixels):
    return Sample(pixels.tobytes(), kernel.RAW, *pixels.shape[:2])


def jpeg(pixels, colours="RGB", quality=90, **settings):
    file = io.BytesIO()
    with mock.patch("PIL.ImageFile.MAXBLOCK", 1 << 22):  # An optimised file must fit in one piece.
        Image.fromarray(pixels).convert(colours).save(file, "JPEG", quality=quality, **settings)
    return Sample(file.getvalue(), kernel.JPEG, *pixels.shape[:2])


def window(top, left, height, width, size=None, flip=False):
    rows, columns = size or (height, width)
    return [top, height, rows, 0, rows, 0], [left, width, columns, 0, columns, flip]


def whole(sample, size=None):
    return window(0, 0, sample.height, sample.width, size)


def fenced(size, at_end=True):
    """Bytes that end, or else start, right at a page that cannot be touched."""
    page = mmap.PAGESIZE
    pages = np.frombuffer(mmap.mmap(-1, size + -size % page + 2 * page), np.uint8)
    for fence in pages[:page], pages[-page:]:
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(fence.ctypes.data), page, 0) == 0
    return pages[-page - size : -page] if at_end else pages[page : page + size]


class Shown(NamedTuple):
    pixels: np.ndarray
    library_calls: int


def show(samples, windows, interpolation=BICUBIC, exact=True, junk=0xA5, at_end=True):
    """Decode a batch. `junk` is what scratch memory holds beforehand."""
    file = fenced(sum(len(sample.data) for sample in samples), at_end)
    file[:] = np.frombuffer(b"".join(sample.data for sample in samples), np.uint8)
    starts = file.ctypes.data + np.cumsum([0, *(len(sample.data) for sample in samples)])
    stored = np.array([(at, len(one.data), *one[1:]) for at, one in zip(starts, samples, strict=False)])
    windows = np.array(windows, np.int64)
    shape = len(samples), *windows[0, :, 4], 3
    out, calls, run = fenced(np.prod(shape), at_end).reshape(shape), [], threads.run

    def run_fenced(function, count, workers, size, *arguments):
        scratch = fenced(size + -size % 64, at_end)
        scratch[:] = junk
        run(lambda queue, _: function(queue, scratch.ctypes.data, *arguments), count, workers, 0)

    @ctypes.CFUNCTYPE(ctypes.c_void_p)
    def create():
        calls.append(True)
        return turbojpeg.library().tjInitDecompress()

    library = ctypes.cast(create, ctypes.c_void_p).value, *turbojpeg.addresses()[1:]
    with (
        mock.patch.object(threads, "run", run_fenced),
        mock.patch.object(turbojpeg, "addresses", lambda: library),
    ):
        kernel.decode(out, stored, windows, np.arange(len(samples)), int(starts[-1]), interpolation, exact, 1)
    return Shown(out.copy(), len(calls))
