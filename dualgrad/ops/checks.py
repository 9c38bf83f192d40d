"""Checks on values that hold under every transform and in compiled code."""

from __future__ import annotations

import numpy as np

from dualgrad.core.types import Array
from dualgrad.ops.families import Pointwise
from dualgrad.ops.registry import primitive


class _Checking(Pointwise):
    has_effect = True


@primitive(_Checking("b"), differentiable=False)
def require(condition: Array, error: type[Exception], message: str) -> Array:
    """Raise unless the condition holds everywhere."""
    if np.count_nonzero(condition) < condition.size:
        raise error(message)
    return condition.copy()
