"""Searches within each lane of a tensor, whose results are constants to every derivative.

A lane is the elements along one dimension. A search takes it to be the last.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Array
from dualgrad.ops.families import ALONG_DIMS
from dualgrad.ops.registry import primitive


def check_ordered(name: str, input: Tensor) -> None:
    """Refuse complex numbers."""
    if input._data.dtype.kind == "c":
        raise RuntimeError(f"{name}: complex numbers have no order; take abs() or real first")


@primitive(ALONG_DIMS, differentiable=False)
def search_lanes(
    input: Array, dim: int, search: Callable[..., Array], arguments: tuple[Any, ...]
) -> Array:
    """`search(lanes, *arguments)` along a dimension, whose size it may change."""
    if dim == input.ndim - 1:
        return np.ascontiguousarray(search(input, *arguments))
    return np.ascontiguousarray(search(input.swapaxes(dim, -1), *arguments).swapaxes(dim, -1))
