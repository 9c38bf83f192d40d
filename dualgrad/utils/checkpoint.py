"""Trading time for memory: computing a function's intermediates again during backward.

The function is recorded on the tape as usual, but its nodes then give up their saved values for
placeholders. The first one that backward reads runs the function again and fills them all in. The
graph stays what it was, so hooks, `autograd.grad` and higher derivatives work unchanged.
"""

from __future__ import annotations

import contextlib
import threading
import weakref
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from dualgrad.autograd.rule import Operation
from dualgrad.core import tree
from dualgrad.core.aliasing import refresh
from dualgrad.core.generator import default_generator
from dualgrad.core.modes import current_mode, using
from dualgrad.core.node import Leaf, Node, next_order
from dualgrad.core.tensor import Tensor, physical, storage_of, twin
from dualgrad.nn.borrowing import Substitute, reserved, substituted
from dualgrad.nn.containers import Sequential
from dualgrad.nn.module import Module, listeners
from dualgrad.ops.compound import stored_of

__all__ = ["checkpoint", "checkpoint_sequential"]

R = TypeVar("R")


def checkpoint(
    function: Callable[..., R],
    *args: Any,
    use_reentrant: bool | None = None,
    preserve_rng_state: bool = True,
    determinism_check: str = "default",
    **kwargs: Any,
) -> R:
    """`function(*args, **kwargs)`, keeping only its arguments for backward.

    Backward calls it again, with the same random numbers, and raises if the results differ
    (unless `determinism_check` is "none"). The modules that it calls are then as they were the
    first time, and their buffers are updated only once. Under a transform or the compiler it is a
    plain call. `use_reentrant` is accepted and changes nothing.
    """
    mode = current_mode()
    if not (mode.eager and mode.grad):
        return function(*args, **kwargs)
    segment = _Segment(function, (args, kwargs), preserve_rng_state, determinism_check != "none")
    result: R = segment.run_and_forget(args, kwargs)
    return result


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


def _graph(result: Any, start: int) -> tuple[list[Operation], set[Node]]:
    """Behind a result: the nodes since `start` that hold tensors, and the older leaves they use."""
    seen: set[Node] = set()
    stack = [refresh(tensor)._node for tensor in _tensors(result)]
    while stack:
        node = stack.pop()
        if node is not None and node not in seen:
            seen.add(node)
            stack.extend(node.edges if node.order < start else ())
    new = [node for node in seen if node.order < start and isinstance(node, Operation)]
    saving = [node for node in new if node.rule.saves_tensors and node.saved]
    leaves: set[Node] = {node for node in seen if node.order > start and isinstance(node, Leaf)}
    return sorted(saving, key=lambda node: node.order), leaves


class _Modules:
    """The modules that a call uses, and the tensors that it found in them."""

    def __init__(self) -> None:
        self.mode, self.modules = current_mode(), set[Module]()
        #: Each buffer where it stood, with its version and a copy of its values.
        self._buffers: list[tuple[Substitute, int, Tensor]] = []
        self._kept: list[Substitute] = []
        self._changed: list[Substitute] = []

    def meet(self, root: Module) -> None:
        """Note a module and those below it, whose tensors it may use without calling them."""
        for module in () if root in self.modules else set(root.modules()) - self.modules:
            self.modules.add(module)
            for key, buffer in module._buffers.items():
                if buffer is not None and _is_plain(stored_of(buffer)):
                    with using(self.mode):
                        copy = buffer.detach().clone()
                    place = Substitute(module._buffers, key, buffer)
                    self._buffers.append((place, buffer._version, copy))

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Meet the modules that are called in this block."""
        token = listeners.set((*listeners.get(), self.meet))
        try:
            yield
        finally:
            listeners.reset(token)
        # They may be on loan from `functional_call`, and gone by the time of backward.
        for members in (module._parameters for module in self.modules):
            self._kept += [Substitute(members, key, x) for key, x in members.items()]
        for place, version, copy in self._buffers:
            now = place.members.get(place.key)
            if now is place.tensor and now._version == version:
                self._kept.append(place)
            else:
                self._changed.append(place._replace(tensor=copy))
        self._buffers.clear()

    @contextlib.contextmanager
    def as_found(self) -> Iterator[None]:
        """Within this block they hold what they did, with copies of the buffers that changed."""
        copies = [place._replace(tensor=place.tensor.clone()) for place in self._changed]
        places = [place for place in (*self._kept, *copies) if place.key in place.members]
        with reserved(self.modules), substituted(places):
            yield


def _is_plain(tensor: Tensor) -> bool:
    """Whether it belongs to no transform, and so can outlive the call."""
    return physical(tensor) is tensor and not tensor._tags


class _Forgotten:
    """Stands for the tuple that a node saved."""

    values: Any = None

    def __init__(self, segment: _Segment) -> None:
        self.segment = segment

    def __getitem__(self, index: Any) -> Any:
        with self.segment.lock:
            if self.values is None:
                self.segment.recompute()
        # A pass on bare arrays, which records nothing, runs where no mode has been set.
        if self.segment.strayed and (mode := current_mode(None)) and mode.grad:
            raise RuntimeError(
                "checkpoint: the function read other tensors when backward ran it again, and "
                "higher derivatives would go to those; pass the tensors as arguments"
            )
        return self.values[index]

    def __iter__(self) -> Iterator[Any]:
        yield from self[:]


class _Segment:
    """What it takes to repeat one call."""

    #: Whether the second call got its equal values from leaves that the first did not use.
    strayed = False

    def __init__(self, function: Any, arguments: Any, same_draws: bool, compare: bool) -> None:
        self.function, self.compare = function, compare
        self.mode, self.lock = current_mode(), threading.RLock()
        self.arguments = tree.tree_map(_frozen, arguments)
        self.versions = [(storage_of(x), x._version) for x in _tensors(arguments)]
        self.draws = default_generator.get_state() if same_draws else None
        self.modules = _Modules()

    def run_and_forget(self, args: Any, kwargs: Any) -> Any:
        if isinstance(owner := getattr(self.function, "__self__", self.function), Module):
            self.modules.meet(owner)
        start = next_order()
        with self.modules.watching():
            result = self.function(*args, **kwargs)
        nodes, self.leaves = _graph(result, start)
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
            nodes, leaves = _graph(result, start)
        if self._fingerprint(result, nodes) != self.fingerprint:
            raise RuntimeError(
                "checkpoint: the function computed something else when backward ran it again; "
                "the tensors, settings and generators that it reads must stay as they were"
            )
        self.strayed = not leaves <= self.leaves
        for reference, node in zip(self.placeholders, nodes, strict=True):
            if (placeholder := reference()) is not None:
                placeholder.values = node.saved

    def _repeat(self) -> Any:
        draws, (args, kwargs) = default_generator.get_state(), self.arguments
        try:
            if self.draws is not None:
                default_generator.set_state(self.draws)
            with self.modules.as_found():
                return self.function(*args, **kwargs)
        finally:
            if self.draws is not None:
                default_generator.set_state(draws)
