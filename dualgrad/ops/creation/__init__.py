"""Operators that make tensors from data or from nothing."""

from dualgrad.ops.creation import buffers, data, factories, legacy, ranges, windows
