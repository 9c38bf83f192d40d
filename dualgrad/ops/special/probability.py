"""Functions of a probability."""

from __future__ import annotations

import math

from dualgrad.core.rows import fused
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Array
from dualgrad.native.elementwise import declare_native
from dualgrad.native.ir import Value
from dualgrad.native.vector_math import log
from dualgrad.ops.families import FLOATING
from dualgrad.ops.pointwise.comparison import where
from dualgrad.ops.promotion import inexact
from dualgrad.ops.registry import ELEMENTWISE, OUT, operator, primitive
from dualgrad.ops.special.kernels import check_real, scipy_special


@operator(ELEMENTWISE, names="logit special.logit")
@fused()
def logit(input: Tensor, eps: float | None = None) -> Tensor:
    """The inverse of `sigmoid`. With `eps`, elements first move at least that far from 0 and 1."""
    check_real("logit", input)
    x = input.to(dtype := inexact(input.dtype))
    if eps is not None and eps >= 0:
        x = where(x < eps, eps, x.clamp_max(1 - eps))
    # Beside a half the two logarithms would cancel, so there the second takes their quotient.
    x = x.to(dtype.wide)
    near = (x > 0.25) & (x < 0.75)
    excess = where(near, (1 - 2 * x) / where(near, x, 1), -x)
    return (where(near, 1, x).log() - excess.log1p()).to(dtype)


def _entropy(x: Value) -> Value:
    return (x <= 0).select(x.equals(0).select(x.intrinsic("fabs"), -math.inf), -x * log(x))


declare_native("entr", "f", _entropy, 20)


@operator(OUT, names="special.entr")
@primitive(FLOATING)
def entr(input: Array) -> Array:
    """`-input * log(input)`, which is 0 at 0 and minus infinity below."""
    return scipy_special("entr")(input)
