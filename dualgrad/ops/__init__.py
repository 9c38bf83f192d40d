"""Forward kernels and composites, a package for each family. Importing it registers them all."""

from dualgrad.ops import (
    checks,
    compound,
    creation,
    fft,
    indexing,
    linalg,
    pointwise,
    random,
    reduction,
    shape,
    special,
)
from dualgrad.ops.custom import define
