"""The linear recurrence behind `logcumsumexp` and the derivatives of products.

Its own derivatives are recurrences again and never divide, so they are exact at zeros to any order.
"""

from __future__ import annotations

from collections.abc import Sequence

from dualgrad.core.types import Array
from dualgrad.native.elementwise import cast
from dualgrad.native.ir import Value
from dualgrad.native.scans import scan
from dualgrad.ops.families import ALONG_DIMS
from dualgrad.ops.registry import primitive

#: One value, or the two parts of a complex number.
Number = Sequence[Value]


def _carried(total: Number | None, link: Number, term: Number) -> Number:
    """`link * total + term` in double precision, or just `term` where the link is zero."""
    link, term = ([cast(part, "double") for part in x] for x in (link, term))
    if total is None:
        return term
    if len(link) == 1:
        return [link[0].equals(0).select(term[0], link[0].fma(total[0], term[0]))]
    (a, b), (c, d) = link, total
    afresh = a.equals(0) & b.equals(0)
    products = (a * c - b * d, a * d + b * c)
    return [afresh.select(x, product + x) for product, x in zip(products, term, strict=True)]


def _forwards(
    _: Value, total: Number | None, factor: Number, term: Number
) -> tuple[Number, Number]:
    total = _carried(total, factor, term)
    return total, total


def _backwards(
    _: Value, state: Number | None, factor: Number, term: Number
) -> tuple[Number, Number]:
    """The state is the total, followed by the factor that leads on from it."""
    total, link = (state[: len(term)], state[len(term) :]) if state else (None, factor)
    total = _carried(total, link, term)
    return total, [*total, *factor]


@primitive(ALONG_DIMS)
def recur(factors: Array, terms: Array, dim: int, reverse: bool) -> Array:
    """`result[i] = factors[i] * result[i - 1] + terms[i]`, for operands of one shape and dtype.

    With `reverse` it is the transpose: `result[i] = factors[i + 1] * result[i + 1] + terms[i]`.
    A zero factor starts afresh, even after an infinity.
    """
    return scan(_backwards if reverse else _forwards, terms.dtype, dim, reverse, factors, terms)
