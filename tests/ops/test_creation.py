"""Tensors from raw memory, the older constructors, and the limits of factories."""

import array

import numpy as np
import pytest

import dualgrad as dg
from tests.helpers import assert_close, leaf

HUGE = 10**15


@pytest.mark.parametrize(
    "make",
    [
        lambda x: dg.zeros(HUGE),
        lambda x: dg.ones(HUGE, HUGE),
        lambda x: dg.Tensor(HUGE),
        lambda x: dg.arange(HUGE),
        lambda x: dg.arange(0, 1e300, 1e-300),
        lambda x: dg.range(0, 1e300, 1e-300),
        lambda x: dg.linspace(0, 1, HUGE),
        lambda x: dg.eye(10**8),
        lambda x: dg.tril_indices(10**7, 10**7),
        lambda x: dg.hann_window(HUGE),
        lambda x: dg.empty_strided((2,), (HUGE,)),
        lambda x: dg.randn(HUGE),
        lambda x: dg.randint(2, (HUGE,)),
        lambda x: dg.randperm(HUGE),
        lambda x: dg.multinomial(x, HUGE, True),
        lambda x: dg.vander(x, HUGE),
        lambda x: x.repeat(HUGE),
        lambda x: x.repeat_interleave(HUGE),
        lambda x: x.repeat_interleave(dg.tensor(2**62)),
        lambda x: x.expand(HUGE // 100, 100).contiguous(),
        lambda x: x.expand(HUGE // 100, 100).double(),
        lambda x: x.diag(10**8),
        lambda x: x.resize_(HUGE),
        lambda x: dg.cartesian_prod(*[x] * 8),
        lambda x: dg.combinations(x, 50),
        lambda x: dg.fft.fft(x, HUGE),
    ],
)
def test_results_larger_than_memory_are_refused_at_once(make):
    with pytest.raises(dg.OutOfMemoryError, match="this machine has"):
        make(dg.ones(100))


def test_linspace_hits_both_ends_and_does_not_overflow():
    values = dg.linspace(0.1, 0.7, 7, dtype=dg.float64)
    assert (values[0].item(), values[-1].item()) == (0.1, 0.7)
    assert dg.linspace(-1e308, 1e308, 3, dtype=dg.float64).tolist() == [-1e308, 0, 1e308]
    assert dg.linspace(0, 49, 50, dtype=dg.int64).tolist() == list(range(50))


def test_a_narrow_kaiser_window_does_not_overflow():
    assert dg.kaiser_window(3, False, 1000).tolist() == [0, 1, 0]


def test_empty_tensors_take_the_shape_and_dtype_asked_for():
    x = dg.empty(2, 3, dtype=dg.int8)
    for made in (x, dg.empty_like(x), x.new_empty(2, 3)):
        assert dg.is_tensor(made) and (made.shape, made.dtype) == ((2, 3), dg.int8)


@pytest.mark.parametrize("share", [dg.as_tensor, dg.from_numpy, dg.from_dlpack])
def test_arrays_are_shared(share):
    source = np.ones(2)
    share(source).add_(1)
    assert source.tolist() == [2, 2] and not dg.is_tensor(source)


def test_chosen_layouts():
    assert dg.empty_strided((2, 3), (1, 4)).stride() == (1, 4)
    assert dg.empty_permuted((2, 3, 4), (1, 2, 0)).stride() == (1, 8, 2)
    made = dg.LongTensor(1).new_empty_strided((2,), (3,))
    assert (made.dtype, made.stride()) == (dg.int64, (3,))


def test_frombuffer_shares_memory():
    numbers = array.array("h", [1, 2, 3, 4])
    dg.frombuffer(numbers, dtype=dg.int16, count=2, offset=2).neg_()
    assert numbers.tolist() == [1, -2, -3, 4]
    with pytest.raises(RuntimeError, match="read-only"):
        dg.frombuffer(b"ab", dtype=dg.uint8).zero_()


def test_from_file_writes_back_only_if_shared(tmp_path):
    path = tmp_path / "numbers"
    dg.from_file(path, True, 2).fill_(3)
    assert dg.from_file(path, True, 3).tolist() == [3, 3, 0]
    assert dg.from_file(path, size=2).add_(1).tolist() == [4, 4]
    assert dg.from_file(path, True, 1).tolist() == [3]
    with pytest.raises(RuntimeError, match="holds 3 elements"):
        dg.from_file(path, size=4)
    with pytest.raises(RuntimeError, match="cannot map .*absent"):
        dg.from_file(tmp_path / "absent", size=1)
    assert np.fromfile(path, np.float32).tolist() == [3, 3, 0]


def test_asarray_shares_what_it_can():
    source = np.ones(2)
    dg.asarray(source).add_(1)
    dg.asarray(source, copy=True).add_(1)
    dg.asarray(source, dtype=dg.float32).add_(1)
    assert source.tolist() == [2, 2]
    assert dg.asarray(bytearray(b"ab"), dtype=dg.uint8).tolist() == [97, 98]
    assert_close(dg.asarray(np.float64(2)), dg.tensor(2, dtype=dg.float64))
    assert dg.asarray(source.astype(">f8")).tolist() == [2, 2]
    x = leaf([1])
    assert dg.asarray(x) is x
    assert not dg.asarray(x, requires_grad=False).requires_grad and x.requires_grad


def test_numpy_numbers_among_python_ones_keep_their_precision():
    assert dg.tensor([2, np.float64(1)]).dtype is dg.float64


def test_integer_ranges_are_evenly_spaced():
    assert dg.arange(-0.5, 2.2, dtype=dg.int32).tolist() == [0, 1, 2]


def test_older_constructors():
    assert_close(dg.FloatTensor([[1, 2]]), dg.tensor([[1.0, 2.0]]))
    assert_close(dg.LongTensor(2, 1), dg.tensor([[0], [0]]))
    assert_close(dg.BoolTensor(np.array([0, 2])), dg.tensor([False, True]))
    assert dg.DoubleTensor().shape == (0,) and dg.ByteTensor(dg.Size([2, 3])).shape == (2, 3)
    x = dg.IntTensor([1])
    assert isinstance(x, dg.IntTensor) and not isinstance(x, dg.LongTensor)
    for made in (x.new([0, 0]), x.new(2), x.new_tensor([0.0, 0.0])):
        assert_close(made, dg.zeros(2, dtype=dg.int32))


def test_type_names_and_converts():
    x = dg.tensor([1])
    assert x.type() == "dualgrad.LongTensor" and x.type(x.type()) is x
    for spelling in (dg.float64, dg.DoubleTensor, "torch.DoubleTensor"):
        assert x.type(spelling).dtype is dg.float64


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: dg.arange(0, 1, 0), RuntimeError, "never lead"),
        (lambda: dg.arange(0, 1, dg.nan), RuntimeError, "never lead"),
        (lambda: dg.range(1, 0), RuntimeError, "never lead"),
        (lambda: dg.linspace(0, 1, -1), RuntimeError, "cannot be negative"),
        (lambda: dg.linspace(0, 1j, 2, dtype=dg.float32), RuntimeError, "complex ends"),
        (lambda: dg.linspace(dg.ones(2), 1, 2), RuntimeError, "0-d"),
        (lambda: dg.full((1,), 300, dtype=dg.uint8), RuntimeError, "full: 300 does not fit"),
        (lambda: dg.full((1,), dg.nan, dtype=dg.int64), RuntimeError, "nan does not fit"),
        (lambda: dg.tensor([0, 128], dtype=dg.int8), RuntimeError, "tensor: 128 does not fit"),
        (lambda: dg.hann_window(3, dtype=dg.int64), RuntimeError, "floating-point"),
        (lambda: dg.vander(dg.ones(2, 2)), RuntimeError, "expected a vector"),
        (lambda: dg.empty_permuted((2, 3), (0, 0)), RuntimeError, "each of the 2"),
        (lambda: dg.frombuffer(b"abc", dtype=dg.int16), ValueError, "a whole number"),
        (lambda: dg.frombuffer(b"ab", dtype=dg.int16, count=2), ValueError, "do not hold 2"),
        (lambda: dg.asarray([1], copy=False), ValueError, "has to be copied"),
        (lambda: dg.FloatTensor(1.5), TypeError, "sizes or a sequence"),
        (lambda: dg.ones(1).type("float"), ValueError, "names no type"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_indices_of_a_triangle_have_memory_of_their_own():
    dg.tril_indices(2, 2).zero_()
    assert dg.tril_indices(2, 2).tolist() == [[0, 1, 1], [0, 0, 1]]
