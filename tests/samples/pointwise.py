import numpy as np

from tests.samples.record import Op, binary, call, unary


def _three(t):
    return [
        call(t(2, 3), t(3), t(2, 1, low=0.5), value=3),
        call(t(), t(), t(low=0.5)),
        call(t(0, 2), t(2), t(2, low=0.5), value=-2),
    ]


def _bounded(t):
    return [
        call(t(2, 3), -1, 1),
        call(t(3), t(2, 1), t(3)),
        call(t(), max=t()),
        call(t(0, 2), min=0),
    ]


def _clip(x, min=-np.inf, max=np.inf):
    return np.minimum(np.maximum(x, min), max)


def _pair(t):
    return [call(t(2, 3), t(3)), call(t(), t()), call(t(0, 2), t(2))]


def _irregular(t):
    """Finite and other values, which finite differences cannot move."""
    values = [0.0, -0.0, 1.5, -2, np.inf, -np.inf, np.nan] if t.dtype.is_inexact else [0, 1]
    return [call(t.fixed(t.of(values))), call(t(2, 3)), call(t())]


OPS = [
    binary("add", np.add, "fci"),
    Op(
        "add",
        lambda t: [call(t(3), t(3), alpha=3)],
        lambda a, b, alpha: a + alpha * b,
        "fci",
        variant="alpha",
    ),
    binary("sub", np.subtract, "fci"),
    binary("mul", np.multiply, "fci"),
    binary("true_divide", np.divide, "fc", low=0.5),
    binary("floor_divide", np.floor_divide, "fi", low=0.5),
    binary("remainder", np.remainder, "fi", low=0.5),
    binary("pow", np.power, "fci", number=3, low=0.5),
    Op(
        "pow",
        lambda t: [call(t(3, low=0.5), e) for e in (0, 1, 2, -1.5, 0.5)] + [call(2, t(3))],
        np.power,
        "fc",
        variant="numbers",
    ),
    binary("complex", lambda a, b: a + 1j * b, number=None),
    binary("maximum", np.maximum, "fi", number=None),
    binary("minimum", np.minimum, "fi", number=None),
    binary("eq", np.equal, "fcib"),
    binary("ne", np.not_equal, "fcib"),
    binary("lt", np.less, "fi"),
    binary("le", np.less_equal, "fi"),
    binary("gt", np.greater, "fi"),
    binary("ge", np.greater_equal, "fi"),
    binary("bitwise_and", np.bitwise_and, "ib"),
    binary("bitwise_or", np.bitwise_or, "ib"),
    binary("bitwise_xor", np.bitwise_xor, "ib"),
    binary("bitwise_left_shift", np.left_shift, "i", low=0),
    binary("bitwise_right_shift", np.right_shift, "i", low=0),
    unary("bitwise_not", np.invert, "ib"),
    unary("neg", np.negative, "fci"),
    unary("positive", np.positive, "fci"),
    unary("abs", np.abs, "fci"),
    unary("sgn", np.sign, "fci"),
    unary("conj", np.conj, "fc"),
    unary("conj_physical", np.conj, "fc"),
    unary("square", np.square, "fci"),
    unary("reciprocal", np.reciprocal, "fc", low=0.5),
    unary("exp", np.exp, "fc"),
    unary("log", np.log, "fc", low=0.2),
    unary("log1p", np.log1p, "fc", low=-0.5),
    unary("sqrt", np.sqrt, "fc", low=0.2),
    unary("sin", np.sin, "fc"),
    unary("cos", np.cos, "fc"),
    unary("tanh", np.tanh, "fc", low=-1, high=1),
    unary("sigmoid", lambda x: (1 + np.tanh(x / 2)) / 2, "fc"),
    unary("relu", lambda x: x * (x > 0), "fi"),
    Op(
        "where",
        lambda t: [call(t.mask(2, 3), t(3), t(2, 1)), call(t.mask(3), t(3), 1)],
        np.where,
        "fci",
    ),
    Op("Tensor.where", lambda t: [call(t(3), t.mask(3), t(3))], lambda a, c, b: np.where(c, a, b)),
    Op("rsub", lambda t: [call(t(3), t(2, 1), alpha=2)], lambda a, b, alpha: b - alpha * a, "fci"),
    binary("div", np.divide, "fc", low=0.5),
    *(
        Op(
            "div",
            lambda t, mode=mode: [call(t(2, 3, low=-9, high=9), t(3, low=1), rounding_mode=mode)],
            lambda a, b, rounding_mode: getattr(np, rounding_mode)(a / b),
            "fi",
            variant=mode,
        )
        for mode in ("floor", "trunc")
    ),
    Op("fmod", lambda t: [call(t(2, 3, low=-9), t(3, low=1)), call(t(), 2)], np.fmod, "fi"),
    binary("float_power", np.float_power, "fci", low=0.5),
    *(unary(name, getattr(np, name), "fi") for name in ("floor", "ceil", "trunc", "round", "sign")),
    Op(
        "round",
        lambda t: [call(t(2, 3, high=90), decimals=places) for places in (2, -1)],
        np.round,
        variant="decimals",
    ),
    unary("frac", lambda x: np.modf(x)[0]),
    unary("resolve_conj", np.positive, "fc"),
    Op("is_conj", lambda t: [call(t(2))], lambda x: False, "fc"),
    *(unary(name, getattr(np, name), "fc") for name in ("expm1", "exp2", "sinh", "cosh", "angle")),
    *(unary(name, getattr(np, name), "fc", low=0.2) for name in ("log2", "log10")),
    *(
        unary(name, getattr(np, name), "fc", low=-0.8, high=0.8)
        for name in ("tan", "asin", "acos", "atan", "asinh", "atanh")
    ),
    unary("acosh", np.acosh, "fc", low=1.2),
    unary("rsqrt", lambda x: x**-0.5, "fc", low=0.2),
    unary("deg2rad", np.deg2rad, "fi"),
    unary("rad2deg", np.rad2deg),
    binary("atan2", np.atan2, number=None),
    binary("hypot", np.hypot, number=None),
    binary("polar", lambda r, angle: r * np.exp(1j * angle), number=None, low=0.2),
    binary(
        "logaddexp", lambda a, b: np.log(np.exp(a) + np.exp(b)), "fc", number=None, low=-1, high=1
    ),
    binary("logaddexp2", np.logaddexp2, number=None),
    binary("xlogy", lambda a, b: a * np.log(b), low=0.2),
    binary("special.xlog1py", lambda a, b: a * np.log(1 + b), low=-0.5),
    Op("addcmul", _three, lambda a, b, c, value=1: a + value * b * c, "fci"),
    Op("addcdiv", _three, lambda a, b, c, value=1: a + value * b / c, "fc"),
    Op(
        "lerp",
        lambda t: [call(t(2, 3), t(3), weight) for weight in (0.25, 0.75, t(), t(2, 1))],
        lambda a, b, weight: (1 - weight) * a + weight * b,
        "fc",
    ),
    Op("clamp", _bounded, _clip, "fi"),
    binary("clamp_min", np.maximum, "fi", number=1),
    binary("clamp_max", np.minimum, "fi", number=1),
    binary("fmax", np.fmax, "fi", number=None),
    binary("fmin", np.fmin, "fi", number=None),
    Op("heaviside", _pair, np.heaviside, "fi"),
    binary("copysign", np.copysign, number=-1),
    binary("nextafter", np.nextafter, number=None),
    binary("ldexp", lambda a, b: a * 2**b, "fc", number=None),
    unary("frexp", np.frexp),
    unary("nan_to_num", np.nan_to_num, "fci"),
    binary("gcd", np.gcd, "i", number=None, low=-20, high=20),
    binary("lcm", np.lcm, "i", number=None, low=-20, high=20),
    *(Op(f"logical_{x}", _pair, getattr(np, f"logical_{x}"), "fcib") for x in ("and", "or", "xor")),
    *(
        Op(name, _irregular, getattr(np, name), "fcib")
        for name in ("logical_not", "isnan", "isinf", "isfinite", "isreal")
    ),
    *(
        Op(name, _irregular, getattr(np, name), "fib")
        for name in ("isposinf", "isneginf", "signbit")
    ),
    Op(
        "isclose",
        lambda t: [call(t(2, 3), t(3), rtol=0.5, atol=0.4), call(t(), t())],
        np.isclose,
        "fci",
    ),
]

_BY_HAND = "addcmul addcmul_ addcdiv addcdiv_ copy_ zero_ clone max norm"
ELSEWHERE = {
    "Tensor.float_power_": "ops/test_pointwise.py",
    **{f"_foreach_{name}": "parity/test_foreach.py" for name in _BY_HAND.split()},
}
