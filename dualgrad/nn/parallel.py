"""PyTorch's place for the wrapper that `dualgrad.distributed` defines."""

from dualgrad.distributed.parallel import DistributedDataParallel

__all__ = ["DistributedDataParallel"]
