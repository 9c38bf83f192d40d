"""Losses and attention where logarithms are infinite, masks are full or terms cancel."""

import itertools
import math

import pytest

import dualgrad as dg
from dualgrad import functional as F
from tests.helpers import assert_close, doubles, leaf

INF = math.inf


def _check(function, point, value, gradient):
    """A scalar function has this value, and this gradient in both modes."""
    x = doubles(point)
    assert_close(function(x), doubles(value))
    for jacobian in (dg.func.jacrev, dg.func.jacfwd):
        assert_close(jacobian(function)(x), doubles(gradient))


def test_binary_cross_entropy_at_the_ends():
    _check(lambda p: F.binary_cross_entropy(p, doubles([0, 1])), [0, 1], 0, [0.5, -0.5])
    _check(lambda p: F.binary_cross_entropy(p, doubles([1, 0])), [0, 1], 100, [0, 0])


@pytest.mark.parametrize(("logit", "target"), [(-50.0, 0.0), (50.0, 1.0)])
def test_a_confident_logit_keeps_its_small_loss(logit, target):
    x = leaf(logit)
    loss = F.binary_cross_entropy_with_logits(x, doubles(target))
    loss.backward()
    assert [loss.item(), abs(x.grad.item())] == pytest.approx([math.exp(-50)] * 2, 1e-12, 0)


@pytest.mark.parametrize("target", [dg.tensor(0), doubles([1, 0, 0])])
def test_cross_entropy_with_an_impossible_class(target):
    _check(lambda x: F.cross_entropy(x, target), [0, 0, -INF], math.log(2), [-0.5, 0.5, 0])


def test_cross_entropy_ignores_whatever_an_ignored_row_holds():
    target = dg.tensor([0, -100])
    logits, gradient = [[0, 0], [-INF, 0]], [[-0.5, 0.5], [0, 0]]
    _check(lambda x: F.cross_entropy(x, target), logits, math.log(2), gradient)


@pytest.mark.parametrize("log_target", [False, True])
def test_kl_div_where_both_probabilities_are_zero(log_target):
    target = doubles([0, -INF] if log_target else [1, 0])
    options = {"reduction": "sum", "log_target": log_target}
    _check(lambda x: F.kl_div(x, target, **options), [-1, -INF], 1, [-1, 0])


def test_hinges_are_flat_exactly_at_the_margin():
    one = doubles([1])
    _check(lambda x: F.margin_ranking_loss(x, one, one), [1], 0, [0])
    _check(lambda x: F.multi_margin_loss(x, dg.tensor(0)), [1, 0], 0, [0, 0])
    _check(lambda x: F.multilabel_margin_loss(x, dg.tensor([0, -1])), [1, 0], 0, [0, 0])


def test_multilabel_margin_with_infinite_and_nan_scores():
    labels = dg.tensor([0, 1, -1, 0])
    _check(
        lambda x: F.multilabel_margin_loss(x, labels), [INF, 0, 1, -INF], 0.5, [0, -0.25, 0.25, 0]
    )
    for scores in ([math.nan, 0, 0, 0], [0, 0, math.nan, 0]):
        assert math.isnan(F.multilabel_margin_loss(doubles(scores), labels).item())


def test_a_variance_under_the_floor_can_still_grow():
    def loss(var):
        return F.gaussian_nll_loss(doubles([2]), doubles([0]), var, eps=1.0)

    _check(loss, [0.25], 2, [-1.5])


def test_mismatched_shapes_warn_at_the_caller():
    with pytest.warns(UserWarning, match=r"broadcast to \(2, 2\)") as caught:
        F.mse_loss(dg.ones(2, 1), dg.ones(2))
    assert caught[0].filename == __file__


def test_ctc_sums_over_every_alignment():
    scores, target = dg.randn(5, 3, dtype=dg.float64), [1, 1, 2]

    def by_enumeration(scores):
        paths = [
            path
            for path in itertools.product(range(3), repeat=5)
            if [label for label, _ in itertools.groupby(path) if label] == target
        ]
        return -scores[dg.arange(5), dg.tensor(paths)].sum(1).exp().sum().log()

    def loss(scores):
        return F.ctc_loss(scores, dg.tensor(target), 5, 3, reduction="sum")

    for derived in (lambda f: f, dg.func.grad, dg.func.hessian):
        assert_close(derived(loss)(scores), derived(by_enumeration)(scores))


def test_ctc_with_zero_probabilities_and_unused_frames():
    def loss(scores):
        return F.ctc_loss(scores, dg.tensor([1]), 2, 1)

    scores = [[0, -INF], [-INF, -1], [math.nan, INF]]
    _check(loss, scores, 1, [[-1, 0], [0, -1], [0, 0]])


@pytest.mark.parametrize("target", [[1, 1], [1, 2, 1]])
def test_ctc_of_an_impossible_target_is_infinite(target):
    zeros = [[0] * 3] * 2
    _check(lambda x: F.ctc_loss(x, dg.tensor(target), 2, len(target)), zeros, INF, zeros)


@pytest.mark.parametrize("mask", [dg.tensor([[True], [False]]), doubles([[0], [-INF]])])
def test_a_fully_masked_query_gets_zeros_and_spoils_nothing(mask):
    query, memory = dg.randn(2, 2, dtype=dg.float64), dg.randn(3, 2, dtype=dg.float64)

    def masked(x):
        return F.scaled_dot_product_attention(query, x, x, mask)

    def alone(x):
        return dg.cat([F.scaled_dot_product_attention(query[:1], x, x), dg.zeros(1, 2)])

    for derived in (lambda f: f, dg.func.jacrev, dg.func.jacfwd, dg.func.hessian):
        assert_close(derived(masked)(memory), derived(alone)(memory))


def test_attention_to_no_keys_gives_zeros():
    nothing = dg.ones(0, 2)
    assert_close(F.scaled_dot_product_attention(dg.ones(3, 2), nothing, nothing), dg.zeros(3, 2))


def test_ctc_refuses_labels_that_count_and_ignores_padding():
    scores = doubles([[[-1.0, -2.0]]] * 2)
    padded = F.ctc_loss(scores, dg.tensor([[1, -7]]), [2], [1])
    assert padded.item() == F.ctc_loss(scores, dg.tensor([1]), [2], [1]).item() < INF
    for label in (-1, 2):
        with pytest.raises(RuntimeError, match="among the 2 classes"):
            F.ctc_loss(scores, dg.tensor([[label]]), [2], [1])


@pytest.mark.parametrize(
    "function",
    [
        lambda x: F.ctc_loss(x, dg.tensor([[1], [2]]), [3, 3], [1, 1], reduction="none"),
        lambda x: F.multilabel_margin_loss(x[0], dg.tensor([[0, -1, 0]] * 2), reduction="none"),
        lambda x: F.adaptive_max_pool1d(x, 2),
    ],
)
def test_a_result_may_be_overwritten_before_backward(function):
    x = dg.randn(3, 2, 3, dtype=dg.float64, requires_grad=True)
    (want,) = dg.autograd.grad(function(x).sum() * 2, x)
    assert dg.equal(dg.autograd.grad(function(x).mul_(2).sum(), x)[0], want)


@pytest.mark.parametrize(
    ("loss", "count", "changed"),
    [
        (F.margin_ranking_loss, 3, (0, 1)),
        (F.hinge_embedding_loss, 2, (0, 1)),
        (lambda x, y: F.cosine_embedding_loss(x.diag(), x.diag() + 1, y), 2, (1,)),
        (lambda x, y: F.smooth_l1_loss(x * 2, y, beta=0), 2, (1,)),
        (F.poisson_nll_loss, 2, (0,)),
        (F.gaussian_nll_loss, 3, (0, 1, 2)),
    ],
)
def test_an_argument_may_change_before_backward_where_pytorch_allows_it(loss, count, changed):
    leaf = dg.tensor([0.5, -0.25, 2.0], requires_grad=True)
    arguments = [leaf.clone(), dg.tensor([1.0, -1.0, 1.0]), dg.ones(3)][:count]
    (expected,) = dg.autograd.grad(loss(*arguments), leaf, retain_graph=True)
    result = loss(*arguments)
    for position in changed:
        arguments[position].mul_(-3)
    assert dg.autograd.grad(result, leaf)[0].equal(expected)


def test_smooth_l1_with_a_beta_that_underflows_is_l1():
    x = dg.tensor([0.0, -2.0, 0.5], requires_grad=True)
    losses = F.smooth_l1_loss(x, dg.zeros(3), reduction="none", beta=1e-50)
    assert losses.tolist() == [0, 2, 0.5]
    assert dg.autograd.grad(losses.sum(), x)[0].tolist() == [0, -1, 1]
