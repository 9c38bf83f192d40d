"""Running modules with other tensors in place of their own, for the length of a block."""

from __future__ import annotations

import contextlib
import os
import threading
import weakref
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from dualgrad.core.tensor import Tensor
from dualgrad.nn.module import Module

_locks: weakref.WeakKeyDictionary[Module, threading.RLock] = weakref.WeakKeyDictionary()
os.register_at_fork(after_in_child=_locks.clear)  # The threads that held them are gone.


class Substitute(NamedTuple):
    """A tensor to stand under a key in one of a module's dicts."""

    members: dict[str, Any]
    key: str
    tensor: Tensor


@contextlib.contextmanager
def reserved(modules: Iterable[Module]) -> Iterator[None]:
    """Wait for other threads' blocks on these modules, lest a substitute pass for an original."""
    with contextlib.ExitStack() as stack:
        for module in sorted(modules, key=id):  # In one order, so that two threads cannot deadlock.
            stack.enter_context(_locks.get(module) or _locks.setdefault(module, threading.RLock()))
        yield


@contextlib.contextmanager
def substituted(substitutes: Sequence[Substitute]) -> Iterator[None]:
    """Put tensors into modules that are `reserved`, and the originals back afterwards."""
    originals = [Substitute(members, key, members[key]) for members, key, _ in substitutes]
    try:
        _put(substitutes)
        yield
    finally:
        _put(originals)


def _put(substitutes: Sequence[Substitute]) -> None:
    for members, key, tensor in substitutes:
        members[key] = tensor
