"""A recurrent layer as one node of the tape. See Note [Eager fusion].

Each step is a product and one fused function, on bare arrays. Going backward, the steps leave their
shares of the weight's gradient to one large product at the end.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dualgrad.autograd.buffer import dense
from dualgrad.compiler.eager.gradients import FusedRule, gradient_of, plain_gradients
from dualgrad.core.aliasing import refresh
from dualgrad.core.modes import current_mode, quiet
from dualgrad.core.primitive import PRIMITIVES
from dualgrad.core.rows import Fused, Split
from dualgrad.core.tensor import Tensor, wrap
from dualgrad.core.types import Array

_add, _product = PRIMITIVES["add"].eager_kernel, PRIMITIVES["matmul"].kernel


def call_recurrence(
    name: str,
    step: Callable[..., Sequence[Tensor]],
    plain: Callable[..., Sequence[Tensor]],
    operands: Sequence[Tensor],
    times: range,
    biased: bool,
) -> tuple[Tensor, ...] | None:
    """What `plain(operands)` gives, which is the outputs and the last state, or else None.

    The operands are the shares of all steps, the weight, the bias if there is one, and the state.
    At each of the `times` the state becomes `step(share, linear(state[0], weight, bias), state)`,
    whose first tensor is the output.
    """
    if any(refresh(x)._tags for x in operands):
        return None
    shares, weight, *state = (x._data for x in operands)
    bias = state.pop(0) if biased else None
    fused = _fused_step(step, len(state))
    past = quiet().run(_forward, fused, times, shares, weight, bias, tuple(state))
    if past is None:
        return None
    outputs, last = [new[0] for _, new in past][:: times.step], past[-1][1]
    result = wrap(np.concatenate(outputs)), *[wrap(x.copy()) for x in last]
    edges = tuple([x._node for x in operands])
    if any(edges) and current_mode().grad:
        _rule(name, True).record(edges, operands, (plain, fused, times, biased, past), result)
    return result


@functools.cache
def _fused_step(step: Callable[..., Sequence[Tensor]], states: int) -> Fused:
    return Fused("step", lambda x, _: step(x[0], x[1], x[2:]), Split(1, 2 + states, 768))


def _forward(
    fused: Fused, times: range, shares: Array, weight: Array, bias: Array | None, state: Any
) -> list[tuple[Array, tuple[Array, ...]]] | None:
    """For each step, the hidden state's share and the new state."""
    past, shares, columns = [], shares.reshape(len(times), len(state[0]), -1), weight.T.copy()
    for time in times:
        inner = _product(state[0], columns)
        inner = inner if bias is None else _add(inner, bias)
        if (new := fused.run(shares[time], inner, *state)) is None:
            return None
        past.append((inner, state := new if type(new) is tuple else (new,)))
    return past


class _RecurrenceRule(FusedRule):
    def vjp(self, needs: Any, grad: Any, saved: Any, load: Any) -> Any:
        _, operands, plain, *_ = saved
        return plain_gradients(plain, needs, grad, [*map(load, operands)])

    def _vjp_natively(self, needs: Any, grad: Any, saved: Any, load: Any) -> Any:
        _, operands, _, fused, times, biased, past = saved
        shares, weight, *rest = map(load, operands)
        states = [tuple(rest[biased:]), *[new for _, new in past]]
        by_time = shares.reshape(len(times), len(states[0][0]), -1)
        from_outputs = dense(grad[0]).reshape(*by_time.shape[:2], -1) if 0 in grad else None
        carried = [
            dense(grad[i]) if i in grad else np.zeros_like(x) for i, x in enumerate(states[0], 1)
        ]
        backward = gradient_of(fused, (True,) * (2 + len(carried)), tuple(range(len(carried))))
        outers, inners = [], []
        for count, time in reversed(list(enumerate(times))):
            if from_outputs is not None:
                carried[0] = _add(carried[0], from_outputs[time])
            known = (by_time[time], past[count][0], *states[count])
            outer, inner, direct, *others = backward.run(*known, *carried)
            hidden = _product(inner, weight)
            carried = [hidden if direct is None else _add(hidden, direct), *others]
            outers.append(outer)
            inners.append(inner)
        inner = np.concatenate(inners[::-1])
        by_weight = needs[1] and _product(inner.T, np.concatenate([x[0] for x in states[:-1]]))
        return np.concatenate(outers[:: -times.step]), by_weight, *[inner] * biased, *carried


_rule = functools.cache(_RecurrenceRule)
