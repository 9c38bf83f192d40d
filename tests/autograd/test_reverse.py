"""The tape: `backward`, `grad`, hooks, grad modes, memory and threads."""

import asyncio
import gc
import itertools
import math
import sys
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import dualgrad as dg
from dualgrad import func
from dualgrad.autograd import forward_ad, grad
from tests.helpers import assert_close, doubles, leaf

both_passes = pytest.mark.parametrize("create_graph", [False, True])


@both_passes
def test_gradients_accumulate_in_memory_of_their_own(create_graph):
    x, y, seed = leaf([1, 2]), leaf([3, 4]), doubles([1, 10])
    for _ in range(2):
        (x + y).backward(seed, create_graph=create_graph)
    x.grad.zero_()
    assert_close((y.grad, seed), (doubles([2, 20]), doubles([1, 10])))


@both_passes
def test_broadcasts_and_casts_are_undone(create_graph):
    x = dg.ones(2, 1, requires_grad=True)
    scale, z = leaf(2.0), dg.tensor([1j, 2, 3j], dtype=dg.complex128, requires_grad=True)
    found = grad((x * scale * z).real.sum(), (x, scale, z), create_graph=create_graph)
    assert_close(found, (dg.full((2, 1), 4.0), doubles(4), dg.full((3,), 4, dtype=z.dtype)))


def test_attributes_describe_the_history():
    x = leaf([1, 2])
    y = x.exp()
    assert (x.is_leaf, x.grad_fn, y.is_leaf, y.grad_fn.name()) == (True, None, False, "exp")
    assert (y.output_nr, y.retains_grad) == (0, False)
    y.retain_grad()
    seen = []
    x.register_post_accumulate_grad_hook(lambda x: seen.append(x.grad.clone()))
    y.sum().backward()
    assert y.retains_grad
    assert_close((y.grad, seen), (doubles([1, 1]), [y]))
    assert y.detach_().is_leaf and not y.requires_grad


def test_several_outputs_and_a_repeated_input():
    x = leaf(3.0)
    y = x * x
    found = grad([y, y, y * x, x], [x, y, x])
    assert_close(found, (doubles(40), doubles(5), doubles(40)))
    assert x.grad is None


def test_unused_inputs():
    x, idle = leaf(1.0), leaf([1, 2])
    assert grad(x * 2, (x, idle), allow_unused=True)[1] is None
    assert_close(grad(x * 2, (x, idle), materialize_grads=True)[1], doubles([0, 0]))


def test_batched_seeds_give_the_jacobian():
    x = leaf([1, 2])
    (rows,) = grad(x * x[::-1] * x, x, doubles(np.eye(2)), is_grads_batched=True)
    assert_close(rows, [[4, 1], [4, 4]])


def test_create_graph_to_any_order():
    y = (2 * (x := leaf(0.3))).exp()
    for order in range(1, 7):
        (y,) = grad(y, x, create_graph=True)
        assert_close(y, 2**order * math.exp(0.6))


def test_a_gradient_is_differentiable_in_its_seed():
    x, seed = leaf([1, 2]), leaf([0, 0])
    (pulled,) = grad(x**3, x, seed, create_graph=True)
    assert_close(grad(pulled.sum(), seed)[0], [3, 12])


def test_only_the_needed_nodes_run():
    x, other = leaf(1.0), leaf(2.0)
    branch = other.exp()
    branch.register_hook(lambda _: pytest.fail("this branch does not lead to x"))
    loss = x + branch
    branch.detach().zero_()  # Its node would raise.
    loss.backward(inputs=x)
    assert x.grad == 1 and other.grad is None


def test_freezing_a_leaf_for_a_while_loses_no_gradient():
    x = leaf(3.0)
    early = x * x
    frozen = x.requires_grad_(False) * 100
    assert_close(grad(early + frozen + x.requires_grad_(), x)[0], 7.0)


def test_a_hook_that_writes_to_its_gradient_harms_no_other():
    x, y = leaf([1, 2]), leaf([1, 2])
    x.register_hook(lambda g: g.mul_(5))
    y.register_hook(lambda g: g.mul_(3))
    (x + y).sum().backward()
    assert_close((x.grad, y.grad), (doubles([5, 5]), doubles([3, 3])))


def test_a_hooked_gradient_is_the_same_whatever_else_is_asked_for():
    x = leaf(1.0)
    y = x * 1
    y.register_hook(lambda g: g * 2)
    assert grad(y * 1, [y])[0] == grad(y * 1, [y, x])[0] == 2


def test_a_hook_may_go_backward_itself():
    x, inner = leaf(1.0), leaf(2.0)
    cube = inner**3
    x.register_hook(lambda g: grad(cube, inner, g)[0])
    (x * 2).backward()
    assert x.grad == 24


@pytest.mark.parametrize("hook", [lambda g: 1 / 0, lambda g: g[:1], lambda g: g.float(), str])
def test_a_failing_hook_changes_nothing(hook):
    x, late = leaf([1, 2]), leaf([1, 1])
    y = x * x
    loss = (y * late).sum()
    with y.register_hook(hook), pytest.raises((ZeroDivisionError, RuntimeError, TypeError)):
        loss.backward(retain_graph=True)
    assert x.grad is None and late.grad is None and dg.is_grad_enabled()
    loss.backward()
    assert_close(x.grad, [2, 4])


# Grad modes


def test_switches_decorate_functions_and_generators():
    @dg.no_grad
    def plain():
        return dg.is_grad_enabled()

    @dg.set_grad_enabled(False)
    def generator():
        yield dg.is_grad_enabled()

    running = generator()
    assert (plain(), next(running), dg.is_grad_enabled()) == (False, False, True)


def test_modes_belong_to_the_thread():
    with ThreadPoolExecutor(1) as pool, dg.no_grad():
        assert pool.submit(dg.is_grad_enabled).result()


def test_modes_belong_to_the_task():
    async def report(enabled):
        with dg.set_grad_enabled(enabled):
            await asyncio.sleep(0)
            return dg.is_grad_enabled()

    async def both():
        return await asyncio.gather(report(False), report(True))

    assert asyncio.run(both()) == [False, True]


def test_concurrent_passes_lose_no_gradient():
    x = leaf(np.ones(2000))
    shared = x * 2

    def work(_):
        for _ in range(50):
            (shared * x).sum().backward(retain_graph=True)

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(work, range(4)))
    finally:
        sys.setswitchinterval(interval)
    assert_close(x.grad, np.full(2000, 800))


# Saved values

WRITES = {
    "method": lambda x: x.mul_(3),
    "view": lambda x: x[::-1][0].zero_(),
    "index": lambda x: x.__setitem__([0], 9),
    "mask": lambda x: x.__setitem__(x > 0, 9),
    "out": lambda x: dg.neg(x, out=x),
    "random": lambda x: x.uniform_(),
    "detach": lambda x: x.detach().add_(1),
    "data": lambda x: x.data.add_(1),
    "new data": lambda x: setattr(x, "data", x.data + 1),
    "vmap": lambda x: dg.vmap(lambda row: row.add_(1))(x),
    "numpy": lambda x: x.detach().numpy().fill(9),
    "asarray": lambda x: np.asarray(x.detach()[1:]).fill(9),
    "dlpack": lambda x: dg.from_dlpack(x.detach()).add_(1),
    "round trip": lambda x: dg.from_numpy(x.detach().numpy()).add_(1),
}


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
@pytest.mark.parametrize("exposed", [False, True])
@pytest.mark.parametrize("route", ["arrays", "create_graph", "vjp"])
def test_overwriting_a_saved_value_never_gives_a_wrong_gradient(write, exposed, route):
    x, w = dg.from_numpy(np.array([1.0, 2.0])) if exposed else doubles([1, 2]), leaf([1, 1])
    loss, pull = func.vjp(lambda w: (w * x).sum(), w)
    write(x)
    assert x.tolist() != [1, 2]
    try:
        found = (
            pull(doubles(1)) if route == "vjp" else grad(loss, w, create_graph=route != "arrays")
        )
    except RuntimeError as error:
        assert "mul: " in str(error) and "inplace" in str(error)
    else:
        assert_close(found[0], [1, 2])


def test_looking_through_numpy_is_no_write():
    x = leaf([1, 2])
    y = x.exp()
    assert y.detach().numpy().all()
    assert_close(grad(y.sum(), x)[0], np.exp([1, 2]))


def test_a_value_that_no_gradient_needs_may_be_overwritten():
    x = leaf([1, 2])
    y = x * 1
    loss = (y * 3).sum()
    y.zero_()
    assert_close(grad(loss, x)[0], [3, 3])


# Memory


def test_a_very_long_chain_is_differentiated_and_freed():
    y = x = leaf(1.0)
    first = weakref.ref((y := y + 1).grad_fn)
    for _ in range(200_000):
        y = y * 1.00001
    y.backward(retain_graph=True)
    assert_close(x.grad, 1.00001**200_000, 1e-9)
    del y
    assert first() is None


def test_saved_values_are_freed_as_the_pass_goes():
    x = leaf([1, 2])
    inner = (x * 2).exp()
    memory, loss, alive = weakref.ref(inner._data), inner.sin().sum(), []
    del inner
    x.register_hook(lambda _: alive.append(memory() is not None))
    loss.backward(retain_graph=True)
    loss.backward()
    assert alive == [True, False]


def test_a_loop_over_rows_keeps_no_copy_of_the_whole_for_each():
    x, out = leaf(np.ones((200, 200))), doubles(np.zeros((200, 200)))
    tracemalloc.start()
    try:
        for i in range(200):
            out[i] = x[i] * 2
        out.sum().backward()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 15 * 8 * x.numel()
    assert_close(x.grad, np.full((200, 200), 2))


class Exp(dg.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(result := x.exp())
        return result

    @staticmethod
    def backward(ctx, grad):
        return grad * ctx.saved_tensors[0]


def _busy(x):
    y = Exp.apply(x).tanh().clone()
    y[0] = y[1:].clone().amax() * x[0]
    return (y * y).sum()


def _with_hooks(x):
    y = x.exp()
    y.retain_grad()
    y.register_hook(dg.sin)
    y.sum().backward(create_graph=True)


def _in_a_dual_level(x):
    with forward_ad.dual_level():
        grad(_busy(forward_ad.make_dual(x, x.detach())), x)


@pytest.mark.parametrize(
    "work",
    [
        _busy,
        lambda x: _busy(x).backward(),
        lambda x: _busy(x).backward(create_graph=True),
        _with_hooks,
        _in_a_dual_level,
        lambda x: func.vjp(_busy, x),
        lambda x: func.hessian(_busy)(x),
        lambda x: func.vmap(func.grad(_busy))(x[None]),
    ],
)
def test_no_reference_cycles_are_left(work):
    work(leaf([1, 2, 3]))  # Code is specialised at first use.
    gc.collect()
    gc.disable()
    try:
        work(leaf([1, 2, 3]))
        assert gc.collect() == 0
    finally:
        gc.enable()


def test_gradients_of_slices_add_up_however_they_meet():
    rng = np.random.default_rng(0)
    for _ in range(300):
        x, want, total = dg.zeros(4, 6, requires_grad=True), np.zeros((4, 6)), 0
        cuts = [None if n == 8 else int(n) for n in rng.choice([-2, 0, 0, 1, 2, 3, 4, 6, 7, 8], 4)]
        cuts = sorted(cuts, key=lambda n: n or 0) if rng.random() < 0.7 else cuts
        for weight, pair in enumerate(itertools.pairwise(cuts), 1):
            before = [(), (slice(None),), (slice(None),), (slice(None, None, -1),), (1,), (None,)]
            key = (*before[rng.choice(6, p=[0.1, 0.4, 0.35, 0.05, 0.05, 0.05])], slice(*pair))
            total = total + (x[key] * weight).sum()
            want[key] += weight
        assert dg.autograd.grad(total, x)[0].tolist() == want.tolist()
