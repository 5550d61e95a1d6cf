"""Moves of bytes between the lanes of vectors."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from sra_ffcv.kernels.jit import target
from sra_ffcv.kernels.vector import Vector, call_llvm, i64, joined, pieces, shuffle


@intrinsic
def split_rgb(typing: Any, pixels: Any) -> Any:
    """RGBRGB... as one vector per channel. It is fast only on a vector that comes straight from a load."""
    result = types.UniTuple(Vector(pixels.dtype, pixels.lanes // 3), 3)

    def emit(context: Any, b: Any, signature: Any, args: Any) -> Any:
        planes = [shuffle(b, args[0], args[0], range(channel, pixels.lanes, 3)) for channel in range(3)]
        return context.make_tuple(b, result, planes)

    return result(pixels), emit


@intrinsic
def join_rgb(typing: Any, red: Any, green: Any, blue: Any) -> Any:
    """The inverse of `split_rgb`. It is fast only if the result goes straight to a store."""
    lanes = red.lanes

    def emit(context: Any, b: Any, signature: Any, args: Any) -> Any:
        front, back = (shuffle(b, args[at], args[to], range(2 * lanes)) for at, to in ((0, 1), (2, 2)))
        return shuffle(b, front, back, (lane // 3 + lane % 3 * lanes for lane in range(3 * lanes)))

    return Vector(red.dtype, 3 * lanes)(red, red, red), emit


@intrinsic
def reverse_rgb(typing: Any, pixels: Any) -> Any:
    """The same RGB pixels, last first."""
    order = [start + channel for start in range(pixels.lanes - 3, -1, -3) for channel in range(3)]
    return pixels(pixels), lambda c, b, _, args: shuffle(b, args[0], args[0], order)


@intrinsic
def drop_fourth(typing: Any, pixels: Any) -> Any:
    """RGBXRGBX... as RGBRGB..."""
    kept = [lane for lane in range(pixels.lanes) if lane % 4 < 3]
    return Vector(pixels.dtype, len(kept))(pixels), lambda c, b, _, args: shuffle(b, args[0], args[0], kept)


@intrinsic
def running_sum(typing: Any, vector: Any) -> Any:
    """Each lane plus all the lanes before it, and the last of those sums."""
    result = types.Tuple([vector, vector.dtype])

    def emit(context: Any, b: Any, signature: Any, args: Any) -> Any:
        sums, lanes = args[0], vector.lanes
        for shift in (1 << power for power in range(lanes.bit_length() - 1)):
            sums = b.add(sums, shuffle(b, vector.llvm(None), sums, range(lanes - shift, 2 * lanes - shift)))
        return context.make_tuple(b, result, [sums, b.extract_element(sums, cgutils.int32_t(lanes - 1))])

    return result(vector), emit


# Portable vectors have no table look-up. `look_up` exists only where the first is true, and beats
# arithmetic only where the second is.
CAN_LOOK_UP = "+avx2" in target()[2].split(",")
LOOKS_UP_AT_ONCE = "+avx512vbmi" in target()[2].split(",")


@intrinsic
def look_up(typing: Any, table: Any, values: Any) -> Any:
    """Replace 64 bytes with their entries in the 256 bytes at the address `table`."""
    emit = _look_up_at_once if LOOKS_UP_AT_ONCE else _look_up_by_rows
    return values(i64, values), lambda c, b, _, args: emit(b, *args)


def _parts(b: Any, table: Any, size: int) -> list[Any]:
    start = b.inttoptr(table, ir.VectorType(cgutils.int8_t, size).as_pointer())
    return [b.load(b.gep(start, [cgutils.int32_t(part)]), align=1) for part in range(256 // size)]


def _look_up_at_once(b: Any, table: Any, values: Any) -> Any:
    name, parts = "llvm.x86.avx512.vpermi2var.qi.512", _parts(b, table, 64)
    low, high = (call_llvm(b, name, values.type, parts[first], values, parts[first + 1]) for first in (0, 2))
    return b.select(b.icmp_signed("<", values, values.type(None)), high, low)


def _look_up_by_rows(b: Any, table: Any, values: Any) -> Any:
    """AVX2 picks from 16 entries at a time, and gives zero for an index with its top bit set."""
    results = []
    for half in pieces(b, values, 2):
        found = half.type(None)
        for number, row in enumerate(_parts(b, table, 16)):
            within = b.xor(half, half.type([16 * number] * 32))  # Below 16 only for this row's values.
            index = call_llvm(b, "llvm.uadd.sat.v32i8", half.type, within, half.type([0x70] * 32))
            entries = shuffle(b, row, row, [*range(16)] * 2)
            found = b.or_(found, call_llvm(b, "llvm.x86.avx2.pshuf.b", half.type, entries, index))
        results.append(found)
    return joined(b, results)
