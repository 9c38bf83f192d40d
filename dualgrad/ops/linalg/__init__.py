"""Matrix products and factorisations."""

from dualgrad.ops.linalg import (
    chains,
    contraction,
    determinants,
    least_squares,
    lu,
    norms,
    orthogonal,
    powers,
    products,
    spectral,
    systems,
    triangular,
)
