"""Each mapped function gives what NumPy gives, with its derivatives, batched and compiled."""

import contextlib
import warnings

import numpy as np
import pytest
import scipy.special

import dualgrad as dg
import dualgrad.numpy_api
from dualgrad.core import tree
from dualgrad.numpy_api import functions, ufuncs

#: Expressions in `x`, a 3 by 3 matrix. The same text runs on an array and on a tensor.
REAL = """
np.max(x); np.amax(x, 1); np.min(x, axis=(0, 1), keepdims=True); np.amin(x, ()); np.ptp(x, 0)
np.argmax(x); np.argmin(x, 1, keepdims=True); np.median(x[:2], 0); np.median(x); np.nansum(x, 0)
np.nanmean(x); np.quantile(x, 0.3); np.quantile(x, [0.2, 0.7], 1); np.percentile(x, 30, axis=0)
np.sort(x); np.sort(x, None); np.argsort(x, axis=0); np.searchsorted([0.2, 0.5, 3], x, "right")
np.clip(x, 0.3, 2.5); np.clip(x, None, x[0, 1] + 1); np.clip(x, max=2); np.i0(x); np.sinc(x)
np.interp(x, [0.3, 0.5, 2.5], x[0]); np.interp(x, [0.3, 4], [1, 2], left=7); np.nan_to_num(x)
np.fft.rfft(x); np.fft.rfft2(x); np.fft.rfftn(x); np.maximum.reduce(x); np.minimum.reduce(x, 1)
np.logaddexp.reduce(x * 1.0); np.round(x * 1.0, 1); np.around(x * 1.0); np.sum(x, dtype=np.float64)
np.linalg.qr(x); np.linalg.qr(x, "r"); np.linalg.eigvalsh(x, "U"); np.where(x > 0.5, x, 0)
np.where(x > 0.5, 1.5, 2); np.add(x, 1, dtype=float); np.power(2.5, x); np.astype(x, float)
"""
ANY = """
np.sum(x); np.sum(x, axis=0, keepdims=True); np.sum(x, ()); np.sum(x[0, 0]); np.prod(x, (0, 1))
np.mean(x, -1); np.var(x); np.std(x, 0, ddof=1); np.cumsum(x); np.cumprod(x, 1); np.all(x, 0)
np.any(x); np.count_nonzero(x, 1); np.average(x); np.average(x, 0, [1, 2, 3]); np.diff(x, 2, 0)
np.trapezoid(x, dx=0.5); np.trapezoid(x, [0, 1, 3], axis=0); np.gradient(x); np.gradient(x[0], 0.5)
np.gradient(x, [0, 1, 3], axis=1, edge_order=2); np.cov(x); np.cov(x, rowvar=False, bias=True)
np.add.reduce(x); np.multiply.reduce(x, None); np.add.accumulate(x); np.multiply.accumulate(x, 1)
np.logical_and.reduce(x); np.logical_or.reduce(x); np.subtract.outer(x, x[0]); np.add(x, [1, 2, 3])
np.copy(x); np.ravel(x); np.reshape(x, -1); np.reshape(x, (1, 9)); np.swapaxes(x, 0, 1)
np.moveaxis(x[None], 0, -1); np.matrix_transpose(x); np.linalg.matrix_transpose(x); np.transpose(x)
np.transpose(x[None], (1, 0, 2)); np.broadcast_to(x, (2, 3, 3)); np.broadcast_arrays(x, x[0])
np.flip(x); np.flip(x, 1); np.flipud(x); np.fliplr(x); np.rot90(x); np.tile(x, 2); np.diag(x[0], 1)
np.diagonal(x, 1); np.tril(x, -1); np.triu(x[0]); np.atleast_1d(x[0, 0, ...])
np.atleast_2d(x[0], x); np.atleast_3d(x); np.hstack([x[0], 1.5]); np.vstack([x, np.ones(3)])
np.dstack([x, x])
np.column_stack([x, x[0]]); np.zeros_like(x); np.ones_like(x, float); np.empty_like(x, shape=0)
np.full_like(x, x[0, 0]); np.squeeze(x[None, :1]); np.squeeze(x[None, :1], 0); np.roll(x, 1)
np.expand_dims(x, (0, -1)); np.concatenate([x, np.eye(3)], axis=1); np.concatenate([x, x], None)
np.stack([x, x], -1); np.append(x, 2); np.split(x, 3); np.array_split(x, [1], 1); np.repeat(x, 2)
np.meshgrid(x[0], x[1, :2]); np.roll(x, 1, (0, 1)); np.take(x, [[-1, 2]]); np.take(x, 1, axis=1)
np.take_along_axis(x, np.array([[0, -1, 1]]), 0); np.repeat(x, [1, 0, 2], 0); np.pad(x, 1)
np.pad(x, ((1, 0), (0, 2)), constant_values=(1, 2)); np.pad(x, (4, 1), "reflect"); np.real(x)
np.imag(x); np.angle(x, deg=True); np.isclose(x, x.T); np.polyval(x[0], x); np.convolve(x[0], x[1])
np.convolve(x[0, :2], x[1], "same"); np.convolve(x[0], x[1, :2], "valid"); np.dot(x, x[0])
np.dot(x, np.stack([x, x])); np.dot(x[0, 0], x); np.vdot(x, x); np.outer(x, x[0]); np.inner(x, x)
np.kron(x, x[0]); np.tensordot(x, x); np.tensordot(x, x, (0, 1)); np.einsum("ij,kj", x, x)
np.einsum("ii", x); np.cross(x, x[0] + 1); np.trace(x, 1); np.linalg.matmul(x, x); np.linalg.inv(x)
np.linalg.multi_dot([x, x, x]); np.linalg.det(x); np.linalg.slogdet(x); np.linalg.svdvals(x)
np.linalg.eigvalsh(x); abs(np.linalg.eigh(x).eigenvectors); np.linalg.cholesky(x + 40 * np.eye(3))
np.linalg.solve(x, x[0]); np.linalg.solve(np.stack([x, x.T, x]), x + 1); np.linalg.pinv(x[:2])
np.linalg.matrix_power(x, 2); np.linalg.matrix_power(x, -1); abs(np.linalg.svd(x).Vh)
np.linalg.svd(x, compute_uv=False); np.linalg.norm(x); np.linalg.norm(x, 1, 0, True); np.fft.fft(x)
np.fft.ifft(x, 4, 0, "ortho"); np.fft.fft2(x); np.fft.ifft2(x); np.fft.fftn(x); np.fft.ifftn(x)
np.fft.irfft(x); np.fft.irfft2(x); np.fft.irfftn(x); np.fft.fftshift(x); np.fft.ifftshift(x, 0)
"""
#: Their results are no tensors, or have shapes that depend on values.
EAGER = """
np.shape(x); np.ndim(x); np.size(x); np.size(x, 1); np.iscomplexobj(x); np.isrealobj(x)
np.allclose(x, x + 1); np.array_equal(x, x); np.nonzero(x); np.where(x == x[0, 0])
"""
REAL, ANY, EAGER = (text.strip().replace("\n", "; ").split("; ") for text in (REAL, ANY, EAGER))
UFUNCS = [getattr(np, name) for name in ufuncs.NUMPY if hasattr(np, name)]
UFUNCS += [getattr(scipy.special, name) for name in ufuncs.SCIPY]
MATRIX = np.array([[0.93, 0.21, 0.42], [0.13, 0.82, 0.34], [0.57, 0.27, 0.71]])


def function_of(text):
    return eval(f"lambda x: {text}", {"np": np})


def matrix(dtype):
    if dtype == "complex128":
        return MATRIX + 0.3j * MATRIX.T**2
    return (MATRIX if "float" in dtype else MATRIX * 10).astype(dtype)


def assert_same(got, want, source="float64"):
    """To the precision of the result or of the source, where NumPy may round on the way."""
    for a, b in zip(tree.leaves(got), tree.leaves(want), strict=True):
        assert isinstance(a, dg.Tensor) == isinstance(b, np.ndarray | np.generic)
        a, b = np.asarray(a.detach() if isinstance(a, dg.Tensor) else a), np.asarray(b)
        limit = (
            300 * max(np.finfo(b.dtype).eps, np.finfo(source).eps) if b.dtype.kind in "fc" else 0
        )
        np.testing.assert_allclose(a, b, limit, limit, strict=True)


def check_transforms(function):
    """Both modes against NumPy's differences, and `vmap` and `compile` against NumPy's values."""

    def flat(x):
        return np.concatenate([np.multiply(np.ravel(y), 1 + 0j) for y in tree.leaves(function(x))])

    def real(x):
        return np.concatenate([np.real(flat(x)), np.imag(flat(x))])

    x, direction = dg.tensor(MATRIX), np.cos(np.arange(9.0)).reshape(3, 3)
    slope = (real(MATRIX + 1e-6 * direction) - real(MATRIX - 1e-6 * direction)) / 2e-6
    _, tangent = dg.func.jvp(real, (x,), (dg.tensor(direction),))
    np.testing.assert_allclose(tangent, slope, 1e-6, 1e-7)
    weights = np.sin(1.0 + np.arange(slope.size))
    gradient = dg.func.grad(lambda x: weights @ real(x) + 0 * x.sum())(x)
    np.testing.assert_allclose(np.sum(gradient * direction), weights @ slope, 1e-6, 1e-6)
    rows = np.stack([MATRIX, MATRIX * 0.9])
    assert_same(dg.vmap(real)(dg.tensor(rows)), np.stack([real(row) for row in rows]))


def test_every_entry_has_a_case():
    names = {text.partition("(")[0] for x in REAL + ANY + EAGER for text in x.split("abs(")}
    assert functions.FUNCTIONS.keys() <= {eval(name) for name in names if name}


@pytest.mark.parametrize("text", REAL + ANY + EAGER)
def test_function_values_and_dtypes(text):
    function = function_of(text)
    for dtype in ["float64", "float32", "int32", "int64"] + ["complex128"] * (text not in REAL):
        if "int" not in dtype or "* 1.0" not in text:  # `*` promotes as in PyTorch.
            values, source = matrix(dtype), "float64" if "int" in dtype else dtype
            assert_same(function(dg.tensor(values)), function(values), source)


@pytest.mark.parametrize("text", REAL + ANY)
def test_function_transforms(text):
    check_transforms(function_of(text))


def aliases(function, x):
    """For each result, whether it shares the memory of the argument."""
    return [np.shares_memory(np.asarray(y), np.asarray(x)) for y in tree.leaves(function(x))]


@pytest.mark.parametrize("text", REAL + ANY + EAGER)
def test_functions_copy_where_numpy_does(text):
    for values in map(matrix, ["float64", "int64"] + ["complex128"] * (text not in REAL)):
        function = function_of(text)
        assert aliases(function, dg.tensor(values)) == aliases(function, values), values.dtype


def test_functions_compile():
    calls = [function_of(text) for text in REAL + ANY]
    for start in range(0, len(calls), 40):
        part = calls[start : start + 40]
        compiled = dg.compile(lambda x, part=part: [call(x) for call in part], fullgraph=True)
        for values in (MATRIX, MATRIX * 0.9):
            assert_same(compiled(dg.tensor(values)), [call(values) for call in part])


def applied(ufunc):
    return lambda x: ufunc(*[x, x.T[[1, 2, 0]]][: ufunc.nin])


@pytest.mark.parametrize("ufunc", UFUNCS, ids=lambda ufunc: ufunc.__name__)
def test_ufuncs_give_memory_of_their_own(ufunc):
    checked = 0
    for values in map(matrix, ["float64", "int64", "complex128"]):
        with warnings.catch_warnings(action="ignore"), contextlib.suppress(TypeError):
            assert not any(aliases(applied(ufunc), dg.tensor(values))), values.dtype
            checked += 1
    assert checked


@pytest.mark.parametrize("ufunc", UFUNCS, ids=lambda ufunc: ufunc.__name__)
def test_ufunc_values_and_dtypes(ufunc):
    edges = np.array([[0.0, np.nan, np.inf], [-1.5, -np.inf, 2.5], [-0.0, 1, -3]])
    if ufunc.__name__ in ("gammaln", "i0", "i1", "j0", "j1", "y0", "y1"):
        edges[np.isinf(edges)] = 9  # At infinity these give the operators' values: see the manual.
    for values in [edges, *map(matrix, ["float64", "float32", "int32", "int64", "complex128"])]:
        with warnings.catch_warnings(action="ignore"):
            try:
                want = applied(ufunc)(values)
            except TypeError:
                with pytest.raises(TypeError):
                    applied(ufunc)(dg.tensor(values))
                continue
        assert_same(applied(ufunc)(dg.tensor(values)), want)


@pytest.mark.parametrize(
    "ufunc", [u for u in UFUNCS if any(t[0] == "d" for t in u.types)], ids=lambda u: u.__name__
)
def test_ufunc_transforms(ufunc):
    check_transforms(lambda x: applied(ufunc)(x + (ufunc is np.arccosh)))
