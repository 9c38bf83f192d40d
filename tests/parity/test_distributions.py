"""The distributions beside PyTorch's: values, and gradients by their parameters."""

import itertools

import pytest
import torch

import dualgrad as dg
from tests.distribution_examples import EXAMPLES
from tests.helpers import as_array, assert_close

each = pytest.mark.parametrize("example", EXAMPLES, ids=str)


def with_gradients(library, result, leaves):
    finite = result[result.isfinite()]
    if not (finite.requires_grad and finite.numel()):
        return [result, *map(library.zeros_like, leaves)]
    grads = library.autograd.grad(finite.sin().sum(), leaves, allow_unused=True)
    return [
        result,
        *(library.zeros_like(x) if g is None else g for g, x in zip(grads, leaves, strict=True)),
    ]


def compare(function):
    """`function(library)` gives a result and its leaves. Where PyTorch has none, neither may we."""
    try:
        want = with_gradients(torch, *function(torch))
    except NotImplementedError:
        with pytest.raises(NotImplementedError):
            function(dg)
    else:
        # PyTorch's trigamma, and so its gradient of digamma, has about eight digits.
        got = with_gradients(dg, *function(dg))
        assert_close(got[0], want[0])
        assert_close(got[1:], want[1:], 1e-7)


@each
@pytest.mark.parametrize(
    "name", ["mean", "variance", "stddev", "entropy", "perplexity", "enumerate_support"]
)
def test_summaries(example, name):
    def summary(library):
        distribution, leaves = example.build(library)
        value = getattr(distribution, name)
        return value() if callable(value) else value, leaves

    compare(summary)


@each
def test_mode(example):
    for seed in range(4):
        ours, theirs = (example.build(library, seed)[0] for library in (dg, torch))
        if example.name in ("Beta", "Dirichlet"):  # Every corner is then a mode.
            shares = theirs._dirichlet if example.name == "Beta" else theirs
            unique = (shares.concentration > 1).any(-1).numpy()
            assert_close(as_array(ours.mode)[unique], as_array(theirs.mode)[unique])
        else:
            assert_close(ours.mode, theirs.mode)


@each
@pytest.mark.parametrize("name", ["log_prob", "cdf", "icdf"])
def test_functions_of_a_value(example, name):
    samples = example.build(dg)[0].sample((4,))
    values = as_array(dg.rand(samples.shape).double() if name == "icdf" else samples)

    def function(library):
        distribution, leaves = example.build(library)
        result = getattr(distribution, name)(library.tensor(values))
        # PyTorch cannot differentiate the incomplete gamma function by its shape.
        return result.detach() if (example.name, name) == ("Gamma", "cdf") else result, leaves

    compare(function)


@each
def test_shapes_flags_and_parameters(example):
    ours, theirs = (example.build(library)[0] for library in (dg, torch))
    larger = (5, *theirs.batch_shape)
    for got, want in [(ours, theirs), (ours.expand(larger), theirs.expand(larger))]:
        for name in ("batch_shape", "event_shape", "has_rsample", "has_enumerate_support"):
            assert getattr(got, name) == getattr(want, name)
        assert got.support.event_dim == want.support.event_dim
        assert got.support.is_discrete == want.support.is_discrete
        assert list(got.arg_constraints) == list(want.arg_constraints)
        for name in want.arg_constraints:
            assert_close(getattr(got, name), getattr(want, name))
        for shape in [(), (2, 4)]:
            assert_close(got.sample(shape) * 0, want.sample(shape) * 0)


def _comparable(p, q):
    """Those of one family, and all pairs of distributions over single numbers."""
    others = ("Dirichlet", "MultivariateNormal", "Independent", "Categorical")
    first, second = (example.name.partition("-")[0] for example in (p, q))
    return first == second or not {first, second} & {*others}


@pytest.mark.parametrize(
    ("p", "q"),
    [pair for pair in itertools.product(EXAMPLES, repeat=2) if _comparable(*pair)],
    ids=str,
)
def test_kl_divergence(p, q):
    def divergence(library):
        (first, some), (second, more) = p.build(library), q.build(library, seed=1)
        return library.distributions.kl_divergence(first, second), some + more

    compare(divergence)


def test_repr():
    for make in (lambda d: d.Normal(0.0, 2.0), lambda d: d.Independent(d.Poisson(3.0), 0)):
        assert repr(make(dg.distributions)) == repr(make(torch.distributions))
