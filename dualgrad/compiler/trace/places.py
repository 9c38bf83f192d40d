"""The records that a trace keeps of the Python state which it reaches."""

from __future__ import annotations

import collections
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any

from dualgrad.compiler.trace.source import same
from dualgrad.compiler.trace.tracer import Buffer
from dualgrad.core.aliasing import View
from dualgrad.core.node import Node
from dualgrad.core.storage import Storage
from dualgrad.core.tensor import Tensor

#: How many different contents of one string, NumPy array or long list are worth a trace each.
MAX_CONTENTS = 8


@dataclass(eq=False)
class Holder:
    """Anything with named places in it: an object, a dict, a list, a cell, a module's globals."""

    #: From a key to the source of its place, which can be assigned to.
    place: Callable[[Any], str]
    label: Callable[[Any], str]
    contents: Callable[[], dict[Any, Any]]
    #: The source that reads a place, where there is a faster one than `place`.
    read: Callable[[Any], str] | None = None
    #: Whether a new key is a way to set something up once, as it is not in a list.
    may_grow: bool = True
    #: The type of the object, if another one of that type could be found in its place.
    kind: type | None = None
    before: dict[Any, Any] = field(init=False)
    #: What the function was shown in place of some of those values.
    stand_ins: dict[Any, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.before = self.contents()


@dataclass(eq=False)
class Seen:
    """A tensor that was there before the call."""

    tensor: Tensor
    name: str
    label: str
    array: Any
    storage: Storage
    node: Node | None
    view: View | None
    buffer: Buffer
    #: Whether it was reached only as another's `grad`, and so matters only if it is used.
    only_grad: bool

    def restore(self) -> None:
        """Give the tensor back its memory and its history."""
        tensor = self.tensor
        tensor._data, tensor._storage = self.array, self.storage
        tensor._node, tensor._view = self.node, self.view


class ValueHistory:
    """The values that earlier traces of a function met, by label."""

    def __init__(self) -> None:
        self._allows_stand_ins = True
        self._first: dict[str, Any] = {}
        self._varying: set[str] = set()
        self._contents: dict[str, set[int]] = collections.defaultdict(set)

    def may_vary(self) -> bool:
        """Whether any number is known, and so could turn out to vary."""
        return self._allows_stand_ins and bool(self._first)

    def varies(self, label: str, number: Any) -> bool:
        if not same(self._first.setdefault(label, number), number):
            self._varying.add(label)
        return self._allows_stand_ins and label in self._varying

    def forbid_stand_ins(self) -> None:
        self._allows_stand_ins = False

    def keeps_changing(self, label: str, fingerprint: Hashable) -> bool:
        self._contents[label].add(hash(fingerprint))
        return len(self._contents[label]) > MAX_CONTENTS


class Triggers:
    """Actions that wait until something has happened, such as a piece of code starting to run."""

    def __init__(self) -> None:
        self.happened: set[Hashable] = set()
        self._waiting: dict[Hashable, list[list[Callable[[], None]]]] = {}

    def when(self, events: Iterable[Hashable], action: Callable[[], None]) -> None:
        """Do something once, as soon as any of the events has happened."""
        if self.happened.isdisjoint(events):
            pending = [action]
            for event in events:
                self._waiting.setdefault(event, []).append(pending)
        else:
            action()

    def fire(self, event: Hashable) -> None:
        self.happened.add(event)
        for pending in self._waiting.pop(event, ()):
            if pending:
                pending.pop()()
