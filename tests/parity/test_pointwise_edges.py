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


def _taking(count):
    """The operators whose samples include a call with just this many tensors."""
    names = {
        op.name
        for op in (*pointwise.OPS, *special.OPS)
        for sample in op.samples(op.dtypes[0])
        if len(sample.tensors()) == len(sample.args) == count and not sample.kwargs
    }
    return sorted(names - {"is_conj"})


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
    assert differences(name, np.array(EDGES)) == []


@pytest.mark.parametrize("name", _taking(2))
def test_binary_edges(name):
    assert differences(name, *np.array(list(itertools.product(EDGES, EDGES))).T) == []


@pytest.mark.parametrize("name", _taking(1))
def test_unary_dtypes(name):
    for dtype in DTYPES:
        assert differences(name, np.array([1, 2, 3], dtype)) == [], dtype


@pytest.mark.parametrize("name", _taking(2))
def test_binary_dtypes(name):
    for first, second in itertools.product(DTYPES, DTYPES):
        arrays = np.array([1, 2, 3], first), np.array([2, 2, 1], second)
        assert differences(name, *arrays) == [], (first, second)
