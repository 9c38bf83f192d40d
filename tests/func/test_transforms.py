"""The arguments and results of each transform."""

import numpy as np
import pytest

import dualgrad as dg
from dualgrad import func
from tests.helpers import assert_close, doubles

X, Y = [1.0, 2.0], [3.0, 5.0]


def test_grad_over_containers_with_aux():
    def f(scale, params, *, shift):
        return scale * (params["x"] * params["rest"][0]).sum() + shift, {"x": params["x"] * 2}

    params = {"x": doubles(X), "rest": [doubles(Y), doubles(0)]}
    grads, (value, aux) = func.grad_and_value(f, 1, has_aux=True)(2, params, shift=1)
    assert_close(grads, {"x": doubles([6, 10]), "rest": [doubles([2, 4]), doubles(0)]})
    assert_close((value, aux["x"] + 0), (doubles(27), doubles([2, 4])))
    assert not value.requires_grad and not params["x"].requires_grad


def test_one_tensor_in_two_places_gets_two_derivatives():
    x = doubles(3)
    assert_close(func.grad(lambda a, b: a * b * b * x, (0, -1))(x, x), (doubles(27), doubles(54)))
    assert_close(func.jvp(lambda a, b: a * b * b * x, (x, x), (doubles(1), doubles(0)))[1], 27.0)


def test_a_constant_result_has_zero_derivatives():
    for transform in (func.grad, func.jacfwd, func.jacrev):
        assert_close(transform(lambda x: doubles(1))(doubles(X)), doubles([0, 0]))


def test_a_pullback_can_be_used_again():
    _, pull = func.vjp(lambda x, y: {"product": x * y, "same": x}, doubles(X), doubles(Y))
    for scale in (1, 2):
        seeds = {"same": doubles([scale, 0]), "product": doubles([0, scale])}
        assert_close(pull(seeds), (doubles([1, 5]) * scale, doubles([0, 2]) * scale))


@pytest.mark.parametrize("jacobian", [func.jacfwd, func.jacrev])
def test_jacobian_blocks_from_one_call(jacobian):
    calls = []

    def f(x, scale):
        calls.append(1)
        return (x[:, None] * x[:1] * scale, x.sum()), scale + 1

    blocks, aux = jacobian(f, (0, 1), has_aux=True)(doubles(X), doubles(3))
    want = [[[[6, 0]], [[6, 3]]], [[1], [2]], [1, 1], 0]
    assert_close(blocks, [np.array(block) for block in want])
    assert aux == 4 and len(calls) == 1


def test_hessian():
    assert_close(func.hessian(lambda x: x[0] ** 2 * x[1])(doubles(X)), [[4, 2], [2, 0]])


@pytest.mark.parametrize("chunk_size", [None, 1, 2])
def test_vmap_dims(chunk_size):
    a, b = np.arange(6.0).reshape(2, 3), np.arange(2.0)

    def f(pair, label):
        return pair["a"] * pair["b"], pair["b"], label

    mapped = func.vmap(f, ({"a": -1, "b": None}, None), (1, 0, None), chunk_size=chunk_size)
    *got, label = mapped({"a": doubles(a), "b": doubles(b)}, "label")
    assert_close(got, (a * b[:, None], np.tile(b, (3, 1))))
    assert label == "label"


def test_nested_vmaps_keep_their_batches_apart():
    table = func.vmap(lambda x: func.vmap(lambda y: x - y)(doubles(Y)))(doubles(X))
    assert_close(table, np.subtract.outer(X, Y))


@pytest.mark.parametrize("chunk_size", [None, 2])
@pytest.mark.parametrize(("randomness", "count"), [("same", 1), ("different", 4)])
def test_vmap_randomness(randomness, count, chunk_size):
    noisy = func.vmap(lambda x: x + dg.randn(()), randomness=randomness, chunk_size=chunk_size)
    assert len(set(noisy(dg.zeros(4)).tolist())) == count


def test_chunks_draw_the_same_from_any_generator_and_inside_a_function():
    class Noise(dg.autograd.Function):
        forward = staticmethod(lambda ctx, x: x + dg.rand(()))

    def drawn(chunk_size):
        own = dg.Generator().manual_seed(1)
        dg.manual_seed(2)

        def noisy(x):
            return x + dg.rand((), generator=own).mul_(2) + Noise.apply(dg.ones(())) * dg.rand(())

        return func.vmap(noisy, randomness="same", chunk_size=chunk_size)(dg.zeros(5)), dg.rand(2)

    assert_close(drawn(2), drawn(None))


def test_a_write_inside_vmap_reaches_the_argument():
    x = doubles([X, Y])
    func.vmap(lambda column: column[0].mul_(column[1]), 1)(x)
    assert_close(x, [[3, 10], Y])


def test_linearize_calls_the_function_once():
    calls = []

    def f(x, rest):
        calls.append(1)
        return {"wave": (x * rest["y"] * 1j).exp(), "same": x, "fixed": doubles(1)}

    primals = (doubles(X), {"y": doubles(Y)})
    value, linear = func.linearize(f, *primals)
    directions = [(doubles(Y) * scale, {"y": doubles(X)}) for scale in (1, -2)]
    pushed = [linear(*tangents) for tangents in directions]
    assert len(calls) == 1
    for got, tangents in zip(pushed, directions, strict=True):
        assert_close((value, got), func.jvp(f, primals, tangents))
    with pytest.raises(RuntimeError, match="linearize: the tangents must match the primals"):
        linear(doubles(X))


def test_linearize_nests_and_keeps_integer_results():
    def slope(x):
        return func.linearize(lambda x: (x**3, x.long()), x)[1](dg.ones_like(x))[0]

    assert_close(func.vmap(func.grad(slope))(doubles(X)), [6, 12])
    assert_close(func.jacfwd(slope)(doubles(2)), 12.0)


def test_linearize_refuses_a_backward_that_leaves_dualgrad():
    class Double(dg.autograd.Function):
        forward = staticmethod(lambda ctx, x: x * 2)
        backward = staticmethod(lambda ctx, grad: dg.tensor(grad.detach().numpy() * 2))

    with pytest.raises(NotImplementedError, match="leaves dualgrad"):
        func.linearize(Double.apply, doubles(X))[1](doubles(Y))


def test_strict_jvp_and_a_pullback_without_a_graph():
    x = doubles(X).requires_grad_()
    with pytest.raises(RuntimeError, match="does not depend on the primals"):
        func.jvp(lambda x: (x, doubles(1)), x, x, strict=True)
    _, pull = func.vjp(dg.sin, x)
    assert pull(x)[0].requires_grad and not pull(x, create_graph=False)[0].requires_grad


def _noisy(x):
    return x * dg.rand(())


TRANSFORMED = {
    "jvp": lambda f, x: func.jvp(f, x, x),
    "vjp": lambda f, x: func.vjp(f, x)[1](x.sum()),
    "linearize": lambda f, x: func.linearize(f, x)[1](x),
    "grad_and_value": lambda f, x: func.grad_and_value(f)(x),
    "jacfwd": lambda f, x: func.jacfwd(lambda x: (f(x), x), has_aux=True)(x),
    "jacrev": lambda f, x: func.jacrev(func.grad(f), chunk_size=2)(x),
    "hessian": lambda f, x: func.hessian(f)(x),
    "vmap": lambda f, x: func.vmap(func.grad(f), chunk_size=2)(x),
    "same": lambda f, x: func.vmap(_noisy, randomness="same")(x),
    "same in chunks": lambda f, x: func.vmap(_noisy, randomness="same", chunk_size=2)(x),
    "different": lambda f, x: func.vmap(_noisy, randomness="different", chunk_size=2)(x),
    "autograd.functional": lambda f, x: dg.autograd.functional.hvp(f, x, x),
}


@pytest.mark.parametrize("transformed", TRANSFORMED.values(), ids=TRANSFORMED)
def test_every_transform_compiles(transformed):
    def f(x):
        return (x.sin() * x.sum()).sum()

    compiled = dg.compile(transformed, fullgraph=True)
    for seed, x in enumerate(dg.randn(3, 5, dtype=dg.float64)):
        results = []
        for run in (compiled, transformed):
            dg.manual_seed(seed)
            results.append((run(f, x), dg.rand(2)))
        assert_close(*results)
