"""`Function`, and what a user's operator gets without writing it."""

import math

import numpy as np
import pytest

import dualgrad as dg
from dualgrad import func
from dualgrad.autograd import Function, forward_ad, grad, once_differentiable
from tests.helpers import assert_close, doubles, leaf

X = np.array([0.3, 1.1, -0.7])


def custom(forward, backward, **methods):
    methods = {"forward": forward, "backward": backward, **methods}
    return type("Custom", (Function,), {k: staticmethod(v) for k, v in methods.items()}).apply


def by_forward(f):
    return lambda x: func.jvp(f, x, dg.ones_like(x))[1]


def by_reverse(f):
    return func.grad(lambda x: f(x).sum())


def by_tape(f):
    def derivative(x):
        x = x.clone().requires_grad_()
        return grad(f(x).sum(), x, create_graph=True)[0]

    return derivative


MODES = [by_forward, by_reverse, by_tape]


def through_numpy(function, x):
    return dg.from_numpy(np.asarray(function(x.detach().numpy())))


def saving_input(ctx, x):
    ctx.save_for_backward(x)
    return x.exp()


def saving_result(ctx, x):
    ctx.save_for_backward(result := x.exp())
    return result


def saving_input_with_numpy(ctx, x):
    ctx.save_for_backward(x)
    return dg.from_numpy(np.asarray(np.exp(x.numpy())))


def setting_input(ctx, x):
    ctx.x = x
    return x.exp()


def setting_result(ctx, x):
    ctx.slope = x.exp()
    return ctx.slope


def in_place(ctx, x):
    ctx.mark_dirty(x.exp_())
    ctx.save_for_backward(x)
    return x


def saving_constants(ctx, x):
    ctx.save_for_backward(x, (x > -9).to(x.dtype), x.floor() * 0)
    ctx.mask = x > -9
    return x.exp()


def with_constants(ctx, g):
    x, one, zero = ctx.saved_tensors
    return g * x[None].logsumexp(0).exp() * one * ctx.mask + g * zero


def from_input(ctx, g):
    return g * ctx.saved_tensors[0].exp()


def from_result(ctx, g):
    return g * ctx.saved_tensors[0]


def logging(ctx, g):
    result = from_input(ctx, g)
    assert repr(g)
    return result


_exp_in_place = custom(in_place, from_result)
#: Ways to write exp that leave nothing out.
COMPLETE = {
    "input": custom(saving_input, from_input),
    "result": custom(saving_result, from_result),
    "numpy forward": custom(saving_input_with_numpy, from_input),
    "input attribute": custom(setting_input, lambda ctx, g: g * ctx.x.exp()),
    "result attribute": custom(setting_result, lambda ctx, g: g * ctx.slope),
    "constants": custom(saving_constants, with_constants),
    "prints": custom(saving_input, logging),
    "dirty": lambda x: _exp_in_place(x.clone()),
    "jvp": custom(saving_input, from_input, jvp=from_input),
    "setup_context": custom(
        lambda x, power=1: x.exp() ** power,
        lambda ctx, g: (from_result(ctx, g), None),
        setup_context=lambda ctx, inputs, output: ctx.save_for_backward(output),
    ),
}
complete = pytest.mark.parametrize("exp", COMPLETE.values(), ids=COMPLETE)


@complete
def test_backward_alone_gives_both_modes_to_any_order(exp):
    x = leaf(X)
    exp(x).sum().backward()
    assert_close(x.grad, np.exp(X))
    for first in MODES:
        for second in MODES:
            assert_close(second(first(exp))(doubles(X)), np.exp(X))
            assert_close(by_forward(second(first(exp)))(doubles(X)), np.exp(X))


@complete
def test_backward_alone_gives_vmap(exp):
    table = np.stack([X, 2 * X])
    for mapped in (func.vmap(exp), func.vmap(func.vmap(exp))):
        assert_close(mapped(doubles(table)), np.exp(table))
        for mode in MODES:
            assert_close(mode(mode(mapped))(doubles(table)), np.exp(table))
    for mode in (by_forward, by_reverse):
        assert_close(func.vmap(mode(exp))(doubles(table)), np.exp(table))
    assert_close(func.hessian(lambda x: exp(x).sum())(doubles(X)), np.diag(np.exp(X)))


def saving_intermediate(ctx, x):
    ctx.save_for_backward(x.exp())
    return x.exp()


def setting(keep):
    def forward(ctx, x):
        ctx.kept = keep(x)
        return x.exp()

    return forward


def under_no_grad(ctx, g):
    with dg.no_grad():
        slope = ctx.saved_tensors[0].exp()
    return g * slope


def recomputing(create_graph):
    def backward(ctx, g):
        with dg.enable_grad():
            x = ctx.saved_tensors[0].detach().requires_grad_()
            return grad(x.exp(), x, g, create_graph=create_graph)

    return backward


def filling_through_numpy(ctx, g):
    slope = dg.zeros_like(g)
    slope.numpy()[:] = np.exp(ctx.saved_tensors[0].detach().numpy())
    return g * slope


def half_in_numpy(ctx, g):
    return (from_input(ctx, g) + g * through_numpy(np.exp, ctx.saved_tensors[0])) / 2


#: Ways to write exp whose slope has no history, though backward is linear on the tape.
FIRST_ORDER = {
    "intermediate": custom(saving_intermediate, from_result),
    "tensor attribute": custom(setting(dg.exp), lambda ctx, g: g * ctx.kept),
    "list attribute": custom(setting(lambda x: [x.exp()]), lambda ctx, g: g * ctx.kept[0]),
    "array attribute": custom(setting(lambda x: np.exp(x.numpy())), lambda ctx, g: g * ctx.kept),
    "numbers": custom(setting(lambda x: x.exp().tolist()), lambda ctx, g: g * doubles(ctx.kept)),
    "numpy": custom(saving_input, lambda ctx, g: g * through_numpy(np.exp, ctx.saved_tensors[0])),
    "half in numpy": custom(saving_input, half_in_numpy),
    "filled through numpy": custom(saving_input, filling_through_numpy),
    "tolist": custom(saving_result, lambda ctx, g: g * doubles(ctx.saved_tensors[0].tolist())),
    "data": custom(saving_result, lambda ctx, g: g * ctx.saved_tensors[0].data),
    "no_grad": custom(saving_input, under_no_grad),
    "recomputed": custom(saving_input, recomputing(True)),
}
#: Those whose backward cannot be transposed either.
REVERSE_ONLY = {
    "numpy": custom(saving_input, lambda ctx, g: through_numpy(np.copy, from_input(ctx, g))),
    "detach": custom(saving_input, lambda ctx, g: from_input(ctx, g).detach()),
    "recomputed": custom(saving_input, recomputing(False)),
    "marked": custom(saving_input, once_differentiable(from_input)),
}
LOST = "no history|cannot be differentiated|once_differentiable"


@pytest.mark.parametrize("exp", FIRST_ORDER.values(), ids=FIRST_ORDER)
@pytest.mark.parametrize("first", MODES)
@pytest.mark.parametrize("second", MODES)
def test_a_slope_without_history_is_never_taken_for_a_constant(exp, first, second):
    assert_close(first(exp)(doubles(X)), np.exp(X))
    try:
        found = second(lambda x: first(exp)(x) + x)(doubles(X))
    except RuntimeError as error:
        assert any(words in str(error) for words in LOST.split("|"))
    else:  # Tangents do flow under no_grad.
        assert_close(found, np.exp(X) + 1)


@pytest.mark.parametrize("exp", REVERSE_ONLY.values(), ids=REVERSE_ONLY)
def test_a_backward_that_leaves_dualgrad_gives_only_the_gradient(exp):
    for first in (by_reverse, by_tape):
        assert_close(first(exp)(doubles(X)), np.exp(X))
        for second in MODES:
            with pytest.raises(RuntimeError, match=LOST):
                second(lambda x, first=first: first(exp)(x) + x)(doubles(X))
    with pytest.raises(NotImplementedError, match=LOST):
        by_forward(exp)(doubles(X))


@pytest.mark.parametrize("mode", MODES)
def test_backward_may_write_to_its_gradient(mode):
    exp = custom(saving_result, lambda ctx, g: g.mul_(ctx.saved_tensors[0]))
    assert_close(mode(lambda x: x + exp(x))(doubles(X)), 1 + np.exp(X))


def test_a_lost_derivative_matters_only_where_it_is_needed():
    x, w = leaf(X), leaf(2.0)
    (slope,) = grad((FIRST_ORDER["numpy"](x) * w).sum(), x, create_graph=True)
    assert_close(grad(slope.sum(), w)[0], np.exp(X).sum())


def test_vmap_loops_over_a_function_written_in_numpy():
    table = np.stack([X, 2 * X])
    exp = custom(saving_input_with_numpy, lambda ctx, g: through_numpy(np.copy, from_input(ctx, g)))
    assert_close(by_reverse(func.vmap(exp))(doubles(table)), np.exp(table))
    mapped = func.vmap(FIRST_ORDER["array attribute"])
    assert_close(mapped(doubles(table)), np.exp(table))
    with pytest.raises(RuntimeError, match=r"ctx\.kept differently for each row"):
        by_reverse(mapped)(doubles(table))


def test_a_broadcast_gradient_is_summed_within_each_row():
    spread = custom(lambda ctx, x: x.expand(2, 3).clone(), lambda ctx, g: g)
    weights = np.arange(12.0).reshape(2, 2, 3)
    found = by_reverse(lambda x: func.vmap(spread)(x) * doubles(weights))(doubles([X, X]))
    assert_close(found, weights.sum(1))


def test_a_random_forward_runs_once():
    def forward(ctx, x):
        ctx.save_for_backward(keep := dg.rand(x.shape) < 0.5)
        return x * keep

    with forward_ad.dual_level():
        x = forward_ad.make_dual(leaf(np.ones(64)), doubles(np.ones(64)))
        y = custom(forward, from_result)(x)
        assert_close(grad(y.sum(), x)[0], y)


class Pair(Function):
    @staticmethod
    def forward(ctx, label, x, y, materialize=True):
        ctx.set_materialize_grads(materialize)
        ctx.mark_non_differentiable(frozen := x * 5)
        ctx.seen = label
        return x * 2, "text", y * 3, frozen

    @staticmethod
    def backward(ctx, a, text, b, frozen):
        ctx.seen.append((ctx.needs_input_grad, text, b is None))
        return None, a * 2, None if b is None else b * 3, None


@pytest.mark.parametrize("materialize", [True, False])
def test_arguments_and_results_that_are_not_differentiable(materialize):
    x, seen = leaf(1.0), []
    a, text, _, frozen = Pair.apply(seen, x, y=doubles(1), materialize=materialize)
    a.backward()
    assert (x.grad, text, frozen.requires_grad) == (2, "text", False)
    assert seen == [((False, True, False, False), None, not materialize)]


def test_results_share_no_memory():
    x = leaf([1, 2])
    y = x * 1
    same, first, second = custom(
        lambda ctx, v: (v, w := v * 2, w), lambda ctx, a, b, c: a + 2 * (b + c)
    )(y)
    same.zero_()
    first.zero_()
    assert_close(y + second, [3, 6])


def test_a_dirty_view_rebinds_its_base():
    x = leaf([1, 2])
    y = x * 1
    view = y[1:]
    assert _exp_in_place(view) is view
    y.sum().backward()
    assert_close(x.grad, [1, math.exp(2)])


@pytest.mark.parametrize("kind", ["input", "input attribute"])
def test_an_overwritten_value_is_noticed(kind):
    x = leaf(X) * 1
    y = COMPLETE[kind](x)
    x.zero_()
    with pytest.raises(RuntimeError, match="Custom: .*inplace"):
        y.sum().backward()


@pytest.mark.parametrize(
    ("backward", "error", "message"),
    [
        (lambda ctx, g: (g, g), RuntimeError, "returned 2 values, and must return 1"),
        (lambda ctx, g: g[:2], RuntimeError, r"shape \(2,\) for a tensor of shape \(3,\)"),
        (lambda ctx, g: 1.0, TypeError, "returned a float"),
        (lambda ctx, g: 1 / 0, ZeroDivisionError, "division"),
        (None, NotImplementedError, "give it a backward"),
    ],
)
def test_a_faulty_backward_leaves_the_engine_usable(backward, error, message):
    for mode in MODES:
        with pytest.raises(error, match=message):
            mode(custom(saving_input, backward))(doubles(X))
        assert_close(mode(dg.exp)(doubles(X)), np.exp(X))
