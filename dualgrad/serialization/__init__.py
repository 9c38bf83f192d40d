"""Checkpoints. The format is described in docs/checkpoints.md."""

from dualgrad.serialization.errors import CheckpointError
from dualgrad.serialization.files import load, save

__all__ = ["CheckpointError", "load", "save"]
