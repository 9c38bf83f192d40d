"""What `gradcheck` takes, what it leaves alone, and when it must not raise an alarm."""

import math
import pickle
import random

import numpy as np
import pytest

import dualgrad as dg
from dualgrad import gradcheck, gradgradcheck, nn
from dualgrad.autograd import Function
from dualgrad.gradcheck import GradcheckError
from tests.helpers import assert_close, doubles, leaf


def custom(forward, backward, jvp=None):
    """A Function of one tensor, whose rules get the gradient or the tangent and the input."""
    methods = {
        "forward": lambda ctx, x: ctx.save_for_backward(x) or forward(x),
        "backward": lambda ctx, g: backward(g, *ctx.saved_tensors),
        **({"jvp": lambda ctx, t: jvp(t, *ctx.saved_tensors)} if jvp else {}),
    }
    return type("Custom", (Function,), {k: staticmethod(v) for k, v in methods.items()}).apply


def scaled(function, factor):
    """The same values, with a derivative that is `factor` times the right one."""
    skew = custom(dg.clone, lambda g, x: g * factor)
    return lambda x: function(skew(x))


def failure(function, inputs, check=gradcheck, **options):
    with pytest.raises(GradcheckError) as caught:
        check(function, inputs, **options)
    return caught.value


def matrix(rows=3, columns=3, dtype=dg.float64):
    return dg.randn(rows, columns, dtype=dtype, requires_grad=True)


both_speeds = pytest.mark.parametrize("fast_mode", [False, True])
numpy_sin = custom(dg.sin, lambda g, x: doubles(g.detach().numpy() * np.cos(x.detach().numpy())))


def test_it_says_what_it_checked():
    assert dg.autograd.gradcheck(dg.sin, leaf(1.0)) is True
    report = dg.gradcheck.report(dg.mul, (leaf([1, 2]), leaf(3.0)))
    assert report == 1 and report.modes == ("reverse", "forward")
    assert "reverse and forward mode, on every entry of the 2 by 3 Jacobian" in str(report)
    assert str(pickle.loads(pickle.dumps(report))) == str(report)


def test_forward_mode_is_checked_where_it_exists():
    report = dg.gradcheck.report(numpy_sin, matrix())
    assert report.modes == ("reverse",) and "forward mode was skipped" in str(report)
    with pytest.raises(NotImplementedError, match="jvp"):
        gradcheck(numpy_sin, matrix(), check_forward_ad=True)


@both_speeds
def test_containers_keywords_and_other_values(fast_mode):
    def f(params, label, *, scale, power=2):
        return {"y": [params["a"] ** power * scale, None], "index": params["b"][0].argmax()}

    inputs = ({"a": matrix(), "b": [matrix()]}, "label")
    assert gradcheck(f, inputs, kwargs={"scale": leaf(2.0), "power": 3}, fast_mode=fast_mode)
    error = failure(
        lambda x, *, scale: {"y": [x, x * scale.detach()]},
        matrix(),
        kwargs={"scale": leaf(2.0)},
        fast_mode=fast_mode,
    )
    assert "for output['y'][1] by argument scale" in str(error)


@both_speeds
def test_a_closure_may_reach_the_input(fast_mode):
    x = matrix()
    assert dg.gradcheck.report(lambda _: x.sin(), x, fast_mode=fast_mode).modes == (
        "reverse",
        "forward",
    )
    assert gradgradcheck(lambda v: x.sin() * v, x, fast_mode=fast_mode)
    assert failure(lambda _: scaled(dg.sin, 2)(x), x, fast_mode=fast_mode).cause == "factor"


def test_one_tensor_twice_and_inputs_with_a_history():
    x = matrix()
    assert gradcheck(dg.mul, (x, x))
    assert gradcheck(lambda a, b, c: (a * b, c, c[0]), (x[0, ::-1], x[0].expand(2, 3), x.exp()))


def test_inputs_keep_their_strides():
    x, seen = matrix(4, 6)[::-2, 1::2].t(), set()
    assert gradcheck(lambda v: seen.add(v.stride()) or v * v, x[:1, :2])
    assert seen == {x.stride()}


def test_a_module_is_checked_by_its_parameters_and_left_as_it_was():
    model = nn.Sequential(nn.Linear(3, 2), nn.BatchNorm1d(2), nn.Dropout(0.3))
    before = {key: value.clone() for key, value in model.state_dict().items()}
    x = dg.randn(5, 3)
    report = str(dg.gradcheck.report(model, x))
    assert "Sequential.0.weight" in report and "promoted" in report and "same random" in report
    assert gradgradcheck(lambda net, x: net(x).tanh(), (model, x))
    assert_close(dict(model.state_dict()), before)
    assert all(p.grad is None and p.dtype is dg.float32 for p in model.parameters())


@pytest.mark.parametrize("check", [gradcheck, gradgradcheck])
@pytest.mark.parametrize("factor", [1, 2])
def test_inputs_gradients_and_random_state_are_left_alone(check, factor):
    x, counter, own = leaf([1, 2]), doubles(0), dg.Generator()
    pending = (x * x).sum()
    x.grad = doubles([5, 6])

    def f(x, counter, own):
        noise = dg.rand(2) + dg.rand(2, generator=own) + random.random() + np.random.rand()
        return scaled(dg.exp, factor)(x) * noise * counter.add_(1)

    def state():
        states = (dg.get_rng_state(), own.get_state(), random.getstate(), np.random.get_state())
        return pickle.dumps(states)

    before = state()
    assert check(f, (x, counter, own), raise_exception=False) == (factor == 1)
    assert state() == before
    pending.backward()
    assert_close((x, x.grad, counter), (doubles([1, 2]), doubles([7, 10]), doubles(0)))


def test_it_works_under_no_grad():
    x = matrix()
    with dg.inference_mode():
        assert gradcheck(dg.sin, x) and gradgradcheck(dg.sin, x)


HARD = {
    "huge": (lambda x: x * x, [3e11, -1e100]),
    "huge, with a tiny slope": (dg.log, [1e12, 1e200]),
    "huge and periodic": (dg.sin, [1e9, 1e12]),
    "huge staircase": (lambda x: x.floor() + x.sin(), [1e6 + 1.5]),
    "tiny": (dg.log, [1e-9, 1e-100]),
    "tiny, with an ordinary scale": (dg.exp, [1e-12, 0.0]),
    "near a pole": (dg.tan, [math.pi / 2 - 1e-7]),
    "near an edge": (dg.acos, [1 - 1e-9, -1 + 1e-9]),
    "on an edge": (lambda x: x**2.5 + x, [0.0, 1.0]),
    "on an edge that raises": (lambda x: dg.linalg.cholesky(x.diag()), [1e-8, 1.0]),
    "near a kink": (dg.relu, [1e-9, -1e-9]),
    "near a jump": (lambda x: x + x.sign(), [1e-8, -1e-8]),
    "fast": (lambda x: (1e6 * x).sin(), [0.3, 0.7]),
    "on a pedestal": (lambda x: x.sin() + 1e9, [0.3, 0.7]),
    "cancelling": (lambda x: (x.sin() + 1e8) - 1e8, [0.3, 0.7]),
    "single precision inside": (lambda x: x.float().sin().double(), [0.3, 0.7]),
    "single precision outside": (lambda x: x.sin().float(), [0.3, 0.7]),
    "masked": (lambda x: x.masked_fill(x < 0, -math.inf).log_softmax(0), [0.3, -0.7, 1.0]),
}


@both_speeds
@pytest.mark.parametrize(("function", "point"), HARD.values(), ids=HARD)
def test_a_hard_point_raises_no_alarm_and_hides_no_fault(function, point, fast_mode):
    assert gradcheck(function, leaf(point), check_forward_ad=True, fast_mode=fast_mode)
    for factor in (-1, 0, 1.01):
        error = failure(scaled(function, factor), leaf(point), fast_mode=fast_mode)
        assert error.cause not in ("kink", "precision", "random")


@pytest.mark.parametrize(
    "function",
    [lambda x: x.softmax(0).sum() - 1, lambda x: x / x, lambda x: (x - 0.3) ** 3, dg.floor],
)
def test_a_slope_of_zero_raises_no_alarm(function):
    assert gradcheck(function, leaf([0.3, 1.7, 1e-7]))


@pytest.mark.parametrize("function", [dg.floor_divide, lambda a, b: a.sign() * b])
def test_a_tiny_flat_stretch_raises_no_alarm(function):
    assert gradcheck(function, (leaf([4e-10, 7e-9]), leaf([3e-9, -2e-9])))
    assert failure(scaled(lambda x: x.exp() - 1, 0), leaf([1e-9])).cause == "detached"


def test_single_precision_is_promoted_or_named():
    x, weight = matrix(dtype=dg.float32), dg.randn(3, 3)
    assert "promoted" in str(dg.gradcheck.report(dg.matmul, (x, weight), atol=1e-9, rtol=1e-8))
    assert "promoted" not in str(dg.gradcheck.report(lambda x: (x @ weight).sin(), x, rtol=1e-2))
    error = failure(lambda x: x @ weight + 1e6, x)
    assert error.cause == "precision" and "float32" in str(error)


def test_entries_that_rounding_hides_are_counted():
    def f(x):
        return dg.stack([x[0].sin() + 1e15, x[1]])

    assert "rounding hides 1 entries" in str(dg.gradcheck.report(f, leaf([0.3, 0.7])))
    assert failure(f, leaf([0.3, 0.7]), atol=1e-5).cause == "precision"
    assert failure(lambda x: f(x)[0], leaf([0.3, 0.7])).cause == "precision"


@pytest.mark.parametrize(
    ("function", "inputs", "options"),
    [
        (dg.sin, doubles([1]), {}),
        (dg.sin, leaf([]), {}),
        (dg.argmax, leaf([1]), {}),
        (lambda x: x.item(), leaf([1]), {}),
        (lambda x: x[:0], leaf([1]), {}),
        (dg.log, leaf([-1]), {}),
        ((lambda view: lambda _: view.sin())((EARLY := leaf([1, 2]))[0]), EARLY, {}),
        (dg.sin, leaf([1]), {"check_backward_ad": False, "check_forward_ad": False}),
    ],
)
def test_comparing_nothing_is_an_error(function, inputs, options):
    with pytest.raises(ValueError, match="nothing is compared"):
        gradcheck(function, inputs, raise_exception=False, **options)


# Diagnoses


def test_a_failure_reads_like_a_diagnosis():
    square = custom(dg.square, lambda g, x: g * 2 * x + g * (x > 2.5))

    def f(scale, x):
        y = square(x.exp().log())
        return scale, y * scale

    error = failure(f, (leaf(1.0), leaf([[1, 2], [3, 0.5]])))
    line = f.__code__.co_firstlineno + 1
    assert str(error).splitlines() == [
        "gradcheck: reverse mode disagrees with finite differences for output[1] by input 1",
        "  worst entry: output[1] at [1, 0] by input 1 at [1, 0]",
        "    reverse mode       7",
        "    finite differences 6",
        "  1 of 16 entries differ",
        f"  the Function Custom is wrong on its own, at {__file__}:{line}",
    ]
    assert (error.mode, error.operator, error.location) == (
        "reverse",
        "Custom",
        f"{__file__}:{line}",
    )
    assert_close(error.analytical, np.diag([2.0, 4, 7, 1]))
    assert_close(error.numerical, np.diag([2.0, 4, 6, 1]), 1e-7)
    assert pickle.loads(pickle.dumps(error)).cause == error.cause


A = doubles([[1, 2, 0], [0, 3, 4], [5, 0, 6]])


@both_speeds
@pytest.mark.parametrize("buried", [False, True])
@pytest.mark.parametrize(
    ("function", "dtype", "cause"),
    [
        (custom(dg.cos, lambda g, x: g * x.sin()), dg.float64, "sign"),
        (custom(dg.square, lambda g, x: g * x), dg.float64, "factor"),
        (custom(lambda x: A @ x, lambda g, x: A @ g), dg.float64, "transpose"),
        (custom(dg.t, lambda g, x: g), dg.float64, "transpose"),
        (custom(dg.sin, lambda g, x: g * x.cos()), dg.complex128, "conjugate"),
        (custom(dg.sin, lambda g, x: None), dg.float64, "detached"),
        (custom(dg.sin, lambda g, x: g / 0), dg.float64, "nan"),
    ],
)
def test_the_pattern_gives_the_cause(function, dtype, cause, buried, fast_mode):
    outer = (lambda x: (function(x.tanh()) + x.flip(0)).exp()) if buried else function
    error = failure(outer, matrix(dtype=dtype), fast_mode=fast_mode)
    assert (error.cause, error.operator) == (cause, "Custom")


def test_a_built_in_operator_is_named(monkeypatch):
    from tests.autograd.test_table import PRIMITIVES, planted

    monkeypatch.setattr(PRIMITIVES["sin"], "rule", planted("sin:\n  input: grad * sin(input)"))
    error = failure(lambda x: (x.exp().sin() @ x).sum(), matrix())
    assert error.operator == "sin" and error.location.startswith(__file__)


def _under_no_grad(x):
    with dg.no_grad():
        scale = x.sum()
    return x * scale


@pytest.mark.parametrize(
    ("function", "operator"),
    [
        (lambda x: x.softmax(0) * x.logsumexp(0) * x.detach(), "detach"),
        (lambda x: x * x.sum().item(), "a conversion to Python numbers"),
        (_under_no_grad, "no_grad"),
    ],
)
def test_a_detached_path_is_found(function, operator):
    error = failure(function, matrix())
    assert (error.cause, error.operator) == ("detached", operator)
    assert (
        error.location
        == f"{__file__}:{function.__code__.co_firstlineno + 2 * (operator == 'no_grad')}"
    )


def test_a_wrong_tangent_beside_a_right_gradient():
    triple = custom(lambda x: 3 * x, lambda g, x: 3 * g, lambda t, x: 2 * t)
    report = dg.gradcheck.report(triple, matrix(), raise_exception=False)
    assert not report and "reverse mode is right" in str(report)
    assert (report.error.mode, report.error.operator) == ("forward", "Custom")
    assert gradcheck(triple, matrix(), check_forward_ad=False)


@pytest.mark.parametrize(
    "function",
    [
        dg.relu,
        dg.floor,
        dg.sqrt,
        lambda x: x.relu() - (-x).relu(),
        lambda x: x.relu() + 9 * x.exp(),
    ],
)
def test_a_kink_is_no_wrong_formula(function):
    error = failure(function, leaf([0.0, 0.5]))
    assert error.cause == "kink" and "has no derivative at its input" in str(error)


def test_a_wrong_formula_at_a_kink_is_still_wrong():
    assert failure(scaled(dg.relu, 2), leaf([0.0, 1.0, 2.0])).cause == "factor"
    assert failure(custom(dg.relu, lambda g, x: -g), leaf([0.0])).cause != "kink"


@both_speeds
def test_a_random_function_is_no_wrong_formula(fast_mode):
    source = dg.Generator()
    error = failure(lambda x: x * dg.rand(3, generator=source), matrix(), fast_mode=fast_mode)
    assert error.cause == "random"


@both_speeds
@pytest.mark.parametrize("backward", [lambda g, x: g.abs(), lambda g, x: g.clamp(-1.6, 1.6)])
def test_a_backward_that_is_not_linear(backward, fast_mode):
    error = failure(custom(dg.clone, backward), matrix(), fast_mode=fast_mode)
    assert error.cause == "nonlinear"


# Options


def test_tolerances_and_the_step_are_honoured():
    x, off = leaf([1, 2]), scaled(dg.sin, 1.0001)
    assert gradcheck(off, x) and gradcheck(off, x, rtol=0, atol=1e-3)
    assert not gradcheck(off, x, rtol=1e-5, raise_exception=False)
    seen = []
    assert gradcheck(lambda v: seen.append(v.item()) or v * 2, leaf(1.0), eps=0.25)
    assert set(seen) == {0.75, 1, 1.25}
    with pytest.raises(ValueError, match="eps > 0"):
        gradcheck(off, x, eps=0)


def test_nondet_tol():
    rng = np.random.default_rng(0)
    noisy = custom(dg.clone, lambda g, x: g * (1 + 1e-9 * rng.random()))
    assert failure(noisy, matrix()).cause == "nondeterministic"
    assert gradcheck(noisy, matrix(), nondet_tol=1e-7)


def test_check_undefined_grad():
    class Twice(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.set_materialize_grads(False)
            return x * 1, x * 2

        @staticmethod
        def backward(ctx, first, second):
            return first + 2 * second

    assert failure(Twice.apply, matrix()).cause == "undefined"
    assert gradcheck(Twice.apply, matrix(), check_undefined_grad=False)


def test_check_batched_grad():
    assert failure(numpy_sin, matrix(), check_batched_grad=True).cause == "batching"
    unbatchable = custom(dg.clone, lambda g, x: g, lambda t, x: doubles(t.tolist()))
    assert gradcheck(unbatchable, matrix(), check_batched_grad=True, check_forward_ad=True)
    assert failure(unbatchable, matrix(), check_batched_forward_grad=True).cause == "batching"


def test_a_fault_that_vmap_would_hide_is_found():
    def backward(g, x):
        return g if "vmap" in repr(g) else 2 * g

    assert failure(custom(dg.clone, backward), matrix()).cause == "factor"


def test_jacobians_are_batched():
    calls = []
    assert gradcheck(lambda x: calls.append(1) or x.tanh() @ x, matrix(10, 10))
    assert len(calls) <= 4


def test_fast_mode_takes_an_infinite_input():
    report = dg.gradcheck.report(lambda x: x.softmax(0), leaf([1, -math.inf, 2]), fast_mode=True)
    assert "random directions" in str(report)


def test_a_million_elements():
    x = dg.randn(1_000_000, dtype=dg.float64, requires_grad=True)
    with pytest.raises(RuntimeError, match="fast_mode=True"):
        gradcheck(dg.sin, x)
    assert "random directions" in str(
        dg.gradcheck.report(lambda x: x.sin() * x.mean(), x, fast_mode=True)
    )


def test_fast_mode_finds_one_wrong_element_among_many():
    weights = dg.ones(50_000, dtype=dg.float64)
    weights[123] = 1.01
    x = dg.rand(50_000, dtype=dg.float64, requires_grad=True)
    error = failure(scaled(dg.exp, weights), x, fast_mode=True)
    assert "output at [123]" in str(error) and error.operator == "Custom"


@both_speeds
def test_gradgradcheck(fast_mode):
    x, z = matrix(), matrix(dtype=dg.complex128)
    report = dg.gradcheck.second_report(
        lambda x, z: (x.sin() * z, x > 0, x.floor()), (x, z), fast_mode=fast_mode
    )
    assert report.modes == ("reverse", "forward")
    sine = custom(dg.sin, lambda g, x: g * scaled(dg.cos, -1)(x))
    assert gradcheck(sine, x)
    for options in ({"check_fwd_over_rev": False}, {"check_rev_over_rev": False}):
        error = failure(sine, x, gradgradcheck, fast_mode=fast_mode, **options)
        assert error.cause == "sign" and "gradient['input 0'] by input 0" in str(error)
    assert gradgradcheck(sine, x, dg.zeros_like(x), fast_mode=fast_mode)


@pytest.mark.parametrize("gaps", [False, True])
def test_gradgradcheck_gives_gradients_with_gaps_on_request(gaps, monkeypatch):
    dense = set()

    def spying(outputs, inputs, seeds, **options):
        dense.add(seeds[0].is_contiguous())
        return dg.autograd.grad(outputs, inputs, seeds, **options)

    monkeypatch.setattr(gradcheck.check, "grad", spying)
    assert gradgradcheck(dg.sin, leaf([1, 2]), gen_non_contig_grad_outputs=gaps)
    assert (False in dense) == gaps


def test_gradgradcheck_counts_grad_outputs():
    with pytest.raises(ValueError, match="2 grad_outputs for 1"):
        gradgradcheck(dg.sin, x := matrix(), (x, x))
