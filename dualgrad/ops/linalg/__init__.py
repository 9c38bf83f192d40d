"""Matrix products and factorisations."""

from dualgrad.ops.linalg import products
