"""What a program asks before it chooses a device. dualgrad runs on the CPU, so it sees no GPU."""

from __future__ import annotations

__all__ = ["is_available", "device_count", "manual_seed", "manual_seed_all", "empty_cache"]


def device_count() -> int:
    """The number of CUDA devices that tensors can live on."""
    return 0


def is_available() -> bool:
    """Whether tensors can live on a CUDA device."""
    return device_count() > 0


def manual_seed(seed: int) -> None:
    """Seed the current device. With none it has no effect; `dualgrad.manual_seed` seeds the CPU."""


def manual_seed_all(seed: int) -> None:
    """Seed every device. With none it has no effect; `dualgrad.manual_seed` seeds the CPU."""


def empty_cache() -> None:
    """Release unused device memory. With no device it has no effect."""
