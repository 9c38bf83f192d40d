"""Sparse gradients for a dense table of which a step uses only a few rows.

A backward pass carries the rows and their gradients to the leaf, and never makes an array as
large as the table. The transforms of `dualgrad.func` give the same gradient, but dense.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from dualgrad.autograd import reverse
from dualgrad.autograd.buffer import Buffer
from dualgrad.autograd.engine import ArrayBackward, Backward
from dualgrad.autograd.rule import Edges, Operation
from dualgrad.autograd.saved import load_tensor
from dualgrad.core.modes import current_mode
from dualgrad.core.node import Leaf
from dualgrad.core.primitive import PRIMITIVES, Family, Params, Primitive
from dualgrad.core.tensor import Tensor, physical, wrap
from dualgrad.core.types import Array, Shape
from dualgrad.ops.indexing.gather import take_along
from dualgrad.ops.registry import primitive
from dualgrad.sparse.tensor import Sparse, coo, entries, picked

Parts = list[tuple[Array, Array]]


class _Rows(Buffer):
    """A gradient as parts that add up, each of some rows and their values."""

    __slots__ = ("rows",)

    def __init__(self, shape: Shape, parts: Parts) -> None:
        self.shape, self.dtype, self.rows = shape, parts[0][1].dtype, parts

    def __add__(self, other: Buffer | Array) -> Buffer:
        if isinstance(other, _Rows):
            self.rows += other.rows
            return self
        total = other.dense() if isinstance(other, Buffer) else np.array(other, order="C")
        for rows, values in self.rows:
            np.add.at(total, rows, values)
        return Buffer(self.shape, total)

    __radd__ = __add__


class _OnTensors(Backward):
    def vjp(self, node: Operation, needs: Edges, grad: Any) -> Sequence[Any]:
        if node.rule is _LOOKUP.rule and isinstance(leaf := needs[0], Leaf) and node.saved:
            rows, padding = load_tensor(node.saved[2]), node.saved[3]
            if physical(grad) is grad and physical(rows) is rows:  # Else vmap needs it dense.
                used = np.flatnonzero(rows._data != padding)
                return coo(rows._data[None, used], picked(grad, used), leaf.shape), None
        return super().vjp(node, needs, grad)

    def leave(self, grad: Any, last: bool = False) -> Tensor:
        return grad.clone() if isinstance(grad, Sparse) else super().leave(grad, last)


class _OnArrays(ArrayBackward):
    def enter(self, grad: Tensor) -> Any:
        if not isinstance(grad, Sparse):
            return super().enter(grad)
        places, values = entries(grad)
        if len(places) != 1:
            return super().enter(grad.to_dense())
        return _Rows(grad.shape, [(places[0], values._data)])

    def leave(self, grad: Any, last: bool = False) -> Tensor:
        if type(grad) is not _Rows:
            return super().leave(grad, last)
        rows, values = map(np.concatenate, zip(*grad.rows, strict=True))
        return coo(rows[None], wrap(values), grad.shape)


class _Lookup(Family):
    def batch(
        self, primitive: Primitive, operands: list[Tensor], batched: list[bool], params: Params
    ) -> Any:
        weight, rows = operands
        if not batched[0]:
            flat = primitive.bind([weight, rows.flatten()], params)
            return flat.reshape(*rows.shape, weight.shape[1])
        return take_along(weight, rows.expand(len(weight), -1).unsqueeze(2), 1)


@primitive(_Lookup())
def _looked_up_rows(weight: Array, rows: Array, padding: int | None) -> Array:
    return weight[rows]


def _rows_vjp(needs: Any, grad: Array, saved: tuple[Any, ...], load: Any) -> Sequence[Any]:
    _, _, rows, padding, *_ = saved
    rows, node = load(rows), needs[0]
    used = slice(None) if padding is None else rows != padding
    gradient = _Rows(node.shape, [(rows[used], grad[used])])
    # Only a leaf can take it as it is; any other node's formula needs an array.
    return gradient if isinstance(node, Leaf) else gradient + np.zeros(node.shape, node.dtype), None


_LOOKUP = PRIMITIVES["looked_up_rows"]
_LOOKUP.rule.vjp_arrays = _rows_vjp


def looked_up_rows(weight: Tensor, rows: Tensor, padding: int | None) -> Tensor:
    """`weight[rows]`, whose gradient is sparse, and does not list the row `padding`."""
    current_mode().ground.untraceable("an embedding with sparse=True")
    reverse.engines = _OnTensors, _OnArrays  # Until now, no pass had to look out for these.
    return _looked_up_rows(weight, rows, padding)
