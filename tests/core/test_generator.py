"""Seeded random numbers."""

import copy
import pickle

import pytest

import dualgrad as dg


def draw(generator=None):
    return dg.randn(3, generator=generator).tolist()


def test_a_seed_fixes_the_stream():
    dg.manual_seed(7)
    first, second = draw(), draw()
    assert dg.initial_seed() == 7
    assert first != second
    assert first == draw(dg.Generator().manual_seed(7)) != draw(dg.Generator().manual_seed(8))


def test_generators_are_independent():
    state = dg.get_rng_state()
    draw(dg.Generator())
    assert dg.get_rng_state().tolist() == state.tolist()


def test_state_resumes_the_stream():
    dg.rand(1)  # Leaves half of a 64-bit word unused.
    state = dg.get_rng_state()
    want = dg.rand(3).tolist()
    dg.set_rng_state(state)
    assert dg.rand(3).tolist() == want
    assert dg.rand(3, generator=dg.Generator().set_state(state)).tolist() == want


def test_generators_can_be_copied():
    generator = dg.Generator().manual_seed(1)
    draw(generator)
    twins = [copy.deepcopy(generator), pickle.loads(pickle.dumps(generator))]
    assert draw(twins[0]) == draw(twins[1]) == draw(generator)


def test_a_wrong_state_is_refused():
    with pytest.raises(RuntimeError, match="get_state"):
        dg.set_rng_state(dg.zeros(3))
