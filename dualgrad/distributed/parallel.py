"""Data parallelism: a copy of the model in each process, kept equal by averaging gradients."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from dualgrad.core.grad_mode import is_grad_enabled, no_grad
from dualgrad.core.node import Hooks, next_order
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import DType
from dualgrad.distributed.collectives import ReduceOp, all_reduce, broadcast, require_alike
from dualgrad.distributed.group import current
from dualgrad.nn.module import Module
from dualgrad.ops.creation.factories import full, zeros_like
from dualgrad.ops.shape.joining import cat

__all__ = ["DistributedDataParallel"]


def _by_dtype(tensors: Iterable[Tensor]) -> list[list[Tensor]]:
    groups: dict[DType, list[Tensor]] = {}
    for tensor in tensors:
        groups.setdefault(tensor.dtype, []).append(tensor)
    return list(groups.values())


def _through_flat(tensors: list[Tensor], collective: Callable[[Tensor], None]) -> list[Tensor]:
    """Run a collective on one buffer that holds all the tensors, and return their parts of it."""
    flat = cat([tensor.reshape(-1) for tensor in tensors])
    collective(flat)
    parts = flat.split([tensor.numel() for tensor in tensors])
    return [part.view(tensor.shape) for part, tensor in zip(parts, tensors, strict=True)]


@no_grad()
def _copy_from_first_rank(tensors: Iterable[Tensor]) -> None:
    for group in _by_dtype(tensors):
        received = _through_flat(group, lambda flat: broadcast(flat, 0))
        for tensor, value in zip(group, received, strict=True):
            tensor.copy_(value)


class DistributedDataParallel(Module):
    """Wraps a module so that `backward` leaves each gradient averaged over all processes.

    Every process starts from the parameters and buffers of rank 0 and, with `broadcast_buffers`,
    takes its buffers again after each backward pass. A parameter that only some processes used
    counts as zero in the rest. The other arguments are accepted and change nothing.
    """

    def __init__(
        self,
        module: Module,
        device_ids: Any = None,
        output_device: Any = None,
        *,
        broadcast_buffers: bool = True,
        process_group: None = None,
        bucket_cap_mb: float | None = None,
        find_unused_parameters: bool = False,
        gradient_as_bucket_view: bool = False,
        static_graph: bool = False,
    ) -> None:
        super().__init__()
        current(process_group)
        self.module, self.broadcast_buffers = module, broadcast_buffers
        self.require_backward_grad_sync = True
        state = [*module.parameters(), *module.buffers()]
        require_alike("wrap a model", str([(x.shape, x.dtype, x.requires_grad) for x in state]))
        _copy_from_first_rank(state)
        self._key = next_order()

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        if is_grad_enabled():
            self._listen()
        return self.module(*args, **kwargs)

    def _listen(self) -> None:
        # On every call, because parameters may have been unfrozen or converted since the last.
        for parameter in self.module.parameters():
            if (node := parameter._node) is not None:
                if node.hooks is None:
                    node.hooks = Hooks()
                if self._key not in node.hooks.after_backward:
                    node.hooks.after_backward[self._key] = _Finisher(self)

    @contextlib.contextmanager
    def no_sync(self) -> Iterator[None]:
        """Let `backward` only accumulate. The first pass afterwards averages the sums."""
        previous, self.require_backward_grad_sync = self.require_backward_grad_sync, False
        try:
            yield
        finally:
            self.require_backward_grad_sync = previous

    @no_grad()
    def _synchronise(self) -> None:
        for group in _by_dtype(p for p in self.module.parameters() if p.requires_grad):
            grads = [zeros_like(p) if p.grad is None else p.grad for p in group]
            if any(grad.requires_grad for grad in grads):
                raise RuntimeError(
                    "DistributedDataParallel cannot average gradients that have a history; "
                    "use autograd.grad(create_graph=True) for those"
                )
            used = full((len(group),), 1, dtype=group[0].dtype)
            for position, parameter in enumerate(group):
                if parameter.grad is None:
                    used[position] = 0
            *means, used = _through_flat([*grads, used], lambda x: all_reduce(x, ReduceOp.AVG))
            for position, (parameter, mean) in enumerate(zip(group, means, strict=True)):
                if parameter.grad is not None or used[position] != 0:
                    parameter.grad = mean
        if self.broadcast_buffers:
            _copy_from_first_rank(self.module.buffers())


class _Finisher:
    """Ends a backward pass, for as long as the wrapper lives."""

    def __init__(self, wrapper: DistributedDataParallel) -> None:
        self.wrapper = weakref.ref(wrapper)

    def __call__(self) -> None:
        wrapper = self.wrapper()
        if wrapper is not None and wrapper.require_backward_grad_sync:
            wrapper._synchronise()
