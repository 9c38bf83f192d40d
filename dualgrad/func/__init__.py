"""Transforms that turn a function into another. They nest in any order."""

from dualgrad.func.derivatives import grad, grad_and_value, jvp, vjp
from dualgrad.func.jacobians import hessian, jacfwd, jacrev
from dualgrad.func.mapping import vmap

__all__ = ["grad", "grad_and_value", "hessian", "jacfwd", "jacrev", "jvp", "vjp", "vmap"]
