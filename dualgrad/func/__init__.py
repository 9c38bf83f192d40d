"""Transforms that turn a function into another. They nest in any order."""

import sys

from dualgrad.func import functional
from dualgrad.func.derivatives import grad, grad_and_value, jvp, linearize, vjp
from dualgrad.func.for_scipy import ScipyFunction, to_scipy
from dualgrad.func.jacobians import hessian, jacfwd, jacrev
from dualgrad.func.mapping import vmap
from dualgrad.func.modules import functional_call, stack_module_state
from dualgrad.func.sparse.jacobians import jacobian_sparsity, sparse_hessian, sparse_jacobian

__all__ = [
    "functional_call",
    "stack_module_state",
    "grad",
    "grad_and_value",
    "hessian",
    "jacfwd",
    "jacrev",
    "jvp",
    "linearize",
    "vjp",
    "vmap",
    "jacobian_sparsity",
    "sparse_hessian",
    "sparse_jacobian",
    "ScipyFunction",
    "to_scipy",
]

sys.modules["dualgrad.autograd.functional"] = functional
