"""`detect_anomaly` and `to_dot`."""

import concurrent.futures
import re

import pytest

import dualgrad as dg
from dualgrad.autograd.anomaly import detect_anomaly, is_anomaly_enabled, set_detect_anomaly
from dualgrad.autograd.drawing import to_dot
from dualgrad.autograd.dual import Dual
from dualgrad.core.modes import current_mode
from tests.helpers import assert_close, doubles, leaf


def trap(x):
    root = x.sqrt() * 2
    return dg.where(x > 0, root, 0).sum()


def backward(function):
    return lambda x: function(x.clone().requires_grad_()).backward()


@pytest.mark.parametrize(
    "differentiate",
    [
        backward,
        dg.func.grad,
        lambda f: dg.vmap(dg.func.grad(f)),
        lambda f: backward(dg.compile(f)),
        lambda f: dg.compile(dg.func.grad(f)),
    ],
)
def test_the_where_trap_is_explained(differentiate):
    function, x = differentiate(trap), doubles([-1, 4])
    function(x)
    with detect_anomaly(), pytest.raises(RuntimeError) as caught:
        function(x)
    assert re.match(
        r"sqrt made a NaN gradient in 1 of 2 .*test_debugging.py:\d+: root = x.sqrt.*"
        r"`where` trap.*py:\d+: return dg.where",
        str(caught.value),
        re.S,
    )


def test_other_causes_are_not_blamed_on_where():
    with detect_anomaly():
        with pytest.raises(RuntimeError, match="came in is 0"):
            (leaf([0]).sqrt() * 0).backward()
        with pytest.raises(RuntimeError, match=r"sqrt made .*\n.*backward\(\)$"):
            dg.where(dg.tensor(True), leaf([-1]).sqrt(), 0).backward()
        with pytest.raises(RuntimeError, match="sin was handed a NaN"):
            leaf([1]).sin().backward(doubles([dg.nan]))


def test_tangents():
    x, still = doubles([0, 1]), doubles([0, 1])
    with detect_anomaly(), pytest.raises(RuntimeError, match=r"sqrt made a NaN tangent.*\n.*root"):
        dg.func.jvp(trap, (x,), (still,))
    with dg.autograd.forward_ad.dual_level():
        dual = dg.autograd.forward_ad.make_dual(x, still)
        with detect_anomaly(), pytest.raises(RuntimeError, match="NaN tangent"):
            dual.sqrt()


def test_a_function_is_named_and_its_errors_gain_the_line():
    class Broken(dg.autograd.Function):
        forward = staticmethod(lambda ctx, x: x * 2)
        backward = staticmethod(lambda ctx, grad: grad * dg.nan if grad.ndim else 1 / 0)

    with detect_anomaly():
        vector, scalar = Broken.apply(leaf([1])), Broken.apply(leaf(1))
    with pytest.raises(RuntimeError, match=r"Broken made a NaN gradient.*\n.*Broken.apply"):
        vector.backward()
    with pytest.raises(ZeroDivisionError, match=r"backward step of Broken.*\n.*Broken.apply"):
        scalar.backward()


def test_sound_derivatives_are_unchanged():
    def function(x):
        y = x.clone()
        y[0] = dg.linalg.svdvals(x.outer(x) + dg.eye(2)).amax()
        return dg.where(y > 0, dg.where(y > 0, y, 1).sqrt(), 0).sum()

    x = leaf([1, -2])
    want = dg.func.hessian(function)(x), dg.autograd.grad(function(x), x)
    with detect_anomaly():
        assert_close((dg.func.hessian(function)(x), dg.autograd.grad(function(x), x)), want)


def test_switching_leaves_nothing_behind():
    apply = Dual.apply
    set_detect_anomaly(True)
    try:
        with set_detect_anomaly(False):
            assert not is_anomaly_enabled() and dg.func.grad(trap)(doubles([-1])).isnan()
        with detect_anomaly(check_nan=False):
            assert dg.func.grad(trap)(doubles([-1])).isnan()
        with concurrent.futures.ThreadPoolExecutor() as pool:
            assert pool.submit(dg.func.grad(trap), doubles([-1])).result().isnan()
        with pytest.raises(RuntimeError, match="trap"):
            dg.func.grad(trap)(doubles([-1]))
    finally:
        set_detect_anomaly(False)
    assert not is_anomaly_enabled() and current_mode().eager and Dual.apply is apply


def test_a_drawing_has_each_node_once():
    x = leaf([1, 2])
    y = x.sin()
    assert to_dot(y * y, {"x": x}).splitlines()[2:-1] == [
        r'  n0 [label="mul\nfloat64 [2]"];',
        "  n1 -> n0;",
        "  n1 -> n0;",
        r'  n1 [label="sin\nfloat64 [2]"];',
        "  n2 -> n1;",
        r'  n2 [label="x\nfloat64 [2]", shape=ellipse];',
    ]
    assert "result 1" in to_dot(dg.linalg.qr(x.outer(x)))


def test_a_long_history_is_drawn():
    y = leaf(1)
    for _ in range(3000):
        y = y.sin()
    assert to_dot(y).count("->") == 3000


def test_names_stay_text():
    x = leaf(1)
    assert r'label="a\"]; \\N &amp;lt; \\n\nfloat64 []"' in to_dot(x, {'a"]; \\N &lt; \n': x})


def test_drawing_errors():
    with pytest.raises(RuntimeError, match="no history"):
        to_dot(dg.ones(1))
    with pytest.raises(TypeError, match="got float"):
        to_dot(1.0)
