import numpy as np
import scipy.special

from tests.samples.record import Op, call, unary


def _rows(t):
    return [call(t(2, 3), 1), call(t.strided(2, 3), 0), call(t(), 0)]


def _cross_entropy(logits, target):
    return -np.take_along_axis(scipy.special.log_softmax(logits, 1), target[:, None], 1).mean()


OPS = [
    unary("nn.functional.relu", lambda x: np.maximum(x, 0)),
    unary("nn.functional.softplus", lambda x: np.logaddexp(x, 0)),
    Op("softmax", _rows, scipy.special.softmax),
    Op("log_softmax", _rows, scipy.special.log_softmax),
    Op(
        "nn.functional.linear",
        lambda t: [call(t(2, 3), t(2, 3), t(2)), call(t(2, 1, 3), t(2, 3)), call(t(3), t(2, 3))],
        lambda x, w, b=0: x @ w.T + b,
        "fc",
    ),
    Op(
        "nn.functional.cross_entropy",
        lambda t: [call(t(4, 3), t.index(3, 4)), call(t(2, 3, 2), t.index(3, 2, 2))],
        _cross_entropy,
    ),
]
