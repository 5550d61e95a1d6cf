"""Raw memory and calls for compiled code. An address is a plain integer, and nothing is bounds-checked."""

import ctypes
import mmap
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

_BYTES = ir.IntType(8).as_pointer()
_WORD = ir.IntType(64)
_LIBC = ctypes.CDLL(None)


def address_of(array: np.ndarray) -> int:
    """Where an array's data starts. Python calls this, and keeps the array alive while it is in use."""
    return array.ctypes.data


def use_huge_pages(array: np.ndarray) -> None:
    """Advise the system as NumPy does for its own large arrays. torch, which allocates FFCV's, does not."""
    if array.nbytes >= 1 << 22:
        start = address_of(array) & -mmap.PAGESIZE
        _LIBC.madvise(ctypes.c_void_p(start), ctypes.c_size_t(array.nbytes), mmap.MADV_HUGEPAGE)


@intrinsic
def pointer(typing: Any, address: Any, dtype: Any) -> Any:
    """An address as a pointer that can be indexed."""
    result = types.CPointer(dtype.instance_type)
    return result(types.int64, dtype), lambda c, b, _, args: b.inttoptr(args[0], c.get_value_type(result))


@intrinsic
def copy(typing: Any, target: Any, source: Any, size: Any) -> Any:
    """memcpy."""

    def emit(context: Any, b: Any, signature: Any, args: Any) -> None:
        cgutils.raw_memcpy(b, b.inttoptr(args[0], _BYTES), b.inttoptr(args[1], _BYTES), args[2], 1)

    return types.void(types.int64, types.int64, types.int64), emit


@intrinsic
def clear(typing: Any, target: Any, size: Any) -> Any:
    """Set `size` bytes to zero."""

    def emit(context: Any, b: Any, signature: Any, args: Any) -> None:
        cgutils.memset(b, b.inttoptr(args[0], _BYTES), args[1], 0)

    return types.void(types.int64, types.int64), emit


@intrinsic
def prefetch(typing: Any, address: Any) -> Any:
    """Start loading the cache line at an address, which need not be valid."""

    def emit(context: Any, b: Any, signature: Any, args: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [_BYTES, *[cgutils.int32_t] * 3])
        hint = cgutils.get_or_insert_function(b.module, kind, "llvm.prefetch.p0")
        b.call(hint, [b.inttoptr(args[0], _BYTES), *map(cgutils.int32_t, (0, 3, 1))])  # read, level 1, data

    return types.void(types.int64), emit


@intrinsic
def fetch_add(typing: Any, address: Any, amount: Any) -> Any:
    """Atomically add to the int64 at an address, and return what it held."""

    def emit(context: Any, b: Any, signature: Any, args: Any) -> Any:
        return b.atomic_rmw("add", b.inttoptr(args[0], _WORD.as_pointer()), args[1], "monotonic")

    return types.int64(types.int64, types.int64), emit


@intrinsic
def call(typing: Any, address: Any, returns: Any, arguments: Any) -> Any:
    """Call the C function at an address. Unlike a call through ctypes, this can be cached on disk.

    `returns` is a number type, or None.
    """
    result = getattr(returns, "instance_type", types.void)

    def emit(context: Any, b: Any, signature: Any, args: Any) -> Any:
        values = cgutils.unpack_tuple(b, args[2], len(arguments))
        kind = ir.FunctionType(context.get_value_type(result), [v.type for v in values])
        return b.call(b.inttoptr(args[0], kind.as_pointer()), values)

    return result(types.int64, returns, arguments), emit
