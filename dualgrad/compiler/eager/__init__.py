"""Native code for eager mode, which takes arrays of any size. See Note [Eager fusion]."""

from dualgrad.compiler.eager.calls import call_composite, call_formula, run_primitive
from dualgrad.compiler.eager.recurrence import call_recurrence
from dualgrad.compiler.eager.signatures import specialise

__all__ = ["call_recurrence", "call_composite", "call_formula", "run_primitive", "specialise"]
