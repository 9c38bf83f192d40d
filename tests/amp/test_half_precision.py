"""float16, bfloat16 and complex32: every operator against single precision, and long sums."""

import copy
import io
import pickle
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest

import dualgrad as dg
from dualgrad import bfloat16, complex32, float16
from dualgrad import functional as F
from dualgrad.utils.checkpoint import checkpoint
from tests.samples import OPS
from tools.generate import ROOT

halves = pytest.mark.parametrize("half", [float16, bfloat16], ids=str)

#: These reinterpret bytes, so their results depend on the width of an element.
REINTERPRETING = ("Tensor.view-bits", "Tensor.view-complex", "Tensor.view-real")
#: Results that are wider than half precision: asked for, by default, or by way of complex64.
WIDE = ("Tensor.float", "Tensor.cfloat", "fft.", "stft", "istft", "bincount", "linspace")


def _converted(sample, dtype_for):
    def convert(x):
        result = x.to(dtype_for(x.dtype)) if x.dtype.is_inexact else x
        vars(result).update(vars(x))
        return result

    return sample.mapped(convert)


def _results_and_derivatives(op, sample):
    variables = sample.variables()

    def function(*values):
        return op.outputs(sample.replaced(variables, values))

    leaves = [x.detach().requires_grad_() for x in variables]
    results = function(*leaves)
    if moving := [y for y in results if y.requires_grad]:
        seeds = [dg.ones_like(y) for y in moving]
        results += dg.autograd.grad(moving, leaves, seeds, materialize_grads=True)
        results += dg.func.jvp(
            lambda *values: [y for y in function(*values) if y.dtype.is_inexact],
            tuple(variables),
            tuple(dg.ones_like(x) for x in variables),
        )[1]
    return results


@pytest.mark.parametrize(
    ("op", "half"),
    [
        pytest.param(op, half, id=f"{op}-{half.name}")
        for op in OPS
        for half in (float16, bfloat16, complex32)
        if half.kind in op.dtypes and str(op) not in REINTERPRETING
    ],
)
def test_every_operator_agrees_with_single_precision_in_both_modes(op, half):
    pairs = half if half.is_complex else dg.complex64
    for sample in op.samples("c" if half.is_complex else "s"):
        narrow = _converted(sample, lambda d: pairs if d.is_complex else half.to_real())
        want = _results_and_derivatives(op, _converted(narrow, lambda d: d.wide))
        try:
            got = _results_and_derivatives(op, narrow)
        except RuntimeError as error:  # LAPACK has no half precision; bfloat16 has no complex type.
            no_pairs = op.name == "view_as_complex" and half is bfloat16
            assert no_pairs or "single or double precision" in str(error)
            continue
        is_given = any(x.dtype is half for x in narrow.tensors())
        for ours, theirs in zip(got, want, strict=True):
            assert ours.requires_grad == theirs.requires_grad
            if is_given and theirs.dtype is half.wide and not op.name.startswith(WIDE):
                assert ours.dtype is half
            x, y = (each.detach().cdouble().numpy() for each in (ours, theirs))
            size = abs(y[np.isfinite(y)]).max(initial=1)
            np.testing.assert_allclose(x, y, rtol=0, atol=8 * dg.finfo(half).eps * size)


#: Adding 1 to this changes nothing in either type, yet both hold twice as much exactly.
STUCK = 2048
N = 2 * STUCK


@halves
@pytest.mark.parametrize(
    "total",
    [
        lambda x: x.sum(),
        lambda x: x.expand(2, N).T.contiguous().sum(0)[0],
        lambda x: x.mean() * N,
        lambda x: x.cumsum(0)[-1],
        lambda x: x @ x,
        lambda x: x.norm() ** 2,
        lambda x: dg.einsum("i,i", x, x),
        lambda x: F.conv1d(x[None, None], x[None, None]),
        lambda x: F.avg_pool1d(x[None], N) * N,
        lambda x: x.new_zeros(1).index_add(0, dg.zeros(N, dtype=dg.long), x),
        lambda x: F.embedding_bag(dg.arange(N)[None], x[:, None], mode="sum"),
    ],
)
def test_sums_accumulate_in_single_precision(total, half):
    result = total(dg.ones(N, dtype=half))
    assert (result.item(), result.dtype) == (N, half)


@halves
@pytest.mark.parametrize("create_graph", [False, True])
@pytest.mark.parametrize(
    "spread",
    [
        lambda x: x + x.new_zeros(N, 2),
        lambda x: x.expand(N, 2),
        lambda x: x.repeat(N),
        lambda x: x.as_strided((N, 2), (0, 1)),
        lambda x: dg.where(dg.ones(N, 2, dtype=dg.bool), x, 0),
        lambda x: F.embedding(dg.zeros(N, dtype=dg.long), x[None]),
        lambda x: x[None] @ x.new_ones(N, 2, 1),
        lambda x: F.conv1d(x.new_ones(1, 1, N + 1), x[None, None]),
    ],
)
def test_gradients_accumulate_in_single_precision(spread, create_graph, half):
    x = dg.ones(2, dtype=half, requires_grad=True)
    y = spread(x)
    (grad,) = dg.autograd.grad(y, x, dg.ones_like(y), create_graph=create_graph)
    assert (grad.tolist(), grad.dtype) == ([N, N], half)


@halves
def test_large_operands_and_transforms(half):
    def loss(weight, x):
        hidden = F.layer_norm(F.gelu(F.conv1d(x, weight)), x.shape[-1:]).tanh()
        return hidden.softmax(-1)[..., ::3].mT.expand(2, *hidden.shape[:-2], -1, -1).amax(-1).mean()

    dg.manual_seed(0)
    weight, x = dg.randn(8, 8, 1).to(half), dg.randn(64, 8, 64).to(half)
    function = dg.func.grad_and_value(loss)
    grad, value = function(weight, x)
    assert abs(value / loss(weight.float(), x.float()) - 1) < 4 * dg.finfo(half).eps
    loss(weight.requires_grad_(), x).backward()
    dg.testing.assert_close(weight.grad, grad)
    compiled = dg.compile(function, fullgraph=True)
    for _ in range(2):
        dg.testing.assert_close(compiled(weight.detach(), x), (grad, value))
    dg.testing.assert_close(dg.vmap(loss, (None, 0))(weight, x).mean(), value)


@halves
def test_random_numbers(half):
    dg.manual_seed(0)
    uniform, normal = dg.rand(20000, dtype=half), dg.randn(20000, dtype=half)
    assert uniform.dtype is normal.dtype is half
    assert uniform.min() >= 0 and uniform.max() < 1
    assert abs(uniform.mean() - 0.5) < 0.01 and abs(normal.std() - 1) < 0.02
    draws = [dg.bernoulli(uniform), dg.poisson(uniform), F.dropout(uniform)]
    for drawn in (*draws, dg.empty_like(uniform).exponential_(2), dg.normal(uniform, 1.0)):
        assert drawn.dtype is half and abs(drawn.mean() - 0.5) < 0.03


@halves
def test_a_model_trains_in_half_precision(half):
    dg.manual_seed(0)
    model = dg.nn.Sequential(dg.nn.Linear(4, 8), dg.nn.BatchNorm1d(8), dg.nn.Linear(8, 1))
    model, x = model.bfloat16() if half is bfloat16 else model.half(), dg.randn(32, 4, dtype=half)
    optimizer = dg.optim.SGD(model.parameters(), 0.05, momentum=0.5)
    for _ in range(40):
        optimizer.zero_grad()
        (loss := F.mse_loss(checkpoint(model, x), x[:, :1] - x[:, 1:2])).backward()
        optimizer.step()
    assert loss.dtype is half and loss < 0.01


@pytest.mark.parametrize("half", [bfloat16, complex32], ids=str)
def test_copies_files_and_numpy_keep_the_type(half):
    x = dg.tensor([[1.5, -2.0], [0.25, 3.0]], dtype=half).T
    dg.save({"x": x, "dtype": half}, file := io.BytesIO())
    loaded = dg.load(io.BytesIO(file.getvalue()))
    assert loaded["dtype"] is half is pickle.loads(pickle.dumps(half))
    assert x.numpy().dtype == getattr(ml_dtypes, half.name)
    for twin in (
        loaded["x"],
        pickle.loads(pickle.dumps(x)),
        copy.deepcopy(x),
        dg.from_numpy(x.numpy()),
        dg.tensor(x.numpy()),
        dg.tensor([list(row) for row in x]),
        x * x.numpy().dtype.type(1),
    ):
        assert twin.dtype is half and twin.tolist() == [[1.5, 0.25], [-2, 3]]


def test_printing_and_parts():
    assert (
        repr(dg.tensor([1.5, 0.1]).bfloat16())
        == "tensor([1.5000, 0.1001], dtype=dualgrad.bfloat16)"
    )
    z = dg.tensor([1 + 2j]).chalf()
    assert repr(z).endswith("j], dtype=dualgrad.complex32)")
    for part, value in ((z.real, 1), (z.imag, 2), (z.half(), 1), ((z - 1).abs(), 2)):
        assert (part.dtype, part.item()) == (float16, value)


def test_a_real_tensor_gets_the_real_part_of_a_complex32_gradient():
    x = dg.ones(1, requires_grad=True)
    x.chalf().backward(dg.tensor([2 + 3j]).chalf())
    assert x.grad.tolist() == [2]


def test_ml_dtypes_loads_at_first_use():
    code = """if True:
        import io, sys, dualgrad as dg
        dg.save([dg.ones(2).half().sum() + 1], file := io.BytesIO())
        dg.load(io.BytesIO(file.getvalue()))
        assert "ml_dtypes" not in sys.modules
        assert dg.compile(lambda x: x.bfloat16().sum(), fullgraph=True)(dg.ones(2)) == 2
    """
    subprocess.run([sys.executable, "-c", code], check=True, cwd=ROOT)
