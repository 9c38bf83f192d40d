"""Programs as people write them give the same results with and without `compile`.

Each is a generator that takes what to wrap its step in, and yields what it computes.
"""

import functools
import warnings

import dualgrad as dg
from dualgrad.compiler import CompileWarning
from dualgrad.compiler.trace.numbers import Number
from dualgrad.core import tree
from tests.helpers import assert_close, doubles

X = doubles([1.0, 2.0, 3.0])


def program(traces, steps_aside=False):
    """Make a test of a program. At most so many traces may be made."""
    return lambda function: lambda: _compare(function, traces, steps_aside)


def after_each(step, *changes):
    for change in (lambda: None, *changes):
        change()
        yield step(X), step(X)


def setter(owner, name, value):
    return functools.partial(setattr, owner, name, value)


def _snapshots(function, wrap):
    def snapshot(value):
        assert type(value) is not Number
        return value.detach().clone() if isinstance(value, dg.Tensor) else value

    dg.manual_seed(0)
    return [x for step in function(wrap) for x in map(snapshot, tree.leaves(step)) if x is not None]


def _compare(function, traces, steps_aside):
    compiled = []

    def wrap(step):
        compiled.append(dg.compile(step, fullgraph=not steps_aside))
        return compiled[-1]

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", CompileWarning)
        got = _snapshots(function, wrap)
    want = _snapshots(function, lambda step: step)
    assert_close(got, want, 1e-7)
    assert list(map(type, got)) == list(map(type, want))
    assert len(caught) == steps_aside
    assert compiled[0]._traces <= traces
