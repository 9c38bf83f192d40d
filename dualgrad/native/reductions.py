"""A reduction along adjacent dimensions of a contiguous array, for eager mode.

A long one goes in pieces, for the sake of its accuracy and of the threads. Their results are then
combined in pairs. Sums and products of floating-point numbers run in double precision.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

import numpy as np

from dualgrad.native import arrays, jit, threads
from dualgrad.native.elementwise import FUNCTIONS, NATIVE_DTYPES, cast
from dualgrad.native.ir import BYTES, Function, Value, scalar_of
from dualgrad.native.kernel import Kernel, Target
from dualgrad.native.walks import MAX_DIMS

#: The longest reduction that goes in one piece, and the rows in a piece of several columns.
MAX_LENGTH, _ROWS = 4096, 256
#: The vectors that are folded at once, which hides the latency of each step.
UNROLL = 4
_NEVER, _TINY = 2**62, np.finfo(np.float64).tiny

_FOLD, _MERGE, _DTYPE, _RESULT_DTYPE, _WIDTH, _LONGEST, _NARROW, _FIRST, _STOP, _KEEPS = range(10)
_SOURCE, _RESULT, _PARTS, _LENGTH, _AFTER, _PIECE, _PIECES = range(7)


@dataclass(frozen=True, eq=False)
class _Fold:
    """`finish` of the `term` of each element, all combined by the named function."""

    combine: str
    term: Callable[[Value], Value] | None = None
    finish: Callable[[Value], Value] = lambda total: total
    #: The result's, if it is not the input's.
    dtype: np.dtype[Any] | None = None

    def wide(self, dtype: np.dtype[Any]) -> str:
        """The type of the totals."""
        rounds = self.combine in ("add", "mul") and (self.dtype or dtype).kind == "f"
        return "double" if rounds else scalar_of(self.dtype or dtype)

    def start(self, code: Function, wide: str) -> Value:
        if self.combine in ("add", "mul"):
            return code.constant(wide, self.combine == "mul")
        top = math.inf if wide in ("float", "double") else 2 ** (8 * BYTES[wide] - 1) - 1
        low, high = (0, 1) if wide == "i1" else (-top - 1, top)
        return code.constant(wide, low if self.combine == "maximum" else high)


#: Each goes by the function of NumPy that it stands for.
_FOLDS: dict[Any, _Fold] = {
    np.add: _Fold("add"),
    np.multiply: _Fold("mul"),
    np.maximum: _Fold("maximum"),
    np.minimum: _Fold("minimum"),
    np.nansum: _Fold("add", lambda x: x.equals(x).select(x, 0)),
    np.count_nonzero: _Fold("add", lambda x: x.differs(0), dtype=np.dtype(np.int64)),
    # The squares of numbers in double precision may leave the range.
    np.hypot: _Fold("add", lambda x: (y := cast(x, "double")) * y, lambda x: x.intrinsic("sqrt")),
}


@lru_cache(256)
def reduction(
    function: Any, dtype: np.dtype[Any], dims: tuple[int, ...], keepdim: bool
) -> Callable[..., Any]:
    """A function of one array, which gives None if native code does not suit it."""
    fold = _FOLDS.get(function)
    if not (fold and dims and dtype in NATIVE_DTYPES and dims[-1] - dims[0] < len(dims)):
        return lambda _: None
    dtype = np.dtype(dtype.name)  # It is recognised by its address.
    kernels, lanes = _kernels(fold, dtype, jit.host())
    threads.start_workers()
    table = [*(code.address for code in kernels), id(dtype), id(fold.dtype or dtype)]
    # Factors keep their order. A few long columns are left to a caller that can widen them.
    table += [lanes * UNROLL, _NEVER if fold.combine == "mul" else MAX_LENGTH]
    table += [0 if fold.term else lanes, dims[0], dims[-1] + 1, keepdim]
    return arrays.builtin(_entry, table, dtype)


def extents(array: arrays.ArrayObject, first: Value, stop: Value) -> Sequence[Value]:
    """The product of the sizes before the dimensions `first` to `stop`, in them, and after them."""

    def measure(dim: Value, *counts: Value) -> Sequence[Value]:
        places = (dim < first, (dim >= first) & (dim < stop), dim >= stop)
        return [n * x.select(array.size(dim), 1) for x, n in zip(places, counts, strict=True)]

    return first.code.each(0, array.ndim(), measure, [first.code.constant("i64", 1)] * 3)


def _entry() -> arrays.Builtin:
    code = arrays.Builtin()
    table, array, one = code.table, code.argument(0), code.constant("i64", 1)
    job, shape = code.stack("i64", 7), code.stack("i64", MAX_DIMS)
    first, stop = table.word(_FIRST), table.word(_STOP)
    code.decline_if(code.is_array(array) ^ True)
    code.decline_if(array.dtype().differs(table.word(_DTYPE)) | (array.is_contiguous() ^ True))
    before, length, after = extents(array, first, stop)
    size, is_wide = before * length * after, after >= table.word(_WIDTH) * UNROLL
    is_long = length > table.word(_LONGEST) // is_wide.select(MAX_LENGTH // _ROWS, one)
    is_narrow = (after > 1) & (after < table.word(_NARROW))
    code.decline_if(size.equals(0) | (array.ndim() > MAX_DIMS) | (is_long & is_narrow))

    def note_size(dim: Value, ndim: Value) -> Sequence[Value]:
        stays = (dim < first) | (dim >= stop)
        shape.set_word(ndim, stays.select(array.size(dim), 1))
        return [(stays | (table.word(_KEEPS) > 0)).select(ndim + 1, ndim)]

    (ndim,) = code.loop(0, array.ndim(), note_size, [one - 1])
    result = code.new_array(table.word(_RESULT_DTYPE, "ptr"), ndim, shape)
    piece = is_long.select((after > 1).select(_ROWS, one * MAX_LENGTH), length)
    pieces = length.parts(piece)
    words = (array.data(), result.data(), code.null, length, after, piece, pieces)
    for word, value in enumerate(words):
        job.set_word(word, value)
    with code.when(is_long):
        parts = code.call("PyMem_Malloc", "ptr", before * pieces * after * 8)
        with code.when(parts.equals(code.null)):
            code.checked(code.call("PyErr_NoMemory", "ptr"), result.pointer)
        job.set_word(_PARTS, parts)
    units = before * pieces * after.parts(table.word(_WIDTH))
    code.run(table.word(_FOLD, "ptr"), job, units, size // 4 + units * 8)
    with code.when(is_long):
        code.call(table.word(_MERGE, "ptr"), "i64", job, one - 1, before * after)
        code.call("PyMem_Free", "void", job.word(_PARTS, "ptr"))
    code.ret(result.pointer)
    return code


@cache
def _kernels(fold: _Fold, dtype: np.dtype[Any], target: Target) -> tuple[list[jit.Code], int]:
    """The two rounds, and the lanes of a vector."""
    lanes = target.lanes(fold.wide(dtype))
    rounds = [_folding(fold, dtype, lanes), _merging(fold, dtype)]
    return jit.compile_functions(rounds, target), lanes


def _finish(code: Kernel, fold: _Fold, dtype: np.dtype[Any], place: Value, total: Value) -> None:
    kind = scalar_of(fold.dtype or dtype)
    code.table.word(_RESULT, "ptr").at(kind, place).store(cast(fold.finish(total), kind))


def _product_or_nan(a: Value, b: Value) -> Value:
    """NaN where it underflows, so that a product which ever left the range does not end finite."""
    size, least = a.intrinsic("fabs"), b.equals(0).select(0, a.code.constant("double", _TINY))
    least = (size < least).select(size, least)  # Only a zero is that small, and it loses nothing.
    return ((product := a * b).intrinsic("fabs") < least).select(math.nan, product)


def _folding(fold: _Fold, dtype: np.dtype[Any], lanes: int) -> Kernel:
    """A unit is one piece of a row, or of `lanes * UNROLL` columns."""
    code, kind, wide = Kernel(), scalar_of(dtype), fold.wide(dtype)
    combine, nothing, width = FUNCTIONS[fold.combine][1], fold.start(code, wide), lanes * UNROLL
    across = _product_or_nan if fold.combine == "mul" and nothing.is_float else combine
    source, parts = code.table.word(_SOURCE, "ptr"), code.table.word(_PARTS, "ptr")
    length, after, piece, pieces = map(code.table.word, (_LENGTH, _AFTER, _PIECE, _PIECES))

    # No four factors in single precision leave the range of a double, so they need no watching.
    bunch = 4 if across is not combine and kind == "float" else 1

    def folded(total: Value, join: Any, start: Value, count: Value, step: Any, size: int) -> Value:
        """Take in `count` runs of `size` elements, which start `step` apart."""

        def take(i: Value, total: Value) -> Sequence[Value]:
            run = start.at(kind, i * step).load(kind, size)
            terms = cast(fold.term(run) if fold.term else run, wide)
            return [join(total, terms.folded(combine, total.lanes))]

        return code.each(0, count, take, [total])[0]

    def located(number: Value) -> tuple[Value, Value]:
        """Where a piece starts, and its length."""
        skipped = number % pieces * piece
        start = source.at(kind, (number // pieces * length + skipped) * after)
        return start, piece.intrinsic("smin", length - skipped)

    def keep(place: Value, total: Value) -> None:
        with code.when(pieces > 1):
            parts.at(wide, place).store(total)
        with code.when(pieces.equals(1)):
            _finish(code, fold, dtype, place, total)

    def in_order(row: Value) -> None:
        total = folded(nothing, combine, source.at(kind, row * length), length, 1, 1)
        _finish(code, fold, dtype, row, total)

    def along_row(number: Value) -> None:
        (start, left), total = located(number), nothing.splat(width)
        for size in (width * bunch, lanes, 1):
            total = folded(total.folded(across, size), across, start, left // size, size, size)
            start, left = start.at(kind, left - left % size), left % size
        keep(number, total)
        if across is not combine:  # In their own order, the factors may stay within the range.
            with code.when((total.intrinsic("fabs") < math.inf) ^ True):
                in_order(number)

    def down_columns(unit: Value) -> None:
        number, column = unit // after.parts(width), unit % after.parts(width) * width
        (start, rows), stop = located(number), (column + width).intrinsic("smin", after)
        for size in (width, lanes, 1):

            def columns(i: Value, size: int = size, first: Value = column) -> None:
                top = start.at(kind, first + i * size)
                total = folded(nothing.splat(size), combine, top, rows, after, size)
                keep(number * after + first + i * size, total)

            code.each(0, count := (stop - column) // size, columns)
            column += count * size

    with code.when(after.equals(1) & (length >= 2 * lanes)):
        code.loop(code.start, code.stop, along_row)
    with code.when(after.equals(1) & (length < 2 * lanes)):
        code.loop(code.start, code.stop, in_order)
    with code.when(after > 1):
        code.loop(code.start, code.stop, down_columns)
    code.ret(0)
    return code


def _merging(fold: _Fold, dtype: np.dtype[Any]) -> Kernel:
    """A unit is one element of the result. Each round folds its later parts onto the earlier."""
    code, wide, combine = Kernel(), fold.wide(dtype), FUNCTIONS[fold.combine][1]
    after, pieces = code.table.word(_AFTER), code.table.word(_PIECES)

    def merge(unit: Value) -> None:
        own = code.table.word(_PARTS, "ptr").at(wide, unit // after * pieces * after + unit % after)

        def halve(count: Value) -> tuple[Value, Sequence[Value]]:
            def pair(i: Value) -> None:
                low, high = own.at(wide, i * after), own.at(wide, (i + left) * after)
                low.store(combine(low.load(wide), high.load(wide)))

            left = count.parts(2)
            code.loop(0, count - left, pair)
            return left > 1, [left]

        code.repeat([pieces], halve)
        _finish(code, fold, dtype, unit, own.load(wide))

    code.loop(code.start, code.stop, merge)
    code.ret(0)
    return code
