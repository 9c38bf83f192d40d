"""Threads, signals, processes and long runs crash nothing, hang nothing and change no number."""

import copy
import functools
import gc
import itertools
import multiprocessing
import os
import signal
import subprocess
import sys
import tracemalloc
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import dualgrad as dg
import dualgrad.nn.functional as F
from dualgrad import nn
from dualgrad.compiler import CompileWarning
from dualgrad.compiler.compiled import MAX_TRACES
from dualgrad.compiler.trace import tracer
from dualgrad.compiler.trace.source import Source
from dualgrad.compiler.trace.state import State
from dualgrad.core.modes import current_mode
from tests.helpers import assert_close

X, Y = dg.linspace(-1, 1, 48).reshape(16, 3).double(), dg.linspace(0, 1, 16)[:, None].double()


def network():
    return nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 1)).double()


def trainer(model, wrap=dg.compile):
    optimizer = dg.optim.Adam(model.parameters())

    def step(x, y, rate):
        optimizer.zero_grad()
        loss = F.mse_loss(model(x), y) * rate
        loss.backward()
        optimizer.step()
        return loss.detach()

    return wrap(step)


def train(model, wrap):
    step = trainer(model, wrap)
    return [step(X, Y, 1 / (1 + i)) for i in range(20)]


def growth(work):
    """How many bytes a third round of work leaves allocated."""
    work()
    tracemalloc.start()
    try:
        sizes = []
        for _ in range(2):
            work()
            gc.collect()
            # The type cache holds on to thousands of attribute names.
            (getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache)()
            sizes.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    return sizes[1] - sizes[0]


@pytest.mark.parametrize("wrap", [dg.compile(fullgraph=True), lambda step: step])
def test_eight_threads_train_separate_models(wrap):
    models = [network() for _ in range(8)]
    want = [train(copy.deepcopy(model), lambda step: step) for model in models]
    with ThreadPoolExecutor(8) as pool:
        assert_close(list(pool.map(functools.partial(train, wrap=wrap), models)), want)
    assert gc.isenabled()


@pytest.fixture
def frequent_switches():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)


@pytest.mark.filterwarnings("ignore::dualgrad.compiler.CompileWarning")
def test_threads_share_a_number_that_varies(frequent_switches):
    settings = {"scale": 0.0}

    def scaled(x):
        for _ in range(30):
            x = x + settings["scale"]
        return x

    functions = [dg.compile(scaled) for _ in range(4)]
    with ThreadPoolExecutor(4) as pool:
        for scale in (1.0, 2.0, 3.0, 4.0, 5.0):
            settings["scale"] = scale
            assert_close(list(pool.map(lambda f: f(X), functions)), [X + 30 * scale] * 4)
            assert type(settings["scale"]) is float


def test_constants_keep_their_names_whenever_another_thread_adds_one():
    source, named = Source(), []

    def add():
        named.append((value := object(), source.constant(value)))

    def before_each_instruction(frame, event, _):
        if frame.f_code is Source.constant.__code__:
            frame.f_trace_opcodes = True
            add()
            return before_each_instruction

    previous = sys.gettrace()
    sys.settrace(before_each_instruction)
    try:
        add()
    finally:
        sys.settrace(previous)
    assert len(named) > 3
    assert all(source.constants[name] is value for value, name in named)


@pytest.mark.filterwarnings("ignore::dualgrad.compiler.CompileWarning")
@pytest.mark.parametrize("swap", [1, 2], ids=["going in", "coming out"])
def test_a_stand_in_overwrites_nothing_that_another_thread_stored(swap, monkeypatch):
    settings, swaps, replace = {"scale": 1.0}, itertools.count(1), State.replace

    def after_a_write(*args):
        if next(swaps) == swap:
            settings["scale"] = 7.0
        return replace(*args)

    compiled = dg.compile(lambda x, settings: x * settings["scale"])
    compiled(X, settings)
    settings["scale"] = 2.0
    monkeypatch.setattr(State, "replace", after_a_write)
    compiled(X, settings)
    assert settings == {"scale": 7.0}
    assert_close(compiled(X, settings), X * 7)


def interrupt(work, seconds):
    """Repeat some work until Ctrl-C strikes, after so much of the processor's time."""
    previous = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            # It strikes again, since Python drops an interrupt that arrives in a finaliser.
            signal.setitimer(signal.ITIMER_VIRTUAL, seconds, 0.5)
            while True:
                work()
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)


def chain(x, length, scale=0.9):
    for _ in range(length):
        x = (x * scale).sin()
    return x


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("during", ["backward", "tracing", "a native step"])
def test_ctrl_c(during):
    x, settings, mode = dg.ones(20_000, dtype=dg.float64).requires_grad_(), [0.9], current_mode()

    def gradient():
        return dg.autograd.grad(chain(x, 12, settings[0]).sum(), x)[0]

    def trace():
        fresh = dg.compile(gradient)
        for settings[0] in (0.8, 0.9):
            fresh()

    compiled, loss, want = dg.compile(gradient), chain(x, 12).sum(), gradient()
    compiled()
    works = {"backward": lambda: loss.backward(retain_graph=True), "tracing": trace}
    for i in range(12):
        interrupt(works.get(during, compiled), 0.002 + 0.005 * i)
        assert (sys.getprofile(), gc.isenabled(), current_mode()) == (None, True, mode)
        assert type(settings[0]) is float
    settings[0] = 0.9
    assert_close([compiled(), gradient(), *dg.autograd.grad(loss, x)], [want] * 3)


def large_product(x):
    return (x @ x).tanh().sum()


def total(function, size):
    return function(dg.ones(size, size) / size**2).item()


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_processes_after_compiling(method, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1])
    compiled, threads = dg.compile(large_product), dg.get_num_threads()
    dg.set_num_threads(2)
    try:
        want = [total(compiled, 200), total(large_product, 150)]
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*use of fork", DeprecationWarning)
            with multiprocessing.get_context(method).Pool(1) as pool:
                got = pool.starmap_async(total, [(compiled, 200), (compiled, 150)]).get(60)
    finally:
        dg.set_num_threads(threads)
    assert_close(got, want, 1e-5)


def test_a_home_that_cannot_be_written(tmp_path):
    (home := tmp_path / "file").touch()  # Not even root can make a folder in it.
    environment = {key: x for key, x in os.environ.items() if "CACHE" not in key}
    script = "import dualgrad as dg; print(dg.compile(lambda x: x + 1)(dg.ones(())).item())"
    output = subprocess.check_output(
        [sys.executable, "-W", "error", "-c", script],
        cwd=Path(__file__).parents[1],
        env={**environment, "HOME": str(home)},
    )
    assert output.strip() == b"2.0"


def test_a_thousand_shapes():
    compiled = dg.compile(lambda x: x.sum())
    starts = iter(range(0, 1200, 400))

    def work():
        start = next(starts)
        assert all(compiled(dg.ones(n)).item() == n for n in range(start, start + 400))

    with pytest.warns(CompileWarning, match="ways"):
        assert growth(work) < 20_000
    assert len(compiled._variants) == MAX_TRACES


def test_functions_that_are_made_and_dropped():
    watched = weakref.WeakSet()

    def work():
        for _ in range(10):
            weight = dg.ones(3)
            compiled = dg.compile(lambda x, weight=weight: x * weight)
            assert_close(compiled(X), X)
            watched.update([compiled, weight, *compiled._variants])

    assert growth(work) < 5_000
    assert not watched


def test_many_steps_with_flat_memory():
    step = trainer(network(), dg.compile(fullgraph=True))
    assert growth(lambda: [step(X, Y, 1 / (1 + i)) for i in range(500)][-1]) < 2_000
    assert step._traces == 2


def test_tracing_holds_no_intermediate_array():
    x, compiled = dg.ones(250_000), dg.compile(chain, fullgraph=True)
    compiled(x, 1)
    tracemalloc.start()
    try:
        compiled(x, 60)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 12 * x.nbytes


def test_a_long_trace():
    assert_close(dg.compile(chain, fullgraph=True)(X, 1000, 1.1), chain(X, 1000, 1.1))


def test_a_trace_that_is_too_long_steps_aside(monkeypatch):
    monkeypatch.setattr(tracer, "MAX_OPERATORS", 100)
    with pytest.warns(CompileWarning, match="over 100 operators"):
        assert_close(dg.compile(chain)(X, 60), chain(X, 60))


def test_libraries_may_load_inside_a_trace():
    code = """if True:
        import dualgrad as dg

        @dg.compile(fullgraph=True)
        def function(x):
            factor = dg.linalg.cholesky(x @ x.T + dg.eye(40))
            return factor.cumsum(1).erf().half().sum() + dg.fft.rfft(x).abs().amax()

        function(dg.randn(40, 40))
    """
    subprocess.run([sys.executable, "-c", code], check=True, cwd=Path(__file__).parent.parent)
