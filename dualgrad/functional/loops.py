"""Kernels that are written as plain loops, and run as native code for arrays of any size.

They serve the few primitives whose index work would take NumPy dozens of passes. The function runs
once for each set of dtypes, to write the code: its numbers are `Value`s of `native.ir`,
and the body of each `for` over a `span` runs one time. Nothing checks an index.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterator
from operator import attrgetter, mul
from typing import TYPE_CHECKING

from dualgrad.core.primitive import Family, Params, Primitive, results_of
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Array
from dualgrad.ops.families import all_batched

if TYPE_CHECKING:
    from contextlib import AbstractContextManager

    import numpy as np

    from dualgrad.native.ir import Value

_KIND = attrgetter("dtype", "ndim")


class Strided:
    """An array inside a kernel. `x[i]` is an element of a vector, and `x.at(i)` a row."""

    def __init__(self, start: Value, scalar: str, shape: list[Value], strides: list[Value]) -> None:
        self.start, self.scalar, self.shape, self.strides = start, scalar, shape, strides

    def at(self, index: Value | int) -> Strided:
        start = self.start.at("i8", self.strides[0] * index)
        return Strided(start, self.scalar, self.shape[1:], self.strides[1:])

    def merged(self, dim: int) -> Strided:
        """Of a contiguous array: with the dimensions from `dim` on as one."""
        from dualgrad.native.ir import BYTES

        size, step = functools.reduce(mul, self.shape[dim:]), BYTES[self.scalar]
        strides = [*self.strides[:dim], size.code.constant("i64", step)]
        return Strided(self.start, self.scalar, [*self.shape[:dim], size], strides)

    def __getitem__(self, index: Value | int) -> Value:
        return self.at(index).start.load(self.scalar)

    def __setitem__(self, index: Value | int, value: Value) -> None:
        assert value.scalar == self.scalar
        self.at(index).start.store(value)


def span(stop: Value) -> Iterator[Value]:
    """`range`."""
    code = stop.code
    counter, (test, body, after) = code.stack("i64", 1), (code.new_block() for _ in range(3))
    counter.store(code.constant("i64", 0))
    code.write(f"br label %{test}")
    code.enter(test)
    index = counter.load("i64")
    code.write(f"br {index < stop}, label %{body}, label %{after}")
    code.enter(body)
    yield index
    counter.store(index + 1)
    code.write(f"br label %{test}")
    code.enter(after)


def when(condition: Value) -> AbstractContextManager[None]:
    """`if`."""
    return condition.code.when(condition)


def converted(value: Value, like: Strided) -> Value:
    """A number in the dtype of an array."""
    from dualgrad.native.elementwise import cast

    return cast(value, like.scalar)


def fail_unless_below(index: Value, size: Value) -> None:
    """End the kernel unless `0 <= index < size`."""
    with when(index.compare("uge", size)):
        index.code.write("br label %end")
        index.code.enter(index.code.new_block())


def loops(write: Callable[..., None]) -> Callable[..., bool]:
    """Make a function of arrays, and of keywords to compile for, that says if it ran to its end."""

    @functools.cache
    def compiled(
        kinds: tuple[tuple[np.dtype[np.generic], int], ...], **options: Hashable
    ) -> Callable[..., bool]:
        from dualgrad.native import arrays, ir

        def emit() -> arrays.Builtin:
            code, arguments = arrays.Builtin(), []
            for position, (dtype, ndim) in enumerate(kinds):
                array = code.argument(position)
                layout = ([*map(field, range(ndim))] for field in (array.size, array.stride))
                arguments.append(Strided(array.data(), ir.scalar_of(dtype), *layout))
            finished = code.stack("i64", 1)
            finished.set_word(0, 0)
            with code.without_gil():
                write(*arguments, **options)
                finished.set_word(0, 1)
                code.write("br label %end")
                code.enter("end")
            code.ret(code.call("PyBool_FromLong", "ptr", finished.word(0)))
            return code

        return arrays.builtin(emit, [])

    @functools.wraps(write)
    def run(*arrays: Array, **options: Hashable) -> bool:
        return compiled(tuple(map(_KIND, arrays)), **options)(*arrays)

    return run


class Samples(Family):
    """Treats samples apart, so a batch of batches is one longer batch.

    They lie along `first_dim` in the first operand, and along dim 0 everywhere else.
    """

    def __init__(self, first_dim: int = 0) -> None:
        self.first_dim = first_dim

    def batch(
        self, primitive: Primitive, operands: list[Tensor], batched: list[bool], params: Params
    ) -> Tensor | tuple[Tensor, ...]:
        (first, *others), dim = all_batched(operands, batched), self.first_dim
        sizes = others[0].shape[:2]
        joined = [first.movedim(0, dim).flatten(dim, dim + 1), *[x.flatten(0, 1) for x in others]]
        results = results_of(primitive.bind(joined, params))
        split = tuple([x.reshape(*sizes, *x.shape[1:]) for x in results])
        return split if primitive.multiple else split[0]
