"""Linear algebra. `linalg.pyi` lists the operators."""

from dualgrad.ops.linalg.lapack import LinAlgError as LinAlgError
from dualgrad.ops.registry import namespace as _namespace

globals().update(_namespace("linalg"))
