"""Arrays beside tensors, and what `__array_ufunc__` and `__array_function__` leave to NumPy."""

import collections

import numpy as np
import pytest
import scipy.special

import dualgrad as dg
import dualgrad.numpy_api
from tests.helpers import assert_close, doubles, leaf

UNMAPPED = [
    np.unwrap,
    np.spacing,
    scipy.special.dawsn,
    lambda x: np.sum(x, where=np.array([True, False])),
    lambda x: np.reshape(x, (2, 1), order="F"),
    lambda x: np.subtract.reduce(x),
    lambda x: np.pad(x, 1, "mean"),
    lambda x: np.block([[x], [x]]),
]


@pytest.mark.parametrize("function", UNMAPPED)
def test_other_calls_work_until_a_derivative_would_be_lost(function):
    x = doubles([1, 2])
    assert_close(function(x), function(np.array([1.0, 2])))
    with pytest.raises(RuntimeError, match="cannot differentiate .* detach"):
        function(leaf([1, 2]))
    with pytest.raises(RuntimeError, match="cannot differentiate"):
        dg.func.jvp(function, (x,), (x,))


def test_a_dtype_that_the_operator_lacks_is_left_to_numpy():
    assert np.abs(dg.tensor([True, False])).tolist() == [True, False]


def test_tensors_in_other_sequences():
    rows = collections.deque([doubles([1]), doubles([2])])
    assert np.concatenate(rows, casting="no").tolist() == [1, 2]
    x = leaf([1, 2])
    np.multiply(x, [x[1], 3]).sum().backward()
    assert_close(x.grad, [2, 4])


def test_symbols_with_an_array_on_the_left():
    x, array = leaf([1, 2]), np.array([[1.0, 2], [3, 4]])
    (array @ x + array[0] * x - array[0] / x + array[0] ** x).sum().backward()
    assert_close(x.grad, [6, 8.5 + 4 * np.log(2)])
    assert (array[0] < x + 1).tolist() == (array[0] == x).tolist() == [True, True]


def test_numpy_scalars_do_not_widen_a_tensor():
    x = dg.ones(2, requires_grad=True)
    for y in (np.float64(2) * x, np.sqrt(4) + x, np.int64(2) / x, x * np.float64(2)):
        assert y.dtype is dg.float32 and y.requires_grad


def test_an_integer_beyond_the_dtype_does_not_wrap():
    x = dg.tensor([100], dtype=dg.uint8)
    assert np.less(x, 300).tolist() == [True]
    with pytest.raises(OverflowError):
        np.add(x, 300)


def test_writing_into_an_array():
    array = original = np.zeros(2)
    array += doubles([1, 2])
    assert array is original and array.tolist() == [1, 2]
    with pytest.raises(RuntimeError, match="a = a \\+ t"):
        array += leaf([1, 2])
    assert array.tolist() == [1, 2]


def test_writing_into_a_tensor():
    x, out = leaf([1, 2]), doubles([0, 0])
    assert np.square(x, out=out) is out
    out.sum().backward()
    assert_close(x.grad, [2, 4])
    with pytest.raises(TypeError, match="cannot hold"):
        np.sin(x, out=dg.tensor([0, 0]))


def test_another_library_gets_its_turn():
    class Other:
        def __array_ufunc__(self, *args, **kwargs):
            return "ufunc"

        def __array_function__(self, *args):
            return "function"

    assert np.add(dg.ones(1), Other()) == "ufunc"
    assert np.stack([dg.ones(1), Other()]) == "function"


def test_a_compiled_gradient_follows_the_arrays_that_it_reads():
    data = np.array([1.0, 2])
    slope = dg.compile(dg.func.grad(lambda x: np.sum(np.sin(data * x))), fullgraph=True)
    for _ in range(3):
        assert_close(slope(doubles([3, 4])), data * np.cos(data * [3, 4]))
        data += 1


def test_plotting_and_metrics_take_tensors():
    from matplotlib.figure import Figure
    from sklearn.metrics import accuracy_score, mean_squared_error

    x, figure = dg.linspace(0, 1, 4), Figure()
    axes = figure.subplots()
    assert axes.plot(x, x * 2)[0].get_xydata()[-1].tolist() == [1, 2]
    assert axes.hist(x, 2)[0].tolist() == [2, 2]
    for draw in (axes.scatter, axes.bar, axes.fill_between, axes.errorbar):
        draw(x, x)
    for draw in (axes.imshow, axes.contourf, axes.pcolormesh, axes.plot, axes.boxplot):
        draw(x.outer(x))
    figure.draw_without_rendering()
    assert accuracy_score(x > 0, x > 0.5) == 0.75 and mean_squared_error(x, x + 1) == pytest.approx(
        1
    )


@pytest.mark.parametrize(
    "view",
    [
        np.flip,
        np.flipud,
        np.fliplr,
        *(lambda a, k=k: np.rot90(a, k, (-1, 0)) for k in range(-1, 3)),
    ],
)
def test_a_write_to_one_of_numpys_views_reaches_the_tensor(view):
    array = np.arange(24.0).reshape(2, 3, 4)
    tensor = dg.tensor(array)
    assert view(tensor).tolist() == view(array).tolist()
    view(tensor)[0, 1] = view(array)[0, 1] = -1
    assert tensor.tolist() == array.tolist()
