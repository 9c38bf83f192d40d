"""Reading and assigning through keys, against NumPy."""

import numpy as np
import pytest

import dualgrad as dg
from tests.helpers import assert_close, doubles, leaf

ARRAY = np.arange(24.0).reshape(2, 3, 4)
S = np.s_
BASIC = [
    1,
    -1,
    S[:],
    S[::-1],
    S[5:],
    (),
    ...,
    None,
    S[1, 2, 3],
    S[..., 3:0:-2],
    S[None, :, -1, None],
]
ADVANCED = [
    [1, 0],
    [],
    S[:, [2, -3]],
    S[[0, 1], [2, 0]],
    S[[0, 1], :, [3, 0]],
    S[::-1, [[0], [2]], [1, 3]],
    S[..., np.array([True, False, True, False])],
    S[ARRAY[..., 0] > 6, 1:],
    ARRAY % 5 == 0,
    True,
]


@pytest.mark.parametrize("key", [*BASIC, *ADVANCED], ids=str)
def test_reading_and_its_gradient(key):
    x, want = leaf(ARRAY), np.zeros_like(ARRAY)
    assert_close(x[key], ARRAY[key])
    (x[key] ** 2).sum().backward()
    want[key] = 2 * ARRAY[key]
    assert_close(x.grad, want)


@pytest.mark.parametrize("key", [*BASIC, *ADVANCED], ids=str)
@pytest.mark.parametrize("make", [doubles, leaf])
def test_assignment(key, make):
    for values in (-1.0, -ARRAY[key]):
        x, want = make(ARRAY).clone(), ARRAY.copy()
        x[key], want[key] = make(values), values
        assert_close(x, want)


@pytest.mark.parametrize(("keys", "shared"), [(BASIC, True), (ADVANCED, False)])
def test_only_basic_keys_give_views(keys, shared):
    for key in keys:
        x, want = doubles(ARRAY), ARRAY.copy()
        x[key].add_(100)
        want[key] += 100 * shared
        assert_close(x, want)


def test_repeated_indices():
    x, values, out = leaf([1, 2]), leaf([3, 4, 5]), doubles([0, 0])
    out[[0, 1, 0]] = values
    (x[[1, 1, 0]].sum() + out.sum()).backward()
    assert_close(out, [5, 4])
    assert_close((x.grad, values.grad), (doubles([1, 2]), doubles([0, 1, 1])))


def test_changing_an_index_later_does_not_move_the_gradient():
    x, index = leaf([1, 2, 3]), dg.tensor([0])
    picked = x[index]
    index += 2
    picked.backward()
    assert_close(x.grad, [1, 0, 0])
