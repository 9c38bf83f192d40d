"""Sparse tensors in the COO, CSR, CSC, BSR and BSC layouts. See Note [Compound tensors]."""

from dualgrad.sparse import arithmetic as arithmetic
from dualgrad.sparse.creation import from_scipy, spdiags, to_scipy
from dualgrad.sparse.dimensions import log_softmax, softmax, sum
from dualgrad.sparse.products import addmm, mm, sampled_addmm

__all__ = [
    "addmm",
    "from_scipy",
    "log_softmax",
    "mm",
    "sampled_addmm",
    "softmax",
    "spdiags",
    "sum",
    "to_scipy",
]
