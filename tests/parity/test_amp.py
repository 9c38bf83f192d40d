"""Half-precision types, `autocast` and `GradScaler` against PyTorch."""

import io
import itertools
import math

import pytest
import safetensors.torch
import torch

import dualgrad as dg
from dualgrad.core import dtypes, tree

halves = pytest.mark.parametrize("half", ["bfloat16", "float16"])


def name_of(dtype):
    return str(dtype).rpartition(".")[2]


def agree(ours, theirs, tolerance):
    for a, b in zip(tree.leaves(ours), tree.leaves(theirs), strict=True):
        assert name_of(a.dtype) == name_of(b.dtype)
        wanted = dg.tensor(b.tolist())
        assert (a.float() - wanted).abs().max() <= tolerance * max(1, wanted.abs().max())


@pytest.mark.parametrize("name", ["bfloat16", "complex32"])
def test_promotion_and_limits(name):
    for other in dtypes.BY_NAME:
        ours, theirs = (
            lib.promote_types(getattr(lib, name), getattr(lib, other)) for lib in (dg, torch)
        )
        assert name_of(ours) == name_of(theirs)
    for field in ("bits", "eps", "min", "max", "tiny", "resolution"):
        ours, theirs = (getattr(lib.finfo(getattr(lib, name)), field) for lib in (dg, torch))
        assert ours == pytest.approx(theirs)


def test_rounding_to_bfloat16():
    values = [1 + 2**-8, 1 + 3 * 2**-8, 0.1, -1e-39, 3.4e38, -math.inf, *torch.randn(99).tolist()]
    assert dg.tensor(values).bfloat16().tolist() == torch.tensor(values).bfloat16().tolist()


def test_bfloat16_checkpoints_in_both_directions():
    state = torch.nn.Linear(3, 2).bfloat16().state_dict()
    torch.save(state, pickled := io.BytesIO())
    for data in (pickled.getvalue(), safetensors.torch.save(state)):
        model = dg.nn.Linear(3, 2).bfloat16()
        model.load_state_dict(loaded := dg.load(io.BytesIO(data)))
        dg.save(model.state_dict(), file := io.BytesIO())
        for found in (loaded, safetensors.torch.load(file.getvalue())):
            assert {name_of(x.dtype) for x in found.values()} == {"bfloat16"}
            assert all(found[key].tolist() == x.tolist() for key, x in state.items())


MODELS = {
    "mlp": lambda nn: nn.Sequential(nn.Linear(4, 8), nn.LayerNorm(8), nn.GELU(), nn.Linear(8, 4)),
    "convolutions": lambda nn: nn.Sequential(
        nn.Conv1d(3, 5, 3), nn.BatchNorm1d(5), nn.Tanh(), nn.ConvTranspose1d(5, 3, 3)
    ),
    "transformer": lambda nn: nn.TransformerEncoderLayer(4, 2, 8, 0.0, "gelu"),
    "recurrent": lambda nn: nn.GRU(4, 4, 2),
}


@halves
@pytest.mark.parametrize("build", MODELS.values(), ids=MODELS)
def test_models_under_autocast(build, half):
    torch.manual_seed(0)
    theirs, ours, data = build(torch.nn), build(dg.nn), torch.randn(2, 6, 3, 4).tolist()
    ours.load_state_dict({key: dg.tensor(x.numpy()) for key, x in theirs.state_dict().items()})
    found = []
    for lib, model in ((dg, ours), (torch, theirs)):
        x, target = lib.tensor(data)
        with lib.autocast("cpu", getattr(lib, half)):
            assert lib.is_autocast_enabled("cpu")
            assert name_of(lib.get_autocast_dtype("cpu")) == half
            output = tree.leaves(model(x))[0]
            loss = lib.nn.functional.mse_loss(output, target)
        loss.backward()
        found.append([output, loss, *(x.grad for x in model.parameters())])
    agree(*found, 4 * dg.finfo(getattr(dg, half)).eps)


CALLS = {
    "matmul": lambda lib, a, b: a @ b,
    "addmm": lambda lib, a, b: lib.addmm(a, a, b),
    "einsum": lambda lib, a, b: lib.einsum("ij,kj->ik", a, b),
    "pointwise": lambda lib, a, b: a * b,
    "softmax": lambda lib, a, b: (a.softmax(0), b.sum()),
    "cat": lambda lib, a, b: lib.cat([a, b]),
    "index_copy": lambda lib, a, b: a.index_copy(0, lib.tensor([1, 0]), b),
    "prod": lambda lib, a, b: (a.prod(), b.trace()),
    "solve": lambda lib, a, b: lib.linalg.solve(a, b),
    "cross_entropy": lambda lib, a, b: lib.nn.functional.cross_entropy(a, lib.tensor([1, 0])),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_result_types_under_autocast(call):
    for names in itertools.product(["bfloat16", "float32"], repeat=2):
        found = []
        for lib in (dg, torch):
            a, b = (lib.tensor([[2.1, 0.3], [-0.7, 1.3]]).to(getattr(lib, name)) for name in names)
            with lib.amp.autocast("cpu"):
                found.append(call(lib, a, b))
        agree(*found, 2**-7)


@pytest.mark.parametrize("cast_inputs", [None, "float32"])
def test_custom_functions(cast_inputs):
    found = []
    for lib in (dg, torch):
        dtype = cast_inputs and getattr(lib, cast_inputs)

        class Product(lib.autograd.Function):
            @staticmethod
            @lib.amp.custom_fwd(device_type="cpu", cast_inputs=dtype)
            def forward(ctx, a, b):
                ctx.save_for_backward(a, b)
                return a @ b

            @staticmethod
            @lib.amp.custom_bwd(device_type="cpu")
            def backward(ctx, grad):
                a, b = ctx.saved_tensors
                return grad @ b.T, a.T @ grad

        a = lib.tensor([[2.1, 0.3], [-0.7, 1.3]], requires_grad=True)
        with lib.autocast("cpu"):
            result = Product.apply(a, a.bfloat16())
        result.sum().backward()
        found.append([result, a.grad])
    agree(*found, 1e-6)


def test_grad_scaler():
    found = []
    for lib in (dg, torch):
        weight = lib.tensor([1.0, -2.0], requires_grad=True)
        optimizer = lib.optim.SGD([weight], 0.125, momentum=0.5)
        scaler, history = lib.amp.GradScaler("cpu", 8.0, 4.0, 0.25, 2), []
        for step, factor in enumerate([1, 1, math.inf, 1, math.nan, 1, 1, 1, 1]):
            optimizer.zero_grad()
            scaler.scale((weight.square() * factor).sum()).backward()
            if step % 3 == 0:
                scaler.unscale_(optimizer)
                history.append(weight.grad.tolist())
            scaler.step(optimizer)
            scaler.update(64.0 if step == 6 else None)
            history += [weight.tolist(), state := scaler.state_dict()]
            scaler = lib.amp.GradScaler("cpu")
            scaler.load_state_dict(state)
        found.append(history)
    assert found[0] == found[1]
