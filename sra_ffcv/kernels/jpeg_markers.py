"""Reads a JPEG's markers. No byte outside the file is read, and whatever is unusual is left to TurboJPEG."""

from typing import Any, NamedTuple

import numpy as np

from sra_ffcv.kernels.decode_vectors import first_set
from sra_ffcv.kernels.jit import helper
from sra_ffcv.kernels.memory import clear, pointer
from sra_ffcv.kernels.vector import load, store

_BASELINE, _EXTENDED, _HUFFMAN, _RESTART = 0xC0, 0xC1, 0xC4, 0xD0
_END, _SCAN, _QUANTISERS, _INTERVAL, _APPLICATION, _ADOBE, _COMMENT = 0xD9, 0xDA, 0xDB, 0xDD, 0xE0, 0xEE, 0xFE

# A file can define four tables of each of three kinds. `Header.tables` has an address for each, or zero.
DC, AC, QUANTISER = 0, 4, 8
DEFINITIONS_BYTES = 8 * 12


class Header(NamedTuple):
    """A sequential JPEG, grey or YCbCr, with one scan."""

    components: int  # Zero for any other file.
    wide: int  # A unit's luma blocks across,
    tall: int  # and down.
    interval: int  # Units between restart markers, or zero.
    tables: int
    frame: int  # Where the frame's header lists the components,
    scan: int  # and where the scan's does.
    data: int


@helper
def _byte(address: int) -> np.int64:
    return np.int64(pointer(address, np.uint8)[0])


@helper
def _number(address: int) -> int:
    return _byte(address) << 8 | _byte(address + 1)


@helper
def read_header(at: int, end: int, height: int, width: int, tables: int) -> Header:
    """The header, if it gives this size in pixels. `tables` is the address of DEFINITIONS_BYTES bytes."""
    clear(tables, DEFINITIONS_BYTES)
    frame = components = interval = 0
    usual = at + 2 <= end and _number(at) == 0xFFD8
    at += 2
    while usual and at + 4 <= end and _byte(at) == 0xFF:
        marker, body, size = _byte(at + 1), at + 4, _number(at + 2) - 2
        at = body + size
        if size < 0 or at > end:
            break
        if marker in (_BASELINE, _EXTENDED):
            usual = not frame and size in (9, 15) and _byte(body) == 8 and size == 6 + 3 * _byte(body + 5)
            usual = usual and _number(body + 1) == height and _number(body + 3) == width
            frame, components = body + 6, size // 3 - 2
        elif marker in (_HUFFMAN, _QUANTISERS):
            usual = _note_tables(body, at, marker == _HUFFMAN, pointer(tables, np.int64))
        elif marker == _INTERVAL and size == 2:
            interval = _number(body)
        elif marker == _ADOBE:
            usual = size < 12 or _byte(body + 11) == 1  # Other transforms mean RGB or CMYK.
        elif marker == _SCAN and frame and size == 4 + 2 * components and _byte(body) == components:
            sampling = _byte(frame + 1) if components == 3 else 0x11
            header = Header(components, sampling >> 4, sampling & 15, interval, tables, frame, body + 1, at)
            # libjpeg upsamples the narrowest images by another rule.
            if sampling in (0x11, 0x21, 0x22) and width > 4 and _has_usual_scan(header):
                return header
            break
        else:
            usual = marker & 0xF0 == _APPLICATION or marker == _COMMENT
    return Header(0, 0, 0, 0, 0, 0, 0, 0)


@helper
def _note_tables(at: int, end: int, huffman: bool, tables: Any) -> bool:
    while at + 17 <= end:
        name, size = _byte(at), 64
        if huffman:
            size = 16
            for length in range(1, 17):
                size += _byte(at + length)
        if name & (0xEC if huffman else 0xFC) or size > 16 + 256:
            return False
        tables[(name & 3) + (AC * (name >> 4) if huffman else QUANTISER)] = at + 1
        at += 1 + size
    return at == end


@helper
def _has_usual_scan(header: Header) -> bool:
    """All components in order, with all their coefficients, from tables that exist. Cb and Cr share codes."""
    usual = _number(header.data - 3) == 63 and _byte(header.data - 1) == 0
    for component in range(header.components):
        listed, scanned = header.frame + 3 * component, header.scan + 2 * component
        # Names other than 0 1 2 or 1 2 3 can stand for R G B.
        usual &= _byte(scanned) == _byte(listed) == min(_byte(header.frame), 1) + component
        usual &= component == 0 or _byte(listed + 1) == 0x11
        usual &= component < 2 or _byte(scanned + 1) == _byte(scanned - 1)
        usual &= _byte(listed + 2) < 4 and not _byte(scanned + 1) & 0xCC
        for kind in (DC, AC, QUANTISER):
            usual = usual and table_of(header, component, kind) != 0
    return usual


@helper
def table_of(header: Header, component: int, kind: int) -> int:
    """The address of a table's definition."""
    if kind == QUANTISER:
        number = _byte(header.frame + 3 * component + 2)
    else:
        number = _byte(header.scan + 2 * component + 1) >> (4 if kind == DC else 0) & 3
    return pointer(header.tables, np.int64)[kind + number]


@helper
def split_scan(at: int, end: int, target: int, starts: Any, intervals: int) -> bool:
    """Copy the coded data without markers and escapes. Note where each interval starts, and the last ends.

    It reads to the end of the scan, whatever the crop: lost markers would put the wrong blocks under it.
    """
    found, starts[0] = 1, target
    while at + 2 <= end:
        if at + 66 <= end:
            values = load(at, np.uint8, 64)
            if first_set(values != 0) == 64:  # Probably a hole in the file, which only a whole decode shows.
                return False
            store(target, values)
            plain = first_set(values == 0xFF)
            at, target = at + plain, target + plain
            if plain == 64:
                continue
        value, marker = _byte(at), _byte(at + 1)
        pointer(target, np.uint8)[0] = value
        if value != 0xFF:
            at, target = at + 1, target + 1
        elif marker == 0:
            at, target = at + 2, target + 1
        else:
            starts[found] = target
            if found == intervals or marker != _RESTART + (found - 1 & 7):
                return found == intervals and marker == _END
            at, found = at + 2, found + 1
    return False
