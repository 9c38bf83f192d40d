"""The normal distribution over vectors."""

# ruff: noqa: RUF012 (`arg_constraints` is a read-only table)

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import dualgrad as dg
from dualgrad.core import shapes
from dualgrad.core.tensor import Tensor
from dualgrad.distributions import constraints
from dualgrad.distributions.continuous import LOG_ROOT_TWO_PI
from dualgrad.distributions.distribution import Distribution, derived
from dualgrad.ops import promotion


def _solve_lower(factor: Tensor, columns: Tensor) -> Tensor:
    return dg.linalg.solve_triangular(factor, columns, upper=False)


def _inverse_lower(factor: Tensor) -> Tensor:
    return _solve_lower(factor, dg.eye(factor.shape[-1], dtype=factor.dtype))


def _on_vectors(
    apply: Callable[[Tensor, Tensor], Tensor], factor: Tensor, vectors: Tensor
) -> Tensor:
    """Vectors that share a matrix become its columns, so that it is not repeated for each."""
    shared = max(vectors.ndim + 1 - factor.ndim, 0)
    lead, rest = vectors.shape[:shared], vectors.shape[shared:]
    result = apply(factor, vectors.reshape(math.prod(lead), *rest).movedim(0, -1))
    return result.movedim(-1, 0).reshape(*lead, *result.shape[:-1])


class MultivariateNormal(Distribution):
    """Normal vectors with mean `loc`. Give the covariance, its inverse or its Cholesky factor."""

    support = constraints.real_vector
    arg_constraints = {
        "loc": support,
        **dict.fromkeys(["covariance_matrix", "precision_matrix"], constraints.positive_definite),
        "scale_tril": constraints.lower_cholesky,
    }
    has_rsample = True

    def __init__(
        self,
        loc: Tensor,
        covariance_matrix: Tensor | None = None,
        precision_matrix: Tensor | None = None,
        scale_tril: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        forms = {
            "covariance_matrix": covariance_matrix,
            "precision_matrix": precision_matrix,
            "scale_tril": scale_tril,
        }
        given = [(name, matrix) for name, matrix in forms.items() if matrix is not None]
        if len(given) != 1:
            raise ValueError(f"MultivariateNormal: pass one of {list(forms)}, got {len(given)}")
        ((name, matrix),) = given
        loc, matrix = promotion.promote("MultivariateNormal", loc, matrix, to_inexact=True)
        if not loc.ndim or matrix.shape[-2:] != loc.shape[-1:] * 2:
            raise ValueError(
                f"MultivariateNormal: loc must have shape (..., n) and {name} (..., n, n), "
                f"got {tuple(loc.shape)} and {tuple(matrix.shape)}"
            )
        batch = shapes.broadcast("MultivariateNormal", loc.shape[:-1], matrix.shape[:-2])
        self.loc = loc.expand(*batch, -1)
        setattr(self, name, matrix)  # It is checked before it is repeated over the batch.
        super().__init__(batch, loc.shape[-1:], validate_args)
        setattr(self, name, self._over_batch(matrix))
        #: The covariance's Cholesky factor, not repeated over the batch.
        self.factor: Tensor
        if name == "precision_matrix":  # Reversed, a factor of the inverse is the inverse factor.
            self.factor = _inverse_lower(dg.linalg.cholesky(matrix.flip(-2, -1)).flip(-2, -1).mT)
        else:
            self.factor = matrix.tril() if name == "scale_tril" else dg.linalg.cholesky(matrix)

    def _over_batch(self, matrix: Tensor) -> Tensor:
        return matrix.expand(*self.batch_shape, -1, -1)

    @derived
    def scale_tril(self) -> Tensor:
        """The lower triangular `L` for which the covariance is `L @ L.mT`."""
        return self._over_batch(self.factor)

    @derived
    def covariance_matrix(self) -> Tensor:
        """The covariance of each pair of elements."""
        return self._over_batch(self.factor @ self.factor.mT)

    @derived
    def precision_matrix(self) -> Tensor:
        """The inverse of the covariance."""
        inverse = _inverse_lower(self.factor)
        return self._over_batch(inverse.mT @ inverse)

    @property
    def mean(self) -> Tensor:
        return self.loc

    @property
    def mode(self) -> Tensor:
        return self.loc

    @property
    def variance(self) -> Tensor:
        return self.factor.square().sum(-1).expand(self._extended_shape())

    def log_volume(self) -> Tensor:
        """Half the logarithm of the covariance's determinant."""
        return self.factor.diagonal(0, -2, -1).log().sum(-1)

    def squared_distance(self, value: Tensor) -> Tensor:
        """The square of the Mahalanobis distance from the mean."""
        offsets = value - self.loc
        return _on_vectors(_solve_lower, self.factor.to(offsets.dtype), offsets).square().sum(-1)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        noise = dg.randn(self._extended_shape(sample_shape), dtype=self.loc.dtype)
        return (self.loc + _on_vectors(dg.matmul, self.factor, noise)).contiguous()

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        normaliser = self.log_volume() + self.event_shape[0] * LOG_ROOT_TWO_PI
        return -0.5 * self.squared_distance(value) - normaliser

    def entropy(self) -> Tensor:
        entropy = self.log_volume() + self.event_shape[0] * (0.5 + LOG_ROOT_TWO_PI)
        return entropy.expand(self.batch_shape)
