"""Arithmetic on LLVM vectors, which LLVM lowers to whatever the processor has.

This code runs while Numba compiles: each operator emits an instruction.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from llvmlite import ir
from numba.core import cgutils, types
from numba.core.types.containers import StarArgTuple
from numba.extending import intrinsic

Operand: TypeAlias = "Vector | float"
_INT32, _INT64 = ir.IntType(32), ir.IntType(64)
# Adding this rounds to a whole number, and leaves that number in the low bits.
_ROUNDER = 1.5 * 2**52
# Constants in parts, whose leading ones multiply by a small whole number without rounding.
_LN2 = (0.6931471803691238, 1.9082149292705877e-10)
_PI = (3.1415926218032837, 3.1786509424591713e-08, 1.2246467991473532e-16)


@dataclass(frozen=True)
class Vector:
    builder: Any
    value: Any

    def __add__(self, other: Operand) -> "Vector":
        return self._new(self.builder.fadd(self.value, self._raw(other)))

    def __sub__(self, other: Operand) -> "Vector":
        return self._new(self.builder.fsub(self.value, self._raw(other)))

    def __mul__(self, other: Operand) -> "Vector":
        return self._new(self.builder.fmul(self.value, self._raw(other)))

    def __truediv__(self, other: Operand) -> "Vector":
        return self._new(self.builder.fdiv(self.value, self._raw(other)))

    def times_plus(self, factor: Operand, term: Operand) -> "Vector":
        """self·factor + term, fused where the processor can."""
        kind = self.value.type
        function = cgutils.get_or_insert_function(
            self.builder.module, ir.FunctionType(kind, [kind] * 3), f"llvm.fmuladd.v{kind.count}f64"
        )
        return self._new(self.builder.call(function, [self.value, self._raw(factor), self._raw(term)]))

    def capped(self, comparison: str, bound: float) -> "Vector":
        """The bound wherever the comparison with it holds. NaN stays NaN."""
        beyond = self.builder.fcmp_ordered(comparison, self.value, self._raw(bound))
        return self._new(self.builder.select(beyond, self._raw(bound), self.value))

    def shifted(self, bits: int) -> "Vector":
        """The bit pattern, moved left."""
        whole = ir.VectorType(_INT64, self.value.type.count)
        moved = self.builder.shl(self.builder.bitcast(self.value, whole), whole([bits] * whole.count))
        return self._new(self.builder.bitcast(moved, self.value.type))

    def picked(self, places: Sequence[int], other: "Vector | None" = None) -> "Vector":
        """Elements of this vector followed by the other."""
        mask = ir.VectorType(_INT32, len(places))(list(places))
        return self._new(self.builder.shuffle_vector(self.value, (other or self).value, mask))

    def polynomial(self, coefficients: Sequence[float]) -> "Vector":
        """Lowest power first."""
        total = self._new(self._raw(coefficients[-1]))
        for coefficient in reversed(coefficients[:-1]):
            total = total.times_plus(self, coefficient)
        return total

    def _new(self, value: Any) -> "Vector":
        return Vector(self.builder, value)

    def _raw(self, operand: Operand) -> Any:
        if isinstance(operand, Vector):
            return operand.value
        return self.value.type([float(operand)] * self.value.type.count)


@dataclass(frozen=True)
class Pointer:
    """A place in an array."""

    builder: Any
    pointer: Any

    def __add__(self, offset: Any) -> "Pointer":
        step = _INT64(offset) if isinstance(offset, int) else offset
        return Pointer(self.builder, self.builder.gep(self.pointer, [step]))

    def index(self) -> Any:
        value = self.builder.load(self.pointer)
        return self.builder.zext(value, _INT64)

    def short_indices(self, count: int) -> list[Any]:
        """16-bit indices, four to a load, because loads are what the kernel runs short of."""
        builder = self.builder
        words = [
            builder.load(builder.bitcast((self + i).pointer, _INT64.as_pointer()), align=2, typ=_INT64)
            for i in range(0, count, 4)
        ]
        return [
            builder.and_(builder.lshr(words[i // 4], _INT64(i % 4 * 16)), _INT64(0xFFFF))
            for i in range(count)
        ]

    def load(self, width: int) -> Vector:
        kind = ir.VectorType(ir.DoubleType(), width)
        pointer = self.builder.bitcast(self.pointer, kind.as_pointer())
        return Vector(self.builder, self.builder.load(pointer, align=8, typ=kind))

    def spread(self, width: int) -> Vector:
        return self.load(1).picked([0] * width)

    def prefetch(self) -> None:
        signature = ir.FunctionType(ir.VoidType(), [self.pointer.type, _INT32, _INT32, _INT32])
        function = cgutils.get_or_insert_function(self.builder.module, signature, "llvm.prefetch.p0")
        self.builder.call(function, [self.pointer, _INT32(0), _INT32(3), _INT32(1)])

    def store(self, vector: Vector) -> None:
        pointer = self.builder.bitcast(self.pointer, vector.value.type.as_pointer())
        self.builder.store(vector.value, pointer, align=8)


def vector_code(emit: Callable[..., None]) -> Any:
    """Lets Numba call emit(builder, *arguments). Arrays arrive as Pointer, whole numbers as int64."""

    def define(_: Any, *kinds: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, packed: Any) -> None:
            arguments = [
                Pointer(builder, context.make_array(kind)(context, builder, value).data)
                if isinstance(kind, types.Array)
                else context.cast(builder, value, kind, types.int64)
                for kind, value in zip(kinds, cgutils.unpack_tuple(builder, packed[0]), strict=True)
            ]
            emit(builder, *arguments)

        return types.void(StarArgTuple.from_types(kinds)), generate

    define.__name__ = emit.__name__
    return intrinsic(define)


def zeros(builder: Any, count: int, width: int) -> list[Vector]:
    return [Vector(builder, ir.VectorType(ir.DoubleType(), width)([0.0] * width))] * count


def sums(totals: list[Vector], start: Any, stop: Any, step: int, add: Callable[..., Any]) -> list[Vector]:
    """Loops totals = add(i, totals), which stay in registers."""
    builder = totals[0].builder
    cells = [cgutils.alloca_once(builder, total.value.type) for total in totals]

    def store(vectors: list[Vector]) -> None:
        for cell, vector in zip(cells, vectors, strict=True):
            builder.store(vector.value, cell)

    store(totals)
    with cgutils.for_range_slice(builder, start, stop, _INT64(step)) as (i, _):
        store(add(i, [Vector(builder, builder.load(cell)) for cell in cells]))
    return [Vector(builder, builder.load(cell)) for cell in cells]


def joined(parts: list[Vector]) -> Vector:
    """Vectors of one width, end to end. Their number is a power of two."""
    while len(parts) > 1:
        both = range(2 * parts[0].value.type.count)
        parts = [left.picked(both, right) for left, right in zip(parts[::2], parts[1::2], strict=True)]
    return parts[0]


def transposed(rows: list[Vector]) -> list[Vector]:
    """A square of vectors, by log₂(width) perfect shuffles."""
    width, half = len(rows), len(rows) // 2
    zips = [[start + i // 2 + i % 2 * width for i in range(width)] for start in (0, half)]
    for _ in range(half.bit_length()):
        rows = [rows[i].picked(places, rows[i + half]) for i in range(half) for places in zips]
    return rows


def tanh(x: Vector) -> Vector:
    """e / (e + 2), where e = exp(2x) − 1 = 2ᵏ·expm1(r) + 2ᵏ − 1 and |r| ≤ ln(2) / 2."""
    y = (x + x).capped(">", 40).capped("<", -40)
    exponent = y.times_plus(1 / math.log(2), _ROUNDER + 1023)
    r = _remainder(y, exponent - (_ROUNDER + 1023), _LN2)
    small = (r * r).times_plus(r.polynomial([1 / math.factorial(n) for n in range(2, 14)]), r)
    power = exponent.shifted(52)
    e = power.times_plus(small, power - 1)
    return e / (e + 2)


def sigmoid(x: Vector) -> Vector:
    return tanh(x * 0.5).times_plus(0.5, 0.5)


def relu(x: Vector) -> Vector:
    return x.capped("<", 0)


def sin(x: Vector) -> Vector:
    """(−1)ᵏ·sin(r), where x = kπ + r and |r| ≤ π / 2."""
    k = x.times_plus(1 / math.pi, _ROUNDER) - _ROUNDER
    parity = ((k * 0.5 + _ROUNDER) - _ROUNDER).times_plus(-2, k)
    r = _remainder(x, k, _PI) * (parity * parity).times_plus(-2, 1)
    r = r.capped(">", 1.6).capped("<", -1.6)  # binds only where x is too large to have a phase
    series = (r * r).polynomial([(-1) ** n / math.factorial(2 * n + 1) for n in range(1, 11)])
    return (r * r * r).times_plus(series, r)


def _remainder(x: Vector, multiple: Vector, parts: Sequence[float]) -> Vector:
    for part in parts:
        x = multiple.times_plus(-part, x)
    return x
