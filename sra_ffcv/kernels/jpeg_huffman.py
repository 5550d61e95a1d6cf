"""From a JPEG's bits to its coefficients, two symbols per table look-up.

A symbol is a Huffman code, for a run of zeros and a size, followed by that many bits of value. Once the code
and the value's first bit are known, the value is the bits read so far plus a constant. So a short window of
bits tells where the next two symbols end, where their values go, and which constants to add.
"""

from typing import Any

import numpy as np

from sra_ffcv.kernels.decode_vectors import big_endian, first_set
from sra_ffcv.kernels.jit import helper
from sra_ffcv.kernels.jpeg_pixels import PLACES
from sra_ffcv.kernels.memory import clear, copy, pointer
from sra_ffcv.kernels.vector import load

_WINDOW = 11
_WINDOWS = 1 << _WINDOW
_BEYOND = 64  # A step that ends any block.

# A pair, as the bytes of an int64: steps through the coefficients, counts of bits, and two int16 constants.
_FIRST_STEP, _BOTH_STEPS, _FIRST_SHIFT, _SECOND_SHIFT = range(4)
_FIRST_CONSTANT, _SECOND_CONSTANT = 2, 3

# A table starts with a pair for each window. Its other parts:
_LENGTHS = 8 * _WINDOWS  # A uint8 for each window: the bits that its pair takes.
_SINGLES = _LENGTHS + _WINDOWS  # An int64 for each window, from which the pairs are made.
_LIMITS = _SINGLES + 8 * _WINDOWS  # For each length, an int32: where the longer codes start, in 16 bits.
_RANKS = _LIMITS + 64  # For each length, an int32: what to add to a code to find its meaning.
_DEFINITION = _RANKS + 64  # As in the file: how many codes have each length, then their meanings.
_EMPTY_STEP = _DEFINITION + 16 + 256  # An int64: the step of a symbol with no value. Zero until it is built.
_TABLE_BYTES = _EMPTY_STEP + 8 + 63 & -64
# Tables come in twos: one for the start of a block, where the DC code comes first, and one for the rest.
TABLES_BYTES = 2 * _TABLE_BYTES

# A list of blocks has these int64 for each: the addresses of its coefficients, its tables and its last DC.
TARGET, TABLES, LAST_DC = range(3)
ENTRY_BYTES = 24
BLOCK_BYTES = 64 * 4  # The most that one block can take of a file.

# By the count of coefficients read. A run that overshoots, and the end of a block, land on the last one.
_PLACES = np.pad(PLACES, (1, 96), mode="edge")


@helper
def forget(tables: int) -> None:
    """Call this on fresh memory, before the first `build`."""
    clear(tables + _EMPTY_STEP, 8)


@helper
def build(tables: int, dc_definition: int, ac_definition: int) -> bool:
    """Fill the tables, unless the last file had the same ones. False if a definition is impossible."""
    definitions, changes = (dc_definition, ac_definition), 0
    for kind in range(2):
        changes |= _take_definition(tables + kind * _TABLE_BYTES + _DEFINITION, definitions[kind])
    if changes or not pointer(tables + _EMPTY_STEP, np.int64)[0]:
        forget(tables)
        for kind in range(1, -1, -1):
            table = tables + kind * _TABLE_BYTES
            if not _fill_limits(table, 255 if kind else 15):
                return False
            pointer(table + _EMPTY_STEP, np.int64)[0] = _BEYOND if kind else 1
            _fill_singles(table)
            _fill_pairs(table, tables + _TABLE_BYTES)
    return True


@helper
def _take_definition(target: int, source: int) -> int:
    """Copy it, and return zero if it was there already."""
    given, kept = pointer(source, np.uint8), pointer(target, np.uint8)
    at, size, changes = 0, 16, 0
    while at < size:
        size += given[at] if at < 16 else 0
        changes |= given[at] ^ kept[at]
        at += 1
    copy(target, source, size)
    return changes


@helper
def _fill_limits(table: int, largest_meaning: int) -> bool:
    definition, code, rank = pointer(table + _DEFINITION, np.uint8), 0, 16
    for at in range(16):
        pointer(table + _RANKS, np.int32)[at] = rank - code
        code, rank = code + definition[at], rank + definition[at]
        if code >> at + 1:
            return False
        pointer(table + _LIMITS, np.int32)[at] = code << 15 - at
        code <<= 1
    while rank > 16 and definition[rank - 1] <= largest_meaning:
        rank -= 1
    return rank == 16


@helper
def _symbol(table: int, bits: Any) -> tuple[int, Any, int, int]:
    """The first symbol's length, step and constant, and how many bits tell them. All zero for no symbol."""
    start = np.int64(bits >> 48)
    code_length = first_set(load(table + _LIMITS, np.int32, 16) > start) + 1
    if code_length > 16:
        return 0, 0, 0, 0
    code = start >> 16 - code_length
    rank = code + pointer(table + _RANKS, np.int32)[code_length - 1]
    meaning = np.int64(pointer(table + _DEFINITION, np.uint8)[rank])
    size = meaning & 15
    step = (meaning >> 4) + 1 if size or meaning == 0xF0 else pointer(table + _EMPTY_STEP, np.int64)[0]
    # A value that starts with a zero counts up from 1 - 2^size.
    negative = np.int64(bits << code_length) >= 0
    constant = negative * (1 - (1 << size)) - (code << size)
    return code_length + size, step, constant, code_length + min(size, 1)


@helper
def _fill_singles(table: int) -> None:
    singles, window = pointer(table + _SINGLES, np.int64), 0
    while window < _WINDOWS:
        length, step, constant, needed = _symbol(table, np.uint64(window) << 64 - _WINDOW)
        needed = needed or 16
        for _ in range(1 << max(_WINDOW - needed, 0)):
            singles[window] = length | step << 8 | needed << 16 | constant << 24
            window += 1


@helper
def _single(table: int, window: int) -> tuple[int, int, int, int]:
    fields = pointer(table + _SINGLES, np.int64)[window & _WINDOWS - 1]
    return fields & 255, fields >> 8 & 255, fields >> 24, fields >> 16 & 255


@helper
def _fill_pairs(table: int, second_table: int) -> None:
    for window in range(_WINDOWS):
        length, step, constant, needed = _single(table, window)
        more, next_step, next_constant, next_needed = _single(second_table, window << length)
        next_constant -= window << length >> _WINDOW << more
        if step == _BEYOND or length + next_needed > _WINDOW:  # One symbol, which is written twice.
            more, next_step, next_constant = 0, 0, constant
        # The end of a block has the value zero, which does no harm to the next coefficient.
        first_step = _BEYOND if needed > _WINDOW else 1 if step == _BEYOND else step
        counts = first_step | step + next_step << 8 | 64 - length << 16 | 64 - length - more << 24
        pointer(table, np.int64)[window] = counts | (constant & 0xFFFF) << 32 | next_constant << 48
        pointer(table + _LENGTHS, np.uint8)[window] = length + more


@helper
def _bits(position: int) -> Any:
    """At least 57 bits, at the top of a uint64."""
    return big_endian(position >> 3) << (position & 7)


@helper
def _put(block: int, count: int, bits: Any, constant: int) -> None:
    pointer(block + _PLACES[np.uint64(count)], np.int16)[0] = np.int64(bits) + constant


@helper
def decode_blocks(position: Any, first: int, end: int) -> int:
    """Write the non-zero coefficients of a list of blocks, with each DC as its difference from the last.

    A position counts bits from the address zero. Return the next one, or zero on a code that does not exist.
    """
    bits = upcoming = _bits(position)
    for entry in range(first, end, ENTRY_BYTES):
        block, table = pointer(entry, np.int64)[TARGET], pointer(entry, np.int64)[TABLES]
        rest, at = table + _TABLE_BYTES, 0
        while at < 64:
            window = np.int64(upcoming >> 64 - _WINDOW)
            length = np.int64(pointer(table + _LENGTHS, np.uint8)[window])
            counts, constants = pointer(table + 8 * window, np.uint8), pointer(table + 8 * window, np.int16)
            between = at + counts[_FIRST_STEP]
            if between < 64:
                _put(block, between, bits >> counts[_FIRST_SHIFT], constants[_FIRST_CONSTANT])
                at += counts[_BOTH_STEPS]
                _put(block, at, bits >> counts[_SECOND_SHIFT], constants[_SECOND_CONSTANT])
            else:  # A long code, or a block's last coefficient, after which the tables change.
                length, step, constant, _ = _symbol(table, bits)
                if not length:
                    return 0
                at += step
                _put(block, at, bits >> 64 - length, constant)
            # The old bits still hold the next window, so its look-up need not wait for the new ones.
            upcoming, position = bits << length, position + length
            bits, table = _bits(position), rest
    return position


@helper
def add_up_dc(first: int, end: int) -> None:
    for entry in range(first, end, ENTRY_BYTES):
        fields = pointer(entry, np.int64)
        dc, last = pointer(fields[TARGET], np.int16), pointer(fields[LAST_DC], np.int16)
        dc[0] = last[0] = last[0] + dc[0]
