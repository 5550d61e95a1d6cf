"""The TurboJPEG library that FFCV was built against, without importing FFCV, torch or Numba."""

import ctypes
import functools
import importlib.util
from pathlib import Path

import numpy as np

RGB = 0
# TJFLAG_STOPONWARNING, because libjpeg only warns of corrupt data, and TJFLAG_LIMITSCANS, because a
# progressive file with thousands of scans takes minutes. The DCT and upsampling stay the accurate ones.
STRICT = 8192 | 32768


@functools.cache
def library() -> ctypes.CDLL:
    ffcv = importlib.util.find_spec("ffcv")
    if ffcv is None or ffcv.origin is None:
        raise ModuleNotFoundError("FFCV is not installed; run `sra-ffcv doctor`", name="ffcv")
    lib = ctypes.CDLL(str(next(Path(ffcv.origin).parent.glob("_libffcv*.so"))))
    pointer, integer = ctypes.c_void_p, ctypes.c_int
    lib.tjInitDecompress.restype = pointer
    lib.tjDecompress2.argtypes = [pointer, pointer, ctypes.c_ulong, pointer, *[integer] * 5]
    lib.tjGetErrorStr2.argtypes = lib.tjDestroy.argtypes = [pointer]
    lib.tjGetErrorStr2.restype = ctypes.c_char_p
    return lib


def decode(data: bytes, height: int, width: int) -> np.ndarray:
    """Decode a whole JPEG of a known size as strictly as the decoders do, or raise ValueError with the cause.

    The caller checks the size against the file's header: TurboJPEG scales a larger image down to fit.
    """
    lib = library()
    pixels = np.zeros((height, width, 3), np.uint8)
    handle = lib.tjInitDecompress()
    try:
        if lib.tjDecompress2(handle, data, len(data), pixels.ctypes.data, width, 0, height, RGB, STRICT):
            raise ValueError(lib.tjGetErrorStr2(handle).decode())
    finally:
        lib.tjDestroy(handle)
    return pixels


@functools.cache
def addresses() -> tuple[int, ...]:
    """The C functions that create a decoder, read a header, decode, and destroy a decoder."""
    names = "tjInitDecompress", "tjDecompressHeader3", "tjDecompress2", "tjDestroy"
    return tuple(ctypes.cast(getattr(library(), name), ctypes.c_void_p).value or 0 for name in names)
