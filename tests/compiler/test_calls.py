"""A compiled function behaves like the function, wherever it is used."""

import copy
import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings

import dualgrad as dg
import dualgrad.nn.functional as F
from dualgrad import nn
from dualgrad.utils.checkpoint import checkpoint
from tests.helpers import assert_close, doubles, leaf
from tests.programs import inputs, programs


@settings(max_examples=120)
@given(programs())
def test_random_programs_of_views_and_writes(program):
    def function(a, b):
        outputs, pull = dg.func.vjp(program, a, b)
        return outputs, pull(outputs), dg.func.jvp(program, (a, b), (a, b))[1]

    compiled = dg.compile(function, fullgraph=True)
    for seed in (0, 1):
        tensors = [dg.tensor(array) for array in inputs(seed)]
        assert_close(compiled(*tensors), function(*tensors))


def smooth(x, w):
    return (x @ w).tanh().log_softmax(1) * x.sum()


def test_can_be_differentiated_twice_in_both_modes():
    compiled = dg.compile(smooth, fullgraph=True)
    args = [dg.randn(shape, dtype=dg.float64).requires_grad_() for shape in ((2, 3), (3, 4))]
    assert dg.gradcheck(compiled, args, check_forward_ad=True)
    assert dg.gradgradcheck(compiled, args, check_fwd_over_rev=True)


def test_backward_reaches_parameters_and_outer_history():
    model = nn.Linear(3, 2)
    grads = []
    for function in (model, dg.compile(model, fullgraph=True)):
        x = dg.ones(4, 3, requires_grad=True)
        model.zero_grad()
        sum(function(x * i).square().sum() for i in (1.0, 2.0, 3.0)).backward()
        grads.append([x.grad, *(p.grad for p in function.parameters())])
    assert_close(*grads)


def test_a_saved_input_that_is_overwritten_is_noticed():
    compiled = dg.compile(dg.mul, fullgraph=True)
    scale = dg.compile(lambda x: x.mul_(2), fullgraph=True)
    for _ in range(2):
        x = doubles([1.0, 2.0])
        y = compiled(leaf([1.0, 1.0]), x).sum()
        scale(x)
        with pytest.raises(RuntimeError, match="modified"):
            y.backward()


def test_a_write_to_the_input_of_a_checkpoint_is_noticed():
    scale = dg.compile(lambda x: x.mul_(2), fullgraph=True)
    for _ in range(2):
        x = doubles([1.0, 2.0])
        y = checkpoint(lambda w, x: w * x.sin(), leaf([1.0, 1.0]), x).sum()
        scale(x)
        with pytest.raises(RuntimeError, match="modified"):
            y.backward()


def test_a_loss_that_has_gone_backward_cannot_again():
    x = leaf([1.0, 2.0])

    @dg.compile(fullgraph=True)
    def step():
        loss = (x * x).sum()
        loss.backward()
        return loss

    for _ in range(3):
        loss = step()
    assert_close(x.grad, [6, 12])
    with pytest.raises(RuntimeError, match="second time"):
        loss.backward()


def test_transforms_of_and_inside_a_compiled_function():
    x, w = dg.randn(5, 2, 3).double(), dg.randn(3, 4).double()

    def per_sample(function):
        return dg.vmap(dg.func.jacfwd(dg.func.grad(lambda x: function(x, w).sum())))

    want, inner = per_sample(smooth)(x), dg.compile(smooth, fullgraph=True)
    assert_close(per_sample(inner)(x), want)
    assert_close(dg.compile(per_sample(inner), fullgraph=True)(x), want)


def test_outputs_belong_to_the_caller():
    compiled = dg.compile(lambda x: (x + 1, dg.ones(2), x[:1] * 1), fullgraph=True)
    first = compiled(dg.zeros(2))
    for output in compiled(dg.zeros(2)):
        output.fill_(9)
    assert_close(first, compiled(dg.zeros(2)))


def test_two_threads():
    compiled = dg.compile(smooth, fullgraph=True)
    problems = [(dg.randn(70, 90), dg.randn(90, 80)) for _ in range(2)]
    want = [compiled(*problem) for problem in problems]

    def work(i):
        return all((compiled(*problems[i]) != want[i]).sum() == 0 for _ in range(200))

    with ThreadPoolExecutor(2) as pool:
        assert all(pool.map(work, range(2)))


def test_random_stream_is_that_of_eager():
    def function(x):
        dg.rand(5)
        return x + dg.randn(3) * dg.randint(9, (3,))

    results = []
    for each in (function, dg.compile(function, fullgraph=True)):
        dg.manual_seed(1)
        results.append([*(each(dg.ones(3)) for _ in range(3)), dg.rand(1)])
    assert_close(*results)


@pytest.mark.parametrize("bad", [3, -4, 2**40])
def test_a_bad_index_raises_and_changes_nothing(bad):
    total = dg.zeros(2)

    @dg.compile(fullgraph=True)
    def function(x, index):
        total.add_(x[index])

    function(dg.arange(3.0), dg.tensor([1, -1]))
    with pytest.raises(IndexError, match=f"index {bad} "):
        function(dg.arange(3.0), dg.tensor([0, bad]))
    assert_close(total, [1, 2])


@pytest.mark.parametrize("place", [0, -1])
def test_a_bad_index_is_found_by_whichever_thread_meets_it(place):
    compiled, index = (
        dg.compile(lambda x, index: x[index], fullgraph=True),
        dg.randint(9, (300_000,)),
    )
    compiled(dg.arange(9.0), index)
    index[place] = 9
    for _ in range(20):
        with pytest.raises(IndexError, match="index 9 "):
            compiled(dg.arange(9.0), index)


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_writes_through_views_of_arguments(order):
    def function(grid, row):
        view = grid.T[1]
        grid[0] = row
        grid.mul_(2)[1:, ::2] += view[:1]
        return view.sum()

    compiled = dg.compile(function, fullgraph=True)
    ours, theirs = (dg.arange(9.0).reshape(3, 3).clone().permute(order) for _ in range(2))
    for _ in range(3):
        assert_close([compiled(ours, dg.ones(3)), ours], [function(theirs, dg.ones(3)), theirs])


@pytest.mark.parametrize("optimizer", [dg.optim.Adam, dg.optim.SGD])
def test_training_follows_eager_under_a_changing_rate(optimizer):
    first = nn.Sequential(nn.Linear(5, 7), nn.Linear(7, 3)).double()
    x, y, runs = dg.randn(11, 5).double(), dg.randint(3, (11,)), []
    for wrap in (lambda f: f, lambda f: dg.compile(f, fullgraph=True)):
        model = copy.deepcopy(first)
        update = optimizer(model.parameters(), lr=0.1)

        def step(x, y, model=model, update=update):
            update.zero_grad()
            loss = F.cross_entropy(model(x), y)
            loss.backward()
            update.step()
            return loss

        step, losses = wrap(step), []
        for i in range(12):
            update.param_groups[0]["lr"] = 0.1 / (1 + i)
            losses.append(step(x, y))
        runs.append([losses, [(p, p.grad) for p in model.parameters()]])
    assert_close(*runs)
    assert step._traces <= 3


def test_the_first_call_has_the_bits_of_later_ones():
    compiled, x, w = dg.compile(smooth), dg.randn(20, 30), dg.randn(30, 40)
    assert compiled(x, w).tolist() == compiled(x, w).tolist()


def test_as_a_method():
    class Scaler:
        def __init__(self, scale):
            self.scale = scale

        @dg.compile(fullgraph=True)
        def apply(self, x):
            return x * self.scale

    assert [Scaler(dg.tensor(s)).apply(dg.ones(())).item() for s in (2.0, 3.0)] == [2, 3]


def test_holds_no_argument_even_without_the_collector():
    compiled, x = dg.compile(dg.exp), dg.ones(3)
    gc.disable()
    try:
        compiled(x)
        watch = weakref.ref(x._data)
        del x
        assert watch() is None
    finally:
        gc.enable()
