"""Batches of tensors whose shapes differ. See Note [Compound tensors]."""

from dualgrad.nested import operators as operators
from dualgrad.nested.members import (
    as_nested_tensor,
    nested_tensor,
    nested_tensor_from_jagged,
    to_padded_tensor,
)

__all__ = ["as_nested_tensor", "nested_tensor", "nested_tensor_from_jagged", "to_padded_tensor"]
