"""Lets a kernel use eager fusion for a pointwise stretch of its work."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable

import numpy as np

from dualgrad.core.rows import Fused, Split
from dualgrad.core.tensor import Tensor, wrap
from dualgrad.core.types import Array


def natively(function: Callable[..., Tensor]) -> Callable[..., Array]:
    """Make a pointwise function of tensors one of arrays. Each keyword's value is compiled for.

    It is never differentiated, so a branch that `where` discards may hold anything.
    """

    @functools.lru_cache(64)
    def fused(**options: Hashable) -> Fused:
        return Fused(function.__name__, lambda tensors, _: [function(*tensors, **options)], Split())

    @functools.wraps(function)
    def on_arrays(*arrays: Array, **options: Hashable) -> Array:
        result: Array | None = fused(**options).run(*arrays)
        if result is None:
            return function(*map(wrap, map(np.asarray, arrays)), **options)._data
        return result

    return on_arrays
