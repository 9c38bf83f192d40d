"""How the readers refuse a file."""

from __future__ import annotations

import pickle

#: How many containers may lie inside one another.
MAX_DEPTH = 64


class CheckpointError(RuntimeError, pickle.UnpicklingError):
    """A file cannot be loaded."""


def check_depth(depth: int, error: type[Exception] = CheckpointError) -> None:
    """Refuse a value that lies inside too many containers."""
    if depth > MAX_DEPTH:
        raise error(f"containers are nested more than {MAX_DEPTH} deep, or hold themselves")
