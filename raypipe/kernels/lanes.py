"""Vector code, written as Python that runs when a kernel is compiled.

Numba widens every integer to 64 bits and cannot shuffle, so its own loops are several times slower at this.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.extending import intrinsic

from raypipe.jit import element_address


def _arithmetic(instruction: str) -> Callable[["Lanes", "Lanes | float"], "Lanes"]:
    def apply(self: "Lanes", other: "Lanes | float") -> "Lanes":
        return self._made(getattr(self.builder, "f" * self._is_float + instruction)(self.value, self._alike(other)))

    return apply


@dataclass(frozen=True)
class Lanes:
    """One integer, or a vector of floats or of signed integers, which wrap on overflow."""

    builder: Any
    value: Any

    __add__, __sub__, __mul__, __or__ = map(_arithmetic, ("add", "sub", "mul", "or_"))
    __lshift__, __rshift__ = map(_arithmetic, ("shl", "ashr"))

    def _made(self, value: Any) -> "Lanes":
        return Lanes(self.builder, value)

    @property
    def _is_float(self) -> bool:
        return getattr(self.value.type, "element", None) == ir.FloatType()

    def _alike(self, other: "Lanes | float") -> Any:
        kind = self.value.type
        if not isinstance(other, Lanes):
            return ir.Constant(kind, other)
        if other.value.type == kind:
            return other.value
        lone = self._made(self.builder.bitcast(other.value, ir.VectorType(other.value.type, 1)))
        return lone.resized(kind.element.width).picked([0] * len(self)).value

    def __len__(self) -> int:
        return self.value.type.count

    def resized(self, bits: int, signed: bool = True) -> "Lanes":
        """As integers of that width. Floats lose their fractions."""
        builder, kind = self.builder, ir.VectorType(ir.IntType(bits), len(self))
        if self._is_float:
            return self._made(builder.fptosi(self.value, kind))
        convert = builder.trunc if bits < self.value.type.element.width else builder.sext if signed else builder.zext
        return self._made(convert(self.value, kind))

    def as_floats(self) -> "Lanes":
        return self._made(self.builder.sitofp(self.value, ir.VectorType(ir.FloatType(), len(self))))

    def clamped(self, low: int, high: int) -> "Lanes":
        value = self.value
        for past, bound in ("<", self._alike(low)), (">", self._alike(high)):
            value = self.builder.select(self.builder.icmp_signed(past, value, bound), bound, value)
        return self._made(value)

    def widened(self, order: Iterable[int]) -> "Lanes":
        """Some of its bytes as 32-bit integers. `picked` and then `resized` would take more than one shuffle."""
        spread = self.picked((lane for own in order for lane in (own, *[len(self)] * 3)), self * 0)
        return self._made(self.builder.bitcast(spread.value, ir.VectorType(ir.IntType(32), len(spread) // 4)))

    def picked(self, order: Iterable[int], more: "Lanes | None" = None) -> "Lanes":
        """The lanes of `more` are numbered after its own."""
        order = list(order)
        mask = ir.Constant(ir.VectorType(ir.IntType(32), len(order)), order)
        return self._made(self.builder.shuffle_vector(self.value, (self if more is None else more).value, mask))


def joined(parts: Sequence[Lanes]) -> Lanes:
    """End to end. Their number is a power of two."""
    if len(parts) == 1:
        return parts[0]
    first, second = joined(parts[: len(parts) // 2]), joined(parts[len(parts) // 2 :])
    return first.picked(range(2 * len(first)), second)


def interleaved(parts: Sequence[Lanes]) -> Lanes:
    """The first lane of each, then the second of each, and so on. There are at most four."""
    count, size = len(parts), len(parts[0])
    whole = joined([*parts, parts[0]] if count == 3 else parts)
    return whole.picked(k // count + k % count * size for k in range(count * size))


def transposed(rows: Sequence[Lanes]) -> list[Lanes]:
    """Eight by eight, by the three rounds of shuffles that processors have instructions for."""
    for low, up in ((0, 8, 1, 9, 4, 12, 5, 13), 2), ((0, 1, 8, 9, 4, 5, 12, 13), 2), ((0, 1, 2, 3, 8, 9, 10, 11), 4):
        pairs = list(zip(rows[::2], rows[1::2], strict=True))
        rows = [first.picked([lane + by for lane in low], second) for by in (0, up) for first, second in pairs]
    return [rows[k] for k in (0, 2, 1, 3, 4, 6, 5, 7)]


@dataclass(frozen=True)
class Memory:
    """A flat array. Its bounds are checked only under NUMBA_BOUNDSCHECK."""

    context: Any
    builder: Any
    type: Any
    array: Any

    def _address(self, at: Lanes | int, count: int) -> Any:
        context, builder = self.context, self.builder
        at = at if isinstance(at, Lanes) else Lanes(builder, context.get_constant(types.intp, at))
        if config.BOUNDSCHECK:
            size = context.make_array(self.type)(context, builder, self.array).nitems
            for index in at, at + (count - 1):
                cgutils.do_boundscheck(context, builder, index.value, size)
        vector = ir.VectorType(context.get_data_type(self.type.dtype), count)
        return builder.bitcast(element_address(context, builder, self.type, self.array, at.value), vector.as_pointer())

    def load(self, at: Lanes | int, count: int, bits: int = 0) -> Lanes:
        values = Lanes(self.builder, self.builder.load(self._address(at, count), align=1))
        return values.resized(bits, self.type.dtype.signed) if bits else values

    def store(self, at: Lanes | int, values: Lanes) -> None:
        self.builder.store(values.resized(self.type.dtype.bitwidth).value, self._address(at, len(values)), align=1)


def vectorised(function: Callable[..., None]) -> Any:
    """Kernels call the result with arrays and integers, and `function` gets them as `Memory` and `Lanes`."""

    def declare(typing: Any, *given: Any) -> Any:
        kinds = [kind if isinstance(kind, types.Array) else types.intp for kind in given]

        def emit(context: Any, builder: Any, _: Any, arguments: Any) -> None:
            values = zip(kinds, cgutils.unpack_tuple(builder, arguments[0]), strict=True)
            function(*(Lanes(builder, v) if k == types.intp else Memory(context, builder, k, v) for k, v in values))

        return types.none(types.StarArgTuple.from_types(kinds)), emit

    declare.__name__ = function.__name__
    return intrinsic(declare)


@intrinsic
def big_endian(typing: Any, data: Any, at: Any) -> Any:
    """The eight bytes from `at` as one integer."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        found = Memory(context, builder, data, arguments[0]).load(Lanes(builder, arguments[1]), 8)
        return builder.bswap(builder.bitcast(found.value, ir.IntType(64)))

    return types.int64(data, types.intp), emit
