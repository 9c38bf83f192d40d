"""Nested tensors, against the same computation on each component."""

import pytest

import dualgrad as dg
from dualgrad import nn
from dualgrad.nn import functional as F

close = dg.testing.assert_close


def parts(*lengths):
    return [dg.randn(n, 4, dtype=dg.float64, requires_grad=True) for n in lengths]


def attention(x):
    heads = x.unflatten(-1, (2, 2)).transpose(-3, -2)
    mixed = F.scaled_dot_product_attention(heads, heads.sin(), heads * 2, is_causal=True)
    return mixed.transpose(-3, -2).flatten(-2)


@pytest.mark.parametrize("lengths", [(2, 3, 1), (3, 3), (2, 0)])
@pytest.mark.parametrize(
    "function",
    [
        lambda x: dg.where(x > 0, 1 - x, x.exp()) * dg.arange(4),
        lambda x: F.linear(x, dg.eye(3, 4).double()).softmax(-2),
        lambda x: F.layer_norm(F.silu(x), (4,)),
        lambda x: x - x.sum(-1, keepdim=True),
        lambda x: x.mT @ x,
        lambda x: (x @ x.mT).log_softmax(-1),
        lambda x: F.linear(x.chunk(2, -1)[1].unsqueeze(-1), dg.ones(2, 1).double()),
        lambda x: x.clone().mul_(x).add_(1),
        lambda x: x.sum(-2),
        attention,
    ],
)
def test_operators_and_their_derivatives(function, lengths):
    def nested(*given):
        return function(dg.nested.as_nested_tensor(given)).unbind()

    given = parts(*lengths)
    close(nested(*given), tuple(map(function, given)))
    assert dg.gradcheck(nested, given, check_forward_ad=True, fast_mode=True)


def test_a_nested_leaf():
    x = dg.nested.nested_tensor(given := parts(2, 3), requires_grad=True)
    assert (x.shape, x.size(-1), x.numel(), x.is_leaf) == ((2, -1, 4), 4, 20, True)
    x.square().sum().backward()
    x.sin().backward(dg.ones_like(x))
    close(x.grad.unbind(), tuple(2 * part + part.cos() for part in given))
    assert given[0].grad is None
    assert dg.gradcheck(attention, x, check_forward_ad=True)


def test_modules_and_a_dense_batch():
    tokens = dg.nested.nested_tensor_from_jagged(dg.tensor([1, 2, 0]), dg.tensor([0, 2, 3]))
    model = nn.Sequential(nn.Embedding(3, 4), nn.Linear(4, 2), nn.ReLU(True), nn.Dropout(0.0))
    shifts = dg.randn(2, 1, 2)
    close((model(tokens) + shifts)[0], model(dg.tensor([1, 2])) + shifts[0])
    close(model(tokens).view(2, -1)[-1], model(dg.tensor(0)))


def test_components_are_views_and_may_be_scalars_or_none():
    x = dg.nested.nested_tensor([[1, 2], [3]])
    x[1].add_(1)
    assert x.to_padded_tensor(-1).tolist() == [[1, 2], [4, -1]]
    assert dg.nested.nested_tensor([1.0, 2.0]).to_padded_tensor(0).tolist() == [1, 2]
    assert dg.nested.nested_tensor([]).unbind() == ()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: dg.nested.nested_tensor([dg.ones(1), dg.ones(1, 1)]), "one number of dim"),
        (lambda x: dg.nested.nested_tensor_from_jagged(dg.ones(3), dg.tensor([0, 2])), "offsets"),
        (lambda x: x.size(1), "differ in dim 1"),
        (lambda x: x.softmax(0), "across the components"),
        (lambda x: x.to_padded_tensor(0, (2, 2, 4)), "too small"),
        (lambda x: x + dg.ones(5, 4), "broadcast"),
        (lambda x: x + dg.nested.as_nested_tensor(parts(3, 2)), "broadcast"),
        (lambda x: x + dg.nested.as_nested_tensor(parts(5)), "cannot pair"),
    ],
)
def test_errors(call, message):
    with pytest.raises(RuntimeError, match=message):
        call(dg.nested.as_nested_tensor(parts(2, 3)))


def test_components_of_several_dtypes_are_promoted():
    batch = dg.nested.nested_tensor([[1, 2], [0.5]])
    assert (batch.values().tolist(), batch.offsets().tolist()) == ([1, 2, 0.5], [0, 2, 3])
    assert batch._nested_tensor_size().tolist() == [[2], [1]]
    assert batch.to_padded_tensor(9, (2, 3)).tolist() == [[1, 2, 9], [0.5, 9, 9]]
