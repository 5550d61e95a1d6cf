"""From stored bytes to a resized window of each image, one image at a time so that it stays in the cache."""

import ctypes
from typing import Any, NamedTuple

import numpy as np

from sra_ffcv.errors import DamagedSampleError
from sra_ffcv.kernels import threads as pool
from sra_ffcv.kernels import turbojpeg
from sra_ffcv.kernels.jit import entry, helper
from sra_ffcv.kernels.jpeg import LASTING_BYTES, Box, buffers, decode_box, start_afresh
from sra_ffcv.kernels.memory import address_of, call, clear, copy, pointer
from sra_ffcv.kernels.resize import Plan, overread, plan, resize
from sra_ffcv.kernels.resize_weights import Axis, span
from sra_ffcv.kernels.threads import claimed
from sra_ffcv.kernels.turbojpeg import RGB, STRICT

JPEG, RAW = 0, 1  # FFCV's storage modes.
_DECODED, _WRONG_SIZE, _CORRUPT, _MISSING = range(4)


class Stored(NamedTuple):
    """One image's bytes, and what the beton says of them."""

    address: int
    size: int
    mode: int
    height: int
    width: int


def decode(
    out: np.ndarray,
    stored: np.ndarray,
    windows: np.ndarray,
    samples: np.ndarray,
    readable_until: int,
    kernel: int,
    exact: bool,
    threads: int | None,
) -> None:
    """Fill `out`, contiguous uint8 [N, H, W, 3], or raise DamagedSampleError with a number from `samples`.

    `stored` is int64 [N, 5], the fields of `Stored`. The memory from any image up to the address
    `readable_until` must be readable. `exact` keeps all the bits of Pillow's weights.
    """
    faults = np.zeros(len(stored), np.uint8)
    scratch_bytes = _check(stored, windows, kernel, exact, faults)
    if not faults.any():
        arguments = address_of(out), stored, windows, readable_until, kernel, exact, faults
        pool.run(_decode, len(stored), threads, scratch_bytes, *arguments, turbojpeg.addresses())
    if faults.any():
        at = np.flatnonzero(faults)[0]
        cause = _cause(Stored(*stored[at].tolist()), faults[at])
        raise DamagedSampleError(f"sample {samples[at]} of the beton is damaged: {cause}", int(samples[at]))


def _cause(image: Stored, fault: int) -> str:
    if fault == _MISSING:
        return "its record points to no stored image"
    if fault == _WRONG_SIZE:
        kind = "JPEG" if image.mode == JPEG else "raw"
        return f"its {image.size:,} bytes are not a {kind} image of {image.width}x{image.height} pixels"
    try:
        turbojpeg.decode(ctypes.string_at(image.address, image.size), image.height, image.width)
    except ValueError as error:
        return str(error)
    return "it could not be decoded, and then it could. Is memory short, or is the file being changed?"


@helper
def _job(stored: Any, windows: Any, at: int) -> tuple[Stored, Axis, Axis]:
    image = Stored(stored[at, 0], stored[at, 1], stored[at, 2], stored[at, 3], stored[at, 4])
    return image, _axis(windows, at, 0), _axis(windows, at, 1)


@helper
def _axis(windows: Any, at: int, axis: int) -> Axis:
    fields = pointer(np.int64(windows.ctypes.data) + 48 * (2 * at + axis), np.int64)
    return Axis(fields[0], fields[1], fields[2], fields[3], fields[4], fields[5] != 0)


@helper
def _box(rows: Axis, columns: Axis, kernel: int) -> Box:
    (top, bottom), (left, right) = span(rows, kernel), span(columns, kernel)
    return Box(top, bottom, left, right)


@entry
def _check(stored: Any, windows: Any, kernel: int, exact: bool, faults: Any) -> int:
    """Mark the records that cannot be right, and return the scratch memory that the largest image needs."""
    most = 0
    for at in range(len(stored)):
        image, rows, columns = _job(stored, windows, at)
        pixels = image.height * image.width
        if image.size <= 0 or pixels == 0 or image.mode not in (JPEG, RAW):
            faults[at] = _MISSING
        # A JPEG spends a bit or more on each block, so a wild size is refused before memory is set aside.
        elif image.size != 3 * pixels if image.mode == RAW else pixels > 1024 * image.size:
            faults[at] = _WRONG_SIZE
        else:
            memory = plan(rows, columns, kernel, exact, LASTING_BYTES).end
            work = buffers(image.size, image.height, image.width, _box(rows, columns, kernel), memory)
            most = max(most, max(work.end, memory + 3 * pixels) + overread(3 * image.width + 64))
    return most


@entry
def _decode(
    queue: int,
    scratch: int,
    out: int,
    stored: Any,
    windows: Any,
    readable_until: int,
    kernel: int,
    exact: bool,
    faults: Any,
    library: Any,
) -> None:
    start_afresh(scratch)
    for at in claimed(queue):
        image, rows, columns = _job(stored, windows, at)
        work = plan(rows, columns, kernel, exact, scratch + LASTING_BYTES)
        box = _box(rows, columns, kernel)
        pixels, stride, faults[at] = _pixels(image, box, scratch, work.end, readable_until, library)
        if not faults[at]:
            _show(out + at * rows.kept * columns.kept * 3, pixels, stride, rows, columns, kernel, work)


@helper
def _pixels(
    image: Stored, box: Box, lasting: int, memory: int, readable_until: int, library: Any
) -> tuple[int, int, int]:
    """The address of the box's first RGB pixel, the bytes from one row to the next, and the fault."""
    whole, stride, fault = image.address, 3 * image.width, _DECODED
    if image.mode == JPEG:
        work = buffers(image.size, image.height, image.width, box, memory)
        if decode_box(image.address, image.size, image.height, image.width, box, lasting, work):
            return work.pixels + 3 * (box.left & 1), work.stride, _DECODED
        whole, fault = memory, _decode_whole(memory, image, library)
    elif whole + image.size + overread(stride) > readable_until:
        whole = memory
        copy(whole, image.address, image.size)
    return whole + box.top * stride + 3 * box.left, stride, fault


@helper
def _show(target: int, pixels: int, stride: int, rows: Axis, columns: Axis, kernel: int, work: Plan) -> None:
    size = 3 * columns.kept
    if not (_is_copied(rows) and _is_copied(columns)):
        resize(target, pixels, stride, rows, columns, kernel, work)
    elif size == stride:
        copy(target, pixels, rows.kept * size)
    else:
        for y in range(rows.kept):
            copy(target + y * size, pixels + y * stride, size)


@helper
def _is_copied(axis: Axis) -> bool:
    return axis.length == axis.resized and not axis.flip and 0 <= axis.offset <= axis.resized - axis.kept


@helper
def _decode_whole(target: int, image: Stored, library: Any) -> int:
    create, read_header, decompress, destroy = library
    # A decoder keeps the last image's tables, and would use them for a file that has lost its own.
    handle = call(create, np.int64, ())
    if not handle:
        return _CORRUPT
    # TurboJPEG would shrink a larger image to fit, or leave the rest of the buffer as the last one left it.
    clear(target, 16)
    call(
        read_header,
        np.int32,
        (handle, image.address, image.size, target, target + 4, target + 8, target + 12),
    )
    width, height = pointer(target, np.int32)[0], pointer(target, np.int32)[1]
    fault = _WRONG_SIZE
    if width == image.width and height == image.height:
        layout = width, np.int32(0), height, np.int32(RGB), np.int32(STRICT)
        failed = call(decompress, np.int32, (handle, image.address, image.size, target) + layout)  # noqa: RUF005
        fault = _CORRUPT if failed else _DECODED
    call(destroy, np.int32, (handle,))
    return fault
