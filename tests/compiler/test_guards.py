"""A compiled function follows the Python state that it reads."""

import dataclasses
import functools
import math
import types

import numpy as np
import pytest

import dualgrad as dg
from dualgrad import nn
from tests.helpers import assert_close, doubles, leaf

X = doubles([1.0, 2.0, 3.0])
SCALE = 2.0


def follows(function, *changes):
    """After each change, the compiled function gives what the plain one does, without a warning."""
    compiled = dg.compile(function, fullgraph=True)
    for change in (lambda: None, *changes):
        change()
        for _ in range(2):
            assert_close(compiled(X), function(X))
    return compiled


def test_global(monkeypatch):
    follows(lambda x: x * SCALE, lambda: monkeypatch.setitem(globals(), "SCALE", 5.0))


def test_closure_through_a_helper():
    scale = 2

    def helper(x):
        return x * scale

    def change():
        nonlocal scale
        scale = doubles([1.0, 0.0, -1.0])

    follows(lambda x: helper(x) + 1, change)


def test_containers():
    state = {"terms": [1.0, (2.0, "sin")], "on": True}

    def function(x):
        first, (second, name), *rest = state["terms"]
        return getattr(x, name)() * first + second * state["on"] + sum(rest)

    follows(
        function,
        lambda: state["terms"].append(4.0),
        lambda: state["terms"].__setitem__(1, (3.0, "cos")),
        lambda: state.update(on=False),
    )


def test_attributes_class_attributes_and_methods():
    class Model:
        shift = 1.0

        def __init__(self):
            self.inner = types.SimpleNamespace(scale=2.0)

        @property
        def scale(self):
            return self.inner.scale

        def __call__(self, x):
            return x * self.scale + self.shift + getattr(self, "extra", 0.0)

    model = Model()
    follows(
        model,
        lambda: setattr(model.inner, "scale", 3.0),
        lambda: setattr(Model, "shift", -1.0),
        lambda: setattr(model, "shift", 7.0),
        lambda: setattr(model, "extra", 0.5),
        lambda: setattr(Model, "__call__", lambda self, x: -x),
    )


def test_slots_partials_defaults_and_modules():
    @dataclasses.dataclass(slots=True)
    class Settings:
        power: int

    settings, module = Settings(2), types.ModuleType("settings")
    module.shift = 1.0

    def function(options, x, extra=[1.0]):  # noqa: B006
        return x**options.power + module.shift + extra[0]

    follows(
        functools.partial(function, settings),
        lambda: setattr(settings, "power", 3),
        lambda: setattr(module, "shift", 2.0),
        lambda: function.__defaults__[0].__setitem__(0, 9.0),
    )


def test_numpy_array_in_a_closure():
    weights = np.ones(3)
    follows(lambda x: x * dg.tensor(weights), lambda: weights.fill(4))


def test_state_behind_a_transform():
    settings = {"rate": 1.0}
    gradient = dg.func.grad(lambda x: (settings["rate"] * x * x).sum())
    follows(gradient, lambda: settings.update(rate=0.25))


def test_signed_zero_and_number_types_are_told_apart():
    box = [0.0]
    changes = [functools.partial(box.__setitem__, 0, value) for value in (-0.0, 0, 1, True, 1.0)]
    follows(lambda x: (1 / (x * box[0]), x.long() * box[0]), *changes)


def test_module_mode_parameters_and_layers():
    model = nn.Sequential(nn.Linear(3, 2), nn.Linear(2, 1)).double().requires_grad_(False)
    follows(
        lambda x: model(x) * (2 if model.training else 3),
        model.eval,
        lambda: model[0].weight.mul_(2),
        lambda: setattr(model[1], "bias", None),
        lambda: setattr(model[0].weight, "data", dg.ones(2, 3).double()),
        lambda: model.append(nn.Linear(1, 4).double().requires_grad_(False)),
        lambda: model[1].register_forward_hook(lambda module, args, result: result * 5),
    )


def test_other_tensors_of_the_same_layout_need_no_new_trace():
    box = {"w": doubles([1.0, 1.0, 1.0])}
    compiled = follows(lambda x: x * box["w"], lambda: box.update(w=doubles([3.0, 2.0, 1.0])))
    assert compiled._traces == 1


def test_shape_dtype_and_strides_of_arguments():
    compiled = dg.compile(lambda x: (x * 2).sum(0), fullgraph=True)
    grid = dg.arange(12.0).reshape(3, 4)
    for x in (grid, grid.T, grid[:, ::-2], grid.double(), grid.long(), grid[:0], grid[0], grid + 1):
        assert_close(compiled(x), (x * 2).sum(0))
    assert compiled._traces == 7


def test_grad_mode_and_requires_grad():
    compiled = dg.compile(dg.sin, fullgraph=True)
    for _ in range(2):
        assert compiled(leaf(1.0)).requires_grad
        assert not compiled(doubles(1.0)).requires_grad
        with dg.no_grad():
            assert not compiled(leaf(1.0)).requires_grad


def test_default_dtype():
    compiled = dg.compile(lambda: dg.ones(1) * 2, fullgraph=True)
    assert compiled().dtype is dg.float32
    dg.set_default_dtype(dg.float64)
    try:
        assert compiled().dtype is dg.float64
    finally:
        dg.set_default_dtype(dg.float32)


def test_varying_numbers_become_inputs():
    settings = {"betas": (0.5, 0.1)}

    def function(x, step):
        rate = settings["betas"][0] * 0.9 ** (step / 2)
        return x * rate + (1.0 if rate < 0.2 else 0.0), rate

    compiled = dg.compile(function, fullgraph=True)
    for step in range(30):
        settings["betas"] = (0.5 - step / 1000, 0.1)
        got = compiled(X, step)
        assert_close(got, function(X, step))
        assert type(got[1]) is type(settings["betas"][0]) is float
    assert compiled._traces == 3  # The first call, the first change, and the branch.


def test_varying_number_that_python_consumes_is_pinned():
    def function(x, n):
        return x[:n] * math.sqrt(n) * np.exp(n)

    compiled = dg.compile(function, fullgraph=True)
    for n in (1, 2, 3, 2, 1):
        assert_close(compiled(X, n), function(X, n))


def test_one_tensor_passed_twice():
    def gradient(a, b):
        return dg.autograd.grad((a * b).sum(), a)[0]

    compiled, a, b = dg.compile(gradient), leaf([1.0, 2.0]), leaf([3.0, 4.0])
    assert_close(compiled(a, a), [2, 4])
    assert_close(compiled(a, b), [3, 4])
    assert_close(compiled(a, a), [2, 4])


def test_overlapping_arguments_that_are_written():
    def function(a, b):
        a.add_(1)
        return b * 1

    compiled = dg.compile(function)
    assert_close(compiled(dg.zeros(2), dg.zeros(2)), [0, 0])
    whole = dg.zeros(3)
    with pytest.warns(UserWarning, match="shares memory"):
        assert_close(compiled(whole[:2], whole[1:]), [1, 0])
    assert_close(whole, [1, 1, 0])


def test_assignments_of_tensors_and_flags_are_repeated():
    state = types.SimpleNamespace(hidden=(dg.zeros(2), dg.ones(2)), training=False)
    weight = dg.zeros(2)

    def step(x):
        state.hidden, state.training = (state.hidden[1], state.hidden[0] + x), True
        weight.data = weight.data + 1

    compiled = dg.compile(step, fullgraph=True)
    for _ in range(4):
        state.training = False
        compiled(dg.ones(2))
    assert state.training
    assert_close([*state.hidden, weight], [np.full(2, value) for value in (2, 3, 4)])
    assert compiled._traces == 1


def test_explain_gives_kernels_numpy_steps_and_reasons(capsys):
    compiled = dg.compile(lambda x: (x.exp() * dg.rand(3)).sum())
    compiled(dg.ones(3))
    compiled(dg.ones(2, 3))
    compiled.explain()
    text = capsys.readouterr().out
    assert "exp mul reduce-add" in text
    assert "numpy   float32[3] = draw" in text
    assert "trace 2, because args[0] is not float32[3]" in text


TEMPLATE = "{0.mode}"


@pytest.mark.parametrize(
    "is_fast",
    [
        lambda settings, fast: settings == fast,
        lambda settings, fast: settings in [fast],
        lambda settings, fast: [fast].count(settings),
        lambda settings, _: "fast" in repr(settings),
        lambda settings, _: "fast" in f"{settings}",
        lambda settings, _: "fast" in "%s" % settings,  # noqa: UP031
        lambda settings, _: "{0.mode}".format(settings) == "fast",  # noqa: UP030, UP032
        lambda settings, _: TEMPLATE.format(settings) == "fast",
    ],
)
def test_attributes_that_only_built_in_code_reads(is_fast):
    settings, fast = (types.SimpleNamespace(mode="fast") for _ in range(2))
    follows(
        lambda x: x * 2 if is_fast(settings, fast) else x, lambda: setattr(settings, "mode", "slow")
    )


def test_attributes_that_a_template_reads():
    class Settings:
        def __init__(self):
            self.mode = "sin"

    settings = Settings()
    follows(
        lambda x: {"sin": x.sin(), "cos": x.cos()}[TEMPLATE.format(settings)],
        lambda: setattr(settings, "mode", "cos"),
    )


def test_where_a_tensor_starts_is_guarded_once_it_is_read():
    def function(x, values):
        return x.as_strided_scatter(values, (2,), (1,), 2) + x.storage_offset()

    compiled, whole = dg.compile(function, fullgraph=True), dg.arange(8.0)
    for start in (0, 2, 1, 0):
        args = whole[start : start + 4], dg.full((2,), -1.0)
        assert compiled(*args).tolist() == function(*args).tolist()
