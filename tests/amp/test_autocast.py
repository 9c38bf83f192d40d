"""`autocast`, alone and with every other level, and `GradScaler`."""

import inspect
import operator
import threading
from dataclasses import replace

import pytest

import dualgrad as dg
from dualgrad import amp, bfloat16, func, nn
from dualgrad import functional as F
from dualgrad.amp import autocast_mode, policy
from dualgrad.compiler import CompileWarning
from dualgrad.core.primitive import PRIMITIVES
from dualgrad.ops.registry import EXPORTS
from dualgrad.utils.checkpoint import checkpoint
from tests.helpers import assert_close
from tests.samples import OPS


def equal(got, want):
    dg.testing.assert_close(got, want, rtol=0, atol=0)


@pytest.mark.usefixtures("unfused")
@pytest.mark.parametrize("op", [op for op in OPS if "f" in op.dtypes], ids=str)
def test_only_products_lose_precision(op):
    source = EXPORTS[op.name].source if op.name in EXPORTS else op.function().__wrapped__
    through, cast = op.through or operator.call, amp.autocast("cpu")
    lowered = replace(op, through=lambda f, *args, **kwargs: through(cast(f), *args, **kwargs))
    for sample, doubles in zip(op.samples("s"), op.samples("f"), strict=True):
        got, precise = lowered.outputs(sample), lowered.outputs(doubles)
        assert_close(precise, op.outputs(doubles), 0)
        if source in policy.HALF:
            narrow = sample.mapped(lambda x: x.bfloat16() if x.is_floating_point() else x)
            equal(got, op.outputs(narrow))
        elif op.name.startswith(("rnn", "lstm", "gru")):
            assert_close([y.float() for y in got], op.outputs(sample), 0.1)
        else:
            assert_close(got, op.outputs(sample), 0)


@pytest.mark.parametrize(
    ("layer", "dtype"),
    [
        (nn.Conv2d(2, 2, 1, padding=1, padding_mode="reflect"), bfloat16),
        (nn.ConvTranspose2d(2, 2, 1), bfloat16),
        (nn.PReLU(), bfloat16),
        (nn.GroupNorm(1, 2), dg.float32),
    ],
)
def test_layers(layer, dtype):
    x = dg.randn(2, 2, 2, 2)
    with amp.autocast("cpu"):
        assert layer(x).dtype is dtype and layer(x.bfloat16()).dtype is bfloat16


@pytest.mark.parametrize("kind", [nn.RNN, nn.GRU, nn.LSTM, nn.GRUCell, nn.LSTMCell])
def test_recurrent_layers_take_a_lowered_input(kind):
    layer = kind(3, 3) if issubclass(kind, nn.RNNCellBase) else kind(3, 3, 2)
    model, x = nn.Sequential(nn.Linear(3, 3), layer), dg.randn(4, 3)
    with amp.autocast("cpu"):
        got = model(x)[0]
    assert 0 < (got - model(x)[0]).abs().max() < 0.02


def mixed(weight, x):
    """Its product is lowered, and `solve`, whose derivatives have products too, is not."""
    hidden = F.linear(x, weight).tanh()
    return F.mse_loss(dg.linalg.solve(weight + 4 * dg.eye(3), hidden), x)


def by_hand(weight, x):
    hidden = F.linear(x.bfloat16(), weight.bfloat16()).tanh()
    return F.mse_loss(dg.linalg.solve(weight + 4 * dg.eye(3), hidden.float()), x)


def on_the_tape(function):
    def gradient(weight, x):
        function(leaf := weight.clone().requires_grad_(), x).backward()
        return leaf.grad

    return gradient


def with_duals(function):
    def tangent(weight, x):
        with dg.autograd.forward_ad.dual_level():
            dual = dg.autograd.forward_ad.make_dual(weight, x)
            return dg.autograd.forward_ad.unpack_dual(function(dual, x)).tangent

    return tangent


TRANSFORMS = {
    "backward": on_the_tape,
    "duals": with_duals,
    "checkpoint": lambda f: on_the_tape(lambda *args: checkpoint(f, *args)),
    "grad": func.grad,
    "jacfwd": func.jacfwd,
    "hessian": func.hessian,
    "vmap": lambda f: lambda weight, x: dg.vmap(func.grad(f), (None, 0))(weight, dg.stack([x, -x])),
}


@pytest.mark.parametrize("compiled", [None, "inside", "outside"])
@pytest.mark.parametrize("innermost", [False, True])
@pytest.mark.parametrize("transform", TRANSFORMS.values(), ids=TRANSFORMS)
def test_it_nests_in_any_order(transform, innermost, compiled):
    cast = amp.autocast("cpu")
    function = transform(cast(mixed) if innermost else mixed)
    function = dg.compile(function, fullgraph=True) if compiled == "inside" else function
    function = function if innermost else cast(function)
    function = dg.compile(function, fullgraph=True) if compiled == "outside" else function
    for _ in range(2):
        arguments = dg.randn(3, 3), dg.randn(3, 3)
        got, want = function(*arguments), transform(by_hand)(*arguments)
        dg.testing.assert_close(got, want, rtol=1e-5, atol=1e-6)
        assert not dg.allclose(got, transform(mixed)(*arguments), 1e-5, 1e-6)


def test_code_compiled_without_it_is_not_reused():
    square, x = dg.compile(lambda x: x @ x, fullgraph=True), dg.randn(3, 3)
    assert square(x).dtype is dg.float32
    with amp.autocast("cpu", dg.float16):
        assert square(x).dtype is dg.float16
    assert square(x).dtype is dg.float32


def test_blocks_nest_and_end():
    x, code, signature = dg.ones(2, 2), F.linear.__code__, inspect.signature(F.linear)
    with pytest.raises(RuntimeError, match="cannot be multiplied"), amp.autocast("cpu", dg.float16):
        with amp.autocast("cpu", enabled=False):
            assert (x @ x).dtype is dg.float32 and not amp.is_autocast_enabled("cpu")
            with amp.autocast("cpu"):
                assert (x @ x).dtype is dg.float16
        with amp.autocast("cpu", bfloat16), dg.no_grad():
            assert (x @ x.half()).dtype is bfloat16
        assert inspect.signature(F.linear) == signature
        x @ dg.ones(3)
    assert (x @ x).dtype is dg.float32 and F.linear.__code__ is code


def test_other_threads_are_unaffected():
    x, found = dg.ones(2, 2), []
    with amp.autocast("cpu"):
        thread = threading.Thread(target=lambda: found.append((x @ x).dtype))
        thread.start()
        thread.join()
    assert found == [dg.float32]


def test_writing_forms_keep_their_precision():
    x, out = dg.randn(3, 3), dg.empty(3, 3)
    with amp.autocast("cpu"):
        got = dg.mm(x, x, out=out), x.clone().addmm_(x, x)
    equal(got, (x @ x, x + x @ x))


def test_checkpoint_still_recomputes_and_updates_buffers_once():
    model, calls = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3)), []
    model.register_forward_hook(lambda _, __, output: calls.append(output.dtype))
    with amp.autocast("cpu"):
        loss = checkpoint(model, dg.randn(4, 3)).square().sum()
    loss.backward()
    assert calls == [bfloat16] * 2 and model[1].num_batches_tracked == 1


def test_bad_settings():
    x = dg.ones(2, 2)
    for settings in (("cuda",), ("cpu", dg.float64)):
        with pytest.warns(UserWarning, match="so it is off"), amp.autocast(*settings):
            assert (x @ x).dtype is dg.float32
    with pytest.raises(RuntimeError, match="no device type 'gpu'"):
        amp.autocast("gpu")
    with pytest.raises(AssertionError, match="growth_factor must be above 1"):
        amp.GradScaler("cpu", growth_factor=1)


def test_scaling_rescues_small_gradients():
    found = []
    for enabled in (False, True):
        weight, scaler = dg.zeros(1, 1, requires_grad=True), amp.GradScaler(enabled=enabled)
        with amp.autocast("cpu", dg.float16):
            loss = (weight @ dg.ones(1, 1)).float().sum() * 2.0**-30
        scaler.scale(loss).backward()
        scaler.step(dg.optim.SGD([weight], 1))
        found.append(weight.item())
    assert found == [0, -(2.0**-30)]


def test_misuse_of_the_scaler_changes_nothing():
    wide, narrow = dg.ones(1, requires_grad=True), dg.ones(1).half().requires_grad_()
    scaler, optimizer = amp.GradScaler("cpu", 4), dg.optim.SGD([wide], 1)
    scaler.scale((wide + narrow).sum()).backward()
    with pytest.raises(ValueError, match="keep the parameters in float32"):
        scaler.step(dg.optim.SGD([wide, narrow], 1))
    with pytest.raises(AssertionError, match="call step"):
        scaler.update()
    with pytest.raises(RuntimeError, match="closure"):
        scaler.step(optimizer, lambda: None)
    with pytest.raises(RuntimeError, match="is empty"):
        scaler.load_state_dict({})
    scaler.step(optimizer)
    with pytest.raises(RuntimeError, match="unscaled already"):
        scaler.unscale_(optimizer)
    with pytest.raises(RuntimeError, match="has stepped"):
        scaler.step(optimizer)
    assert (wide.item(), wide.grad.item()) == (0, 1)


def _trained(compile_gradients=lambda f: f, compile_step=lambda f: f):
    dg.manual_seed(0)
    model, x = nn.Linear(3, 3), dg.randn(8, 3)
    optimizer = dg.optim.SGD(model.parameters(), 0.1)
    scaler, scales = amp.GradScaler("cpu", 2.0**20, growth_interval=2), []

    @compile_gradients
    def gradients():
        optimizer.zero_grad()
        with amp.autocast("cpu", dg.float16):
            loss = F.mse_loss(model(x), x)
        scaler.scale(loss).backward()

    @compile_step
    def step():
        gradients()
        scaler.step(optimizer)
        scaler.update()

    for _ in range(12):
        step()
        scales.append(scaler.get_scale())
    return scales, model.weight


def test_the_scaler_with_compile():
    want = _trained()
    assert want[0] != sorted(want[0]) != want[0][::-1]  # The scale both falls and grows.
    dg.testing.assert_close(_trained(dg.compile(fullgraph=True)), want)
    with pytest.warns(CompileWarning, match="runs eagerly"):
        dg.testing.assert_close(_trained(compile_step=dg.compile), want)


@pytest.mark.parametrize(("cast_inputs", "dtype"), [(None, bfloat16), (dg.float32, dg.float32)])
def test_a_function_keeps_its_setting_for_backward(cast_inputs, dtype):
    seen = []

    class Square(dg.autograd.Function):
        @staticmethod
        @amp.custom_fwd(device_type="cpu", cast_inputs=cast_inputs)
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x @ x

        @staticmethod
        @amp.custom_bwd(device_type="cpu")
        def backward(ctx, grad):
            (x,) = ctx.saved_tensors
            seen.append((result := grad @ x.T + x.T @ grad).dtype)
            return result

    x = dg.eye(2, requires_grad=True)
    with amp.autocast("cpu"):
        y = Square.apply(x * 1)
    y.sum().backward()
    assert (y.dtype, *seen) == (dtype, dtype)
    equal(x.grad, dg.full((2, 2), 2.0))


def test_a_scaler_resumes_with_its_settings_and_its_count():
    def step(scaler):
        scaler.scale((weight := dg.ones(1, requires_grad=True)).sum()).backward()
        scaler.step(dg.optim.SGD([weight], 1))
        scaler.update()

    old, new = amp.GradScaler("cpu", 4), amp.GradScaler("cpu")
    old.set_growth_factor(3), old.set_backoff_factor(0.25), old.set_growth_interval(2)
    step(old)
    new.load_state_dict(old.state_dict())
    step(new)
    assert (new.get_scale(), new.get_growth_factor(), new.get_backoff_factor()) == (12, 3, 0.25)
    assert new.get_growth_interval() == 2
    new.update(5)
    assert new.get_scale() == 5


def test_compiled_code_is_unaffected_by_another_threads_block():
    model, x = nn.GRU(3, 3), dg.randn(2, 3)
    step, found = dg.compile(lambda x: F.mse_loss(model(x)[0], x), fullgraph=True), []
    with amp.autocast("cpu"):
        (thread := threading.Thread(target=lambda: found.extend([step(x), step(x)]))).start()
        thread.join()
    assert_close([*found, step(x)], [F.mse_loss(model(x)[0], x)] * 3)


def test_no_primitive_has_a_detour():
    assert not {each.call for each in PRIMITIVES.values()} & autocast_mode._HANDLERS.keys()
