"""Activations, softmaxes, dense layers, distances and dropout."""

import numpy as np
import scipy.special
import scipy.stats

from tests.samples.record import Op, call, unary

WIDE = {"low": -7.0, "high": 7.0}


def _rows(t):
    return [call(t(2, 3), 1), call(t.strided(2, 3), 0), call(t(), 0), call(t(2, 0), 1)]


def _with(name, reference, *settings, dtypes="f"):
    """An activation with its settings, both the default ones and those given."""

    def cases(t):
        return [call(t(2, 3, **WIDE)), call(t(0, 2)), call(t.strided(2, 2), *settings), call(t())]

    return Op(f"nn.functional.{name}", cases, reference, dtypes)


def _elu(x, alpha=1.0, width=1.0):
    return np.where(x > 0, x, alpha * np.expm1(x / width))


def _softplus(x, beta=1.0, threshold=20.0):
    return np.where(x * beta > threshold, x, np.logaddexp(x * beta, 0) / beta)


def _gelu(x, approximate="none"):
    if approximate == "none":
        return x * scipy.stats.norm.cdf(x)
    return x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))


def _plain(name, reference, dtypes="f"):
    return unary(f"nn.functional.{name}", reference, dtypes, **WIDE)


OPS = [
    _plain("relu", lambda x: np.maximum(x, 0), "fi"),
    _plain("relu6", lambda x: x.clip(0, 6), "fi"),
    _plain("selu", lambda x: 1.0507009873554805 * _elu(x, 1.6732632423543772)),
    _plain("hardsigmoid", lambda x: (x / 6 + 0.5).clip(0, 1)),
    _plain("hardswish", lambda x: x * (x / 6 + 0.5).clip(0, 1)),
    _plain("logsigmoid", scipy.special.log_expit),
    _plain("softsign", lambda x: x / (1 + abs(x)), "fci"),
    _plain("tanhshrink", lambda x: x - np.tanh(x)),
    _plain("silu", lambda x: x * scipy.special.expit(x)),
    _plain("mish", lambda x: x * np.tanh(np.logaddexp(x, 0))),
    _with("leaky_relu", lambda x, slope=0.01: np.where(x > 0, x, x * slope), -0.3),
    _with("rrelu", lambda x, a=1 / 8, b=1 / 3: np.where(x > 0, x, x * (a + b) / 2), 0.1, 0.5),
    _with("elu", _elu, 0.7),
    _with("celu", lambda x, alpha=1.0: _elu(x, alpha, alpha), 0.7),
    _with("hardtanh", lambda x, low=-1, high=1: x.clip(low, high), -2, 1, dtypes="fi"),
    _with("hardshrink", lambda x, lambd=0.5: x * (abs(x) > lambd), 1.0),
    _with("softshrink", lambda x, lambd=0.5: x - x.clip(-lambd, lambd), 1.0),
    _with("softplus", _softplus, 2.0, 1.0),
    Op("nn.functional.gelu", lambda t: [call(t(2, 3)), call(t(4), approximate="tanh")], _gelu),
    Op("rrelu", lambda t: [call(t(3), 0.1, 0.5)]),
    Op(
        "nn.functional.threshold",
        lambda t: [call(t(2, 3), 0, 5), call(t(), -1, 2)],
        lambda x, limit, value: np.where(x > limit, x, value),
        "fi",
    ),
    Op("prelu", lambda t: [call(t(2, 3, 2), t(3)), call(t(4), t(1)), call(t(), t())]),
    Op("nn.functional.glu", lambda t: [call(t(2, 4)), call(t(2, 3), 0)]),
    Op("softmax", _rows, lambda x, dim: scipy.special.softmax(x, dim) if x.size else x),
    Op("log_softmax", _rows, lambda x, dim: scipy.special.log_softmax(x, dim) if x.size else x),
    Op("nn.functional.softmin", _rows),
    Op(
        "nn.functional.linear",
        lambda t: [call(t(2, 3), t(2, 3), t(2)), call(t(2, 1, 3), t(2, 3)), call(t(3), t(2, 3))],
        lambda x, w, b=0: x @ w.T + b,
        "fc",
    ),
    Op(
        "bilinear",
        lambda t: [call(t(2, 2), t(2, 3), t(2, 2, 3), t(2)), call(t(2), t(1), t(3, 2, 1))],
        lambda x, y, w, b=0: np.einsum("...i,kij,...j->...k", x, w, y) + b,
        "fi",
    ),
    Op(
        "cosine_similarity",
        lambda t: [call(t(2, 3), t(2, 3)), call(t(2, 1, 2), t(3, 2), -1), call(t(2, 1), t(2, 3))],
    ),
    Op(
        "pairwise_distance",
        lambda t: [call(t(2, 3), t(3)), call(t(3), t(3), 3.0, 0.1, True)],
        dtypes="fc",
    ),
]

ELSEWHERE = {
    **dict.fromkeys(
        [
            *(f"nn.functional.{name}_" for name in ("relu", "leaky_relu", "rrelu", "hardtanh")),
            *(f"nn.functional.{name}_" for name in ("elu", "celu", "selu", "threshold")),
            "nn.functional.gumbel_softmax",
        ],
        "functional/test_activations.py",
    ),
    **dict.fromkeys(
        [
            *(f"nn.functional.dropout{kind}" for kind in ("", "1d", "2d", "3d")),
            *("nn.functional.alpha_dropout", "nn.functional.feature_alpha_dropout"),
            *("dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout"),
            *("dropout_", "feature_dropout_", "alpha_dropout_", "feature_alpha_dropout_"),
            "native_dropout",
        ],
        "functional/test_dropouts.py",
    ),
}
