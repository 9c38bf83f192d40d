"""The two products that involve a sparse matrix. Each is the other's derivative.

Their entries are here, and not in `derivatives.yaml`, because they load with this package.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from dualgrad.core.dispatch import entry_point
from dualgrad.core.primitive import PRIMITIVES, Family, Params, Primitive
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Array
from dualgrad.ops.creation.factories import iota
from dualgrad.ops.families import all_batched

_ENTRIES = {
    "sparse_product": """
  multilinear: table, scale
  table: sparse_product(grad, scale.conj(), bags, rows, table.shape[0])
  scale: sampled_product(grad, table.conj(), bags, rows)""",
    "sampled_product": """
  multilinear: left, right
  left: sparse_product(right.conj(), grad, columns, rows, left.shape[0])
  right: sparse_product(left.conj(), grad, rows, columns, right.shape[0])""",
    "looked_up_rows": """
  linear: weight
  weight: add_along(full(weight.shape, 0, weight.dtype), rows[:, None], grad, 0)""",
}
#: How many elements of each factor `sampled_product` gathers at once, so that they stay in cache.
_CHUNK = 1 << 15
_scope: dict[str, Any] = {}


def declare(name: str, kernel: Callable[..., Any], family: Family) -> Primitive:
    """Make a primitive with one of the entries above."""
    made = Primitive.from_kernel(kernel, family)
    made.name, made.own_table = name, (f"{name}:{_ENTRIES[name]}", _scope)
    _scope[name] = entry_point(made)
    return made


class _Sampling(Family):
    def batch(
        self, primitive: Primitive, operands: list[Tensor], batched: list[bool], params: Params
    ) -> Any:
        """One problem, with the entries of all the batch, and the rows too where they differ."""
        factors, indices = operands[:2], all_batched(operands, batched)[2:]
        shape = indices[0].shape
        for side in (0, 1):
            if batched[side]:
                indices[side] = indices[side] + iota(shape[0]).unsqueeze(1) * factors[side].shape[1]
                factors[side] = factors[side].flatten(0, 1)
        return primitive.bind([*factors, *(x.flatten() for x in indices)], params).reshape(shape)


def _sampled(left: Array, right: Array, rows: Array, columns: Array) -> Array:
    """`left[rows[i]] @ right[columns[i]]` for each `i`."""
    left, right = np.ascontiguousarray(left), np.ascontiguousarray(right)
    result, step = np.empty(len(rows), left.dtype), _CHUNK // (left.shape[1] or 1) + 1
    for start in range(0, len(rows), step):
        part = slice(start, start + step)
        pair = left.take(rows[part], 0), right.take(columns[part], 0)
        np.einsum("ij,ij->i", *pair, out=result[part])
    return result


# A bag of rows is a row of a sparse matrix, so `embedding_bag` has the kernel already.
_BAGS = PRIMITIVES["bag_sum"]
#: `(table, scale, rows, bags, count)`: `scale[i] * table[rows[i]]` added to each row `bags[i]`.
sparse_product: Callable[..., Tensor] = declare("sparse_product", _BAGS.kernel, _BAGS.family).call
sampled_product: Callable[..., Tensor] = declare("sampled_product", _sampled, _Sampling()).call
