"""Portable SIMD for Numba.

A vector is a generic LLVM vector, which LLVM maps to AVX2, AVX-512 or NEON. Arithmetic and comparisons
work lane by lane and wrap around like C's; a scalar operand takes the vector's element type. Lane counts
must be compile-time constants.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import intrinsic, lower_builtin, models, register_model

u8, u16, u32, u64 = types.uint8, types.uint16, types.uint32, types.uint64
i16, i32, i64, f32, f64 = types.int16, types.int32, types.int64, types.float32, types.float64
_INDEX = ir.IntType(32)


class Vector(types.Type):
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"{dtype}x{lanes}")

    @property
    def llvm(self) -> Any:
        if isinstance(self.dtype, types.Float):
            return ir.VectorType(ir.FloatType() if self.dtype == f32 else ir.DoubleType(), self.lanes)
        return ir.VectorType(ir.IntType(getattr(self.dtype, "bitwidth", 1)), self.lanes)

    def choose(self, floating: Any, signed: Any, unsigned: Any) -> Any:
        if isinstance(self.dtype, types.Float):
            return floating
        return signed if getattr(self.dtype, "signed", False) else unsigned


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Vector) -> None:
        super().__init__(manager, kind, kind.llvm)


_literal = intrinsic(prefer_literal=True)


def shuffle(b: Any, first: Any, second: Any, lanes: Any) -> Any:
    lanes = list(lanes)
    return b.shuffle_vector(first, second, ir.Constant(ir.VectorType(_INDEX, len(lanes)), lanes))


def joined(b: Any, parts: list[Any]) -> Any:
    while len(parts) > 1:
        pairs = zip(parts[::2], parts[1::2], strict=True)
        parts = [shuffle(b, x, y, range(2 * x.type.count)) for x, y in pairs]
    return parts[0]


def pieces(b: Any, vector: Any, count: int) -> list[Any]:
    lanes = vector.type.count // count
    return [shuffle(b, vector, vector, range(at * lanes, (at + 1) * lanes)) for at in range(count)]


def call_llvm(b: Any, name: str, returns: Any, *args: Any) -> Any:
    kind = ir.FunctionType(returns, [arg.type for arg in args])
    return b.call(cgutils.get_or_insert_function(b.module, kind, name), args)


def _spread(context: Any, b: Any, value: Any, given: Any, kind: Vector) -> Any:
    if isinstance(given, Vector):
        return value
    first = b.insert_element(kind.llvm(None), context.cast(b, value, given, kind.dtype), _INDEX(0))
    return shuffle(b, first, first, [0] * kind.lanes)


def _lanewise(function: Any, emit: Callable[..., Any], compares: bool = False) -> None:
    """Define a Python function of two arguments, at least one of them a vector."""

    def generic(self: Any, args: Any, keywords: Any) -> Any:
        kinds = {arg for arg in args if isinstance(arg, Vector)}
        if len(args) != 2 or len(kinds) != 1:
            return None
        kind = kinds.pop()
        return (Vector(types.boolean, kind.lanes) if compares else kind)(*args)

    def lower(context: Any, b: Any, signature: Any, args: Any) -> Any:
        kind = next(arg for arg in signature.args if isinstance(arg, Vector))
        return emit(b, kind, *(_spread(context, b, *x, kind) for x in zip(args, signature.args, strict=True)))

    infer_global(function)(type("Lanewise", (AbstractTemplate,), {"generic": generic}))
    for pair in (Vector, Vector), (Vector, types.Number), (types.Number, Vector):
        lower_builtin(function, *pair)(lower)


def _arithmetic(*instructions: str) -> Callable[..., Any]:
    return lambda b, kind, x, y: getattr(b, kind.choose(*instructions))(x, y)


def _comparison(sign: str) -> Callable[..., Any]:
    return lambda b, kind, x, y: kind.choose(b.fcmp_ordered, b.icmp_signed, b.icmp_unsigned)(sign, x, y)


def _extreme(sign: str) -> Callable[..., Any]:
    return lambda b, kind, x, y: b.select(_comparison(sign)(b, kind, x, y), x, y)


for _name, _instructions in {
    "add": ("fadd", "add", "add"),
    "sub": ("fsub", "sub", "sub"),
    "mul": ("fmul", "mul", "mul"),
    "mod": ("frem", "srem", "urem"),
    "and": ("", "and_", "and_"),
    "or": ("", "or_", "or_"),
    "lshift": ("", "shl", "shl"),
    "rshift": ("", "ashr", "lshr"),
}.items():
    _lanewise(getattr(operator, f"__{_name}__"), _arithmetic(*_instructions))
    _lanewise(getattr(operator, f"__i{_name}__"), _arithmetic(*_instructions))
for _name, _sign in {"lt": "<", "le": "<=", "eq": "==", "ne": "!=", "ge": ">=", "gt": ">"}.items():
    _lanewise(getattr(operator, _name), _comparison(_sign), compares=True)
_lanewise(min, _extreme("<"))
_lanewise(max, _extreme(">"))


@_literal
def load(typing: Any, address: Any, dtype: Any, lanes: Any) -> Any:
    kind = Vector(dtype.instance_type, lanes.literal_value)
    return kind(i64, dtype, lanes), lambda c, b, _, args: b.load(
        b.inttoptr(args[0], kind.llvm.as_pointer()), align=1
    )


@intrinsic
def store(typing: Any, address: Any, vector: Any) -> Any:
    def emit(context: Any, b: Any, signature: Any, args: Any) -> None:
        b.store(args[1], b.inttoptr(args[0], vector.llvm.as_pointer()), align=1)

    return types.void(i64, vector), emit


@intrinsic
def store_before(typing: Any, address: Any, vector: Any, end: Any) -> Any:
    """Store those bytes of a uint8 vector that fall before the address `end`."""

    def emit(context: Any, b: Any, signature: Any, args: Any) -> None:
        target, room = b.inttoptr(args[0], vector.llvm.as_pointer()), b.sub(args[2], args[0])
        # One store in straight-line code lets LLVM fuse it with the shuffle that made the vector.
        short, spare = b.icmp_signed("<", room, room.type(vector.lanes)), cgutils.alloca_once(b, vector.llvm)
        b.store(args[1], b.select(short, spare, target), align=1)
        with b.if_then(short, likely=False):
            cgutils.raw_memcpy(b, target, spare, room, 1)

    return types.void(i64, vector, i64), emit


@_literal
def gather(typing: Any, base: Any, offsets: Any, dtype: Any, lanes: Any) -> Any:
    """Load each lane from `base` plus its own uint32 byte offset. `offsets` is the address of those."""
    kind = Vector(dtype.instance_type, lanes.literal_value)

    def emit(context: Any, b: Any, signature: Any, args: Any) -> Any:
        table, result = b.inttoptr(args[1], _INDEX.as_pointer()), kind.llvm(None)
        for lane in map(_INDEX, range(kind.lanes)):
            address = b.add(args[0], b.zext(b.load(b.gep(table, [lane])), args[0].type))
            value = b.load(b.inttoptr(address, kind.llvm.element.as_pointer()), align=1)
            result = b.insert_element(result, value, lane)
        return result

    return kind(i64, i64, dtype, lanes), emit


@_literal
def splat(typing: Any, value: Any, dtype: Any, lanes: Any) -> Any:
    kind = Vector(dtype.instance_type, lanes.literal_value)
    return kind(value, dtype, lanes), lambda c, b, _, args: _spread(c, b, args[0], value, kind)


@_literal
def count_up(typing: Any, dtype: Any, lanes: Any) -> Any:
    """0, 1, 2, ..."""
    kind = Vector(dtype.instance_type, lanes.literal_value)
    return kind(dtype, lanes), lambda *_: kind.llvm(list(range(kind.lanes)))


@intrinsic
def lanes_of(typing: Any, vector: Any) -> Any:
    return i64(vector), lambda *_: cgutils.intp_t(vector.lanes)


@intrinsic
def cast(typing: Any, vector: Any, dtype: Any) -> Any:
    """Convert each lane as C does. Integers on either side of a float must be signed."""
    kind = Vector(dtype.instance_type, vector.lanes)
    if isinstance(vector.dtype, types.Float):
        instruction = "fptosi"
    elif isinstance(kind.dtype, types.Float):
        instruction = "sitofp"
    else:
        instruction = (
            "trunc" if kind.dtype.bitwidth < vector.dtype.bitwidth else vector.choose("", "sext", "zext")
        )
    return kind(vector, dtype), lambda c, b, _, args: getattr(b, instruction)(args[0], kind.llvm)


@intrinsic
def view(typing: Any, vector: Any, dtype: Any) -> Any:
    """The same bytes, as lanes of another type."""
    kind = Vector(dtype.instance_type, vector.lanes * vector.dtype.bitwidth // dtype.instance_type.bitwidth)
    return kind(vector, dtype), lambda c, b, _, args: b.bitcast(args[0], kind.llvm)


@intrinsic
def where(typing: Any, mask: Any, chosen: Any, other: Any) -> Any:
    return chosen(mask, chosen, chosen), lambda c, b, _, args: b.select(*args)


@intrinsic
def multiply_high(typing: Any, vector: Any, factor: Any) -> Any:
    """(vector * factor) >> 16 on 16-bit lanes, with no overflow."""
    wide = Vector(i32, vector.lanes).llvm

    def emit(context: Any, b: Any, signature: Any, args: Any) -> Any:
        widen = vector.choose(None, b.sext, b.zext)
        product = b.mul(widen(args[0], wide), widen(_spread(context, b, args[1], factor, vector), wide))
        return b.trunc(b.lshr(product, wide([16] * vector.lanes)), vector.llvm)

    return vector(vector, factor), emit


def reduction(operation: str) -> Any:
    """Make a function that reduces an unsigned vector to one number: "add", "umin" or "umax"."""

    @intrinsic
    def reduce(typing: Any, vector: Any) -> Any:
        def emit(context: Any, b: Any, signature: Any, args: Any) -> Any:
            name = f"llvm.vector.reduce.{operation}.v{vector.lanes}{vector.llvm.element}"
            return b.zext(call_llvm(b, name, vector.llvm.element, *args), ir.IntType(64))

        return i64(vector), emit

    return reduce


total, smallest, largest = reduction("add"), reduction("umin"), reduction("umax")
