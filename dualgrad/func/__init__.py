"""Transforms that turn a function into another. They nest in any order."""

from dualgrad.func.derivatives import grad, grad_and_value, jvp, vjp
from dualgrad.func.jacobians import hessian, jacfwd, jacrev
from dualgrad.func.mapping import vmap
from dualgrad.func.modules import functional_call, stack_module_state

__all__ = [
    "functional_call",
    "stack_module_state",
    "grad",
    "grad_and_value",
    "hessian",
    "jacfwd",
    "jacrev",
    "jvp",
    "vjp",
    "vmap",
]
