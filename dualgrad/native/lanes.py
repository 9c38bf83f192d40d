"""Runs a function of single elements over arrays of any size, on dualgrad's threads.

This serves the kernels of primitives that have parameters, and so are not fused as they stand.
"""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from dualgrad.core.storage import address
from dualgrad.core.types import Array, Shape
from dualgrad.native import jit
from dualgrad.native.ir import SCALARS, Value, scalar_of
from dualgrad.native.kernel import Kernel
from dualgrad.native.rows import Blocks, Operand, Role, over_rows

#: A kernel is called on this many elements at a time.
_STRETCH = 1024
_DTYPES = {scalar: np.dtype(name) for name, scalar in SCALARS.items()}
#: From the arguments, and the function for those of another kind, to a native function.
Linker = Callable[[Sequence[Operand], Callable[..., Any]], Callable[..., Any]]


def _common_shape(arrays: Sequence[Array]) -> Shape:
    """`np.broadcast` stops at 32 dimensions, and arrays at 64."""
    return functools.reduce(np.logical_or, [np.zeros(np.shape(x), bool) for x in arrays]).shape


def _on_any_arrays(link: Linker) -> Callable[..., Array]:
    """Keep a chain of native functions, with a link for each kind of arguments that turns up."""
    run: Callable[..., Any]

    def extend(*arrays: Array) -> Any:
        nonlocal run
        _common_shape(arrays)  # Shapes that do not fit come here too.
        if not all(type(x) is np.ndarray for x in arrays):
            return None
        kinds = [Operand(Role.ROWS if x.ndim else Role.SHARED, x.dtype, ()) for x in arrays]
        run = link(kinds, run)
        return link(kinds, lambda *_: None)(*arrays)

    def call(*arrays: Array) -> Array:
        result: Array | None = run(*arrays)
        if result is not None:
            return result
        # Native code takes no NumPy scalars, no empty arrays, and not every number of dimensions.
        shape = _common_shape(arrays)
        wide = [np.broadcast_to(x, shape) for x in arrays]
        # If they are empty, a run on ones shows the result's dtype.
        result = run(*[x.flatten() if x.size else np.ones(1, x.dtype) for x in wide])
        if result is None:
            raise MemoryError("a native kernel could not allocate its scratch memory")
        return result[: wide[0].size].reshape(shape)

    run = extend
    return call


@functools.lru_cache(512)
def lanewise(write: Callable[..., Value], cost: int, *options: Hashable) -> Callable[..., Array]:
    """`write(*values, *options)` as a function of arrays that broadcast.

    `cost` is as in `elementwise.cost_of`.
    """

    def link(arguments: Sequence[Operand], otherwise: Callable[..., Any]) -> Callable[..., Any]:
        code, target, kinds = Kernel(), jit.host(), [scalar_of(x.dtype) for x in arguments]
        *sources, result = (code.table.word(i, "ptr") for i in range(len(arguments) + 1))
        lanes = 2 * target.lanes(kinds[0])
        found: list[Value] = []

        def unit(number: Value) -> None:
            values = [
                source.at(kind, number * lanes).load(kind, lanes)
                if argument.role is Role.ROWS
                else source.load(kind)
                for source, kind, argument in zip(sources, kinds, arguments, strict=True)
            ]
            found.append(value := write(*values, *options).splat(lanes))
            result.at(value.scalar, number * lanes).store(value)

        code.loop(code.start, code.stop, unit)
        code.ret(0)
        (kernel,) = jit.compile_functions([code], target)
        operands = [*arguments, Operand(Role.RESULT, _DTYPES[found[0].scalar], ())]
        blocks = Blocks(lanes, _STRETCH // lanes, cost, broadcasts=True, is_pointwise=True)
        return over_rows(kernel, operands, 1, blocks, otherwise)

    return _on_any_arrays(link)


class _UFunc(ctypes.Structure):
    """The start of a `PyUFuncObject`, which is part of NumPy's stable ABI."""

    _fields_ = (
        ("head", ctypes.c_byte * object.__basicsize__),
        ("counts", ctypes.c_int * 4),
        ("loops", ctypes.POINTER(ctypes.c_void_p)),
        ("data", ctypes.POINTER(ctypes.c_void_p)),
    )


@functools.cache
def on_threads(ufunc: np.ufunc, dtype: np.dtype[Any], cycles: int) -> Callable[..., Array]:
    """A ufunc of one result on operands of one dtype, by its own loop. It takes `cycles` each."""
    signature = f"{dtype.char * ufunc.nin}->{dtype.char}"
    if signature not in ufunc.types:
        return ufunc
    fields, number = _UFunc.from_address(id(ufunc)), ufunc.types.index(signature)
    if not (fields.loops and fields.loops[number]):
        return ufunc
    # Code is cached on disk, so the addresses come as one more buffer.
    entry = np.array([fields.loops[number], (fields.data and fields.data[number]) or 0], np.int64)

    def link(arguments: Sequence[Operand], otherwise: Callable[..., Any]) -> Callable[..., Any]:
        operands = [*arguments, Operand(Role.RESULT, dtype, ())]
        code, size = Kernel(), len(operands)
        places, steps, count = (
            code.stack("ptr", size),
            code.stack("i64", size),
            code.stack("i64", 1),
        )
        for i, operand in enumerate(operands):
            step = 0 if operand.role is Role.SHARED else dtype.itemsize
            places.set_word(i, code.table.word(i, "ptr").at("i8", code.start * step))
            steps.set_word(i, step)
        count.store(code.stop - code.start)
        loop, data = (code.table.word(size, "ptr").word(i, "ptr") for i in range(2))
        code.call(loop, "void", places, count, steps, data)
        code.ret(0)
        (kernel,) = jit.compile_functions([code], jit.host())
        operands.append(Operand(Role.CONSTANT, entry.dtype, (), address(entry)))
        blocks = Blocks(1, _STRETCH, cycles, broadcasts=True, is_pointwise=True)
        return over_rows(kernel, operands, 1, blocks, otherwise, entry)

    return _on_any_arrays(link)
