"""Pointwise operators beside PyTorch at zeros, poles, infinities and NaN, and in every dtype."""

import functools
import itertools
import math

import numpy as np
import pytest
import torch

import dualgrad as dg
from tests.helpers import as_array
from tests.samples import pointwise, special

INF, NAN = math.inf, math.nan
EDGES = [0.0, -0.0, 0.5, -0.5, 1.0, -1.0, 2.5, -2.0, INF, -INF, NAN]
DTYPES = ["bool", "uint8", "int32", "int64", "float16", "float32", "float64", "complex64"]
#: At an infinite argument these give their limit, and PyTorch NaN. See tests/ops/test_special.py.
LIMITS = ("i0", "sinc", "special.i1", "special.airy_ai", "special.bessel", "special.zeta")


def _taking(count):
    """The operators whose samples include a call with just this many tensors."""
    names = {
        op.name
        for op in (*pointwise.OPS, *special.OPS)
        for sample in op.samples(op.dtypes[0])
        if len(sample.tensors()) == len(sample.args) == count and not sample.kwargs
    }
    return sorted(names - {"is_conj"})


def edges(name):
    has_limits = name.startswith(LIMITS) or "polynomial" in name
    return [x for x in EDGES if not (has_limits and math.isinf(x))]


def attempt(library, name, *arrays):
    """The results as arrays, or None if the library refuses the operands."""
    function = functools.reduce(getattr, name.split("."), library)
    try:
        result = function(*(library.from_numpy(array.copy()) for array in arrays))
    except (RuntimeError, TypeError):
        return None
    return [as_array(y) for y in (result if isinstance(result, tuple) else (result,))]


def differences(name, *arrays):
    got, want = attempt(dg, name, *arrays), attempt(torch, name, *arrays)
    if want is None:
        return []
    assert got is not None
    found = []
    for a, b in zip(got, want, strict=True):
        assert a.dtype == b.dtype
        limit = 1e-2 if a.dtype == np.float16 else 1e-5
        same = np.isclose(a, b, rtol=limit, atol=limit / 10, equal_nan=True)
        found += [
            (*(x[i].item() for x in arrays), a[i].item(), b[i].item())
            for i in np.flatnonzero(~same)
        ]
    return found


@pytest.mark.parametrize("name", _taking(1))
def test_unary_edges(name):
    assert differences(name, np.array(edges(name))) == []


@pytest.mark.parametrize("name", _taking(2))
def test_binary_edges(name):
    pairs = list(itertools.product(edges(name), repeat=2))
    if name.startswith("igamma") or "polynomial" in name:  # PyTorch turns some NaNs into numbers.
        pairs = [pair for pair in pairs if not any(map(math.isnan, pair))]
    assert differences(name, *np.array(pairs).T) == []


@pytest.mark.parametrize("name", _taking(1))
def test_unary_dtypes(name):
    for dtype in DTYPES:
        assert differences(name, np.array([1, 2, 3], dtype)) == [], dtype


@pytest.mark.parametrize("name", _taking(2))
def test_binary_dtypes(name):
    for first, second in itertools.product(DTYPES, DTYPES):
        if (name, first) == ("complex", "float16"):  # There is no complex type of that precision.
            continue
        arrays = np.array([1, 2, 3], first), np.array([2, 2, 1], second)
        assert differences(name, *arrays) == [], (first, second)
