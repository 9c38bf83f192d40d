"""The emitted code, against NumPy, on every vector width."""

import functools
import math
import os
import threading
import time

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dualgrad as dg
from dualgrad.native import jit
from dualgrad.native.kernel import Target
from dualgrad.ops.special.normal import bell
from tests.helpers import assert_close, in_numpy

HOST = jit.host()
TARGETS = {"host": HOST}
if HOST.triple.startswith("x86"):
    TARGETS["sse"] = Target(HOST.triple, "x86-64-v2", "")
    if HOST.vector_bytes == 64:
        TARGETS["avx2"] = Target(HOST.triple, "haswell", "+avx,+avx2,+fma")


class Widest(Target):
    """The kernels for 64-byte vectors, which LLVM splits to fit whatever this processor has."""

    vector_bytes, registers = 64, 32


if HOST.vector_bytes < 64:
    TARGETS["widest"] = Widest(HOST.triple, HOST.cpu, HOST.features)


@pytest.fixture(params=TARGETS)
def target(request, monkeypatch):
    # Not a lambda: called during a trace, that would be a user's closure that no guard can reach.
    monkeypatch.setattr(jit, "host", functools.partial(TARGETS.get, request.param))


def native(function, *args):
    compiled = dg.compile(function, fullgraph=True)
    result = compiled(*args)
    assert " 0 in NumPy" in compiled._log[1]
    return result


def plain(function, *args):
    with in_numpy():
        return function(*args)


def every_kind_of_float(dtype):
    info, rng = np.finfo(dtype), np.random.default_rng(0)
    limits = np.log([float(info.smallest_subnormal), float(info.max)])
    moderate = [rng.uniform(0, top, 10_000) for top in (1, 4, 30, 750)]
    special = [0, 1, np.inf, np.nan, info.tiny, info.max]
    sizes = np.concatenate([np.exp(rng.uniform(*limits, 20_000)), *moderate, special])
    return np.concatenate([sizes, -sizes]).astype(dtype)


def exactly(name, x):
    if hasattr(np, name):
        return getattr(np, name)(x.astype(np.longdouble))
    return np.array([getattr(math, name)(value) for value in x.tolist()])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "name",
    [
        *("exp", "expm1", "exp2", "log", "log1p", "log2", "log10", "sqrt", "erf", "erfc"),
        *("sin", "cos", "asin", "acos", "atan", "sinh", "cosh", "tanh", "atanh"),
        *("tan", "asinh", "acosh"),
    ],
)
def test_vector_math_is_within_4_ulp(name, dtype, target):
    x = every_kind_of_float(dtype)
    got = native(getattr(dg, name), dg.from_numpy(x)).numpy()
    with np.errstate(all="ignore"):
        exact = exactly(name, x)
        want = exact.astype(dtype)
        special = ~np.isfinite(want) | (x == 0)
        assert not (np.abs(got - exact) > 4 * np.spacing(np.abs(want)))[~special].any()
    assert np.isfinite(got[~special]).all()
    np.testing.assert_array_equal(got[special], want[special])
    assert (np.signbit(got) == np.signbit(want))[want == 0].all()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("name", "ulps"),
    [
        *(("atan2", 4), ("hypot", 4), ("nextafter", 0), ("pow", 2)),
        *(("fmod", 0), ("remainder", 0), ("floor_divide", 2)),
    ],
)
def test_vector_math_of_two_operands(name, ulps, dtype, target):
    values = every_kind_of_float(dtype)
    few = np.concatenate([values[::700], values[-6:], -values[-6:], np.arange(-4, 8, dtype=dtype)])
    x, y = (each.ravel() for each in np.meshgrid(few, few))
    got = native(getattr(dg, name), dg.from_numpy(x), dg.from_numpy(y)).numpy()
    with np.errstate(all="ignore"):
        want = getattr(np, name)(x, y)
    numbers = want == want
    assert (np.isnan(got) != numbers).all()
    np.testing.assert_array_max_ulp(got[numbers], want[numbers], ulps)
    assert (np.signbit(got) == np.signbit(want))[numbers].all()


def test_bell_curve_is_within_4_ulp(target):
    x = every_kind_of_float(np.float32)
    got, exact = native(bell, dg.from_numpy(x)).numpy(), np.exp(-np.square(x, dtype=np.float64))
    assert not (np.abs(got - exact) > 4 * np.spacing(exact.astype(np.float32))).any()
    assert (np.isnan(got) == np.isnan(x)).all()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_binary_exponents(dtype, target):
    x = every_kind_of_float(dtype)
    mantissa, exponent = native(dg.frexp, dg.from_numpy(x))
    np.testing.assert_array_equal([mantissa.numpy(), exponent.numpy()], np.frexp(x))


def test_singles_are_scaled_exactly(target):
    x = dg.from_numpy(every_kind_of_float(np.float32)[::99].copy())
    powers = dg.tensor([-math.inf, -1e9, -280, -130, -1, 0, 7, 130, 280, 1e9, math.inf])[:, None]
    np.testing.assert_array_equal(native(dg.ldexp, x, powers), plain(dg.ldexp, x, powers))


@pytest.mark.parametrize("dtype", [dg.int32, dg.int64])
@pytest.mark.parametrize("shift", [dg.bitwise_left_shift, dg.bitwise_right_shift])
def test_shifts_by_any_count(shift, dtype, target):
    x, places = dg.tensor([[-77], [0], [5]], dtype=dtype), dg.arange(-3, 70, dtype=dtype)
    assert native(shift, x, places).equal(plain(shift, x, places))


def test_whole_powers_and_logarithms_are_exact():
    exponents = dg.arange(11.0)
    assert native(dg.log10, dg.tensor([10.0**n for n in range(11)])).equal(exponents)
    assert native(dg.log2, powers := dg.tensor([2.0**n for n in range(11)])).equal(exponents)
    assert native(dg.exp2, exponents).equal(powers)


@pytest.mark.parametrize("dtype", [dg.float32, dg.float64])
def test_products_of_any_size_and_layout(dtype, target):
    sizes = [(2, 2, 3), (7, 5, 9), (13, 33, 17), (31, 300, 35), (150, 20, 70), (1, 9, 5), (5, 1, 6)]
    pairs = []
    for m, k, n in sizes:
        a, b = dg.randn(m, k, dtype=dtype), dg.randn(k, n, dtype=dtype)
        pairs += [(a, b), (a.T.contiguous().T, b.T.contiguous().T)]
    a, b = dg.randn(3, 1, 4, 10, dtype=dtype), dg.randn(2, 5, 38, dtype=dtype)
    pairs.append((a[..., ::2], b[..., ::-2]))
    got = native(lambda pairs: [a @ b for a, b in pairs], pairs)
    assert_close(got, [a @ b for a, b in pairs], 1e-4 if dtype is dg.float32 else 1e-10)


@pytest.mark.parametrize("shape", [(5,), (67,), (3, 130), (70, 9), (4, 5, 33), (1000, 35)])
def test_reductions(shape, target):
    def function(x, whole):
        dims = [None, *range(x.ndim)]
        found = [f(x, dim) for f in (dg.sum, dg.amax, dg.argmin) for dim in dims]
        return found, [(whole.amin(dim), (x > 0).sum(dim)) for dim in dims]

    x, whole = dg.randn(shape, dtype=dg.float64), dg.randint(-9, 9, shape)
    assert_close(native(function, x, whole), plain(function, x, whole))
    x.view(-1)[3] = np.nan
    assert_close(native(function, x, whole), plain(function, x, whole))


@st.composite
def convolutions(draw):
    rank, groups, small = draw(st.integers(1, 2)), draw(st.integers(1, 2)), st.integers(1, 3)
    kernel, stride, dilation = ([draw(small) for _ in range(rank)] for _ in range(3))
    size = [(k - 1) * d + draw(st.integers(1, 12)) for k, d in zip(kernel, dilation, strict=True)]
    channels, outputs = draw(small), draw(st.sampled_from([1, 3, 9]))
    padding = [draw(st.integers(0, 4)) for _ in range(rank)]
    shapes = (draw(small), groups * channels, *size), (groups * outputs, channels, *kernel)
    return shapes, {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}


@settings(max_examples=40)
@given(convolutions())
def test_convolutions_and_their_adjoints(case):
    shapes, options = case
    convolve = functools.partial((dg.conv1d, dg.conv2d)[len(shapes[0]) - 3], **options)

    def function(x, w):
        y, pull = dg.func.vjp(convolve, x, w)
        return y, pull(y.sin())

    x, w = (dg.randn(shape, dtype=dg.float64) for shape in shapes)
    assert_close(native(function, x, w), plain(function, x, w))


@pytest.mark.parametrize(
    "options", [(2,), (3, 2, 1), (2, 1, 1, 2, True), ((1, 3), 3, (0, 1), 1, True)]
)
def test_max_pooling_with_ties_and_nan(options):
    def function(x):
        return dg.functional.max_pool2d_with_indices(x, *options)

    x = dg.tensor(
        np.random.default_rng(0).choice([-np.inf, -np.inf, 0, 1, 1, np.nan], (2, 3, 7, 19))
    )
    assert_close(native(function, x), plain(function, x))


@pytest.mark.parametrize("dtype", [dg.float32, dg.float64, dg.bool])
def test_transposing_copies(dtype, target):
    def function(tensors):
        return [x.permute(2, 1, 0).contiguous() for x in tensors]

    shapes = [(17, 1, 16), (35, 3, 21), (3, 5, 40), (201, 2, 333)]
    tensors = [dg.randn(shape).relu().to(dtype) for shape in shapes]
    assert_close(native(function, tensors), plain(function, tensors))


def test_eager_products(target):
    a, b = dg.randn(130, 70, dtype=dg.float64), dg.randn(70, 131, dtype=dg.float64)
    for right in (b, b.T.contiguous().T, b[:, :30]):
        assert_close(a @ right, a.numpy() @ right.numpy())


def test_long_single_precision_sums_are_accurate():
    x = dg.rand(2_000_003) + 100
    exact = x.double().sum().item()
    assert abs(native(dg.sum, x).item() - exact) <= 1e-7 * exact


def test_nan_and_infinity_survive_simplification():
    def function(x):
        return x * 0, x - x, x / x, x.relu(), x.maximum(x.flip(0)), 1 / (x + 0), x == x

    x = dg.tensor([np.nan, np.inf, -np.inf, -0.0, 1.0])
    assert_close(native(function, x), plain(function, x))


def test_a_repeated_body_is_compiled_once():
    def function(x):
        for _ in range(60):
            x = (x.roll(1) - x).tanh() * 0.731
        return x

    x, before = dg.randn(21, dtype=dg.float64), set(jit._compiled)
    assert_close(native(function, x), plain(function, x))
    assert len(set(jit._compiled) - before) <= 6


def test_a_loop_that_uses_its_counter_stops_adding_kernels():
    def function(x):
        rows = [x := (x * 0.9 + i / 7).sin().roll(1) for i in range(400)]
        return dg.stack(rows)

    x, before = dg.randn(5, dtype=dg.float64), set(jit._compiled)
    assert_close(native(function, x), plain(function, x))
    assert len(set(jit._compiled) - before) < 80


def _large_work(a, b):
    return ((a @ b).tanh() * 2).sum(1), (a * a).sum()


def test_threads_change_no_bit():
    a, b, before = dg.randn(301, 200), dg.randn(200, 203), dg.compiler.get_num_threads()
    compiled, results = dg.compile(_large_work), []
    try:
        for count in (1, 2, 5):
            dg.compiler.set_num_threads(count)
            results += [[y.tolist() for y in compiled(a, b)] for _ in range(20)]
    finally:
        dg.compiler.set_num_threads(before)
    assert all(result == results[0] for result in results)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_works_after_a_fork():
    compiled, a = dg.compile(_large_work), dg.randn(200, 200)
    want = compiled(a, a)[0].tolist()
    child = os.fork()
    if not child:
        os._exit(int(compiled(a, a)[0].tolist() != want))
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_fork_waits_for_a_compilation_in_another_thread():
    inside, ended = threading.Event(), []

    def compile_slowly():
        with jit._lock:
            inside.set()
            time.sleep(0.1)
            ended.append(True)

    thread = threading.Thread(target=compile_slowly)
    thread.start()
    inside.wait()
    child = os.fork()
    if not child:
        os._exit(int(not ended or dg.compile(lambda x: x * 41.5)(dg.ones(3))[0].item() != 41.5))
    thread.join()
    assert os.waitpid(child, 0)[1] == 0


OTHER_PROCESSORS = {
    "aarch64": Target("aarch64-unknown-linux-gnu", "neoverse-n1", "+neon"),
    "avx512": Target("x86_64-unknown-linux-gnu", "znver4", "+avx,+avx512f"),
}


@pytest.mark.parametrize("name", OTHER_PROCESSORS)
def test_kernels_build_for_other_processors(name, monkeypatch):
    class Built(Exception):
        pass

    def build_only(functions, target):
        module = jit.module_text({f"k{i}": f for i, f in enumerate(functions)}, target)
        raise Built(jit.object_code(module, target))

    monkeypatch.setattr(jit, "host", lambda: OTHER_PROCESSORS[name])
    monkeypatch.setattr(jit, "compile_functions", build_only)
    with pytest.raises(Built) as built:
        dg.compile(_large_work)(dg.randn(40, 50), dg.randn(70, 50).T)
    assert built.value.args[0].startswith(b"\x7fELF")
