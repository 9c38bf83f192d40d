"""The package's own namespace, and its small modules."""

import builtins
import pickle

import numpy as np
import pytest

import dualgrad as dg
from dualgrad.quasirandom import SobolEngine
from dualgrad.testing import assert_close


def test_a_star_import_brings_operators_and_leaves_builtins_alone():
    names = {}
    exec("from dualgrad import *", names)
    assert {"Tensor", "zeros", "float32", "pi", "nn", "no_grad", "LongTensor"} <= names.keys()
    assert not names.keys() & vars(builtins).keys()


def test_modules_load_at_first_use():
    assert not dg.cuda.is_available() and dg.cuda.device_count() == 0
    assert not (dg.backends.mps.is_available() or dg.backends.cudnn.is_available())
    with pytest.raises(AttributeError, match="no attribute 'absent'"):
        _ = dg.absent


def test_scrambled_sobol_points_fill_every_cell():
    points = SobolEngine(2, scramble=True, seed=1).draw_base2(8, dtype=dg.float64)
    cells = (points * 16).long()
    assert sorted((cells[:, 0] * 16 + cells[:, 1]).tolist()) == list(range(256))
    assert points.tolist() != SobolEngine(2, True, 2).draw(256, dtype=dg.float64).tolist()


def test_sobol_skips_restarts_and_pickles():
    engine = SobolEngine(3, scramble=True)
    points = engine.draw(7).tolist()
    assert engine.reset().fast_forward(0).fast_forward(2).draw(3).tolist() == points[2:5]
    assert pickle.loads(pickle.dumps(engine)).draw(2, out=dg.empty(0)).tolist() == points[5:]
    dg.manual_seed(0)
    assert SobolEngine(3, scramble=True).draw(7).tolist() == points
    assert SobolEngine(1).draw(2**13, dtype=dg.float16).max() < 1


@pytest.mark.parametrize(
    "call",
    [
        lambda: SobolEngine(0),
        lambda: SobolEngine(1).fast_forward(1).draw_base2(1),
        lambda: SobolEngine(1).fast_forward(2**30 + 1),
    ],
)
def test_sobol_errors(call):
    with pytest.raises(ValueError, match=r"SobolEngine|draw_base2|fast_forward"):
        call()


def test_assert_close_accepts():
    x = dg.tensor([1, dg.inf], requires_grad=True)
    assert_close({"a": [x + 1e-6, 1, None]}, {"a": (x, 1.0, None)})
    assert_close(x, x.double(), check_dtype=False)
    assert_close(x * dg.nan, x * dg.nan, equal_nan=True)
    assert_close(np.array([101]), np.array([100]), rtol=0.01, atol=0)


@pytest.mark.parametrize(
    ("actual", "expected", "error", "message"),
    [
        ([dg.tensor([0.0, 1])], [dg.zeros(2)], AssertionError, r"1 of 2 .* at \[0\] .* \(1,\)"),
        (dg.ones(1).double() + 1e-6, dg.ones(1).double(), AssertionError, "rtol=1e-07"),
        (dg.tensor(2**60), dg.tensor(2**60 + 1), AssertionError, "1 of 1"),
        (dg.tensor(dg.nan), dg.tensor(dg.nan), AssertionError, "is nan"),
        (dg.tensor(1e30), dg.tensor(dg.inf), AssertionError, "expected inf"),
        (dg.ones(1), dg.ones(2), AssertionError, r"shape is \(1,\)"),
        (dg.ones(1), dg.ones(1).double(), AssertionError, "dtype is"),
        ({"a": 1}, {"b": 1}, AssertionError, "keys"),
        ([1], [1, 1], AssertionError, "length"),
        (dg.ones(1), 1, TypeError, "cannot compare Tensor with int"),
    ],
)
def test_assert_close_refuses(actual, expected, error, message):
    with pytest.raises(error, match=message):
        assert_close(actual, expected)


def test_assert_close_options():
    x = dg.ones(2, 2)
    with pytest.raises(AssertionError, match=r"^layer 1: assert_close: stride"):
        assert_close(x, x.T, check_stride=True, msg=lambda text: f"layer 1: {text}")
    with pytest.raises(ValueError, match="both rtol and atol"):
        assert_close(x, x, rtol=1)
