"""Mixed precision: products in half precision, and what needs more digits in single."""

from dualgrad.amp.autocast_mode import (
    autocast,
    custom_bwd,
    custom_fwd,
    get_autocast_dtype,
    is_autocast_enabled,
)
from dualgrad.amp.grad_scaler import GradScaler

__all__ = [
    "autocast",
    "custom_fwd",
    "custom_bwd",
    "get_autocast_dtype",
    "is_autocast_enabled",
    "GradScaler",
]
