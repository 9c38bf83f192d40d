"""Special functions. SciPy is imported by the kernels, at first use."""

from dualgrad.ops.special import airy, bessel, gamma, normal, polynomials, probability, sinc
