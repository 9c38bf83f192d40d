"""`autograd.functional` gives PyTorch's results and errors."""

import inspect

import pytest
import torch

import dualgrad as dg
from dualgrad.core import tree
from tests.helpers import assert_close

NAMES = ["jvp", "vjp", "jacobian", "hessian", "hvp", "vhp"]
SCALAR = {"hessian", "hvp", "vhp"}


def run(library, name, f, several, **options):
    """The result and, if it has a graph, the gradients of its sum of squares."""
    x, y = (
        library.tensor(values, dtype=library.float64, requires_grad=True)
        for values in ([[0.5, -1.0], [2.0, 0.3]], [1.5, 0.7])
    )
    inputs = (x, y) if several else x

    def function(a, b=y):
        outputs = f(a, b)
        return (
            sum(z.sum() for z in outputs) if name in SCALAR else outputs if several else outputs[0]
        )

    if name not in ("jacobian", "hessian"):
        like = function(*tree.leaves(inputs)) if name == "vjp" else inputs
        options["v"] = tree.tree_map(lambda z: z.detach().cos(), like)
    result = getattr(library.autograd.functional, name)(function, inputs, **options)
    tracked = [z for z in tree.leaves(result) if z.requires_grad]
    total = sum(z.square().sum() for z in tracked)
    further = library.autograd.grad(total, (x, y), materialize_grads=True) if tracked else ()
    return result, further


def check(*args, **options):
    assert_same(*(run(library, *args, **options) for library in (dg, torch)))


def assert_same(got, want):
    assert tree.tree_map(lambda _: 0, got) == tree.tree_map(lambda _: 0, want)
    assert_close(got, want)


def smooth(a, b):
    return (a * b).sin(), (a @ b).exp().sum()


def loose(a, b):
    return a**3, b.detach()


@pytest.mark.parametrize("name", NAMES)
def test_signatures(name):
    ours, theirs = (inspect.signature(getattr(x.autograd.functional, name)) for x in (dg, torch))
    assert [(p.name, p.default) for p in ours.parameters.values()] == [
        (p.name, p.default) for p in theirs.parameters.values()
    ]


@pytest.mark.parametrize("create_graph", [False, True])
@pytest.mark.parametrize("several", [False, True])
@pytest.mark.parametrize("f", [smooth, loose])
@pytest.mark.parametrize("name", NAMES)
def test_results(name, f, several, create_graph):
    check(name, f, several, create_graph=create_graph)


@pytest.mark.parametrize("strategy", ["forward-mode", "reverse-mode"])
@pytest.mark.parametrize("several", [False, True])
@pytest.mark.parametrize("f", [smooth, loose])
def test_vectorized(f, several, strategy):
    for name, keyword in (("jacobian", "strategy"), ("hessian", "outer_jacobian_strategy")):
        for create_graph in (False, True):  # PyTorch's forward mode cannot make a graph.
            got = run(
                dg,
                name,
                f,
                several,
                create_graph=create_graph,
                vectorize=True,
                **{keyword: strategy},
            )
            assert_same(got, run(torch, name, f, several, create_graph=create_graph))


@pytest.mark.parametrize("name", NAMES)
def test_strict(name):
    check(name, smooth, True, strict=True)
    for library in (dg, torch):
        with pytest.raises(RuntimeError):
            run(library, name, loose, True, strict=True)


@pytest.mark.parametrize("name", NAMES)
def test_the_function_may_call_grad_and_v_may_be_left_out(name):
    def result(library):
        def slope(x):
            return library.autograd.grad((x**5).sum(), x, create_graph=True)[0]

        return getattr(library.autograd.functional, name)(slope, library.tensor([2.0]))

    assert_close(result(dg), result(torch))


@pytest.mark.parametrize("library", [dg, torch])
@pytest.mark.parametrize(
    ("error", "call"),
    [
        (TypeError, lambda F, x: F.jacobian(lambda a: a, [x])),
        (TypeError, lambda F, x: F.jvp(lambda a: [a], x, x)),
        (TypeError, lambda F, x: F.vjp(lambda a: 1.0, x, x)),
        (RuntimeError, lambda F, x: F.vjp(lambda a: a, x)),
        (RuntimeError, lambda F, x: F.jvp(lambda a: a, x, x[:1])),
        (RuntimeError, lambda F, x: F.hessian(lambda a: a, x)),
        (RuntimeError, lambda F, x: F.jacobian(lambda a: a * 2, x, True, True)),
        (AssertionError, lambda F, x: F.jacobian(lambda a: a, x, strategy="sideways")),
    ],
)
def test_errors(library, error, call):
    with pytest.raises(error):
        call(library.autograd.functional, library.ones(2))
