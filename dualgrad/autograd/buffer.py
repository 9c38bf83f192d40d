"""Gradients that the engine owns, and so may update in place.

They keep a loop over `x[i]` or `out[i] = ...` linear in the number of rows, where the pure formulas
would each make an array as large as the whole.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from dualgrad.core.types import Array, Shape
from dualgrad.ops.shape.splitting import ALL, Key
from dualgrad.ops.writes import put_through


class Buffer:
    """An array that nothing else refers to or, until one is needed, values at `key` in zeros.

    The values are `parts` that lie side by side, the last one first, as those of a split arrive.
    """

    __slots__ = ("array", "dtype", "key", "parts", "shape")
    __array_ufunc__ = None  # Makes `array + buffer` call `__radd__`.

    def __init__(self, shape: Shape, values: Array, key: Any = None) -> None:
        self.shape, self.dtype, self.key, self.parts = shape, values.dtype, key, [values]
        self.array = values if key is None else None

    def _values(self) -> Array:
        parts = self.parts
        return parts[0] if len(parts) == 1 else np.concatenate(parts[::-1], len(self.key) - 2)

    def dense(self) -> Array:
        if self.array is None:
            values = self._values()
            if len(self.parts) > 1 and values.shape == self.shape:
                self.array = values
            else:
                self.array = np.zeros(self.shape, self.dtype)
                self.array[self.key] = values
            self.parts = []
        return self.array

    def __add__(self, other: Buffer | Array) -> Buffer:
        if not isinstance(other, Buffer):
            np.add(self.dense(), other, self.array)
        elif other.array is not None:
            if self.array is None:
                return other + self
            self.array += other.array
        elif self.array is None and (key := _joined(other.key, self.key)):
            self.key = key
            self.parts += other.parts
        else:
            self.dense()[other.key] += other._values()
        return self

    __radd__ = __add__


def _joined(before: Key, after: Key) -> Key | None:
    """The key of two slices along one dimension, if the first ends where the second starts."""
    outer = (ALL,) * (len(after) - 2)
    if len(before) == len(after) > 1 and before[:-2] == outer == after[:-2]:
        a, b = before[-2], after[-2]
        if type(a) is type(b) is slice and a.step is b.step is None and a.stop == b.start:
            is_bounded = a.start is not None and a.stop is not None and b.stop is not None
            if is_bounded and 0 <= a.start <= a.stop <= b.stop:
                return (*outer, slice(a.start, b.stop), ...)
    return None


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
