"""Finding the operator and the line that first made a NaN gradient or tangent.

A level of its own gives each new node a rule that checks what it returns. Dual levels and tapes may
lie above that level, out of its sight, so it also makes itself their observer.
"""

from __future__ import annotations

import contextlib
import linecache
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from typing import Any, Self

import numpy as np

from dualgrad.autograd.rule import Operation, Output, Rule
from dualgrad.core.modes import Interpreter, current_mode, observer
from dualgrad.core.primitive import Params, Primitive, results_of
from dualgrad.core.tensor import Tensor, physical, tag_of

_WHERE_TRAP = """
This is the `where` trap. These elements were left out by the `where` at
{place}
so their gradient is 0. But the derivative of {name} is not finite there, and 0 times that is NaN.
Guard the operand as well. In place of where(x > 0, sqrt(x), 0), write
  where(x > 0, sqrt(where(x > 0, x, 1)), 0)"""
_ZERO_TIMES_INFINITY = """
The {kind} that came in is 0 there and the derivative of {name} is not finite, which makes NaN."""

_watch: ContextVar[_Watch | None] = ContextVar("dualgrad anomaly detection", default=None)
#: The levels that were active when a tangent's formula began, which may start a tape of its own.
_outside_formula: ContextVar[tuple[Interpreter, ...] | None] = ContextVar("levels", default=None)


def _users_place() -> str:
    for frame, line in traceback.walk_stack(sys._getframe()):
        file, package = frame.f_code.co_filename, str(frame.f_globals.get("__name__")).split(".")[0]
        if package not in ("dualgrad", "numpy", "contextlib") and not file.startswith("<dualgrad"):
            return f"  {file}:{line}: {linecache.getline(file, line).strip()}".removesuffix(": ")
    return "  an unknown line"


def _values(derivatives: Sequence[Any]) -> list[Any]:
    return [physical(x)._data for x in derivatives if isinstance(x, Tensor)]


def _check(kind: str, name: str, place: str, given: Any, made: Any, mask: str | None) -> None:
    """Raise if a derivative that an operator made holds a NaN."""
    nans = next((found for x in _values(made) if (found := np.isnan(x)).any()), None)
    if nans is None:
        return
    given = _values(given)
    count = f"{np.count_nonzero(nans)} of {nans.size} elements"
    if any(np.isnan(x).any() for x in given):
        raise RuntimeError(
            f"{name} was handed a NaN {kind}, at\n{place}\nIt came from the caller, a hook, a sum "
            "of opposite infinities, or a step taken outside detect_anomaly."
        )
    message = f"{name} made a NaN {kind} in {count}, at\n{place}"
    if given and all(x.shape == nans.shape and not x[nans].any() for x in given):
        cause = _WHERE_TRAP if mask else _ZERO_TIMES_INFINITY
        message += cause.format(kind=kind, name=name, place=mask)
    raise RuntimeError(message)


class _Checked:
    """Stands in for one node's rule, and knows the line that made the node."""

    vjp_arrays = None

    def __init__(self, rule: Rule, place: str, check_nan: bool) -> None:
        self.rule, self.place, self.check_nan = rule, place, check_nan
        #: The line of the latest `where` that the gradient came through.
        self.mask: str | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self.rule, name)

    def vjp(self, needs: Any, grad: Any, saved: Any, load: Any) -> Sequence[Any]:
        name = self.rule.primitive.name
        try:
            grads = self.rule.vjp(needs, grad, saved, load)
        except Exception as error:
            error.add_note(f"This is the backward step of {name}, at\n{self.place}")
            raise
        if self.check_nan:
            wanted = [each for edge, each in zip(needs, grads, strict=True) if edge is not None]
            _check("gradient", name, self.place, results_of(grad), wanted, self.mask)
        mask = self.place if name == "where" else self.mask
        for edge in needs:
            if mask and isinstance(rule := getattr(edge, "rule", None), _Checked):
                rule.mask = mask
        return grads


class _Watch(Interpreter):
    """Watches the ordinary tape. Being a level, it also makes compiled functions run as Python."""

    name = "detect_anomaly"

    def __init__(self, check_nan: bool) -> None:
        super().__init__()
        self.enabled, self.check_nan = True, check_nan

    def apply(
        self, primitive: Primitive, operands: Sequence[Tensor], params: Params, grad: bool
    ) -> Any:
        result = primitive.bind(operands, params)
        if _watch.get() is self and self.enabled:
            self.mark([each._node for each in results_of(result)], primitive)
        return result

    def mark(self, nodes: Sequence[Any], primitive: Primitive) -> None:
        for found in nodes:
            node: Any = found.edges[0] if isinstance(found, Output) else found
            is_new = isinstance(node, Operation) and not isinstance(node.rule, _Checked)
            if is_new and primitive.differentiable:
                node.rule = _Checked(node.rule, _users_place(), self.check_nan)

    def __enter__(self) -> Self:
        self._previous = _watch.get(), observer.get()
        _watch.set(self)
        observer.set(self.observe)
        return super().__enter__()

    def __exit__(self, *error: object) -> None:
        super().__exit__(*error)
        _watch.set(self._previous[0])
        observer.set(self._previous[1])

    def observe(self, level: Interpreter, primitive: Primitive, operands: Any, *rest: Any) -> Any:
        """Run another level's rule, and look at the tags that it gave."""
        outside = _outside_formula.get()
        differentiates = level.records or level.has_tangents
        if not (differentiates and self.enabled) or (outside is not None and level not in outside):
            return level.apply(primitive, operands, *rest)
        token = _outside_formula.set(level.levels)
        try:
            result = level.apply(primitive, operands, *rest)
        finally:
            _outside_formula.reset(token)
        tags = [tag_of(each, level) for each in results_of(result)]
        if level.records:
            self.mark(tags, primitive)
        elif self.check_nan:
            given = [tag_of(operand, level) for operand in operands]
            _check("tangent", primitive.name, _users_place(), given, tags, None)
        return result


@contextlib.contextmanager
def detect_anomaly(check_nan: bool = True) -> Iterator[None]:
    """Raise at the first NaN gradient or tangent, naming its operator and the line that called it.

    The forward pass must run inside the block. With `check_nan=False`, NaN passes, and only the
    backward pass's other errors gain that line.
    """
    with set_detect_anomaly(True, check_nan):
        yield


class set_detect_anomaly:
    """Turn `detect_anomaly` on or off in this thread: from now on, or for a `with` block."""

    def __init__(self, mode: bool, check_nan: bool = True) -> None:
        watch = _watch.get()
        self._before = is_anomaly_enabled(), watch is None or watch.check_nan
        if watch is not None and watch is current_mode().interpreter:
            watch.__exit__()
        elif watch is not None and watch.live:  # A transform has started since, and stands on it.
            watch.enabled, watch.check_nan = mode, check_nan
            return
        if mode:
            _Watch(check_nan).__enter__()

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        set_detect_anomaly(*self._before)


def is_anomaly_enabled() -> bool:
    """Whether `detect_anomaly` is on in this thread."""
    watch = _watch.get()
    return watch is not None and watch.enabled
