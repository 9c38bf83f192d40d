"""Special functions. `special.pyi` lists the operators."""

from dualgrad.ops.registry import namespace as _namespace

globals().update(_namespace("special"))
