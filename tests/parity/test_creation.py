"""Sequences and layouts, beside PyTorch."""

import pytest
import torch

import dualgrad as dg
from tests.helpers import assert_close


def _sobol(library, dimension):
    engine = library.quasirandom.SobolEngine(dimension)
    first = engine.draw_base2(3), engine.draw(5, dtype=library.float64)
    return *first, engine.fast_forward(100).draw(3), engine.reset().draw(), engine.num_generated


@pytest.mark.parametrize("dimension", [1, 3, 1200])
def test_sobol_sequence(dimension):
    assert_close(_sobol(dg, dimension), _sobol(torch, dimension))


@pytest.mark.parametrize(
    "make",
    [
        lambda lib, x: x.unfold(1, 2, 2),
        lambda lib, x: x.diagonal(-1),
        lambda lib, x: x[1:].as_strided((2, 2), (1, 3)),
        lambda lib, x: x.unsqueeze_(0).squeeze_().t_(),
        lambda lib, x: x[1].resize_(2, 3),
        lambda lib, x: x.new().set_(x[1], 1, (2, 2), (4, 1)),
        lambda lib, x: x.new().set_(x.T),
        lambda lib, x: x.view(lib.int16),
        lambda lib, x: x.T.repeat(1, 2),
        lambda lib, x: lib.empty_permuted((2, 3, 4), (2, 0, 1)).zero_(),
        lambda lib, x: lib.asarray(x.numpy()[:, ::2]),
    ],
)
def test_layouts(make):
    ours, theirs = (make(lib, lib.arange(12.0).view(3, 4)) for lib in (dg, torch))
    assert_close(ours, theirs)
    assert (ours.stride(), ours.storage_offset()) == (theirs.stride(), theirs.storage_offset())
