"""A tensor's attributes, Python's protocols, and copies."""

import copy
import operator
import pickle

import numpy as np
import pytest

import dualgrad as dg
from tests.helpers import assert_close, doubles, leaf


@pytest.mark.parametrize(
    ("data", "dtype"),
    [
        (1.5, dg.float32),
        ([1, 2.5], dg.float32),
        ([], dg.float32),
        ([[1], [2]], dg.int64),
        (True, dg.bool),
        (1j, dg.complex64),
        (np.ones(2), dg.float64),
        (np.float16(1), dg.float16),
        (np.ones(2, ">i4"), dg.int32),
    ],
)
def test_dtype_is_inferred(data, dtype):
    x = dg.tensor(data)
    assert x.dtype is dtype
    assert x.shape == np.shape(data)
    assert x.tolist() == np.asarray(data).tolist()


def test_default_dtype_can_change():
    dg.set_default_dtype(dg.float64)
    try:
        assert dg.tensor(1.0).dtype is (dg.tensor(1) / 2).dtype is dg.zeros(1).dtype is dg.float64
        assert dg.tensor(1j).dtype is dg.complex128
    finally:
        dg.set_default_dtype(dg.float32)


def test_tensor_copies_its_data():
    array = np.ones(2)
    x = dg.tensor(array)
    array[0] = 5
    dg.tensor(x).add_(1)
    assert x.tolist() == [1, 1]


def test_constructor_takes_sizes_or_data():
    assert dg.Tensor(2, 3).shape == (2, 3)
    assert_close(dg.Tensor([2, 3]), dg.tensor([2.0, 3.0]))


def test_shape_and_layout():
    x = dg.zeros(2, 3, 4, dtype=dg.float64)
    assert (x.size(), x.size(-1), x.dim(), x.ndim, x.numel(), len(x)) == ((2, 3, 4), 4, 3, 3, 24, 2)
    assert (x.stride(), x.stride(1), x.element_size()) == ((12, 4, 1), 4, 8)
    view = x[1, :, 1::2].t()
    assert (view.stride(), view.storage_offset()) == ((2, 4), 13)
    assert view.data_ptr() == x.data_ptr() + 13 * 8
    assert x.is_contiguous() and x[:1, :1].is_contiguous() and x[:, :0].is_contiguous()
    assert not view.is_contiguous()
    assert x.contiguous() is x
    assert view.contiguous().stride() == (3, 1)


def test_one_element_converts_to_a_number():
    x = dg.tensor([[2.5]])
    assert (x.item(), float(x), int(x), complex(x), bool(x)) == (2.5, 2.5, 2, 2.5, True)
    assert [10, 20][dg.tensor(1)] == 20
    assert f"{dg.tensor(2.5):.2f}" == "2.50"


def test_iteration_gives_views_with_history():
    x = leaf([[1, 2], [3, 4]])
    first, second = x
    (first * second).sum().backward()
    assert_close(x.grad, [[3, 4], [1, 2]])


def test_hash_is_identity():
    x = dg.ones(2)
    assert len({x, x, x.clone()}) == 2


ARITHMETIC = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow"]
BITWISE = ["and", "or", "xor", "lshift", "rshift"]
COMPARISONS = ["eq", "ne", "lt", "le", "gt", "ge"]


@pytest.mark.parametrize("name", [*ARITHMETIC, *BITWISE, *COMPARISONS])
def test_binary_symbols_agree_with_numpy(name):
    a, b = np.array([[5, -3, 2]]), np.array([[2], [3]])
    a, b = (np.abs(a), b) if name in BITWISE else (a.astype(float), b.astype(float))
    symbol, x, y = getattr(operator, f"__{name}__"), dg.tensor(a), dg.tensor(b)
    for got in (symbol(x, y), symbol(a, y), symbol(x, b)):
        assert isinstance(got, dg.Tensor)
        assert_close(got, symbol(a, b))
    assert_close(symbol(x, 2), symbol(a, 2))
    assert_close(symbol(2, y), symbol(2, b))
    assert_close(symbol(a[0, 0], y), symbol(a[0, 0], b))
    if name not in COMPARISONS:
        assert getattr(operator, f"__i{name}__")(x, y[0]) is x
        assert_close(x, symbol(a, b[0]))


def test_other_symbols():
    x = doubles([[1, -2], [3, 4]])
    assert_close((-x, +x, abs(x)), (x * -1, x, doubles([[1, 2], [3, 4]])))
    assert_close(np.eye(2) @ x @ x, [[-5, -10], [15, 10]])
    assert (~dg.tensor([True, False])).tolist() == [False, True]
    assert operator.eq(x, None) is False


def test_overflow_is_silent_and_leaves_numpy_alone():
    with np.errstate(all="raise"):
        x = leaf([0.0, -1.0])
        (x.log() + 1 / x + (x + 800).exp()).sum().backward()
        assert np.geterr()["divide"] == "raise"
    assert not np.isfinite(x.grad.numpy()).any()


@pytest.mark.parametrize(
    ("make", "text"),
    [
        (lambda: dg.tensor([1, 2]), "tensor([1, 2])"),
        (lambda: dg.tensor(True), "tensor(True)"),
        (lambda: dg.tensor([1.0], requires_grad=True), "tensor([1.], requires_grad=True)"),
        (lambda: leaf(2.0) * 2, "tensor(4., dtype=dualgrad.float64, grad_fn=<mul>)"),
        (lambda: dg.tensor([[1, 2], [3, 4]]), "tensor([[1, 2],\n        [3, 4]])"),
    ],
)
def test_repr(make, text):
    assert repr(make()) == text


def test_repr_of_a_large_tensor_is_short():
    assert len(repr(dg.zeros(1000, 1000))) < 500


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_copies_are_independent_leaves(duplicate):
    x = leaf([1, 2])
    x.label = "weights"
    first, second, view = duplicate([x, x, x.detach()[::-1]])
    assert first is second
    assert first.label == "weights"
    assert_close(view, doubles([2, 1]))
    first.data.mul_(2)
    (first * first).sum().backward()
    assert_close(first.grad, [4, 8])
    assert x.grad is None
    assert_close(x, [1, 2])


def test_deepcopy_takes_the_gradient_along():
    x = leaf([1, 2])
    x.sum().backward()
    twin = copy.deepcopy(x)
    twin.grad.add_(1)
    assert_close((x.grad, twin.grad), (doubles([1, 1]), doubles([2, 2])))


def test_dtypes_sizes_and_operators_pickle():
    for value in (dg.float32, dg.sin, dg.Size([2, 3]), dg.device("cpu")):
        assert pickle.loads(pickle.dumps(value)) == value


def test_data_shares_memory_and_can_be_replaced():
    x = leaf([1, 2])
    x.data -= 1
    assert_close(x, [0, 1])
    x.data = dg.ones(3)
    (x * x).sum().backward()
    assert_close(x.grad, dg.full((3,), 2.0))
