"""Sampling, transforms, tails and errors of the distributions."""

import math

import mpmath
import numpy as np
import pytest
import scipy.stats

import dualgrad as dg
import dualgrad.distributions as d
from tests.distribution_examples import EXAMPLES
from tests.helpers import as_array, assert_close, doubles, leaf

COUNT = 4000
each = pytest.mark.parametrize("example", EXAMPLES, ids=str)
SMOOTH = [e for e in EXAMPLES if not e.name.startswith(("Bernoulli", "Categorical", "Poisson"))]


def assert_mean(draws, want):
    """Within five standard errors."""
    draws = as_array(draws)
    error = draws.std(0) / math.sqrt(len(draws))
    assert (abs(draws.mean(0) - as_array(want)) <= 5 * error + 1e-12).all()


@each
def test_samples_have_the_moments_and_the_entropy(example):
    distribution, _ = example.build(dg)
    draws = distribution.sample((COUNT,))
    assert not draws.requires_grad
    if isinstance(distribution, d.Categorical):
        assert_mean(draws[..., None] == dg.arange(3), distribution.probs)
    else:
        assert_mean(draws, distribution.mean)
        assert_mean((draws - distribution.mean).square(), distribution.variance)
    if not isinstance(distribution, d.Poisson):
        assert_mean(-distribution.log_prob(draws), distribution.entropy())


@pytest.mark.parametrize(
    ("make", "reference"),
    [
        (lambda: d.Normal(1, 2), scipy.stats.norm(1, 2)),
        (lambda: d.LogNormal(0, 0.5), scipy.stats.lognorm(0.5)),
        (lambda: d.Uniform(-1, 2), scipy.stats.uniform(-1, 3)),
        (lambda: d.Exponential(4), scipy.stats.expon(0, 0.25)),
        (lambda: d.Gamma(0.3, 2), scipy.stats.gamma(0.3, 0, 0.5)),
        (lambda: d.Beta(0.5, 3), scipy.stats.beta(0.5, 3)),
    ],
)
def test_samples_follow_the_whole_distribution(make, reference):
    assert scipy.stats.kstest(make().sample((COUNT,)).numpy(), reference.cdf).pvalue > 1e-3


@pytest.mark.parametrize("example", [e for e in EXAMPLES if "Multi" in e.name], ids=str)
def test_vectors_have_the_covariance(example):
    distribution, _ = example.build(dg)
    offsets = distribution.sample((COUNT,)) - distribution.mean
    assert_mean(offsets[..., None] * offsets[..., None, :], distribution.covariance_matrix)


@pytest.mark.parametrize("example", SMOOTH, ids=str)
def test_the_derivative_of_rsample_is_unbiased(example):
    parameters = tuple(example.parameters(dg))
    tangents = tuple(map(dg.randn_like, parameters))

    def draws_and_moments(*values):
        distribution = example.make(d, *values)
        draws, mean = distribution.rsample((COUNT,)), distribution.mean
        return draws, mean, draws.square(), distribution.variance + mean.square()

    draws, mean, squares, second = dg.func.jvp(draws_and_moments, parameters, tangents)[1]
    assert_mean(draws, mean)
    assert_mean(squares, second)


def test_a_sample_has_no_tangent():
    _, tangent = dg.func.jvp(lambda x: d.Normal(x, x).sample(), (doubles(1.0),), (doubles(1.0),))
    assert tangent == 0


@each
def test_compiled_step_draws_and_differentiates_as_eager_does(example):
    def step(*values):
        leaves = [x.detach().requires_grad_() for x in values]
        distribution = example.make(d, *leaves)
        draws = (distribution.rsample if distribution.has_rsample else distribution.sample)((2,))
        fixed = example.make(d, *[x.detach() * 1.01 for x in values])
        divergence = d.kl_divergence(distribution, fixed)
        loss = distribution.log_prob(draws).sum() + divergence.clamp(max=1e3).sum()
        return draws.detach(), dg.autograd.grad(loss, leaves)

    compiled = dg.compile(step, fullgraph=True)
    for seed in (0, 1):
        results = []
        for function in (compiled, step):
            dg.manual_seed(seed)
            results.append(function(*example.parameters(dg, seed)))
        assert_close(*results, 1e-8)


def test_a_compiled_step_checks_every_call():
    step = dg.compile(lambda scale: d.Normal(0, scale).entropy(), fullgraph=True)
    step(dg.ones(2))
    step(dg.ones(2))
    with pytest.raises(ValueError, match="Normal: scale must be above 0"):
        step(-dg.ones(2))


@each
def test_vmap(example):
    rows = [example.parameters(dg, seed) for seed in (0, 1)]
    rows = [[example.make(d, *row).sample(), *row] for row in rows]

    def function(value, *parameters):
        return example.make(d, *parameters).log_prob(value)

    def draw(_):
        return example.make(d, *rows[0][1:]).sample((20,))

    got = dg.vmap(function)(*map(dg.stack, zip(*rows, strict=True)))
    assert_close(got, dg.stack([function(*row) for row in rows]))
    assert not dg.equal(*dg.vmap(draw, randomness="different")(dg.zeros(2)))


def test_small_probabilities_keep_their_logarithm_and_its_slope():
    p = dg.tensor(1e-20, requires_grad=True)
    one, zero = dg.tensor(1.0), dg.tensor(0.0)
    for log_prob in (d.Bernoulli(p).log_prob(one), d.Categorical(dg.stack([one, p])).log_prob(one)):
        assert log_prob.item() == pytest.approx(math.log(1e-20))
        assert dg.autograd.grad(log_prob, p)[0].item() == pytest.approx(1e20)
    assert d.Bernoulli(p).log_prob(zero).item() == pytest.approx(-1e-20, rel=1e-6, abs=0)
    assert d.Bernoulli(0.0).log_prob(one).item() == pytest.approx(math.log(2**-126))


def test_masked_outcomes_count_for_nothing():
    def measures(logits):
        p = d.Categorical(logits=logits)
        return p.entropy() + d.kl_divergence(p, d.Categorical(logits=logits.detach() * 2))

    masked, plain = leaf([0.3, 1.0, -math.inf]), leaf([0.3, 1.0])
    assert_close(measures(masked), measures(plain))
    want = [*dg.autograd.grad(measures(plain), plain)[0].tolist(), 0]
    assert_close(dg.autograd.grad(measures(masked), masked)[0], want)
    certain = d.Bernoulli(logits=doubles([math.inf, -math.inf]))
    assert_close(certain.log_prob(doubles([[1, 0], [0, 1]])), [[0, 0], [-math.inf, -math.inf]])
    assert_close(certain.entropy(), [0, 0])


def test_divergence_is_infinite_only_where_the_second_is_impossible():
    fair = d.Categorical(dg.ones(2))
    assert d.kl_divergence(fair, d.Categorical(dg.tensor([1.0, 0.0]))) == math.inf
    assert d.kl_divergence(d.Bernoulli(0.5), d.Bernoulli(1.0)) == math.inf
    unlikely = d.Categorical(logits=dg.tensor([0.0, -1000.0]))
    assert d.kl_divergence(fair, unlikely).item() == pytest.approx(500 - math.log(2))
    assert d.kl_divergence(d.Poisson(0.0), d.Poisson(2.0)) == 2


def test_tails_and_edges():
    # Out there, rounding the argument of `erfc` moves its value by up to 900 ulp.
    far = d.Normal(0, 1).cdf(doubles(-30)).item()
    assert far == pytest.approx(float(mpmath.ncdf(-30)), rel=900 * 2**-53, abs=0)
    assert d.Exponential(1).cdf(dg.tensor(1e-20)).item() == pytest.approx(1e-20, rel=1e-6, abs=0)
    for narrow in (d.Uniform(1e6, 1e6 + 1), d.Gamma(1e-3, 1), d.Beta(1e-3, 1e-3)):
        assert narrow.log_prob(narrow.sample((1000,))).isfinite().all()
    shape = leaf(1.0)
    slope = dg.autograd.grad(d.Gamma(shape, 1).log_prob(doubles(2.0)), shape)[0]
    assert_close(slope, math.log(2) + np.euler_gamma)
    assert d.Categorical(dg.ones(3, 2)).sample((0,)).shape == (0, 3)
    assert_close(d.Dirichlet(doubles([0.2, 0.7, 0.5])).mode, [0, 1, 0])


def test_a_number_becomes_a_tensor_of_its_own():
    d.Normal(0.0, 1.0).scale.add_(1)
    assert d.Normal(0.0, 1.0).scale == 1


def test_validation_can_be_turned_off(monkeypatch):
    assert d.Bernoulli(0.5, validate_args=False).log_prob(dg.tensor(0.3)).isfinite()
    monkeypatch.setattr(d.Distribution, "_validate_args", True)
    d.Distribution.set_default_validate_args(False)
    assert d.Normal(0, -1).entropy().isnan()
    with pytest.raises(ValueError, match="scale must be"):
        d.Normal(0, -1, validate_args=True)


def test_a_subclass_uses_its_own_rule_or_its_parents(monkeypatch):
    class Standard(d.Normal):
        def __init__(self):
            super().__init__(0, 1)

    monkeypatch.setattr(d.kl, "_RULES", dict(d.kl._RULES))
    assert d.kl_divergence(Standard(), d.Normal(2, 1)) == 2
    d.register_kl(Standard, d.Normal)(lambda p, q: q.scale)
    assert d.kl_divergence(Standard(), d.Normal(2, 1)) == 1


EYE, ZEROS = dg.eye(2), dg.zeros(2)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: d.Normal(math.nan, 1), ValueError, "loc must be a number, not NaN"),
        (lambda: d.Normal(ZEROS, dg.ones(3)), RuntimeError, "Normal: shapes"),
        (lambda: d.Normal(0, 1).log_prob(0.0), ValueError, "must be a tensor"),
        (lambda: d.Normal(ZEROS, 1).log_prob(dg.ones(3)), ValueError, "broadcast with"),
        (lambda: d.Uniform(1, 1), ValueError, "low must be below"),
        (lambda: d.Uniform(0, 1).log_prob(dg.tensor(2.0)), ValueError, "the value must be from"),
        (lambda: d.Bernoulli(1.5), ValueError, "probs must be from 0 to 1"),
        (lambda: d.Bernoulli(0.5, 0.0), ValueError, "either probs or logits"),
        (lambda: d.Bernoulli(0.5).rsample(), NotImplementedError, "has no rsample"),
        (lambda: d.Categorical(ZEROS), ValueError, "sum of 1"),
        (lambda: d.Categorical(dg.tensor(1.0)), ValueError, "last dimension"),
        (lambda: d.Categorical(EYE).log_prob(dg.tensor(2)), ValueError, "from 0 to 1"),
        (lambda: d.Categorical(EYE, None, False).log_prob(dg.tensor(2)), IndexError, "range"),
        (lambda: d.Poisson(1).log_prob(dg.tensor(0.5)), ValueError, "whole number"),
        (lambda: d.Dirichlet(dg.tensor(1.0)), ValueError, "last dimension"),
        (lambda: d.Dirichlet(ZEROS + 1).log_prob(dg.ones(1)), ValueError, "event shape"),
        (lambda: d.MultivariateNormal(ZEROS), ValueError, "pass one of"),
        (lambda: d.MultivariateNormal(ZEROS, dg.eye(3)), ValueError, "must have shape"),
        (lambda: d.MultivariateNormal(ZEROS, -EYE), ValueError, "positive definite"),
        (lambda: d.MultivariateNormal(ZEROS, (EYE + 1).tril()), ValueError, "symmetric"),
        (lambda: d.MultivariateNormal(ZEROS, scale_tril=EYE + 1), ValueError, "lower triangular"),
        (lambda: d.Independent(d.Normal(ZEROS, 1), 2), ValueError, "cannot take 2"),
        (lambda: d.kl_divergence(d.Normal(0, 1), d.Poisson(1)), NotImplementedError, "register_kl"),
        (
            lambda: d.kl_divergence(d.Dirichlet(ZEROS + 1), d.Dirichlet(dg.ones(1))),
            ValueError,
            "one shape",
        ),
        (
            lambda: d.kl_divergence(d.Categorical(EYE), d.Categorical(dg.ones(1))),
            RuntimeError,
            "outcomes",
        ),
        (lambda: d.register_kl(int, d.Normal), TypeError, "subclasses of Distribution"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call()


@each
def test_a_batch_can_be_expanded_and_printed(example):
    distribution, _ = example.build(dg)
    larger, value = distribution.expand((5, *distribution.batch_shape)), distribution.sample()
    assert larger.sample().shape == (5, *value.shape)
    assert_close(larger.log_prob(value), dg.stack([distribution.log_prob(value)] * 5))
    assert repr(larger).startswith(f"{type(distribution).__name__}(")


@pytest.mark.parametrize(
    ("distribution", "reference"),
    [
        (d.Normal(doubles(1.0), 2), scipy.stats.norm(1, 2)),
        (d.LogNormal(doubles(0.0), 0.5), scipy.stats.lognorm(0.5)),
        (d.Exponential(doubles(4.0)), scipy.stats.expon(0, 0.25)),
        (d.Gamma(doubles(3.0), 2), scipy.stats.gamma(3, 0, 0.5)),
    ],
)
def test_distribution_functions_and_modes(distribution, reference):
    points = np.array([0.2, 0.7, 1.5])
    assert_close(distribution.cdf(doubles(points)), reference.cdf(points))
    assert_close(distribution.stddev, reference.std())
    assert_close(distribution.perplexity(), np.exp(reference.entropy()))
    if not isinstance(distribution, d.Gamma):
        assert_close(distribution.icdf(doubles(points / 2)), reference.ppf(points / 2))
    below, at, above = reference.pdf(distribution.mode.item() + np.array([-1e-3, 0, 1e-3]))
    assert below < at > above


@pytest.mark.parametrize(
    "choice", [d.Bernoulli(doubles([0.3, 0.9])), d.Categorical(logits=doubles([[1, 3, 2]] * 2))]
)
def test_a_finite_support_has_all_the_probability(choice):
    support = choice.enumerate_support()
    probabilities = choice.log_prob(support).exp()
    assert_close(probabilities.sum(0), [1.0, 1.0])
    assert probabilities.argmax(0).tolist() == choice.mode.tolist()


FAMILIES = [
    d.Beta(doubles(2.0), 3),
    d.Uniform(doubles(0.1), 0.8),
    d.Exponential(doubles(1.5)),
    d.Gamma(doubles(2.5), 2),
    d.Normal(doubles(0.3), 1.2),
]


@pytest.mark.parametrize("p", FAMILIES, ids=lambda p: type(p).__name__)
def test_divergences_across_families_are_the_means_of_samples(p):
    draws = p.sample((COUNT,))
    for q in FAMILIES:
        if q.support.check(draws).all():
            assert_mean(p.log_prob(draws) - q.log_prob(draws), d.kl_divergence(p, q))
        else:
            assert d.kl_divergence(p, q) == math.inf
