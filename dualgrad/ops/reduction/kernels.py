"""Reductions of arrays, arranged so that NumPy's inner loops are long."""

from __future__ import annotations

from typing import Any

import numpy as np

from dualgrad.core.types import Array


def reduce_array(ufunc: Any, input: Array, dims: tuple[int, ...], keepdim: bool) -> Array:
    """Reduce by a ufunc, in the input's dtype. Half precision accumulates in single."""
    if input.dtype == np.float16:
        return reduce_array(ufunc, input.astype(np.float32), dims, keepdim).astype(np.float16)
    return ufunc.reduce(input, dims, input.dtype, None, keepdim)


def accumulate_array(ufunc: Any, input: Array, dim: int) -> Array:
    """Every partial result of a reduction along one dimension."""
    if input.dtype == np.float16:
        return accumulate_array(ufunc, input.astype(np.float32), dim).astype(np.float16)
    return ufunc.accumulate(input, dim, input.dtype)
