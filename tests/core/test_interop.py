"""Sharing memory with NumPy and through DLPack."""

import numpy as np
import pytest

import dualgrad as dg
from dualgrad.autograd import forward_ad
from tests.helpers import assert_close, doubles, leaf


@pytest.mark.parametrize("enter", [dg.from_numpy, dg.as_tensor, dg.from_dlpack])
@pytest.mark.parametrize("leave", [dg.Tensor.numpy, np.asarray, np.from_dlpack])
def test_nothing_is_copied(enter, leave):
    array = np.arange(6.0).reshape(2, 3)
    x = enter(array[::-1, ::-2])
    x[0, 0] = -1
    assert array[1, 2] == -1
    assert np.shares_memory(leave(x), array)
    assert leave(x).tolist() == [[-1, 3], [2, 0]]


def test_read_only_memory_stays_so():
    array = np.ones(2)
    array.flags.writeable = False
    with pytest.raises(RuntimeError, match="read-only"):
        dg.from_numpy(array).add_(1)


def test_array_times_tensor_keeps_the_history():
    x, array = leaf([1, 2]), np.array([3.0, 4.0])
    y = array * x
    array[:] = 0
    y.sum().backward()
    assert_close(x.grad, [3, 4])


@pytest.mark.parametrize("leave", [dg.Tensor.numpy, np.asarray, np.array])
def test_a_derivative_is_not_lost_to_numpy(leave):
    x = doubles([1, 2])
    with pytest.raises(RuntimeError, match="detach"):
        leave(leaf([1, 2]))
    with pytest.raises(RuntimeError, match="detach"):
        dg.func.grad(leave)(x)
    with forward_ad.dual_level(), dg.no_grad(), pytest.raises(RuntimeError, match="detach"):
        leave(forward_ad.make_dual(x, x))


def test_numpy_is_allowed_where_nothing_is_recorded():
    x = leaf([1, 2])
    with dg.no_grad():
        assert x.numpy().tolist() == [1, 2]
    assert x.numpy(force=True).tolist() == [1, 2]
