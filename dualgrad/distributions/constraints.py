"""The sets that parameters and samples must lie in."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import dualgrad as dg
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Operand


@dataclass(frozen=True)
class Constraint:
    """A set whose members each take up the last `event_dim` dimensions of a tensor."""

    #: Completes "must be ...".
    description: str
    #: Whether each event is in the set.
    check: Callable[[Tensor], Tensor]
    event_dim: int = 0
    is_discrete: bool = False

    def __repr__(self) -> str:
        return f"Constraint({self.description})"


def independent(base: Constraint, reinterpreted_batch_ndims: int) -> Constraint:
    """Events that are blocks of members of another set."""
    dims = tuple(range(-reinterpreted_batch_ndims, 0))

    def check(value: Tensor) -> Tensor:
        return base.check(value).all(dims) if dims else base.check(value)

    return Constraint(base.description, check, base.event_dim + len(dims), base.is_discrete)


def _named(bound: Operand, name: str) -> str:
    """Printing a tensor would read its values, which a transform cannot."""
    return f"the {name} bound" if isinstance(bound, Tensor) else str(bound)


def greater_than(lower_bound: Operand) -> Constraint:
    """The numbers above a bound."""
    return Constraint(f"above {_named(lower_bound, 'lower')}", lambda x: x > lower_bound)


def less_than(upper_bound: Operand) -> Constraint:
    """The numbers below a bound."""
    return Constraint(f"below {_named(upper_bound, 'upper')}", lambda x: x < upper_bound)


def interval(lower_bound: Operand, upper_bound: Operand) -> Constraint:
    """The numbers between two bounds, and the bounds."""
    text = f"from {_named(lower_bound, 'lower')} to {_named(upper_bound, 'upper')}"
    return Constraint(text, lambda x: (x >= lower_bound) & (x <= upper_bound))


def _whole(base: Constraint) -> Constraint:
    text = f"a whole number, {base.description}"
    return Constraint(text, lambda x: base.check(x) & (x % 1 == 0), is_discrete=True)


def integer_interval(lower_bound: Operand, upper_bound: Operand) -> Constraint:
    """The whole numbers between two bounds, and the bounds."""
    return _whole(interval(lower_bound, upper_bound))


def _slack(x: Tensor) -> float:
    """How far rounding may take a value from an equality."""
    return max(1e-6, 16 * dg.finfo(x.dtype).eps) if x.is_floating_point() else 0


def _on_simplex(x: Tensor) -> Tensor:
    return (x >= 0).all(-1) & ((x.sum(-1) - 1).abs() <= _slack(x))


def _is_cholesky_factor(x: Tensor) -> Tensor:
    return (x == x.tril()).all((-2, -1)) & (x.diagonal(0, -2, -1) > 0).all(-1)


def _is_positive_definite(x: Tensor) -> Tensor:
    symmetric = (x - x.mT).abs() <= 10 * _slack(x) * x.abs().amax((-2, -1), keepdim=True)
    failures: Tensor = dg.linalg.cholesky_ex(x)[1]
    return symmetric.all((-2, -1)) & (failures == 0)


real = Constraint("a number, not NaN", lambda x: x == x)
real_vector = independent(real, 1)
positive = greater_than(0)
nonnegative = Constraint("at least 0", lambda x: x >= 0)
unit_interval = interval(0, 1)
boolean = Constraint("0 or 1", lambda x: (x == 0) | (x == 1), is_discrete=True)
nonnegative_integer = _whole(nonnegative)
simplex = Constraint("non-negative, with a sum of 1", _on_simplex, 1)
lower_cholesky = Constraint("lower triangular, with a positive diagonal", _is_cholesky_factor, 2)
positive_definite = Constraint("symmetric and positive definite", _is_positive_definite, 2)
