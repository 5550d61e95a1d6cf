"""The vector instructions that decoding and resizing add to `vector`.

A "lane group" is 16 bytes of a vector. Every instruction set moves bytes within one in a single step, so the
kernels are laid out to stay within them. LLVM does not find x86's packs and paired products from generic code
reliably, so those are named here, each beside the generic form that other processors get.
"""

from collections.abc import Callable, Iterable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from sra_ffcv.kernels.jit import target
from sra_ffcv.kernels.vector import Vector, call_llvm, i16, i32, i64, joined, pieces, shuffle, u8, u64

_FEATURES = target()[2].split(",")
WIDTH = 64 if "+avx512bw" in _FEATURES else 32 if "+avx2" in _FEATURES else 16  # Bytes in a register.


def _x86(b: Any, avx512: str, avx2: str, result: Vector, args: Any) -> Any:
    """An x86 instruction on each register of the arguments."""
    count = result.lanes * result.dtype.bitwidth // 8 // WIDTH
    registers = zip(*(pieces(b, arg, count) for arg in args), strict=True)
    kind = Vector(result.dtype, result.lanes // count).llvm
    name = f"llvm.x86.avx512.{avx512}.512" if WIDTH == 64 else f"llvm.x86.avx2.{avx2}"
    return joined(b, [call_llvm(b, name, kind, *values) for values in registers])


@intrinsic
def multiply_pairs(typing: Any, first: Any, second: Any) -> Any:
    """first[2 i] * second[2 i] + first[2 i + 1] * second[2 i + 1], from int16 to int32."""
    result, wide = Vector(i32, first.lanes // 2), Vector(i32, first.lanes).llvm

    def emit(context: Any, b: Any, signature: Any, args: Any) -> Any:
        if WIDTH > 16:
            return _x86(b, "pmaddw.d", "pmadd.wd", result, args)
        products = b.mul(b.sext(args[0], wide), b.sext(args[1], wide))
        return b.add(*(shuffle(b, products, products, range(odd, first.lanes, 2)) for odd in (0, 1)))

    return result(first, first), emit


@intrinsic
def pack(typing: Any, first: Any, second: Any) -> Any:
    """Clamp int32 to int16, or int16 to uint8. Each lane group gets first's values, then second's."""
    dtype, name, low, high = (
        (i16, "packssdw", -32768, 32767) if first.dtype == i32 else (u8, "packuswb", 0, 255)
    )
    lanes, group = first.lanes, 128 // first.dtype.bitwidth
    result = Vector(dtype, 2 * lanes)
    order = [
        at + side + lane for at in range(0, lanes, group) for side in (0, lanes) for lane in range(group)
    ]

    def emit(context: Any, b: Any, signature: Any, args: Any) -> Any:
        if WIDTH > 16:
            return _x86(b, name, name, result, args)
        values = shuffle(b, args[0], args[1], order)
        for sign, limit in (">", low), ("<", high):
            limits = values.type([limit] * result.lanes)
            values = b.select(b.icmp_signed(sign, values, limits), values, limits)
        return b.trunc(values, result.llvm)

    return result(first, first), emit


def rearrangement(order: Iterable[int | None], period: int | None = None) -> Callable[..., Any]:
    """Make a function whose result has the lanes `order` of its argument, where None gives zero.

    With `period`, the same is done to each run of that many lanes.
    """
    order = list(order)

    @intrinsic
    def rearrange(typing: Any, vector: Any) -> Any:
        starts = range(0, vector.lanes, period or vector.lanes)
        lanes = [vector.lanes if lane is None else start + lane for start in starts for lane in order]
        result = Vector(vector.dtype, len(lanes))
        return result(vector), lambda c, b, _, args: shuffle(b, args[0], vector.llvm(None), lanes)

    return rearrange


@intrinsic
def interleave(typing: Any, first: Any, second: Any) -> Any:
    """Alternate two vectors' lanes: from the front half of each lane group, and from the back half."""
    lanes, group = first.lanes, 128 // first.dtype.bitwidth
    front = [at + lane // 2 + lane % 2 * lanes for at in range(0, lanes, group) for lane in range(group)]
    result = types.UniTuple(first, 2)

    def emit(context: Any, b: Any, signature: Any, args: Any) -> Any:
        halves = [shuffle(b, args[0], args[1], (lane + start for lane in front)) for start in (0, group // 2)]
        return context.make_tuple(b, result, halves)

    return result(first, first), emit


@intrinsic
def load_groups(typing: Any, addresses: Any, offset: Any) -> Any:
    """One lane group from `offset` bytes past each address, as uint8."""
    group = Vector(u8, 16).llvm.as_pointer()

    def emit(context: Any, b: Any, signature: Any, args: Any) -> Any:
        starts = cgutils.unpack_tuple(b, args[0])
        return joined(b, [b.load(b.inttoptr(b.add(at, args[1]), group), align=1) for at in starts])

    return Vector(u8, 16 * len(addresses))(addresses, i64), emit


@intrinsic
def store_groups(typing: Any, address: Any, stride: Any, vector: Any) -> Any:
    """Store each lane group `stride` bytes past the one before."""

    def emit(context: Any, b: Any, signature: Any, args: Any) -> None:
        for index, group in enumerate(pieces(b, args[2], vector.lanes * vector.dtype.bitwidth // 128)):
            at = b.add(args[0], b.mul(args[1], cgutils.intp_t(index)))
            b.store(group, b.inttoptr(at, group.type.as_pointer()), align=1)

    return types.void(i64, i64, vector), emit


@intrinsic
def reciprocal(typing: Any, vector: Any) -> Any:
    return vector(vector), lambda c, b, _, args: b.fdiv(vector.llvm([1.0] * vector.lanes), args[0])


@intrinsic
def first_set(typing: Any, mask: Any) -> Any:
    """The first true lane, or the number of lanes if there is none."""

    def emit(context: Any, b: Any, signature: Any, args: Any) -> Any:
        lanes = b.bitcast(args[0], ir.IntType(mask.lanes))
        return b.zext(b.cttz(lanes, cgutils.false_bit), ir.IntType(64))

    return i64(mask), emit


@intrinsic
def big_endian(typing: Any, address: Any) -> Any:
    """Eight bytes as a number, with the first on top."""
    word = ir.IntType(64).as_pointer()
    return u64(i64), lambda c, b, _, args: b.bswap(b.load(b.inttoptr(args[0], word), align=1))
