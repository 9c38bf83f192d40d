"""The spatial layers beside PyTorch's."""

import inspect

import numpy as np
import pytest
import torch

import dualgrad as dg
from dualgrad.core import tree
from tests.helpers import assert_close
from tests.spatial_layers import EXAMPLES

each = pytest.mark.parametrize("example", EXAMPLES, ids=str)


@each
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_outputs_and_gradients(example):
    ours, theirs = example.build(dg), example.build(torch)
    ours.load_state_dict({key: dg.tensor(x.numpy()) for key, x in theirs.state_dict().items()})

    def run(library, layer):
        x, *rest = example.inputs(library)
        results = tree.leaves(layer(x.requires_grad_(), *rest))
        return [*results, *library.autograd.grad(results[0].sin().sum(), [x, *layer.parameters()])]

    assert_close(run(dg, ours), run(torch, theirs))


@each
def test_repr_keys_and_signature(example):
    ours, theirs = example.build(dg), example.build(torch)
    assert repr(ours) == repr(theirs)
    assert list(ours.state_dict()) == list(theirs.state_dict())
    got, want = (
        [(p.name, p.default) for p in inspect.signature(type(layer)).parameters.values()]
        for layer in (ours, theirs)
    )
    assert got[: len(want)] == want


@pytest.mark.parametrize("name", ["Conv2d", "ConvTranspose2d"])
def test_initial_values_have_the_same_range(name):
    torch.manual_seed(0)
    ours, theirs = (getattr(library.nn, name)(8, 2000, 3, groups=2) for library in (dg, torch))
    for got, want in zip(ours.parameters(), theirs.parameters(), strict=True):
        a, b = (np.quantile(x.detach().numpy(), [0, 0.25, 0.75, 1]) for x in (got, want))
        np.testing.assert_allclose(a, b, atol=0.1 * b[-1])


def test_output_size_of_a_transposed_convolution():
    for size in [(7, 10), (1, 1, 9, 9)]:
        got, want = (
            library.nn.ConvTranspose2d(1, 1, 3, (3, 2), (1, 0))(library.zeros(1, 1, 3, 4), size)
            for library in (dg, torch)
        )
        assert got.shape == want.shape
