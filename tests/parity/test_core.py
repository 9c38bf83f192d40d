"""Promotion, errors, hooks and grad modes, with PyTorch as the oracle."""

import itertools
import operator

import numpy as np
import pytest
import torch

import dualgrad as dg
from tests.bad_input import BAD_INPUT, scope_for
from tests.helpers import assert_close

pytestmark = pytest.mark.filterwarnings("ignore:::torch")

DTYPES = [
    "bool",
    "uint8",
    "int8",
    "int16",
    "int32",
    "int64",
    "float16",
    "float32",
    "float64",
    "complex64",
    "complex128",
]
OPERANDS = [*itertools.product(DTYPES, [(2,), ()]), True, 2, 2.5, 2j]


def operand(lib, kind):
    return lib.ones(kind[1], dtype=getattr(lib, kind[0])) if isinstance(kind, tuple) else kind


def name_of(dtype):
    return str(dtype).rpartition(".")[2]


@pytest.mark.filterwarnings("ignore:ComplexHalf")
@pytest.mark.parametrize("symbol", [operator.add, operator.mul, operator.truediv, operator.eq])
def test_promotion(symbol):
    for pair in itertools.product(OPERANDS, repeat=2):
        if not any(isinstance(kind, tuple) for kind in pair):
            continue
        theirs = [operand(torch, kind) for kind in pair]
        if torch.result_type(*theirs) is not torch.complex32:  # NumPy has no such type.
            got, want = symbol(*[operand(dg, kind) for kind in pair]), symbol(*theirs)
            assert name_of(got.dtype) == name_of(want.dtype), pair
            assert_close(got, want)


def test_promote_types_and_can_cast():
    for pair in itertools.product(DTYPES, repeat=2):
        ours, theirs = ([getattr(lib, name) for name in pair] for lib in (dg, torch))
        assert name_of(dg.promote_types(*ours)) == name_of(torch.promote_types(*theirs))
        assert dg.can_cast(*ours) == torch.can_cast(*theirs)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("code", "error", "_"), BAD_INPUT, ids=[b[0] for b in BAD_INPUT])
def test_errors_have_the_same_class(code, error, _):
    with pytest.raises(error):
        exec(code, scope_for(torch))


@pytest.mark.parametrize(
    "key",
    [np.s_[0, :, [1, 2]], np.s_[[0, 1], None, [1, 2]], np.s_[False], np.s_[:, True, 0]],
    ids=str,
)
def test_keys_that_mix_basic_and_advanced_entries(key):
    array = np.arange(24.0).reshape(2, 3, 4)
    assert_close(dg.tensor(array)[key], torch.tensor(array)[key])


def _noting(log, name, factor=None):
    def hook(grad):
        log.append((name, grad.tolist()))
        return None if factor is None else grad * factor

    return hook


def hooks_in_a_diamond(lib, log):
    x = lib.tensor([1.0, 2.0], requires_grad=True)
    a, b = x * 2, x * 3
    c = a * b
    a.retain_grad()
    for name, tensor in {"x": x, "a": a, "b": b, "c": c}.items():
        tensor.register_hook(_noting(log, name, 2))
        tensor.register_hook(_noting(log, f"{name} again"))
    c.register_hook(_noting(log, "removed")).remove()
    x.register_post_accumulate_grad_hook(lambda leaf: log.append(("after", leaf.grad.tolist())))
    log.append(lib.autograd.grad(c.sum(), b, retain_graph=True)[0].tolist())
    c.sum().backward()
    log.append(a.grad.tolist())


def hooks_around_a_write(lib, log):
    y = lib.tensor([1.0, 2.0], requires_grad=True).clone()
    y.register_hook(_noting(log, "before"))
    y.retain_grad()
    y.mul_(3)
    y.register_hook(_noting(log, "after", 5))
    y.sum().backward()
    log.append(y.grad.tolist())


def hooks_survive_freezing(lib, log):
    x = lib.tensor([1.0, 2.0], requires_grad=True)
    x.register_hook(_noting(log, "x"))
    loss = (x * x).sum()
    x.requires_grad_(False).requires_grad_(True)
    (loss + x.sum()).backward()
    log.append(x.grad.tolist())


def gradients_retained_with_inputs(lib, log):
    x, other = (lib.tensor([1.0, 2.0], requires_grad=True) for _ in range(2))
    y = x * other
    (y * y).sum().backward(inputs=[y, x])
    log.append((x.grad.tolist(), y.grad.tolist(), other.grad))


def grad_modes_nest(lib, log):
    x = lib.ones(1, requires_grad=True)
    switches = [
        lib.no_grad,
        lib.enable_grad,
        lib.inference_mode,
        lambda: lib.set_grad_enabled(False),
    ]
    for outer, inner in itertools.product(switches, repeat=2):
        with outer():
            with inner():
                log.append((x * 2).requires_grad)
            log.append((x * 2).requires_grad)


@pytest.mark.parametrize(
    "story",
    [
        hooks_in_a_diamond,
        hooks_around_a_write,
        hooks_survive_freezing,
        gradients_retained_with_inputs,
        grad_modes_nest,
    ],
)
def test_the_same_things_happen_in_the_same_order(story):
    ours, theirs = [], []
    story(dg, ours)
    story(torch, theirs)
    assert ours == theirs
