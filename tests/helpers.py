"""Assertions that many tests share."""

import numpy as np

import dualgrad as dg
from dualgrad.core import tree
from dualgrad.core.modes import Ground

TOLERANCES = {"float16": 2e-3, "float32": 2e-5, "complex64": 2e-5}


def as_array(value):
    if hasattr(value, "detach"):
        return np.array(value.detach().tolist(), str(value.dtype).split(".")[1]).reshape(
            value.shape
        )
    return np.asarray(value)


def assert_close(got, want, tolerance=1e-10):
    """The same shapes and values, leaf by leaf. Two tensors must also agree in dtype."""
    if isinstance(got, dg.Tensor) and isinstance(want, list | tuple):
        want = np.array(want)
    for a, b in zip(tree.leaves(got), tree.leaves(want), strict=True):
        x, y = as_array(a), as_array(b)
        assert x.shape == y.shape
        if hasattr(a, "detach") and hasattr(b, "detach"):
            assert x.dtype == y.dtype
        limit = max(tolerance, TOLERANCES.get(x.dtype.name, 0))
        np.testing.assert_allclose(x, y, rtol=limit, atol=limit)


class in_numpy(Ground):
    """A `with` block in which no pointwise or composite operator runs as native code."""


def leaf(values):
    """A float64 tensor that requires grad."""
    return dg.tensor(values, dtype=dg.float64, requires_grad=True)


def doubles(values):
    """A float64 tensor."""
    return dg.tensor(values, dtype=dg.float64)
