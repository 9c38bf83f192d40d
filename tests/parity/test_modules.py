"""Modules, their hooks and `nn.utils` behave as PyTorch's do."""

import numpy as np
import pytest
import torch

import dualgrad as dg
from tests.helpers import as_array, assert_close

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::UserWarning")
X = np.random.default_rng(0).normal(size=(5, 3))


def _pair(build):
    """The same model in both libraries, with the same float64 state."""
    ours, theirs = build(dg).double(), build(torch).double()
    assert list(ours.state_dict()) == list(theirs.state_dict())
    ours.load_state_dict({k: dg.tensor(as_array(v)) for k, v in theirs.state_dict().items()})
    return (dg, ours), (torch, theirs)


def _tree(lib):
    nn, root = lib.nn, lib.nn.Module()
    shared = nn.Linear(3, 3)
    root.body = nn.Sequential(shared, nn.Identity(), nn.Flatten(), shared)
    root.heads = nn.ModuleList([nn.Linear(3, 1, bias=False) for _ in range(3)] + [nn.Identity()])
    root.heads[1].weight = root.heads[0].weight
    root.named = nn.ModuleDict({"z": nn.Unflatten(1, (3, 1)), "a": nn.Linear(1, 2)})
    root.scale = nn.Parameter(lib.ones(2))
    root.register_buffer("count", lib.zeros((), dtype=lib.int64))
    root.mask = nn.Buffer(lib.ones(2), persistent=False)
    return root


def test_names_and_repr():
    (_, ours), (_, theirs) = _pair(_tree)
    assert repr(ours) == repr(theirs)
    for lib, model in ((dg, ours), (torch, theirs)):
        model.some = lib.nn.ParameterDict({"b": lib.ones(1), "a": lib.ones(1)})
        model.more = lib.nn.ParameterList([lib.ones(1), lib.ones(1)])
    for walk in ("named_parameters", "named_buffers", "named_modules"):
        for options in ({}, {"remove_duplicate": False}, {"prefix": "p"}):
            got, want = (list(dict(getattr(m, walk)(**options))) for m in (ours, theirs))
            assert got == want


@pytest.mark.parametrize("input_grad", [True, False])
def test_hooks(input_grad):
    def run(lib, model):
        seen = []

        def backward_hook(module, grad_input, grad_output):
            seen.append([g for g in (*grad_input, *grad_output) if g is not None])
            return tuple(g if g is None else g * 3 for g in grad_input)

        for layer in model:
            layer.register_forward_pre_hook(lambda m, args: args[0] + 1)
            layer.register_forward_hook(lambda m, args, out: out.sin())
            layer.register_forward_hook(lambda m, args, out: out * args[0].sum(), prepend=True)
            layer.register_full_backward_pre_hook(lambda m, grads: (grads[0] * 2,))
            layer.register_full_backward_hook(backward_hook)
        x = lib.tensor(X, requires_grad=input_grad)
        model(x).sum().backward()
        return seen, [p.grad for p in model.parameters()], [x.grad] * input_grad

    ours, theirs = _pair(lambda lib: lib.nn.Sequential(lib.nn.Linear(3, 4), lib.nn.Linear(4, 2)))
    assert_close(run(*ours), run(*theirs))


NORMS = {
    "weight": lambda u, m: u.weight_norm(m),
    "weight by column": lambda u, m: u.weight_norm(m, dim=1),
    "whole weight": lambda u, m: u.weight_norm(m, dim=None),
    "spectral": lambda u, m: u.spectral_norm(m),
    "spectral by column": lambda u, m: u.spectral_norm(m, n_power_iterations=2, dim=1),
    "parametrized weight": lambda u, m: u.parametrizations.weight_norm(m),
    "parametrized spectral": lambda u, m: u.parametrizations.spectral_norm(m),
    "parametrized bias": lambda u, m: u.parametrizations.spectral_norm(m, "bias"),
}


@pytest.mark.parametrize("norm", NORMS)
def test_normalised_training(norm):
    def run(lib, model):
        optimizer, x = lib.optim.SGD(model.parameters(), 0.1), lib.tensor(X)
        for _ in range(3):
            optimizer.zero_grad()
            (model(x) * model(x + 1)).mean().backward()
            optimizer.step()
        return model.eval()(x), model.state_dict()

    ours, theirs = _pair(lambda lib: NORMS[norm](lib.nn.utils, lib.nn.Linear(3, 4)))
    assert_close(run(*ours), run(*theirs))


@pytest.mark.parametrize("limit", [0.5, 100.0])
@pytest.mark.parametrize("order", [1, 2, 3.5, "inf"])
def test_clipping(order, limit):
    def run(lib, model):
        model(lib.tensor(X)).square().sum().backward()
        total = lib.nn.utils.clip_grad_norm_(model.parameters(), limit, order)
        scaled = [p.grad.clone() for p in model.parameters()]
        lib.nn.utils.clip_grad_value_(model.parameters(), 0.1)
        return total, scaled, lib.nn.utils.parameters_to_vector(p.grad for p in model.parameters())

    ours, theirs = _pair(lambda lib: lib.nn.Linear(3, 4))
    assert_close(run(*ours), run(*theirs))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("xavier_uniform_", {"gain": 2}),
        ("xavier_normal_", {}),
        ("kaiming_uniform_", {"a": 0.5}),
        ("kaiming_normal_", {"mode": "fan_out", "nonlinearity": "tanh"}),
        ("trunc_normal_", {"mean": 0.5, "std": 2, "a": 0, "b": 3}),
        ("orthogonal_", {"gain": 3}),
    ],
)
def test_initial_distribution(name, options):
    torch.manual_seed(0)
    ours, theirs = (
        np.quantile(
            as_array(getattr(lib.nn.init, name)(lib.empty(90, 40, 9), **options)), [0.05, 0.5, 0.95]
        )
        for lib in (dg, torch)
    )
    assert np.abs(ours - theirs).max() < 0.02 * np.ptp(theirs)


@pytest.mark.parametrize(
    ("shape", "groups"), [((4, 3, 3), 1), ((6, 2, 2, 3), 2), ((4, 5, 1, 3, 4), 2)]
)
def test_dirac(shape, groups):
    assert_close(*(lib.nn.init.dirac_(lib.ones(shape), groups) for lib in (dg, torch)))
