"""Operators that draw random numbers."""

from dualgrad.ops.random import basic, continuous, discrete, gamma
