"""Discrete Fourier transforms."""

from dualgrad.ops.fft import frequencies, short_time, transforms
