"""Lets a kernel use eager fusion for a pointwise stretch of its work."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable

import numpy as np

from dualgrad.core.rows import fused
from dualgrad.core.tensor import Tensor, wrap
from dualgrad.core.types import Array


def natively(function: Callable[..., Tensor]) -> Callable[..., Array]:
    """Make a pointwise function of tensors one of arrays. Each keyword's value is compiled for.

    It is never differentiated, so a branch that `where` discards may hold anything.
    """

    @fused()
    def on_tensors(options: tuple[tuple[str, Hashable], ...], *tensors: Tensor) -> Tensor:
        return function(*tensors, **dict(options))

    @functools.wraps(function)
    def on_arrays(*arrays: Array, **options: Hashable) -> Array:
        return on_tensors(tuple(options.items()), *map(wrap, map(np.asarray, arrays)))._data

    return on_arrays
