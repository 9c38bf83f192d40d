"""The dispatch slot: which interpreter sees the next operator, in this thread or task.

Note [Levels]
A transform is an `Interpreter` pushed on top of the current one. It is handed every primitive
and runs its rule under its parent, so transforms nest in any order. What a level knows about a
tensor (a tangent, a tape node) is stored in `tensor._tags[level]`. Levels further down ignore
that tag, so perturbations of different levels cannot mix. At the bottom is the `Ground`, which
runs kernels and records the ordinary tape.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from contextvars import Context, ContextVar
from typing import TYPE_CHECKING, Any, Self, TypeVar

import numpy as np

if TYPE_CHECKING:
    from dualgrad.core.node import Node
    from dualgrad.core.primitive import Primitive
    from dualgrad.core.tensor import Tensor
    from dualgrad.core.types import Array

T = TypeVar("T")

_ignoring_errors = Context()
_ignoring_errors.run(np.seterr, all="ignore")
# `quiet().run(f, *args)` ignores floating-point errors at a fifth of the cost of `np.errstate`.
quiet = _ignoring_errors.copy


class Mode:
    """An interpreter together with the grad mode. Immutable; `Interpreter.mode` makes them."""

    __slots__ = ("below", "beneath", "eager", "grad", "ground", "inference", "interpreter")

    def __init__(self, interpreter: Interpreter, grad: bool, inference: bool, beneath: bool):
        self.interpreter, self.grad, self.inference = interpreter, grad, inference
        #: Whether a rule is running, so that tensors may bear tags of levels further up.
        self.beneath = beneath
        #: Whether an operator may run its kernel at once.
        self.eager = type(interpreter) is Ground
        parent = interpreter.parent
        #: The mode that the interpreter's rules run in.
        self.below: Mode = (
            self if parent is None else parent.mode(interpreter.grad_below(grad), inference, True)
        )
        self.ground: Ground = interpreter if isinstance(interpreter, Ground) else self.below.ground

    def with_grad(self, grad: bool) -> Mode:
        return self.interpreter.mode(grad and not self.inference, self.inference, self.beneath)


class Interpreter:
    """One level of transformation, active inside its `with` block. See Note [Levels]."""

    #: What users call it, for error messages.
    name = "transform"
    #: Whether its tags are tape nodes, which makes a tagged tensor require grad.
    records = False
    #: Whether its tags are tangents.
    has_tangents = False
    #: Whether a tensor that outlives the level quietly loses its tag instead of raising.
    lenient = False

    def __init__(self) -> None:
        self.parent: Interpreter | None = None
        #: This level and those under it, from the bottom up, without the ground.
        self.levels: tuple[Interpreter, ...] = ()
        self.live = False
        self._modes: dict[tuple[bool, bool, bool], Mode] = {}

    def apply(
        self, primitive: Primitive, operands: Sequence[Tensor], params: tuple[Any, ...], grad: bool
    ) -> Any:
        """Run one primitive. The parent's mode is current; `grad` is this level's grad mode."""
        raise NotImplementedError

    def on_read(self, tensor: Tensor) -> None:
        """Hear that a tensor's values are leaving dualgrad."""

    def grad_below(self, grad: bool) -> bool:
        """The grad mode that the levels further down get."""
        return grad

    def mode(self, grad: bool, inference: bool, beneath: bool) -> Mode:
        key = (grad, inference, beneath)
        return self._modes.get(key) or self._modes.setdefault(key, Mode(self, *key))

    def __enter__(self) -> Self:
        outer = self._outer = current_mode()
        if not isinstance(self, Ground):
            self.parent, self.levels = outer.interpreter, (*outer.interpreter.levels, self)
        self.live = True
        set_mode(self.mode(outer.grad, outer.inference, outer.beneath))
        return self

    def __exit__(self, *_: object) -> None:
        self.live = False
        inner = current_mode()
        set_mode(self._outer.with_grad(inner.grad))
        self.levels = ()  # These and the modes refer back to the level.
        self._modes.clear()


class Ground(Interpreter):
    """The bottom of every stack: runs kernels, and records the tape that `backward` walks."""

    def apply(
        self, primitive: Primitive, operands: Sequence[Tensor], params: tuple[Any, ...], grad: bool
    ) -> Any:
        result = primitive.evaluate(self, operands, params)
        if grad and primitive.differentiable:
            edges = tuple([operand._node for operand in operands])
            if any(edges):
                primitive.rule.record_tagged(edges, operands, params, result)
        return result

    def run(self, primitive: Primitive, arrays: Sequence[Array], params: tuple[Any, ...]) -> Any:
        """Run a kernel."""
        return primitive.run(arrays, params)

    def untraceable(self, what: str) -> None:
        """Hear of something that a trace could not repeat, such as reading a tensor's value."""

    def reads_offset(self) -> None:
        """Hear that what follows depends on where in its memory a tensor starts."""

    def before_backward(self, roots: Sequence[Node], targets: Sequence[Node] | None) -> None:
        """Hear that a backward pass on the ordinary tape is about to start."""


EAGER = Ground()
_slot = ContextVar("dualgrad mode", default=EAGER.mode(True, False, False))  # noqa: B039
current_mode, set_mode, reset_mode = _slot.get, _slot.set, _slot.reset
#: If set, `observer(level, *arguments)` is called in place of each `level.apply(*arguments)`.
observer: ContextVar[Callable[..., Any] | None] = ContextVar("dualgrad observer", default=None)


class Watcher:
    """An object whose method is the profiling hook while a function is traced."""


def unwatched(function: Callable[..., T], *args: Any) -> T:
    """Call something that sets dualgrad up, which a trace's hook would slow several times."""
    hook = sys.getprofile()
    if not isinstance(getattr(hook, "__self__", None), Watcher):
        return function(*args)
    try:
        sys.setprofile(None)
        return function(*args)
    finally:
        sys.setprofile(hook)


class using:
    """Make a mode current for the length of a `with` block."""

    __slots__ = ("mode", "token")

    def __init__(self, mode: Mode) -> None:
        self.mode = mode

    def __enter__(self) -> None:
        self.token = set_mode(self.mode)

    def __exit__(self, *_: object) -> None:
        reset_mode(self.token)
