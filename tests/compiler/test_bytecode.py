"""What is read from bytecode, which every Python spells in its own way."""

import sys

import pytest

import dualgrad as dg
from dualgrad.compiler.trace.bytecode import Habit, read


def habits(expression):
    return read(eval(f"lambda a, b, c: {expression}").__code__).habits


@pytest.mark.parametrize(
    ("habit", "present", "absent"),
    [
        (
            Habit.COMPARES_IDENTITY,
            ["a is b", "a is b[0]", "c(1, a is b)", "c(a is (b if c else None), 1, 2)", "id(a)"],
            ["a is None", "a is True", "'key' in a", "a in (1, 2)", "all(x for x in a)"],
        ),
        (
            Habit.READS_WHOLE,
            ["a == b", "c(a == (b if c else 1), 1, 2)", "f'{a}'", "b.index(a)", "'%5s' % a"],
            ["a == 1", "a != ''", "a == 2.5", "a.index"],
        ),
        (
            Habit.REFLECTS,
            ["getattr(a, b)", "vars(a)", "getattr(a, 'x' + b)", "'{0.rate}'.format(a)"],
            [
                "getattr(a.x, 'y')",
                "getattr(a, 'y', None)",
                "getattr(a, 'y', 3)",
                "getattr(a, 'y', b)",
            ],
        ),
        (Habit.ASKS_TYPE, ["type(a) is int", "type(a) in (int, float)"], ["isinstance(a, int)"]),
    ],
)
def test_habits(habit, present, absent):
    assert [text for text in present + absent if habit in habits(text)] == present


def test_objects_that_become_one():
    def step(x, layer, layers):
        return x * (2 if layer is layers[0] else 3)

    compiled, x = dg.compile(step, fullgraph=True), dg.ones(())
    first, second = dg.nn.Identity(), dg.nn.Identity()
    assert [compiled(x, first, [layer]).item() for layer in (second, first)] == [3, 2]


@pytest.mark.skipif(sys.version_info < (3, 15), reason="the syntax is new in Python 3.15")
def test_lazy_imports():
    space = {"__name__": "script"}
    imports = "lazy import math\nlazy import no_such_module\n"
    exec(imports + "def f(x, n): return x * (math.sqrt(n) if n else no_such_module.y)", space)
    compiled = dg.compile(space["f"], fullgraph=True)
    assert [compiled(dg.ones(()), 4).item() for _ in range(4)] == [2] * 4
    assert compiled._traces == 2
