"""Programs that read and change Python state."""

import abc
import argparse
import contextlib
import cProfile
import enum
import fractions
import functools
import importlib.util
import re
import sys
import types
import typing

import dualgrad as dg
from tests.compiler.programs.comparison import X, after_each, program, setter
from tests.helpers import assert_close, doubles, leaf


@program(traces=3)
def test_equal_code_in_two_namespaces(wrap):
    spaces = [{"SCALE": 2.0}, {"SCALE": 3.0}]
    for space in spaces:
        exec("def scaled(x): return x * SCALE", space)
    step = wrap(lambda x, a=spaces[0]["scaled"], b=spaces[1]["scaled"]: b(a(x)))
    yield from after_each(step, *(lambda space=space: space.update(SCALE=7.0) for space in spaces))


@program(traces=3)
def test_class_in_a_notebook(wrap):
    space = {}
    exec("class Model:\n scale = 2.0\n def __call__(self, x): return x * self.scale + shift", space)
    space["shift"] = 1.0
    changes = setter(space["Model"], "scale", 3.0), lambda: space.update(shift=5.0)
    yield from after_each(wrap(space["Model"]()), *changes)


@program(traces=2)
def test_global_that_is_defined_later(wrap):
    space = {}
    exec("def f(x):\n try: return x * late\n except NameError: return x + 0", space)
    yield from after_each(wrap(space["f"]), lambda: space.update(late=4.0))


@program(traces=1, steps_aside=True)
def test_globals_by_name(wrap):
    space = {"scale": 2.0}
    exec("def f(x): return x * globals()['scale']", space)
    yield from after_each(wrap(space["f"]), lambda: space.update(scale=4.0))


@program(traces=2)
def test_method_that_is_overridden_later(wrap):
    class Base(abc.ABC):
        @abc.abstractmethod
        def other(self): ...

        def scale(self):
            return 2.0

    class Derived(Base):
        def other(self): ...

    model = Derived()
    step = wrap(lambda x, name="scale": x * getattr(model, name)())
    yield from after_each(step, setter(Derived, "scale", lambda self: 5.0))


@program(traces=4)
def test_attributes_that_appear(wrap):
    weight, module = doubles(2.0), types.ModuleType("settings")

    def helper(x):
        return x * getattr(helper, "a", 1) * getattr(weight, "b", 1) * getattr(module, "c", 1)

    changes = setter(helper, "a", 2.0), setter(weight, "b", 3.0), setter(module, "c", 5.0)
    yield from after_each(wrap(helper), *changes)


@program(traces=1)
def test_getattr_of_a_literal_guards_nothing_else(wrap):
    trainer = types.SimpleNamespace(batches=iter(range(9)), scale=2.0)
    yield from after_each(wrap(lambda x: x * getattr(trainer, "scale", None)))


@program(traces=5, steps_aside=True)
def test_counter_on_a_function(wrap):
    def step(x):
        step.calls = getattr(step, "calls", 0) + 1
        return x * step.calls

    compiled = wrap(step)
    yield [compiled(X) for _ in range(8)]


@program(traces=2)
def test_attribute_of_the_compiled_function(wrap):
    step = wrap(lambda x: x * step.scale)
    step.scale = 2.0
    yield from after_each(step, setter(step, "scale", 3.0))


@program(traces=2)
def test_class_pattern(wrap):
    settings = argparse.Namespace(scale=2.0)

    def step(x):
        match settings:
            case argparse.Namespace(scale=factor):
                return x * factor

    yield from after_each(wrap(step), setter(settings, "scale", 3.0))


@program(traces=7)
def test_decorators(wrap):
    box = [1.0, 1.0, 1.0]

    @contextlib.contextmanager
    def scale():
        yield box[0]

    @functools.singledispatch
    def shift(x):
        return x + box[1]

    def make(power):
        class Model:
            @dg.no_grad()
            def __call__(self, x):
                return x ** power[2]

        return Model()

    model = make(box)

    def step(x):
        with scale() as factor:
            return model(shift(x * factor))

    yield from after_each(wrap(step), *(lambda i=i: box.__setitem__(i, 2.0) for i in range(3)))


def cached_values(size, wrap):
    projection = functools.lru_cache(size)(lambda n: dg.randn(n).double())
    settings = functools.lru_cache(size)(lambda: types.SimpleNamespace(scale=2.0))
    step = wrap(lambda x: x * projection(len(x)) * settings().scale)
    changes = lambda: projection(3).mul_(2), lambda: setattr(settings(), "scale", 3.0)
    yield from after_each(step, *changes, lambda: projection(4), projection.cache_clear)


@program(traces=5)
def test_bounded_cache(wrap):
    return cached_values(8, wrap)


@program(traces=5)
def test_unbounded_cache(wrap):
    return cached_values(None, wrap)


@program(traces=3)
def test_cached_property(wrap):
    class Model:
        @functools.cached_property
        def noise(self):
            return dg.randn(3).double()

    model = Model()
    yield from after_each(wrap(lambda x: x * model.noise), lambda: delattr(model, "noise"))


@program(traces=2)
def test_fraction_and_pattern(wrap):
    box, pattern = [fractions.Fraction(1, 2)], re.compile("a+")
    step = wrap(lambda x: x * float(box[0]) * len(pattern.match("aab")[0]))
    yield from after_each(step, lambda: box.__setitem__(0, fractions.Fraction(1, 4)))


@program(traces=2)
def test_objects_in_a_set(wrap):
    class Term:
        weight = 1.0

    terms = {term := Term()}
    term.weight = 2.0
    step = wrap(lambda x: x * sum(each.weight for each in terms))
    yield from after_each(step, setter(term, "weight", 3.0))


@program(traces=4)
def test_identity_of_objects_and_tensors(wrap):
    class Phase: ...

    train, test, frozen = Phase(), Phase(), {X}
    step = wrap(lambda x, phase: x * (2 if phase == train else 3) + (x in frozen))
    yield [step(x, phase) for x in (X + 0, X) for phase in (test, train)]


@program(traces=2)
def test_two_states_become_one(wrap):
    def step(a, b):
        a["h"] = a["h"] + 1
        return b["h"] * 2

    step, first, second = wrap(step), {"h": X}, {"h": X + 5}
    yield step(first, second)
    yield step(first, first)


@program(traces=2)
def test_tensors_become_one(wrap):
    step = wrap(lambda a, b: dg.autograd.grad((a * b).sum(), a))
    a, b = leaf([1.0, 2.0]), leaf([3.0, 4.0])
    yield step(a, b), step(a, a), step(a, b), step(b, b)


@program(traces=2)
def test_enums_and_named_tuples(wrap):
    class Reduce(enum.Enum):
        SUM, MEAN = "sum", "mean"

        def of(self, x):
            return getattr(x, self.value)()

    class Batch(typing.NamedTuple):
        x: dg.Tensor
        how: Reduce

        def reduced(self):
            return self.how.of(self.x)

    step = wrap(lambda batch: batch._replace(x=batch.reduced()))
    for how in (*Reduce, *Reduce):
        result = step(Batch(X + 1, how))
        yield result.x, result.how is how


def test_module_with_the_name_of_a_standard_one(tmp_path, monkeypatch):
    (path := tmp_path / "tabnanny.py").write_text("scale = 2.0\ndef scaled(x): return x * scale")
    specification = importlib.util.spec_from_file_location("tabnanny", path)
    module = importlib.util.module_from_spec(specification)
    monkeypatch.setitem(sys.modules, "tabnanny", module)
    specification.loader.exec_module(module)
    compiled = dg.compile(lambda x: module.scaled(x), fullgraph=True)
    for module.scale in (2.0, 3.0):
        assert_close(compiled(X), X * module.scale)


def test_under_a_profiler_and_a_line_tracer():
    box, lines, previous = [2.0], [], sys.gettrace()

    def tracer(frame, event, _):
        lines.append(frame.f_code.co_name)

    compiled = dg.compile(lambda x: x * box[0], fullgraph=True)
    with cProfile.Profile() as profile:
        sys.settrace(tracer)
        results = [compiled(X) for box[0] in (2.0, 3.0, 4.0)]
        sys.settrace(previous)
        sorted(lines)
    assert_close(results, [X * 2, X * 3, X * 4])
    assert any("sorted" in str(entry.code) for entry in profile.getstats())
    assert "<lambda>" in lines
