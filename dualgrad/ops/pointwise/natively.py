"""Eager fusion for pointwise work that nothing differentiates. See Note [Eager fusion]."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from dualgrad.core.aliasing import refresh
from dualgrad.core.modes import current_mode
from dualgrad.core.rows import Fused, Split
from dualgrad.core.tensor import Tensor, wrap
from dualgrad.core.types import Array
from dualgrad.ops.promotion import constant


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


def one_pass(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Fuse a pointwise composite in the calls that no tape records.

    `@fused` would save operands that its gradient does not need, and so forbid writing to them.
    Native code gets a number as a 0-d tensor, in the dtype of the first operand if that is a float.
    """
    fused = Fused(function.__name__, lambda tensors, _: [function(*tensors)], Split())

    @functools.wraps(function)
    def call(*operands: Any) -> Tensor:
        mode = current_mode()
        arrays: list[Array] = []
        for x in operands if mode.eager else ():
            if isinstance(x, Tensor):
                if (x if x._view is None else refresh(x))._tags or (x._node and mode.grad):
                    break
            elif type(x) in (float, int) and arrays and arrays[0].dtype.kind == "f":
                x = constant(x, arrays[0].dtype)
            else:
                break
            arrays.append(x._data)
        result = fused.run(*arrays) if len(arrays) == len(operands) else None
        return function(*operands) if result is None else wrap(result)

    return call
