"""Trading time for memory: computing a function's intermediates again during backward.

The function is recorded on the tape as usual, but its nodes then give up their saved values for
placeholders. The first one that backward reads runs the function again and fills them all in. The
graph stays what it was, so hooks, `autograd.grad` and higher derivatives work unchanged.
"""

from __future__ import annotations

import threading
import weakref
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from dualgrad.autograd.rule import Operation
from dualgrad.core import tree
from dualgrad.core.aliasing import refresh
from dualgrad.core.generator import default_generator
from dualgrad.core.modes import current_mode, using
from dualgrad.core.node import Node, next_order
from dualgrad.core.tensor import Tensor, storage_of, twin
from dualgrad.nn.containers import Sequential
from dualgrad.nn.module import Module

__all__ = ["checkpoint", "checkpoint_sequential"]


def checkpoint(
    function: Callable[..., Any],
    *args: Any,
    use_reentrant: bool | None = None,
    preserve_rng_state: bool = True,
    determinism_check: str = "default",
    **kwargs: Any,
) -> Any:
    """`function(*args, **kwargs)`, keeping only its arguments for backward.

    Backward calls it again, with the same random numbers, and raises if the results differ
    (unless `determinism_check` is "none"). If it is a module or a module's method, the buffers
    are updated only once. Under a transform or the compiler it is a plain call. `use_reentrant`
    is accepted and changes nothing.
    """
    mode = current_mode()
    if not (mode.eager and mode.grad):
        return function(*args, **kwargs)
    segment = _Segment(function, (args, kwargs), preserve_rng_state, determinism_check != "none")
    return segment.run_and_forget(args, kwargs)


def checkpoint_sequential(
    functions: Iterable[Callable[..., Any]], segments: int, input: Any, **options: Any
) -> Any:
    """Apply layers in turn, as `segments` runs of which all but the last are checkpointed."""
    layers = [f if isinstance(f, Module) else _Layer(f) for f in functions]
    if not 0 < segments <= len(layers):
        raise ValueError(f"checkpoint_sequential: {len(layers)} layers make no {segments} segments")
    length = len(layers) // segments
    last = length * (segments - 1)
    for start in range(0, last, length):
        input = checkpoint(Sequential(*layers[start : start + length]), input, **options)
    return Sequential(*layers[last:])(input)


class _Layer(Module):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.forward = function


def _tensors(values: Any) -> list[Tensor]:
    return [leaf for leaf in tree.leaves(values) if isinstance(leaf, Tensor)]


def _frozen(value: Any) -> Any:
    """A tensor with the history that it has now."""
    return twin(refresh(value)) if isinstance(value, Tensor) else value


def _saving_nodes(result: Any, start: int) -> list[Operation]:
    """The nodes behind a result that are newer than `start` and hold tensors, newest first."""
    seen: set[Node] = set()
    stack = [refresh(tensor)._node for tensor in _tensors(result)]
    while stack:
        node = stack.pop()
        if node is not None and node.order < start and node not in seen:
            seen.add(node)
            stack.extend(node.edges)
    nodes = [n for n in seen if isinstance(n, Operation) and n.rule.saves_tensors and n.saved]
    return sorted(nodes, key=lambda node: node.order)


class _Forgotten:
    """Stands for the tuple that a node saved."""

    values: Any = None

    def __init__(self, segment: _Segment) -> None:
        self.segment = segment

    def __getitem__(self, index: Any) -> Any:
        with self.segment.lock:
            if self.values is None:
                self.segment.recompute()
        return self.values[index]

    def __iter__(self) -> Iterator[Any]:
        yield from self[:]


class _Segment:
    """What it takes to repeat one call."""

    def __init__(self, function: Any, arguments: Any, same_draws: bool, compare: bool) -> None:
        self.function, self.compare = function, compare
        self.mode, self.lock = current_mode(), threading.RLock()
        self.arguments = tree.tree_map(_frozen, arguments)
        self.versions = [(storage_of(x), x._version) for x in _tensors(arguments)]
        self.draws = default_generator.get_state() if same_draws else None

    def run_and_forget(self, args: Any, kwargs: Any) -> Any:
        owner = getattr(self.function, "__self__", self.function)
        slots = [
            (module._buffers, name, buffer, buffer._version, buffer.detach().clone())
            for module in (owner.modules() if isinstance(owner, Module) else ())
            for name, buffer in module._buffers.items()
            if buffer is not None
        ]
        start = next_order()
        result = self.function(*args, **kwargs)
        #: The buffers that the call changed, with their values before it.
        self.buffers = [
            (members, name, before)
            for members, name, buffer, version, before in slots
            if members.get(name) is not buffer or buffer._version != version
        ]
        nodes = _saving_nodes(result, start)
        self.fingerprint = self._fingerprint(result, nodes)
        self.placeholders = []
        for node in nodes:
            placeholder: Any = _Forgotten(self)
            node.saved = placeholder
            self.placeholders.append(weakref.ref(placeholder))
        return result

    def _fingerprint(self, result: Any, nodes: list[Operation]) -> Any:
        results = _tensors(result) if self.compare else []
        sums = [zlib.crc32(x._data.tobytes()) for x in results]
        return sums, [(node.name(), node.shape) for node in nodes]

    def recompute(self) -> None:
        if not all(storage.holds(version) for storage, version in self.versions):
            raise RuntimeError(
                "checkpoint: an argument was modified by an inplace operation, so the function "
                "cannot be run again; pass a clone(), or write out of place"
            )
        with using(self.mode):
            start = next_order()
            result = self._repeat()
            nodes = _saving_nodes(result, start)
        if self._fingerprint(result, nodes) != self.fingerprint:
            raise RuntimeError(
                "checkpoint: the function computed something else when backward ran it again; "
                "the tensors, settings and generators that it reads must stay as they were"
            )
        for reference, node in zip(self.placeholders, nodes, strict=True):
            if (placeholder := reference()) is not None:
                placeholder.values = node.saved

    def _repeat(self) -> Any:
        draws = default_generator.get_state()
        current = [(members, name, members[name]) for members, name, _ in self.buffers]
        try:
            if self.draws is not None:
                default_generator.set_state(self.draws)
            for members, name, before in self.buffers:
                members[name] = before.clone()
            args, kwargs = self.arguments
            return self.function(*args, **kwargs)
        finally:
            if self.draws is not None:
                default_generator.set_state(draws)
            for members, name, buffer in current:
                members[name] = buffer
