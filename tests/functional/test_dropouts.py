import pytest
import scipy.stats

import dualgrad as dg
from dualgrad import functional as F
from tests.helpers import assert_close

#: Each function, a shape, and how many of its dimensions get separate draws.
ZEROING = [
    (F.dropout, (40, 50), 2),
    (dg.dropout, (40, 50), 2),
    (dg.dropout_, (40, 50), 2),
    (lambda x, p, train: dg.native_dropout(x, p, train)[0], (40, 50), 2),
    (F.dropout1d, (40, 50, 2), 2),
    (F.dropout1d, (2000, 2), 1),
    (F.dropout2d, (40, 50, 2, 2), 2),
    (dg.feature_dropout, (40, 50, 2), 2),
    (dg.feature_dropout_, (40, 50, 2), 2),
    (F.dropout3d, (40, 50, 2, 1, 2), 2),
    (F.dropout3d, (2000, 2, 1, 2), 1),
]
SATURATING = [
    (F.alpha_dropout, (100, 200), 2),
    (dg.alpha_dropout, (100, 200), 2),
    (dg.alpha_dropout_, (100, 200), 2),
    (F.feature_alpha_dropout, (100, 200, 2), 2),
    (dg.feature_alpha_dropout, (100, 200, 2), 2),
    (dg.feature_alpha_dropout_, (100, 200, 2), 2),
]


@pytest.mark.parametrize(("drop", "shape", "leading"), ZEROING + SATURATING)
def test_the_right_share_is_dropped_in_the_right_groups(drop, shape, leading):
    groups = drop(dg.ones(shape), 0.25, True).reshape(dg.Size(shape[:leading]).numel(), -1)
    assert bool((groups == groups[:, :1]).all())
    dropped = int((groups[:, 0] == groups.amin()).sum())
    assert scipy.stats.binomtest(dropped, len(groups), 0.25).pvalue > 0.001


@pytest.mark.parametrize(("drop", "shape", "leading"), ZEROING)
def test_the_rest_is_scaled_up(drop, shape, leading):
    assert set(drop(dg.ones(shape), 0.75, True).flatten().tolist()) == {0, 4}


@pytest.mark.parametrize(("drop", "shape", "leading"), SATURATING)
def test_alpha_dropout_keeps_mean_and_variance(drop, shape, leading):
    result = drop(dg.randn(shape), 0.3, True)
    assert abs(result.mean().item()) < 0.03
    assert result.square().mean().item() == pytest.approx(1, abs=0.04)


@pytest.mark.parametrize(("drop", "shape", "leading"), ZEROING + SATURATING)
def test_none_and_all(drop, shape, leading):
    x = dg.randn(shape)
    assert_close([drop(x.clone(), 0.5, False), drop(x.clone(), 0.0, True)], [x, x])
    assert_close(drop(x, 1.0, True), dg.zeros(shape))


@pytest.mark.parametrize("inplace", [False, True])
def test_both_modes_use_the_mask_of_the_result(inplace):
    def drop(x):
        return F.dropout(x * 1, inplace=inplace)

    x = dg.ones(50)
    assert_close(*dg.func.jvp(drop, (x,), (x,)))
    result, pull = dg.func.vjp(drop, x)
    assert_close(pull(x)[0], result)


def test_native_dropout_returns_its_mask():
    result, kept = dg.native_dropout(dg.ones(50), 0.5, True)
    assert_close(result != 0, kept)


def test_vmap_can_give_each_row_its_own_mask():
    rows = dg.vmap(F.dropout, randomness="different")(dg.ones(2, 50))
    assert rows[0].tolist() != rows[1].tolist()
