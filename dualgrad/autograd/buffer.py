"""Gradients that the engine owns, and so may update in place.

They keep a loop over `x[i]` or `out[i] = ...` linear in the number of rows, where the pure formulas
would each make an array as large as the whole.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from dualgrad.core.types import Array, Shape
from dualgrad.native.copies import add_into, copy_into, zeros
from dualgrad.ops.shape.splitting import Key
from dualgrad.ops.writes import put_through


class Buffer:
    """An array that nothing else refers to or, until one is needed, `values` at `key` in zeros."""

    __slots__ = ("dtype", "key", "shape", "values")
    __array_ufunc__ = None  # Makes `array + buffer` call `__radd__`.

    def __init__(self, shape: Shape, values: Array, key: Key | None = None) -> None:
        self.shape, self.dtype, self.values, self.key = shape, values.dtype, values, key

    def dense(self) -> Array:
        if self.key is not None:
            whole = zeros(self.shape, self.dtype)
            copy_into(whole[self.key], self.values)
            self.values, self.key = whole, None
        return self.values

    def __add__(self, other: Buffer | Array) -> Buffer:
        if not isinstance(other, Buffer):
            add_into(self.dense(), other)
        elif other.key is not None:
            add_into(self.dense()[other.key], other.values)
        elif self.key is not None:
            return other + self
        else:
            add_into(self.values, other.values)
        return self

    __radd__ = __add__


def dense(grad: Buffer | Array) -> Array:
    return grad.dense() if isinstance(grad, Buffer) else np.asarray(grad)


def _subscript_vjp(needs: Any, grad: Array, saved: tuple[Any, ...], load: Any) -> tuple[Buffer]:
    *_, key, shape = saved
    return (Buffer(shape, grad, key),)


def _view_scatter_vjp(
    needs: Any, grad: Buffer | Array, saved: tuple[Any, ...], load: Any
) -> tuple[Buffer, Array]:
    chain = saved[3]
    whole = part = grad.dense() if isinstance(grad, Buffer) else np.array(grad)
    for step, params in chain:
        part = step.kernel(part, *params)
    part = part.copy()
    put_through(whole, 0, chain)
    return Buffer(whole.shape, whole), part


#: In-place equivalents of two of the table's entries, for backward passes on bare arrays.
IN_PLACE: dict[str, Callable[..., Any]] = {
    "subscript": _subscript_vjp,
    "view_scatter": _view_scatter_vjp,
}
