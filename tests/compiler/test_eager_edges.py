"""Pointwise operators at special values: native code against the same operators in NumPy.

Most samples have too few elements to reach native code, so here every operand is long enough.
"""

import functools
import math

import numpy as np
import pytest

import dualgrad as dg
from dualgrad.core import tree
from tests.helpers import as_array, in_numpy
from tests.samples import nn_pointwise, pointwise, special

#: Each function of one or two tensors alone, with their number.
OPERATORS = sorted(
    {
        (op.name, len(sample.args))
        for op in (*pointwise.OPS, *special.OPS, *nn_pointwise.OPS)
        for sample in op.samples(op.dtypes[0])
        if len(sample.tensors()) == len(sample.args) < 3 and not (sample.kwargs or op.through)
    }
)
#: The first four are not pointwise. The others take a degree or an exponent, which is no variable.
OTHERS = ("cosine_similarity", "glu", "prelu", "is_conj", "polynomial", "zeta")
OPERATORS = [pair for pair in OPERATORS if not any(word in pair[0] for word in OTHERS)]


def edges(dtype):
    if dtype.kind == "i":
        limits = np.iinfo(dtype)
        sizes = [0, 1, 2, 3, 7, 31, 32, 63, 64, limits.max]
        return np.array([*sizes, *(-x for x in sizes), limits.min], dtype)
    limits = np.finfo(dtype)
    sizes = [0.0, limits.smallest_subnormal, limits.tiny, 1e-10, 0.3, 0.5, 1, 2.5, 3, 6, 20, 88.5]
    sizes += [720, 1e10, limits.max, math.inf]
    return np.array([*sizes, *(-x for x in sizes), math.nan], dtype)


def outcome(function, arrays):
    """The values, and the first two derivatives in reverse mode and the first in forward mode."""
    args = [dg.tensor(x, requires_grad=x.dtype.kind == "f") for x in arrays]
    try:
        values = [y for y in tree.leaves(function(*args)) if isinstance(y, dg.Tensor)]
    except (RuntimeError, TypeError) as error:  # It does not take this dtype, or these values.
        return type(error), [], []
    if not values or not values[0].requires_grad:
        return None, values, []
    total, options = values[0].real.sum(), {"materialize_grads": True, "retain_graph": True}
    slopes = [*dg.autograd.grad(total, args, **options)]
    again = dg.autograd.grad(total, args, create_graph=True, **options)
    curvatures = dg.autograd.grad(sum(x.sum() for x in (*again, *args)), args, **options)
    points = tuple(x.detach() for x in args)
    _, tangents = dg.func.jvp(function, points, tuple(map(dg.ones_like, points)))
    return None, values, [*slopes, *again, *curvatures, *tree.leaves(tangents)]


def assert_agree(got, want, is_value):
    got, want = as_array(got), as_array(want)
    if want.dtype.kind not in "fc":
        np.testing.assert_array_equal(got, want, strict=True)
        return
    # A derivative's formula may cancel, and so be accurate only absolutely.
    limits = np.finfo(want.dtype)
    floor = limits.tiny if is_value else 8 * limits.eps
    np.testing.assert_allclose(got, want, 200 * limits.eps, floor, strict=True)
    if is_value and want.dtype.kind == "f":
        zeros = (got == 0) & (want == 0)
        np.testing.assert_array_equal(np.signbit(got[zeros]), np.signbit(want[zeros]))


@pytest.mark.parametrize(("name", "count"), OPERATORS)
def test_native_code_agrees_with_numpy(name, count):
    function, compared = functools.reduce(getattr, name.split("."), dg), 0
    for dtype in map(np.dtype, ["float32", "float64", "int32", "int64"]):
        arrays = [grid.ravel() for grid in np.meshgrid(*[edges(dtype)] * count)]
        error, *got = outcome(function, arrays)
        with in_numpy():
            plain_error, *want = outcome(function, arrays)
        assert error is plain_error
        for ours, theirs, is_value in zip(got, want, (True, False), strict=True):
            for pair in zip(ours, theirs, strict=True):
                assert_agree(*pair, is_value)
                compared += 1
    assert compared
