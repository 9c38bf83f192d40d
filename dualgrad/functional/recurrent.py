"""Recurrent cells, and stacks of them run along sequences."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from dualgrad.core.modes import current_mode
from dualgrad.core.rows import Rows, compiler, fused
from dualgrad.core.tensor import Tensor
from dualgrad.functional.dense import linear
from dualgrad.functional.dropouts import dropout as drop
from dualgrad.ops import promotion
from dualgrad.ops.registry import operator
from dualgrad.ops.shape.joining import cat, stack
from dualgrad.ops.shape.splitting import ALL, subscript

#: The hidden state, which is the output too, followed by an LSTM's cell state.
State = tuple[Tensor, ...]


class Weights(NamedTuple):
    """The parameters of one layer in one direction."""

    input: Tensor
    hidden: Tensor
    input_bias: Tensor | None = None
    hidden_bias: Tensor | None = None
    projection: Tensor | None = None


class Cell(NamedTuple):
    """One kind of recurrence."""

    name: str
    #: How many blocks of rows its weights have.
    gates: int
    #: The next state, from the input's share of the gates, the hidden state's, and the state.
    step: Callable[[Tensor, Tensor, State], State]


def _columns(matrix: Tensor, start: int, end: int) -> Tensor:
    return subscript(matrix, (ALL, slice(start, end), ...))


#: A step's operands are three matrices with a row for each sequence.
_STEP = Rows(lambda *_: 1, count=3, least=256, block=1024)


@fused(_STEP)
def _lstm_gates(input: Tensor, inner: Tensor, memory: Tensor) -> State:
    total, n = input + inner, memory._data.shape[1]
    news = _columns(total, 2 * n, 3 * n).tanh()
    gates = total.sigmoid()  # One call for three gates is faster, though a quarter goes unused.
    memory = _columns(gates, n, 2 * n) * memory + _columns(gates, 0, n) * news
    return _columns(gates, 3 * n, 4 * n) * memory.tanh(), memory


@fused(_STEP)
def _gru_gates(input: Tensor, inner: Tensor, hidden: Tensor) -> Tensor:
    n = hidden._data.shape[1]
    gates = _columns(input + inner, 0, 2 * n).sigmoid()
    reset, keep = _columns(gates, 0, n), _columns(gates, n, 2 * n)
    news = (_columns(input, 2 * n, 3 * n) + reset * _columns(inner, 2 * n, 3 * n)).tanh()
    return news + keep * (hidden - news)


RNN_TANH = Cell("rnn_tanh", 1, lambda outer, inner, state: ((outer + inner).tanh(),))
RNN_RELU = Cell("rnn_relu", 1, lambda outer, inner, state: ((outer + inner).relu(),))
LSTM = Cell("lstm", 4, lambda outer, inner, state: _lstm_gates(outer, inner, state[1]))
GRU = Cell("gru", 3, lambda outer, inner, state: (_gru_gates(outer, inner, state[0]),))
CELLS = (RNN_TANH, RNN_RELU, LSTM, GRU)


def _check_layer(cell: Cell, data: Tensor, batch: int, state: State, weights: Weights) -> None:
    outer, inner = weights.input._data.shape, weights.hidden._data.shape
    if len(outer) != 2 or len(inner) != 2 or outer[0] != inner[0]:
        raise RuntimeError(
            f"{cell.name}: the weights must be matrices of one height, got {outer} and {inner}"
        )
    rows, features = outer
    if weights.projection is None and rows != cell.gates * inner[1]:
        raise RuntimeError(
            f"{cell.name}: {inner[1]} hidden features need weights of "
            f"{cell.gates * inner[1]} rows, got {rows}"
        )
    if data.shape[1] != features:
        raise RuntimeError(f"{cell.name}: expected {features} input features, got {data.shape[1]}")
    wanted = [(batch, inner[1]), *[(batch, rows // cell.gates)] * (cell is LSTM)]
    if (shapes := [x._data.shape for x in state]) != wanted:
        raise RuntimeError(f"{cell.name}: a layer's state must have shapes {wanted}, got {shapes}")
    bias = weights.hidden_bias
    if bias is not None and bias._data.shape != (rows,):
        raise RuntimeError(f"{cell.name}: a bias must have shape ({rows},), got {bias._data.shape}")
    given = [x for x in weights if x is not None]
    promotion.same_dtype(cell.name, data, *given, *state)


def run_layer(
    cell: Cell, data: Tensor, sizes: Sequence[int], state: State, weights: Weights, backward: bool
) -> State:
    """One layer in one direction: its output, which like `data` has `sizes[t]` rows for step `t`,
    and then its last state.
    """
    batch, bias, inner_bias = sizes[0], weights.input_bias, weights.hidden_bias
    _check_layer(cell, data, batch, state, weights)
    if cell is not GRU and bias is not None and inner_bias is not None:
        bias, inner_bias = bias + inner_bias, None  # Once, and not at every step.
    shares, weights = linear(data, weights.input, bias), weights._replace(hidden_bias=inner_bias)
    is_regular = len(sizes) > 1 and sizes[-1] == batch and weights.projection is None
    if is_regular and current_mode().eager:
        biases = [] if inner_bias is None else [inner_bias]

        def plain(x: Sequence[Tensor]) -> State:
            own = weights._replace(hidden=x[1], hidden_bias=x[2] if biases else None)
            return _run_steps(cell, x[0], sizes, tuple(x[-len(state) :]), own, backward)

        operands, times = (shares, weights.hidden, *biases, *state), range(len(sizes))
        results: State | None = compiler().call_recurrence(
            cell.name, cell.step, plain, operands, times[:: -1 if backward else 1], bool(biases)
        )
        if results is not None:
            return results
    return _run_steps(cell, shares, sizes, state, weights, backward)


def _run_steps(
    cell: Cell, shares: Tensor, sizes: Sequence[int], state: State, weights: Weights, backward: bool
) -> State:
    """The output and then the last state, from the input's shares of the gates."""
    steps = shares.split(sizes) if len(sizes) > 1 else (shares,)
    batch, outputs = sizes[0], []
    for outer in reversed(steps) if backward else steps:
        # The sequences that are too short to have this step keep their state.
        count = outer._data.shape[0]
        active = state if count == batch else tuple(x[:count] for x in state)
        new = cell.step(outer, linear(active[0], weights.hidden, weights.hidden_bias), active)
        if weights.projection is not None:
            new = (linear(new[0], weights.projection), *new[1:])
        outputs.append(new[0])
        if count < batch:
            new = tuple(cat([x, old[count:]]) for x, old in zip(new, state, strict=True))
        state = new
    if len(outputs) == 1:
        return outputs[0], *state
    return cat(outputs[::-1] if backward else outputs), *state


def run_cell(cell: Cell, input: Tensor, state: Sequence[Tensor], weights: Weights) -> State:
    """One step, for an input of shape (N, features)."""
    if input.ndim != 2:
        raise RuntimeError(
            f"{cell.name}_cell: needs an input of shape (N, features), got {input._data.shape}"
        )
    return run_layer(cell, input, [len(input)], tuple(state), weights, False)[1:]


def run_packed(
    cell: Cell,
    data: Tensor,
    sizes: Sequence[int],
    state: Sequence[Tensor],
    weights: Sequence[Weights],
    dropout: float,
    bidirectional: bool,
) -> tuple[Tensor, ...]:
    """All layers, on rows packed step by step. Returns the packed output and the last state."""
    directions = 1 + bidirectional
    if data.ndim != 2 or not sizes or sum(sizes) != len(data) or sizes != sorted(sizes)[::-1]:
        raise RuntimeError(
            f"{cell.name}: needs at least one step, and batch sizes that never grow and add up to "
            f"the rows of a matrix; got {list(sizes)} for the shape {data._data.shape}"
        )
    if any(x.ndim != 3 or len(x) != len(weights) for x in state):
        raise RuntimeError(
            f"{cell.name}: a state must have shape ({len(weights)}, {sizes[0]}, features), "
            f"got {' and '.join(str(x._data.shape) for x in state)}"
        )
    last = []
    for first in range(0, len(weights), directions):
        data, outputs = drop(data, dropout) if first else data, []
        for i in range(first, first + directions):
            start = tuple(x[i] for x in state)
            output, *end = run_layer(cell, data, sizes, start, weights[i], backward=i > first)
            outputs.append(output)
            last.append(end)
        # One step's output is its state, which the tape may have saved.
        data = cat(outputs, 1) if bidirectional or len(sizes) == 1 else outputs[0]
    return data, *map(stack, zip(*last, strict=True))


def run_padded(
    cell: Cell,
    input: Tensor,
    state: Sequence[Tensor],
    weights: Sequence[Weights],
    dropout: float,
    bidirectional: bool,
    batch_first: bool,
) -> tuple[Tensor, ...]:
    """`run_packed` for sequences of one length, of shape (L, N, features) or batch first."""
    if input.ndim != 3:
        raise RuntimeError(f"{cell.name}: needs an input of 3 dimensions, got {input._data.shape}")
    input = input.transpose(0, 1) if batch_first else input
    length, batch, _ = input.shape
    data, *last = run_packed(
        cell, input.flatten(0, 1), [batch] * length, state, weights, dropout, bidirectional
    )
    output = data.reshape(length, batch, data.shape[1])
    return output.transpose(0, 1) if batch_first else output, *last


@operator()
def lstm_cell(
    input: Tensor,
    hx: Sequence[Tensor],
    w_ih: Tensor,
    w_hh: Tensor,
    b_ih: Tensor | None = None,
    b_hh: Tensor | None = None,
) -> tuple[Tensor, ...]:
    """The next hidden and cell state of an LSTM. Its gates are input, forget, cell and output."""
    return run_cell(LSTM, input, hx, Weights(w_ih, w_hh, b_ih, b_hh))


def _publish_cell(cell: Cell, doc: str) -> None:
    def step(
        input: Tensor,
        hx: Tensor,
        w_ih: Tensor,
        w_hh: Tensor,
        b_ih: Tensor | None = None,
        b_hh: Tensor | None = None,
    ) -> Tensor:
        return run_cell(cell, input, [hx], Weights(w_ih, w_hh, b_ih, b_hh))[0]

    step.__doc__ = doc
    operator(names=f"{cell.name}_cell")(step)


_publish_cell(
    RNN_TANH, "The next state, `tanh(linear(input, w_ih, b_ih) + linear(hx, w_hh, b_hh))`."
)
_publish_cell(
    RNN_RELU, "The next state, `relu(linear(input, w_ih, b_ih) + linear(hx, w_hh, b_hh))`."
)
_publish_cell(
    GRU, "The next state of a gated recurrent unit, with gates in the order reset, update, new."
)


def _grouped(cell: Cell, params: Sequence[Tensor], has_biases: bool, count: int) -> list[Weights]:
    size = 4 if has_biases else 2
    projects = cell is LSTM and len(params) == (size + 1) * count
    if count < 1 or len(params) != (size + projects) * count:
        raise RuntimeError(
            f"{cell.name}: {count} layers and directions need {size} parameters each, "
            f"got {len(params)} in all"
        )
    groups = [params[i : i + size + projects] for i in range(0, len(params), size + projects)]
    return [Weights(*x[:size])._replace(projection=x[-1] if projects else None) for x in groups]


def _publish_stack(cell: Cell) -> None:
    def run(
        input: Tensor,
        hx: Tensor | Sequence[Tensor],
        params: Tensor | Sequence[Tensor],
        has_biases: bool | Sequence[Tensor],
        num_layers: int,
        dropout: float,
        train: float,
        bidirectional: bool,
        batch_first: bool,
    ) -> tuple[Tensor, ...]:
        given: list[Any] = [
            hx,
            params,
            has_biases,
            num_layers,
            dropout,
            train,
            bidirectional,
            batch_first,
        ]
        packed = isinstance(has_biases, Sequence)
        start, flat, biased, layers, p, training, both = given[1:] if packed else given[:-1]
        state = [start] if isinstance(start, Tensor) else start
        settings = (
            state,
            _grouped(cell, flat, biased, layers * (1 + both)),
            p if training else 0,
            both,
        )
        if packed:
            return run_packed(cell, input, given[0].tolist(), *settings)
        return run_padded(cell, input, *settings, batch_first)

    run.__doc__ = inspect.cleandoc(f"""
        Run layers of `{cell.name}_cell` along sequences. Returns the output, then the last state.

        `params` lists `w_ih`, `w_hh` and any biases, for each layer and direction in turn. Packed
        sequences are passed by position: `data, batch_sizes, hx, ..., bidirectional`.
    """)
    operator(names=cell.name)(run)


for _cell in CELLS:
    _publish_stack(_cell)
