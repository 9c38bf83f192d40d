"""The examples of derivatives at work, at a small size."""

import runpy

import pytest

from tests.helpers import assert_close
from tools.generate import ROOT


def example(name):
    return runpy.run_path(str(ROOT / "examples" / f"{name}.py"))["main"]


def test_least_squares_finds_the_parameters():
    assert_close(*example("least_squares")(samples=200), 0.01)


def test_reaction_diffusion_agrees_with_finite_differences():
    ours, *theirs = example("reaction_diffusion")(points=20).values()
    assert_close([ours, ours], theirs, 1e-4)


def test_lyapunov_exponents():
    exponents = example("lyapunov")(rounds=4000).tolist()
    assert exponents == pytest.approx([0.906, 0, -14.572], abs=0.1)
    assert sum(exponents) == pytest.approx(-(10 + 1 + 8 / 3), abs=1e-3)  # The Jacobian's trace.
