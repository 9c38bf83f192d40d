"""What a trace cannot hold runs eagerly, with one warning that names the line."""

import inspect
import itertools
import random
import sys
import time
import types

import numpy as np
import pytest

import dualgrad as dg
from dualgrad.compiler import CompileError, CompileWarning
from dualgrad.compiler.compiled import MAX_TRACES
from tests.helpers import assert_close, leaf

CALLS = 0


def branch(x, state):
    return x + 1 if x.sum() > 0 else x - 1


def item(x, state):
    return x * x.sum().item()


def mask(x, state):
    return x[x > 0]


def append(x, state):
    state.log.append(1)
    return x * len(state.log)


def count(x, state):
    state.count += 1
    return x * state.count


def write_array(x, state):
    state.array[0] += 1
    return x * float(state.array[0])


def iterate(x, state):
    return x * next(state.numbers)


def numpy_random(x, state):
    return x * np.random.rand()


def numpy_generator(x, state):
    return x * state.rng.random()


def python_random(x, state):
    return x * random.random()


def seed(x, state):
    dg.manual_seed(3)
    return x * dg.rand(2)


def to_numpy(x, state):
    return dg.tensor(x.numpy() * 2)


def run(function):
    np.random.seed(0)
    random.seed(0)
    state = types.SimpleNamespace(log=[], count=0, array=np.zeros(1), numbers=itertools.count())
    state.rng = np.random.default_rng(0)
    return [function(dg.tensor([sign, 2 * sign]), state) for sign in (1.0, -1.0, 1.0, 3.0, -2.0)]


FUNCTIONS = [branch, item, mask, append, count, write_array, iterate, numpy_random]
FUNCTIONS += [numpy_generator, python_random, seed, to_numpy]


@pytest.mark.parametrize("function", FUNCTIONS)
def test_gives_eager_results_and_warns_once(function):
    line = f"test_stepping_aside.py:{inspect.getsourcelines(function)[1] + 1} "
    with pytest.warns(CompileWarning, match=line) as caught:
        assert_close(run(dg.compile(function)), run(function))
    assert len(caught) == 1


@pytest.mark.parametrize("function", FUNCTIONS)
def test_fullgraph_raises(function):
    with pytest.raises(CompileError, match="cannot be compiled"):
        run(dg.compile(function, fullgraph=True))


def test_clock():
    compiled = dg.compile(lambda x: x + time.perf_counter())
    with pytest.warns(CompileWarning, match="perf_counter"):
        times = [compiled(dg.zeros((), dtype=dg.float64)).item() for _ in range(3)]
    assert times[0] < times[1] < times[2]


def test_global_counter():
    def function(x):
        global CALLS
        CALLS += 1
        return x

    compiled, before = dg.compile(function), CALLS
    with pytest.warns(CompileWarning, match="changing CALLS"):
        for _ in range(4):
            compiled(dg.ones(1))
    assert before + 4 == CALLS


def test_printing_affects_only_the_calls_that_print(capsys):
    def function(x, verbose):
        if verbose:
            print("hello")
        return x * 2

    compiled = dg.compile(function)
    with pytest.warns(CompileWarning, match="print"):
        for verbose in (True, False, True, False):
            compiled(dg.ones(1), verbose)
    assert capsys.readouterr().out == "hello\n" * 2
    compiled.explain()
    assert "1 native kernels" in capsys.readouterr().out


def test_tensor_hidden_in_a_standard_module(monkeypatch):
    monkeypatch.setattr(types, "hidden", dg.ones(2), raising=False)
    compiled = dg.compile(lambda x: x * types.hidden)
    with pytest.warns(CompileWarning, match="cannot be guarded"):
        compiled(dg.ones(2))
    types.hidden.mul_(3)
    assert_close(compiled(dg.ones(2)), [3, 3])


def test_closure_hidden_in_a_standard_module(monkeypatch):
    box = [2.0]
    monkeypatch.setattr(types, "hidden", lambda x: x * box[0], raising=False)
    compiled = dg.compile(lambda x: types.hidden(x))
    with pytest.warns(CompileWarning, match="closure cannot be guarded"):
        compiled(dg.ones(2))
    box[0] = 3.0
    assert_close(compiled(dg.ones(2)), [3, 3])


@pytest.mark.parametrize("order", [(1.0, -1.0, 4.0), (-1.0, 1.0, 4.0)])
@pytest.mark.filterwarnings("ignore:compile. catching an error")
def test_an_error_that_the_function_catches(order):
    def function(x):
        try:
            return dg.linalg.cholesky(x)
        except RuntimeError:
            return x * 0

    compiled = dg.compile(function)
    for value in order:
        assert_close(compiled(dg.tensor([[value]])), function(dg.tensor([[value]])))


def test_a_side_effect_of_the_first_call_leaves_the_others_compiled(capsys):
    sizes = []

    def function(x):
        if not sizes:
            sizes.append(len(x))
        return x * 2

    compiled = dg.compile(function)
    with pytest.warns(CompileWarning, match="changing sizes"):
        for _ in range(3):
            compiled(dg.ones(1))
    compiled.explain()
    assert "1 native kernels" in capsys.readouterr().out


def test_arrays_that_keep_changing_or_are_large():
    compiled = dg.compile(lambda array: dg.tensor(array) * 2)
    with pytest.warns(CompileWarning, match="keeps changing"):
        assert [compiled(np.array(i)).item() for i in range(30)] == list(range(0, 60, 2))
    assert compiled._traces == 9
    table = np.ones(1 << 20)
    with pytest.warns(CompileWarning, match="large NumPy array"):
        dg.compile(lambda x: x * table[0])(dg.ones(1))


def test_called_from_a_debuggers_prompt():
    box, seen = [2.0], []
    compiled = dg.compile(lambda x: x * box[0])

    def prompt(*_):
        for box[0] in (2.0, 3.0):
            seen.append(compiled(dg.ones(())).item())

    previous = sys.gettrace()
    with pytest.warns(CompileWarning, match="debugger"):
        sys.settrace(prompt)
        (lambda: None)()
        sys.settrace(previous)
    assert seen == [2, 3]


def test_writes_to_overlapping_arguments_in_the_first_call():
    whole = dg.zeros(3)
    compiled = dg.compile(lambda a, b: (a.add_(1), b.add_(10)))
    compiled(whole[:2], whole[1:])
    assert_close(whole, [1, 11, 10])


def test_fullgraph_raises_at_every_call():
    compiled = dg.compile(lambda x: x.item(), fullgraph=True)
    for _ in range(3):
        with pytest.raises(CompileError, match="item"):
            compiled(dg.ones(1))


def test_backward_into_outer_history_and_hooks():
    compiled = dg.compile(lambda y: y.sum().backward())
    x, seen = leaf([1.0, 2.0]), []
    compiled(x)
    x.register_hook(seen.append)
    with pytest.warns(CompileWarning, match="hooks or history"):
        for y in (x, x * 2, x * 3):
            compiled(y)
    assert len(seen) == 3
    assert_close(x.grad, [7, 7])


def test_too_many_shapes():
    compiled = dg.compile(lambda x: x.shape[0])
    with pytest.warns(CompileWarning, match=f"over {MAX_TRACES} ways"):
        assert [compiled(dg.ones(n)) for n in range(80)] == list(range(80))


def test_an_error_while_tracing_leaves_everything_usable():
    compiled = dg.compile(lambda x, y: x @ y, fullgraph=True)
    with pytest.raises(RuntimeError, match="matmul"):
        compiled(dg.ones(2), dg.ones(3))
    assert compiled(dg.ones(2), dg.ones(2)).item() == 2


def test_a_transforms_tensor_in_a_dict_of_globals():
    def square(x):
        return eval("x * x", {"__name__": __name__, "x": x}).sum()

    compiled = dg.compile(dg.func.grad(square))
    with pytest.warns(CompileWarning, match="belongs to a transform") as caught:
        assert [compiled(dg.tensor(x)).item() for x in (1.0, 2.0)] == [2, 4]
    assert caught[0].filename == __file__
