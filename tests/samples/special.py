"""Values are checked against mpmath in tests/ops/test_accuracy.py, and against PyTorch."""

from dataclasses import replace

import numpy as np
from numpy import polynomial
from scipy import special

from tests.samples.record import Op, binary, call, unary


def _degrees(t):
    degrees = t.fixed(t.of([[0], [1], [4]]))
    return [call(t(2, low=-1, high=1), degrees), call(t(), 3), call(t(0, 2), 2)]


def _series(kind):
    return np.vectorize(lambda x, n: kind.basis(int(n))(x), otypes=[float])


def _recurrence(first_step):
    """A Chebyshev polynomial, from its member of degree 1."""

    def evaluate(x, n):
        before, last = 1, first_step(x)
        for _ in range(int(n)):
            before, last = last, 2 * x * last - before
        return before

    return np.vectorize(evaluate, otypes=[float])


CHEBYSHEV = {
    "t": _recurrence(lambda x: x),
    "u": _recurrence(lambda x: 2 * x),
    "v": _recurrence(lambda x: 2 * x - 1),
    "w": _recurrence(lambda x: 2 * x + 1),
}
POLYNOMIALS = {
    **{f"chebyshev_polynomial_{kind}": f for kind, f in CHEBYSHEV.items()},
    **{
        f"shifted_chebyshev_polynomial_{kind}": lambda x, n, f=f: f(2 * x - 1, n)
        for kind, f in CHEBYSHEV.items()
    },
    "hermite_polynomial_h": _series(polynomial.Hermite),
    "hermite_polynomial_he": _series(polynomial.HermiteE),
    "laguerre_polynomial_l": _series(polynomial.Laguerre),
    "legendre_polynomial_p": _series(polynomial.Legendre),
}


def _by_second(t):
    """Only the second operand has a derivative."""
    shapes = [((2, 1), (3,)), ((), ()), ((0, 2), (2,))]
    return [call(t.fixed(t(*a, low=1.5, high=4)), t(*b, low=0.5)) for a, b in shapes]


OPS = [
    *(unary(name) for name in ("erf", "erfc", "i0", "special.i1", "special.i1e", "special.i0e")),
    *(unary(f"special.{name}") for name in ("ndtr", "log_ndtr", "airy_ai", "spherical_bessel_j0")),
    unary("special.erfcx", low=-1, high=6),
    unary("sinc", np.sinc, "fc", low=-1, high=1),
    *(
        unary(name, low=0.1, high=0.9)
        for name in ("erfinv", "logit", "special.ndtri", "special.entr")
    ),
    Op(
        "logit",
        lambda t: [call(t(2, 3, low=-0.5, high=1.5), 0.2)],
        lambda x, eps: special.logit(np.clip(x, eps, 1 - eps)),
        variant="eps",
    ),
    *(  # PyTorch's J and Y have about six digits.
        replace(unary(f"special.bessel_{name}", low=0.5, high=40), agreement=1e-5)
        for name in ("j0", "j1", "y0", "y1")
    ),
    *(
        unary(f"special.{prefix}modified_bessel_{name}", low=0.5)
        for prefix in ("", "scaled_")
        for name in ("k0", "k1")
    ),
    unary("lgamma", low=0.3),
    unary("digamma", low=0.3),
    Op(
        "polygamma",
        lambda t: [call(2, t(2, 3, low=0.5)), call(3, t(low=-0.7, high=-0.3))],
        special.polygamma,
    ),
    Op(
        "Tensor.polygamma", lambda t: [call(t(3, low=0.5), 2)], lambda x, n: special.polygamma(n, x)
    ),
    Op(
        "mvlgamma",
        lambda t: [call(t(2, 3, low=1.5, high=4), 3), call(t(low=0.5), 1)],
        special.multigammaln,
    ),
    binary("igamma", special.gammainc, number=None, low=0.5, high=4),
    binary("igammac", special.gammaincc, number=None, low=0.5, high=4),
    Op("special.zeta", _by_second, special.zeta),
    *(Op(f"special.{name}", _degrees, reference) for name, reference in POLYNOMIALS.items()),
]
