"""Traced pointers. Offsets count elements, and nothing needs to be aligned."""

from typing import Any

from llvmlite import ir

from megarray.arrays import INT32, INT64, DType
from megarray.cpu.common.buffers import CACHE_LINE
from megarray.cpu.jit.values import ADDRESS, BOOL, Value, ir_type, mangled

_UNALIGNED = ir_type(INT32)(1)


class Pointer:
    """The address of elements of ``dtype``. ``pointer + n`` is n elements on."""

    __slots__ = ("dtype", "end", "ir", "xp")

    def __init__(self, xp: Any, address: ir.Value, dtype: DType, end: Value | None = None) -> None:
        self.xp, self.ir, self.dtype, self.end = xp, address, dtype, end

    def like(self, address: ir.Value) -> "Pointer":
        """An LLVM address as a pointer to this one's dtype."""
        return Pointer(self.xp, address, self.dtype)

    def where(self, condition: Value, other: "Pointer") -> "Pointer":
        """This pointer if ``condition`` holds, and otherwise ``other``."""
        return self.like(self.xp.builder.select(condition.ir, self.ir, other.ir))

    def readable(self, count: Value) -> "Pointer":
        """This pointer, from which ``count`` elements may be read, wanted or not."""
        return Pointer(self.xp, self.ir, self.dtype, (self + count).address)

    def __add__(self, offset: Value | int) -> "Pointer":
        if isinstance(offset, int) and not offset:
            return self
        index = self.xp.index(offset).ir
        address = self.xp.builder.gep(self.ir, [index], source_etype=ir_type(self.dtype))
        return Pointer(self.xp, address, self.dtype, self.end)

    def __sub__(self, offset: Value | int) -> "Pointer":
        return self + -offset

    def view(self, dtype: DType) -> "Pointer":
        """The same address, for elements of ``dtype``."""
        return Pointer(self.xp, self.ir, dtype, self.end)

    def skip(self, nbytes: Value | int) -> "Pointer":
        """This pointer ``nbytes`` on, as NumPy's strides count."""
        return (self.view(self.xp.uint8) + nbytes).view(self.dtype)

    def aligned(self) -> "Pointer":
        """The first address from here that starts a cache line."""
        return self.skip(-self.address & (CACHE_LINE - 1))

    def follow(self, offset: Value | int, dtype: DType) -> "Pointer":
        """The pointer to ``dtype`` that is stored at ``offset``."""
        return Pointer(self.xp, self.xp.builder.load((self + offset).ir, typ=ADDRESS), dtype)

    @property
    def address(self) -> Value:
        """The address as an int64."""
        return Value(self.xp, self.xp.builder.ptrtoint(self.ir, ir_type(INT64)), INT64)

    def load(
        self,
        offset: Value | int = 0,
        lanes: int | None = None,
        *,
        count: Value | int | None = None,
        start: Value | int = 0,
        fill: Any = 0,
    ) -> Value:
        """One element, or a vector of ``lanes``.

        With ``count``, only lanes from ``start`` up to ``count`` (both of any size or sign) are
        read, and the others hold ``fill``. That is slow where the target has no masked loads,
        unless the others are known to be ``readable``.
        """
        xp, at, kind = self.xp, self + offset, ir_type(self.dtype, lanes)
        if count is None or lanes is None:
            return Value(xp, xp.builder.load(at.ir, typ=kind, align=1), self.dtype)
        rest = xp.unify(xp.constant(0, self.dtype, lanes), fill)[1]
        if xp.target.masks(self.dtype.itemsize):
            return at.load_where(xp.lanes_between(start, count, lanes), rest)
        result = xp.variable(rest)
        fits = xp.index(count) >= lanes if at.end is None else (at + lanes).address <= at.end
        with xp.branch((xp.index(start) <= 0) & fits) as (whole, part):
            with whole:
                result.value = at.load(0, lanes)
                if at.end is not None:
                    result.value = xp.where(xp.lanes_between(0, count, lanes), result.value, rest)
            with part:
                staging = xp.stack(self.dtype, lanes)
                staging.store(0, rest)
                staging._copy_lanes(at, start, count, lanes)
                result.value = staging.load(0, lanes)
        return result.value

    def load_where(self, mask: Value, fill: Value) -> Value:
        """The vector here where ``mask`` holds, and ``fill`` elsewhere. Nothing else is read."""
        name = f"llvm.masked.load.{mangled(fill.ir.type)}.p0"
        return fill.like(self.xp.call(name, fill.ir.type, self.ir, _UNALIGNED, mask.ir, fill.ir))

    def store(
        self,
        offset: Value | int,
        value: Value | float,
        *,
        count: Value | int | None = None,
        start: Value | int = 0,
    ) -> None:
        """Write an element or a vector; with ``count``, only the lanes that ``load`` would read."""
        xp, at = self.xp, self + offset
        value = value if isinstance(value, Value) else xp.constant(value, self.dtype)
        assert isinstance(value, Value) and value.dtype == self.dtype, (value, self.dtype)
        if count is None:
            xp.builder.store(value.ir, at.ir, align=1)
        elif xp.target.masks(self.dtype.itemsize):
            mask = xp.lanes_between(start, count, value.size).ir
            name = f"llvm.masked.store.{mangled(value.ir.type)}.p0"
            xp.call(name, ir.VoidType(), value.ir, at.ir, _UNALIGNED, mask)
        else:
            fits = (xp.index(start) <= 0) & (xp.index(count) >= value.size)
            with xp.branch(fits) as (whole, part):
                with whole:
                    at.store(0, value)
                with part:
                    staging = xp.stack(self.dtype, value.size)
                    staging.store(0, value)
                    at._copy_lanes(staging, start, count, value.size)

    def _copy_lanes(self, source: "Pointer", start: Any, stop: Any, lanes: int) -> None:
        xp = self.xp
        with xp.loop(xp.maximum(xp.index(start), 0), xp.minimum(xp.index(stop), lanes)) as lane:
            self.store(lane, source.load(lane))

    def copy_from(self, source: "Pointer", count: Value | int) -> None:
        """``memcpy`` of ``count`` elements."""
        xp = self.xp
        nbytes, volatile = (xp.index(count) * self.dtype.itemsize).ir, ir.IntType(1)(0)
        xp.call("llvm.memcpy.p0.p0.i64", ir.VoidType(), self.ir, source.ir, nbytes, volatile)

    def prefetch(self, offset: Value | int = 0, *, write: bool = False, level: int = 1) -> None:
        """Ask for a line in cache ``level``. The address need not be valid."""
        options = map(ir_type(INT32), (int(write), 4 - level, 1))
        self.xp.call("llvm.prefetch.p0", ir.VoidType(), (self + offset).ir, *options)

    def atomic(self, operation: str, operand: int) -> Value:
        """Apply "add", "or" or "xchg" to one element, and return what it held."""
        value = self.xp.constant(operand, self.dtype)
        return value.like(self.xp.builder.atomic_rmw(operation, self.ir, value.ir, "acq_rel"))

    def load_shared(self) -> Value:
        """Read an element that other threads write, and see all that they wrote before it."""
        kind = ir_type(self.dtype)
        loaded = self.xp.builder.load_atomic(self.ir, "acquire", self.dtype.itemsize, typ=kind)
        return Value(self.xp, loaded, self.dtype)

    def replace(self, expected: int, new: int) -> Value:
        """Atomically write ``new`` if the element is ``expected``. Returns whether it was."""
        builder, kind = self.xp.builder, ir_type(self.dtype)
        outcome = builder.cmpxchg(self.ir, kind(expected), kind(new), "acq_rel", "acquire")
        return Value(self.xp, builder.extract_value(outcome, 1), BOOL)
