import numpy as np
import scipy.special

import dualgrad as dg
from tests.samples.record import Op, call

UNIT = {"low": 0.1, "high": 0.9}
POSITIVE = {"low": 0.5, "high": 3.0}


def _loss(name, cases, reference=None, **options):
    return Op(f"nn.functional.{name}", cases, reference, **options)


def _cross_entropy(logits, target):
    return -np.take_along_axis(scipy.special.log_softmax(logits, 1), target[:, None], 1).mean()


def _signs(t, *shape):
    return t.index(2, *shape) * 2 - 1


def _ignoring(t):
    """Three targets out of three classes, of which the first is 1 and the second is not."""
    return dg.cat([dg.tensor([1, 2]), t.index(3, 1)])


def _by_class(t):
    return [
        call(t(3, 3), _ignoring(t), t(3, **UNIT), ignore_index=1),
        call(t(2, 3, 2), t.index(3, 2, 2), reduction="none"),
        call(t(3), t.index(3), reduction="sum"),
        call(t(0, 3), t.index(3, 0), reduction="sum"),
    ]


def _pairs(t, **settings):
    return [
        call(t(2, 3), t(2, 3), **settings),
        call(t(3), t(3), reduction="none"),
        call(t(), t(), reduction="sum"),
    ]


def _label_lists(t):
    labels = t.index(4, 2, 4)
    labels[0, 2], labels[1, 0] = -1, -1
    return [call(t(2, 4), labels, reduction="none"), call(t(3), t.index(3, 3))]


def _ctc(t):
    lengths = dg.tensor([4, 3]), dg.tensor([2, 1])
    return [
        call(t(4, 2, 3), t.index(2, 2, 2) + 1, *lengths),
        call(t(4, 2, 3), t.index(2, 3), (4, 2), (2, 1), 2, "none"),
        call(t(2, 2), t.index(1, 0), (2,), (0,), reduction="sum"),
    ]


def _largest_gap(x, y):
    return (x - y).abs().amax(-1)


OPS = [
    _loss(
        "cross_entropy",
        lambda t: [call(t(4, 3), t.index(3, 4)), call(t(2, 3, 2), t.index(3, 2, 2))],
        _cross_entropy,
    ),
    _loss(
        "cross_entropy",
        lambda t: [
            *_by_class(t),
            call(t(3, 3), _ignoring(t), t(3, **UNIT), ignore_index=1, label_smoothing=0.2),
            call(t(2, 3), t(2, 3, **UNIT), t(3, **UNIT), label_smoothing=0.2),
        ],
        variant="options",
    ),
    _loss("nll_loss", _by_class),
    _loss(
        "kl_div",
        lambda t: [
            call(t(2, 3), t(2, 3, **UNIT), reduction="batchmean"),
            call(t(3), t(3), reduction="none", log_target=True),
        ],
    ),
    _loss(
        "binary_cross_entropy",
        lambda t: [
            call(t(2, 3, **UNIT), t(2, 3, **UNIT), t(3)),
            call(t(**UNIT), t(**UNIT), reduction="none"),
        ],
    ),
    _loss(
        "binary_cross_entropy_with_logits",
        lambda t: [call(t(2, 2), t(2, 2, **UNIT), t(2, 1), pos_weight=t(2)), *_pairs(t)],
    ),
    _loss("multilabel_soft_margin_loss", lambda t: [call(t(2, 3), t.index(2, 2, 3), t(3))]),
    _loss("l1_loss", lambda t: _pairs(t, weight=t(2, 3, **POSITIVE)), dtypes="fc"),
    _loss("mse_loss", lambda t: _pairs(t, weight=t(2, 3, **POSITIVE))),
    _loss("smooth_l1_loss", lambda t: [*_pairs(t, beta=1.5), call(t(2), t(2), beta=0.0)]),
    _loss("huber_loss", lambda t: _pairs(t, delta=1.5, weight=t(2, 3))),
    _loss(
        "poisson_nll_loss",
        lambda t: [call(t(3), t(3)), call(t(4, **POSITIVE), t(4, **POSITIVE), False, True)],
    ),
    _loss(
        "gaussian_nll_loss",
        lambda t: [
            call(t(2, 3), t(2, 3), t(2, **POSITIVE), full=True),
            call(t(3), t(3), 0.5, reduction="none"),
        ],
    ),
    _loss("soft_margin_loss", _pairs),
    _loss("margin_ranking_loss", lambda t: [call(t(4), t(4), _signs(t, 4), 0.5)]),
    _loss("hinge_embedding_loss", lambda t: [call(t(2, 3), _signs(t, 2, 3), 0.5)]),
    _loss(
        "cosine_embedding_loss",
        lambda t: [call(t(4, 2), t(4, 2), _signs(t, 4), -0.3), call(t(3), t(3), _signs(t))],
    ),
    _loss(
        "multi_margin_loss",
        lambda t: [
            call(t(2, 3), t.index(3, 2), 2, 0.5, t(3), reduction="none"),
            call(t(4), t.index(4)),
        ],
    ),
    _loss("multilabel_margin_loss", _label_lists),
    _loss(
        "triplet_margin_loss",
        lambda t: [call(t(2, 2), t(2, 2), t(2, 2), 2.0, 3.0, swap=True), call(t(2), t(2), t(2))],
    ),
    _loss(
        "triplet_margin_with_distance_loss",
        lambda t: [call(t(2, 2), t(2, 2), t(2, 2), distance_function=_largest_gap, margin=3.0)],
    ),
    _loss("ctc_loss", _ctc),
    Op("binary_cross_entropy_with_logits", lambda t: [call(t(2), t(2), t(2), t(2))]),
    Op("cosine_embedding_loss", lambda t: [call(t(2, 2), t(2, 2), _signs(t, 2))]),
    Op("ctc_loss", lambda t: [call(t(2, 1, 2), t.index(1, 1, 1) + 1, [2], [1])]),
    Op("hinge_embedding_loss", lambda t: [call(t(3), _signs(t, 3), 0.5, 2)]),
    Op("kl_div", lambda t: [call(t(3), t(3, **UNIT), 1)]),
    Op("margin_ranking_loss", lambda t: [call(t(3), t(3), _signs(t, 3))]),
    Op("poisson_nll_loss", lambda t: [call(t(3), t(3), True, False, 1e-8, 1)]),
    Op("triplet_margin_loss", lambda t: [call(t(2, 2), t(2, 2), t(2, 2))]),
]
