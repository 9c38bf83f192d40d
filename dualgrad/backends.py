"""Switches that PyTorch programs set for other hardware. None of them affects the CPU."""

from types import SimpleNamespace

from dualgrad import cuda as _cuda

__all__ = ["cudnn", "mps"]

cudnn = SimpleNamespace(
    is_available=_cuda.is_available, enabled=False, deterministic=False, benchmark=False
)
mps = SimpleNamespace(is_available=lambda: False, is_built=lambda: False)
