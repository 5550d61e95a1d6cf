"""Decodes a box of a JPEG, and as little else as the file allows.

It jumps to the restart marker before each row of the box, stops after the last, and makes pixels only of the
blocks under it. TurboJPEG 2 can do none of that, so it gets only the rarer kinds of file and damaged ones.

A unit is JPEG's "minimum coded unit": a block of each chroma and the luma blocks that they cover. A strip is
one row of units.
"""

from typing import NamedTuple

import numpy as np

from sra_ffcv.kernels.decode_vectors import WIDTH
from sra_ffcv.kernels.jit import helper
from sra_ffcv.kernels.jpeg_huffman import (
    BLOCK_BYTES,
    ENTRY_BYTES,
    LAST_DC,
    TABLES,
    TABLES_BYTES,
    TARGET,
    add_up_dc,
    build,
    decode_blocks,
    forget,
)
from sra_ffcv.kernels.jpeg_markers import (
    AC,
    DC,
    DEFINITIONS_BYTES,
    QUANTISER,
    Header,
    read_header,
    split_scan,
    table_of,
)
from sra_ffcv.kernels.jpeg_pixels import (
    RUN_BYTES,
    block_address,
    colour_row,
    grey_row,
    inverse_dct,
    spread_quantisers,
)
from sra_ffcv.kernels.memory import clear, pointer

# The memory that lasts from one image to the next starts with the Huffman tables of luma and of chroma.
_QUANTISERS = 2 * TABLES_BYTES
_LAST_DCS = _QUANTISERS + 3 * RUN_BYTES  # An int16 for each component.
_DEFINITIONS = _LAST_DCS + 8
LASTING_BYTES = _DEFINITIONS + DEFINITIONS_BYTES + 63 & -64


class Box(NamedTuple):
    top: int
    bottom: int
    left: int
    right: int


class Buffers(NamedTuple):
    """One image's memory."""

    strip: int  # Where the box starts in four rows of blocks: upper luma, lower luma, Cb and Cr.
    strip_stride: int
    blocks: int  # The list of a strip's blocks, in the file's order.
    planes: int  # The last two strips as bytes: 32 rows of luma, 16 of Cb and 16 of Cr.
    plane_stride: int
    starts: int
    data: int
    pixels: int  # RGB, from the box's left side rounded down to even.
    stride: int
    end: int


class _Grid(NamedTuple):
    """An image in units."""

    across: int
    units: int
    interval: int
    left: int  # The columns under the box.
    right: int
    unit_bytes: int  # What each unit takes of the list of blocks.


@helper
def buffers(size: int, height: int, width: int, box: Box, memory: int) -> Buffers:
    strip_stride, most_blocks = 16 * (width + 128 & -32), 3 * (width + 16 >> 3)
    blocks = memory + 4 * strip_stride
    planes = blocks + (most_blocks + 1) * ENTRY_BYTES + 127 & -64
    plane_stride = box.right - box.left + 160 & -64  # With a part of a unit and of a vector on each side.
    starts = planes + 64 * plane_stride
    data = starts + 8 * min((height + 7 >> 3) * (width + 7 >> 3), size) + 16
    pixels = data + size + most_blocks * BLOCK_BYTES + 127 & -64
    stride = 3 * (box.right - (box.left & -2)) + 63 & -64
    end = pixels + (box.bottom - box.top) * stride + 3 * WIDTH
    strip = memory + 16 * (box.left + 31 & -32)
    return Buffers(strip, strip_stride, blocks, planes, plane_stride, starts, data, pixels, stride, end)


@helper
def start_afresh(lasting: int) -> None:
    forget(lasting)
    forget(lasting + TABLES_BYTES)


@helper
def decode_box(file: int, size: int, height: int, width: int, box: Box, lasting: int, work: Buffers) -> bool:
    """Fill `work.pixels`. False for a file that is damaged or of another kind."""
    header = read_header(file, file + size, height, width, lasting + _DEFINITIONS)
    if not (header.components and _prepare_tables(header, lasting)):
        return False
    across = _units(0, width, width, header.wide)[1]
    units = across * _units(0, height, height, header.tall)[1]
    interval = header.interval or units
    starts, intervals = pointer(work.starts, np.int64), (units + interval - 1) // interval
    if not split_scan(header.data, file + size, work.data, starts, intervals):
        return False

    top, bottom = _units(box.top, box.bottom, height, header.tall)
    left, right = _units(box.left, box.right, width, header.wide)
    grid = _Grid(across, units, interval, left, right, _list_blocks(across, left, header, lasting, work))
    _clear_strip(box, work)
    unit, position, y = 0, 0, box.top
    for row in range(top, bottom):
        unit, position = _read_strip(row, unit, position, grid, box, lasting, work)
        if not position:
            return False
        _strip_to_planes(row, right - left, (width + 1 >> 1) - 8 * left, header, lasting, work)
        # A strip's last row may need the next strip's chroma.
        ready = box.bottom if row == bottom - 1 else min(8 * header.tall * (row + 1) - 1, box.bottom)
        while y < ready:
            _planes_to_row(y, height, box, 8 * header.wide * left, header, work)
            y += 1
    return True


@helper
def _units(first: int, end: int, size: int, blocks: int) -> tuple[int, int]:
    """The units that these pixels need along one axis. Subsampled chroma reaches one pixel further."""
    return max(first - (blocks - 1), 0) >> 2 + blocks, (min(end + blocks - 1, size) - 1 >> 2 + blocks) + 1


@helper
def _prepare_tables(header: Header, lasting: int) -> bool:
    for component in range(header.components):
        spread_quantisers(
            lasting + _QUANTISERS + component * RUN_BYTES, table_of(header, component, QUANTISER)
        )
        codes = table_of(header, component, DC), table_of(header, component, AC)
        if component < 2 and not build(lasting + component * TABLES_BYTES, codes[0], codes[1]):
            return False
    return True


@helper
def _list_blocks(across: int, left: int, header: Header, lasting: int, work: Buffers) -> int:
    """List where the blocks of a strip go, and return the bytes of the list that each unit takes."""
    lumas, entry = header.wide * header.tall, work.blocks
    for column in range(-left, across - left):
        for block in range(lumas + header.components - 1):
            component = max(block - lumas + 1, 0)
            row, x = (
                (component + 1, column) if component else (block >> 1, column * header.wide + (block & 1))
            )
            fields = pointer(entry, np.int64)
            fields[TARGET] = block_address(work.strip + row * work.strip_stride, x)
            fields[TABLES] = lasting + min(component, 1) * TABLES_BYTES
            fields[LAST_DC] = lasting + _LAST_DCS + 2 * component
            entry += ENTRY_BYTES
    return (lumas + header.components - 1) * ENTRY_BYTES


@helper
def _clear_strip(box: Box, work: Buffers) -> None:
    for row in range(4):
        clear(work.strip + row * work.strip_stride, 16 * (box.right - box.left + 63 & -32))


@helper
def _read_strip(
    row: int, unit: int, position: int, grid: _Grid, box: Box, lasting: int, work: Buffers
) -> tuple[int, int]:
    """Read on from `unit` or a later restart. Return the next unit and position, which is 0 on damage."""
    first, last = row * grid.across + grid.left, row * grid.across + grid.right
    unit = max(unit, first - first % grid.interval)
    # An interval is read to its end, where damage shows, unless that lies in a later row.
    stop = min(last + -last % grid.interval, (row + 1) * grid.across)
    (number, done), column = divmod(unit, grid.interval), unit % grid.across
    starts = pointer(work.starts, np.int64)
    while unit < stop:
        if not done:
            position = 8 * starts[number]
            clear(lasting + _LAST_DCS, 8)
        count = min(grid.interval - done, grid.across - column, stop - unit)
        blocks = work.blocks + column * grid.unit_bytes
        position = decode_blocks(position, blocks, blocks + count * grid.unit_bytes)
        add_up_dc(blocks, blocks + count * grid.unit_bytes)
        unit, done, column = unit + count, done + count, column + count
        unread, finished = 8 * starts[number + 1] - position, done == grid.interval or unit == grid.units
        if not position or unread < 0 or (finished and unread >= 8):
            return unit, 0
        if finished:
            number, done = number + 1, 0
        if column == grid.across and unit <= first:  # That was an earlier row.
            column = 0
            _clear_strip(box, work)
    return unit, position


@helper
def _plane_row(work: Buffers, component: int, y: int) -> int:
    return work.planes + (16 + 16 * component + (y & 15) if component else y & 31) * work.plane_stride


@helper
def _strip_to_planes(
    row: int, units: int, chroma_end: int, header: Header, lasting: int, work: Buffers
) -> None:
    for line in range(header.tall + header.components - 1):
        if line < header.tall:
            component, y, blocks, strip_row = 0, 8 * (row * header.tall + line), units * header.wide, line
        else:
            component, y, blocks, strip_row = line - header.tall + 1, 8 * row, units, line - header.tall + 2
        target, quantisers = _plane_row(work, component, y), lasting + _QUANTISERS + component * RUN_BYTES
        inverse_dct(target, work.plane_stride, work.strip + strip_row * work.strip_stride, blocks, quantisers)
        if component and header.wide == 2:  # Upsampling repeats the image's first and last column.
            end = min(chroma_end, 8 * units)
            for at in range(8):
                values = pointer(target + at * work.plane_stride, np.uint8)
                values[-1], values[end] = values[0], values[end - 1]


@helper
def _planes_to_row(y: int, height: int, box: Box, planes_left: int, header: Header, work: Buffers) -> None:
    target, x = work.pixels + (y - box.top) * work.stride, (box.left & -2) - planes_left
    pixels, luma = box.right - (box.left & -2), _plane_row(work, 0, y) + x
    if header.components == 1:
        grey_row(target, pixels, luma)
        return
    near = far = y >> header.tall - 1
    if header.tall == 2:
        far = min(max(near + 2 * (y & 1) - 1, 0), height - 1 >> 1)
    x >>= header.wide - 1
    rows = _plane_row(work, 1, near) + x, _plane_row(work, 1, far) + x
    colour_row(target, pixels, luma, rows[0], rows[1], 16 * work.plane_stride, header.wide, header.tall)
