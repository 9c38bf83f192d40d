"""Views: how a tensor that shares another's memory keeps up with its history.

Note [Views and writes]
A view's array is a NumPy view, so its values are always current. Its history is not: a tracked
write gives the base a new history (see `ops.writes`) and raises the storage's `epoch`. A view
remembers its base, the steps that lead from there, and the epoch it has seen. When it is next
used, a stale view replays its steps on the base and takes over the history that results.
Interpreters therefore never see aliasing, only pure primitives.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, TypeAlias

from dualgrad.core.modes import current_mode, using
from dualgrad.core.node import Hooks
from dualgrad.core.tensor import Tensor, storage_of

if TYPE_CHECKING:
    from dualgrad.core.primitive import Primitive

Step: TypeAlias = "tuple[Primitive, tuple[Any, ...]]"
Chain: TypeAlias = tuple[Step, ...]
# Steps are linked to the ones before, so that a long run of views takes linear time.
Links: TypeAlias = "tuple[Links, Primitive, tuple[Any, ...]] | None"
#: The base, the steps, the epoch, whether grad mode was on for every step, and the base's array.
View: TypeAlias = tuple[Tensor, Links, int, bool, object]


def mark_view(
    view: Tensor, parent: Tensor, primitive: Primitive, params: tuple[Any, ...], grad: bool
) -> None:
    """Record that `view` is `primitive(parent, *params)`."""
    storage = view._storage = parent._storage or storage_of(parent)
    origin = None if parent._view is None else _origin(parent._view)
    if origin is None:
        view._view = (parent, (None, primitive, params), storage.epoch, grad, parent._data)
    else:
        base, links, _, recorded, array = origin
        view._view = (base, (links, primitive, params), storage.epoch, grad and recorded, array)


def _origin(view: View) -> View | None:
    """The view's record, or None if its base has moved so that the steps no longer lead to it."""
    if view[0]._data is view[4]:
        return view
    former = view[0]._view  # A base that changes shape in place becomes a view of its former self.
    return (former[0], *view[1:]) if former and former[0]._data is view[4] else None


def base_of(tensor: Tensor) -> Tensor:
    """The tensor that owns the history."""
    origin = tensor._view and _origin(tensor._view)
    return origin[0] if origin else tensor


def base_and_chain(tensor: Tensor) -> tuple[Tensor, Chain]:
    """The tensor that owns the history, and the steps from it to this one."""
    origin = tensor._view and _origin(tensor._view)
    if not origin:
        return tensor, ()
    base, links = origin[:2]
    steps = []
    while links is not None:
        links, primitive, params = links
        steps.append((primitive, params))
    return base, tuple(reversed(steps))


def replay(tensor: Tensor, chain: Chain) -> Tensor:
    """The view that `chain` takes of a tensor."""
    for primitive, params in chain:
        tensor = primitive.call(tensor, *params)
    return tensor


def refresh(tensor: Tensor) -> Tensor:
    """Bring a view's history up to date, and return the view."""
    if tensor._view is None or tensor._view[2] == storage_of(tensor).epoch:
        return tensor
    recorded = tensor._view[3]
    base, chain = base_and_chain(tensor)
    if not chain:
        tensor._view = None
        return tensor
    mode = current_mode()
    with using(mode.interpreter.mode(recorded, False, mode.beneath)):
        fresh = replay(base, chain)
    # Where this mode hides a part of the base's history, the view stays stale for one that won't.
    complete = bool(fresh._node) == bool(base._node) or not recorded
    if complete and len(fresh._tags or ()) == len(base._tags or ()):
        tensor._view = fresh._view
    elif mode.beneath:  # The levels above have just refreshed their tags, and will read them.
        active = mode.interpreter.levels
        above = {level: v for level, v in (tensor._tags or {}).items() if level not in active}
        fresh._tags = {**(fresh._tags or {}), **above} or None
    adopt_history(tensor, fresh)
    return tensor


def adopt_history(tensor: Tensor, source: Tensor) -> None:
    """Give a tensor the history of another that has the same value."""
    old, new = tensor._node, source._node
    if old and new and old is not new and old.hooks and old.hooks.retained_by:
        new.hooks = Hooks(retained_by=old.hooks.retained_by)
        old.hooks.retained_by = None
    tensor._node, tensor._tags = new, source._tags
