"""Eager mode's native code takes arrays of any size and layout, and agrees with NumPy."""

import gc
import itertools
import sys
import threading
import weakref

import numpy as np
import pytest

import dualgrad as dg
from dualgrad.compiler.eager import signatures
from dualgrad.core.primitive import PRIMITIVES
from dualgrad.core.rows import Fused, Rows, Split, fused
from dualgrad.core.storage import owner
from dualgrad.native import copies, memory, products, reductions
from tests.helpers import assert_close, in_numpy

SIZES = [1, 1, 2, 3, 5, 8, 17, 33, 70]


def laid_out(rng, shape, dtype):
    """Small whole numbers, whose sums and products are exact, in a random layout."""
    order = rng.permutation(len(shape)) if rng.random() < 0.3 else np.arange(len(shape))
    steps = rng.choice([1, 1, 1, 1, 2, -1], len(shape))
    spare = rng.integers(0, 2, len(shape))
    whole = rng.integers(-3, 4, (np.abs(steps) * np.array(shape, int) + spare)[order])
    array = np.asarray(whole, dtype).transpose(np.argsort(order))[
        (*(slice(None, None, s) for s in steps), ...)
    ]
    array = array[(*map(slice, shape), ...)]
    return np.broadcast_to(array[:1], shape) if shape and rng.random() < 0.1 else array


def part_of(rng, shape):
    """A shape that broadcasts to this one."""
    kept = shape[rng.integers(len(shape) + 1) :] if rng.random() < 0.3 else shape
    return tuple(1 if rng.random() < 0.2 else size for size in kept)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64, np.int32, bool])
def test_pointwise_operands_broadcast_in_any_layout(dtype):
    rng, where = np.random.default_rng(0), PRIMITIVES["where"].fused
    for _ in range(300):
        shape = tuple(rng.choice(SIZES, rng.integers(1, 4)).tolist()) + (2,) * rng.integers(2)
        arrays = [laid_out(rng, part_of(rng, shape), each) for each in (bool, dtype, dtype)]
        np.testing.assert_array_equal(where.run(*arrays), np.where(*arrays), strict=True)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_products_in_any_layout(dtype):
    rng, product = np.random.default_rng(1), products.product_of(np.dtype(dtype))
    for _ in range(200):
        batch = tuple(rng.choice([1, 2, 3], rng.integers(4)).tolist())
        rows, columns = rng.choice([3, 5, 6, 16, 17, 33, 70, 150], 2)
        depth = rng.choice([1, 2, 7, 8, 40, 129, 600])
        left = laid_out(rng, (*part_of(rng, batch), rows, depth), dtype)
        right = laid_out(rng, (*part_of(rng, batch), depth, columns), dtype)
        np.testing.assert_array_equal(product(left, right), left @ right, strict=True)
        row = rng.integers(-3, 4, columns).astype(dtype)
        np.testing.assert_array_equal(product(left, right, row), left @ right + row, strict=True)


@pytest.mark.parametrize(
    ("rows", "depth", "columns"), [(64, 256, 64), (70, 602, 91), (70, 601, 91), (90, 200, 400)]
)
def test_a_long_sum_over_a_batch(rows, depth, columns):
    rng = np.random.default_rng(4)
    left, right = (rng.integers(-3, 4, (depth, n)).astype(np.float32) for n in (rows, columns))
    for other in (right, right[::-1], np.asfortranarray(right)):
        np.testing.assert_array_equal(
            products.product_of(left.dtype)(left.T, other), left.T @ other
        )


def test_large_results_start_on_a_cache_line_and_leave_numpy_its_allocator():
    results = [dg.ones(memory.LARGE + i) * 2 for i in range(8)]
    assert {x.data_ptr() % memory.LINE for x in results} == {0}
    assert np._core.multiarray.get_handler_name(np.empty(memory.LARGE)) == "default_allocator"


def test_the_smallest_products():
    for rows, depth, columns in itertools.product(range(4), repeat=3):
        left, right = np.ones((2, rows, depth)), np.full((depth, columns), 2.0)
        assert_close(dg.tensor(left) @ dg.tensor(right), left @ right, 0)
        assert_close(dg.tensor(right.T) @ dg.tensor(left).mT, right.T @ left.mT, 0)


@pytest.mark.parametrize("adds", [False, True])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_copies_between_any_layouts(dtype, adds):
    rng, move = np.random.default_rng(2), copies._mover(np.dtype(dtype), adds)
    for _ in range(400):
        shape = tuple(rng.choice([*SIZES, 130], rng.integers(4)).tolist()) + (2,) * rng.integers(2)
        target, source = laid_out(rng, shape, dtype), laid_out(rng, part_of(rng, shape), dtype)
        if not target.flags.writeable:
            assert move(target, source) is None
            continue
        memory, want = owner(target), target * adds + source
        before, old = memory.copy(), target.copy()
        assert move(target, source)
        np.testing.assert_array_equal(target, want)
        target[...] = old
        np.testing.assert_array_equal(memory, before)


def test_a_copy_minds_overlap_and_keeps_every_bit():
    bits = np.random.default_rng(3).integers(-(2**31), 2**31, (300, 300), np.int32)
    x = dg.tensor(bits).view(dg.float32)
    np.testing.assert_array_equal(x.T.contiguous().view(dg.int32), bits.T)
    x.copy_(x.T)
    x[1:] = x[:-1]
    np.testing.assert_array_equal(x.view(dg.int32)[1:], bits.T[:-1])


@pytest.mark.parametrize("ufunc", [np.add, np.maximum, np.minimum])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_reductions_of_any_size(ufunc, dtype):
    rng = np.random.default_rng(2)
    for _ in range(200):
        array = laid_out(rng, tuple(rng.choice(SIZES, 3).tolist()), dtype).copy()
        array.flat[rng.integers(array.size)] = rng.choice([np.nan, np.inf, 7])
        first, keepdim = int(rng.integers(3)), bool(rng.integers(2))
        dims = tuple(range(first, min(3, first + rng.integers(1, 3))))
        got = reductions.reduction(ufunc, array.dtype, dims, keepdim)(array)
        if got is not None or array.size < 4096:
            np.testing.assert_array_equal(
                got, ufunc.reduce(array, dims, keepdims=keepdim), strict=True
            )


@pytest.mark.parametrize("shape", [(100_003,), (3, 20_001), (5000, 5)])
def test_long_reductions(shape):
    x = dg.randn(shape, dtype=dg.float64)
    for name in ("sum", "amax"):
        for dim in range(len(shape)):
            assert_close(getattr(x, name)(dim), getattr(np, name)(x.numpy(), dim))


def test_results_keep_the_order_of_their_operands():
    x = dg.randn(4, 5, 6, 7).contiguous(memory_format=dg.channels_last)
    for result in (x + 1, dg.ones(5, 1, 1) * x, dg.functional.gelu(x), x + x.contiguous()):
        assert result.stride() == x.stride()
    assert (x.contiguous() + x).is_contiguous()
    assert (dg.ones(40, 1) + dg.ones(30)).is_contiguous()


def test_more_dimensions_than_native_code_takes():
    x = dg.randn((2,) * 16)
    np.testing.assert_array_equal((x * x.mT).numpy(), x.numpy() * x.numpy().mT)
    assert_close(x.sum(3), x.numpy().sum(3))


@fused()
def _split_at(input, other, limit, flip=False):
    above = (input > limit) ^ flip
    return input * other, (input + other).where(above, 0), above & (other > 0)


@pytest.mark.parametrize("used", [(0,), (1,), (0, 1)])
def test_a_pointwise_composite_with_several_results(used):
    args = [dg.randn(shape, dtype=dg.float64, requires_grad=True) for shape in ((5, 1), (7,))]

    def results():
        found = _split_at(*args, 0.25, flip=True)
        total = sum(found[i].sin().sum() for i in used)
        first = dg.autograd.grad(total, args, retain_graph=True)
        again = dg.autograd.grad(total, args, create_graph=True)
        return found, first, dg.autograd.grad(again[0].square().sum(), args)

    got = results()
    assert got[0][0].grad_fn.name() == "split_at"
    with in_numpy():
        assert_close(got, results())


@pytest.mark.parametrize("name", ["tanh", "relu", "abs", "softplus", "gelu", "atan2", "div"])
def test_fused_gradients_have_gradients_of_any_order(name):
    function = getattr(dg, name, None) or getattr(dg.functional, name)
    count = 2 if name in ("atan2", "div") else 1
    args = [dg.randn(4, 5, dtype=dg.float64, requires_grad=True) for _ in range(count)]

    def derivatives():
        found = [function(*args)]
        for _ in range(3):
            found.append(sum(dg.autograd.grad(found[-1].sin().sum(), args, create_graph=True)))
        return found, dg.autograd.grad(found[-1].sum(), args)

    got = derivatives()
    with in_numpy():
        assert_close(got, derivatives(), 1e-7)


def test_a_fused_gradient_sends_no_zeros_where_nothing_depends():
    x, weight = (dg.zeros(20, requires_grad=True) for _ in range(2))
    root = x.sqrt()
    (slope,) = dg.autograd.grad(root.relu(), root, weight, create_graph=True)
    assert dg.autograd.grad(slope.sum(), (x, weight), allow_unused=True)[0] is None


def test_a_result_has_the_shape_of_what_it_depends_on():
    apart = fused()(lambda x, y: (x + 1, x * y))
    assert [z.shape for z in apart(dg.ones(3, 1), dg.ones(4))] == [(3, 1), (3, 4)]


def test_rows_with_several_results_share_an_operand():
    scaled = fused(Rows(lambda *_: 1, least=1, block=64))(lambda x, w: (x * w, (x + w).exp()))
    args = [dg.randn(shape, dtype=dg.float64, requires_grad=True) for shape in ((29, 5), (5,))]

    def gradients():
        return dg.autograd.grad(sum(y.sum() for y in scaled(*args)), args)

    got = gradients()
    with in_numpy():
        assert_close(got, gradients())


def test_numbers_and_settings_are_not_mistaken_for_each_other():
    nan = dg.full((3,), np.nan)
    assert [bool(nan.nan_to_num(zero).signbit().all()) for zero in (0.0, -0.0)] == [False, True]
    counts = dg.arange(3)
    for default in (dg.float64, dg.float32):
        dg.set_default_dtype(default)
        assert counts.angle().dtype is default
    for level in (1, 2, 1.5, 2**40):
        assert dg.functional.threshold(dg.zeros(2), 1, level).tolist() == [level] * 2


def test_more_signatures_than_are_chained():
    double = Fused("double", lambda tensors, _: [tensors[0] * 2], Split(1, 1, 64))
    for width in [*range(1, signatures.MAX_LINKS + 3)] * 2:
        np.testing.assert_array_equal(double.run(np.ones((3, width))), np.full((3, width), 2.0))


def test_nothing_leaks():
    x = np.ones(100)
    run, counts = PRIMITIVES["mul"].fused.run, []
    for _ in range(3):
        result = weakref.ref(PRIMITIVES["mul"].fused.run(x, x))
        assert run(x, x[:7]) is None
        gc.collect()
        assert result() is None
        counts.append([sys.getrefcount(x), sys.getrefcount(x.dtype)])
    assert counts[1] == counts[2]


def test_threads_share_native_functions():
    results = {}

    def work(seed):
        x = dg.full((300, 301), float(seed))
        results[seed] = all(((x + x).relu() @ x.T).amax() == 602 * seed**2 for _ in range(5))

    threads = [threading.Thread(target=work, args=(seed,)) for seed in range(6)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert results == dict.fromkeys(range(6), True)


def test_a_finaliser_may_make_arrays_while_a_kernel_allocates():
    x, thresholds, kept, totals = dg.ones(memory.LARGE), gc.get_threshold(), [], []

    def collecting(phase, info):
        totals.append(None)
        totals[-1] = np.zeros(9).sum()

    kept.append(x + x)
    gc.callbacks.append(collecting)
    gc.set_threshold(1)
    try:
        for step in range(30):
            kept += [[[] for _ in range(step % 3)], x + x]
    finally:
        gc.set_threshold(*thresholds)
        gc.callbacks.remove(collecting)
    assert set(totals) == {0}


def test_the_memory_of_a_result_can_be_resized():
    array = (dg.arange(memory.LARGE) + 1)._data
    assert np._core.multiarray.get_handler_name(array) == "dualgrad_aligned"
    for size in (memory.LARGE + 3, 50 * memory.LARGE, 5000, 9000, 100, 7):
        count = min(size, np.count_nonzero(array))
        array.resize(size, refcheck=False)
        assert array.ctypes.data % memory.LINE == 0
        assert array.tolist() == [*range(1, count + 1), *[0] * (size - count)]
