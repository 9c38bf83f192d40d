"""Operators that make tensors from data or from nothing."""

from dualgrad.ops.creation import data, factories
