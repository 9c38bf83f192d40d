"""Functions of matrices, whose one kernel serves every size."""

import tracemalloc
from functools import partial

import numpy as np
import pytest

import dualgrad as dg
import dualgrad.nn.functional as F
from dualgrad.core.rows import Matrices, fused
from dualgrad.functional import attention
from dualgrad.native import jit
from tests.helpers import assert_close


def with_gradients(function, tensors, seed):
    leaves = [x.detach().requires_grad_() for x in tensors]
    result = function(*leaves)
    return result, dg.autograd.grad(result, leaves, seed)


def random(rng, *shape, dtype=dg.float64):
    """Its rows may lie apart."""
    whole = dg.tensor(rng.standard_normal((*shape[:-1], shape[-1] + rng.integers(2))), dtype=dtype)
    return whole[..., : shape[-1]]


@pytest.mark.parametrize(("dtype", "tolerance"), [(dg.float64, 1e-12), (dg.float32, 2e-5)])
def test_attention_of_any_size_is_its_plain_definition(dtype, tolerance):
    rng = np.random.default_rng(0)
    for _ in range(40):
        queries, keys = rng.choice([3, 4, 7, 8, 9, 16, 37, 150], 2).tolist()
        depth, width = rng.choice([1, 3, 8, 17, 40], 2).tolist()
        cores = [(queries, depth), (keys, depth), (keys, width), (queries, keys), (queries, keys)]
        leads = [(2, 3), *[[(2, 3), (2, 1), (3,), ()][i] for i in rng.integers(4, size=4)]]
        tensors = [random(rng, *a, *b, dtype=dtype) for a, b in zip(leads, cores, strict=True)]
        tensors[3][..., 1, :] = tensors[3][..., 0] = -np.inf
        seed = random(rng, 2, 3, queries, width, dtype=dtype)
        got = with_gradients(lambda *x: attention._attend(*x, 0.3), tensors, seed)
        want = with_gradients(lambda *x: attention._attend.__wrapped__(*x, 0.3), tensors, seed)
        assert got[0].grad_fn.name() == "attend"
        assert_close(got, want, tolerance)


def test_new_sizes_compile_nothing():
    def step(length, depth):
        x = dg.randn(2, length, depth)
        with_gradients(lambda *y: F.scaled_dot_product_attention(*y, is_causal=True), [x] * 3, x)

    step(5, 4)
    before = set(jit._compiled)
    for length in range(3, 60):
        step(length, 1 + length % 7)
    assert set(jit._compiled) <= before


def test_attention_drops_the_same_weights_either_way():
    x = dg.randn(2, 9, 4, dtype=dg.float64)
    dg.manual_seed(0)
    got = F.scaled_dot_product_attention(x, x, x, dropout_p=0.5)
    dg.manual_seed(0)
    assert_close(got, F.dropout((x @ x.mT / 2).softmax(-1), 0.5) @ x)


@pytest.mark.parametrize(
    "function",
    [
        lambda a, b: (a @ b).cumsum(-1),
        lambda a, b: (a @ b).flip(-1) * 2,
        lambda a, b: (a @ b) - a.sum(-2, True).amax(-1, True),
        lambda a, b: (b.mT @ a.mT).mT + 1,
        lambda a, b: (a @ b).mT.reshape(*a.shape[:-1], -1) * 2,
        lambda a, b: a @ b * a[..., :1],
        lambda a, b: a @ b * (a @ a.mT).sum(-1, True),
        lambda a, b: (a.float() @ b.float()).double(),
    ],
)
def test_what_the_kernel_cannot_do_runs_plainly(function):
    rng = np.random.default_rng(1)
    tensors, seed = [random(rng, 2, 4, 9), random(rng, 2, 9, 6)], random(rng, 2, 4, 6)
    marked = fused(Matrices(lambda *_: "ij jk ik"))(function)
    assert_close(with_gradients(marked, tensors, seed), with_gradients(function, tensors, seed))


@pytest.mark.parametrize("p", [0, 0.3])
def test_long_attention_is_the_same_function(p, monkeypatch):
    tensors = [dg.randn(2, 170, 4, dtype=dg.float64) for _ in range(3)] + [dg.randn(170, 170)]
    tensors[3][1], found = -np.inf, []
    for most in (attention._MOST_PAIRS, 170 * 170):
        monkeypatch.setattr(attention, "_MOST_PAIRS", most)
        dg.manual_seed(0)
        attend = partial(F.scaled_dot_product_attention, dropout_p=p)
        result, grads = with_gradients(attend, tensors, tensors[0])
        found.append([result, *grads[:3]])
    assert_close(*found, 1e-12)


def test_long_attention_keeps_one_array_of_weights():
    x = dg.randn(400, 4, requires_grad=True)
    F.scaled_dot_product_attention(x, x, x)
    tracemalloc.start()
    try:
        result = F.scaled_dot_product_attention(x, x, x)
        assert tracemalloc.get_traced_memory()[0] < 1.5 * 400 * 400 * result.itemsize
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(("shape", "p"), [((2, 5, 4), 0), ((2, 2, 5, 4), 0.3)])
def test_the_query_and_the_mask_may_be_overwritten_before_backward(shape, p):
    x, layer, found = dg.randn(shape, requires_grad=True), dg.nn.MultiheadAttention(4, 2, 0.3), []
    for overwrites in (False, True):
        dg.manual_seed(0)
        query, mask, rows = x * 2, dg.randn(5, 5), x.reshape(5, -1, 4)
        total = F.scaled_dot_product_attention(query, x, x, mask, p).sum()
        total += layer(rows, rows, rows, attn_mask=mask, need_weights=False)[0].sum()
        if overwrites:
            query.zero_(), mask.zero_()
        found.append(dg.autograd.grad(total, x))
    assert_close(*found, 0)
