"""Recurrent layers and cells."""

from __future__ import annotations

import warnings
from typing import Any

from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Device, DType
from dualgrad.functional import recurrent
from dualgrad.functional.common import chosen
from dualgrad.functional.dropouts import check_probability
from dualgrad.functional.recurrent import Cell, Weights
from dualgrad.nn.layers.base import draw_within, parameter, unusual
from dualgrad.nn.module import Module
from dualgrad.nn.utils.rnn import PackedSequence
from dualgrad.ops.creation.factories import zeros

__all__ = ["RNN", "LSTM", "GRU", "RNNBase", "RNNCell", "LSTMCell", "GRUCell", "RNNCellBase"]

_CELLS = {cell.name.upper(): cell for cell in recurrent.CELLS}
#: The parameters' names, in the order of `Weights`.
_NAMES = ("weight_ih", "weight_hh", "bias_ih", "bias_hh", "weight_hr")
#: A tensor, or an LSTM's hidden and cell state.
Hidden = Tensor | tuple[Tensor, Tensor]


def _mode_for(name: str, nonlinearity: str) -> str:
    chosen(name, "nonlinearity", nonlinearity, "tanh", "relu")
    return f"RNN_{nonlinearity.upper()}"


class _Recurrent(Module):
    """What a cell and a stack of layers have in common."""

    def __init__(self, mode: str, input_size: int, hidden_size: int, bias: bool) -> None:
        super().__init__()
        chosen(type(self).__name__, "mode", mode, *_CELLS)
        self.mode, self.bias = mode, bias
        self.input_size, self.hidden_size = input_size, hidden_size

    @property
    def _cell(self) -> Cell:
        return _CELLS[self.mode]

    def _add_weights(self, suffix: str, features: int, projected: int, **options: Any) -> None:
        rows = self._cell.gates * self.hidden_size
        shapes = [(rows, features), (rows, projected or self.hidden_size), (rows,), (rows,)]
        shapes.append((projected, self.hidden_size))
        present = True, True, self.bias, self.bias, projected > 0
        for name, shape, wanted in zip(_NAMES, shapes, present, strict=True):
            if wanted:
                self.register_parameter(name + suffix, parameter(*shape, **options))

    def _weights(self, suffix: str) -> Weights:
        found: list[Any] = [getattr(self, name + suffix, None) for name in _NAMES]
        return Weights(*found)

    def reset_parameters(self) -> None:
        """Draw every parameter uniformly within ±1/√hidden_size."""
        draw_within(self.hidden_size, *self.parameters(recurse=False))

    def _is_single(self, input: Tensor, ndim: int) -> bool:
        """Whether the input lacks the batch dimension that would give it `ndim` of them."""
        if input.ndim not in (ndim - 1, ndim):
            raise ValueError(
                f"{type(self).__name__}: needs an input of {ndim - 1} or {ndim} dimensions, "
                f"got the shape {tuple(input.shape)}"
            )
        return input.ndim < ndim

    def _state(
        self, hx: Hidden | None, input: Tensor, shape: tuple[int, ...], width: int, single: bool
    ) -> list[Tensor]:
        """The given state with a batch dimension, which is the last of `shape`; or zeros."""
        widths = [width, self.hidden_size] if self.mode == "LSTM" else [width]
        if hx is None:
            return [zeros(*shape, each, dtype=input.dtype) for each in widths]
        parts = [hx] if isinstance(hx, Tensor) else list(hx)
        wanted = [(*(shape[:-1] if single else shape), each) for each in widths]
        if (given := [tuple(x.shape) for x in parts]) != wanted:
            raise RuntimeError(
                f"{type(self).__name__}: for this input the state must have the shapes {wanted}, "
                f"got {given}"
            )
        return [x.unsqueeze(-2) for x in parts] if single else parts

    def _described(self, **usual: Any) -> str:
        settings = [f"{name}={value}" for name, value in unusual(self, **usual).items()]
        return ", ".join([f"{self.input_size}, {self.hidden_size}", *settings])


def _returned(state: Any, single: bool) -> Any:
    parts = [x.squeeze(-2) for x in state] if single else state
    return tuple(parts) if len(parts) > 1 else parts[0]


class RNNCellBase(_Recurrent):
    """One step of a recurrence, for an input of shape (N, input_size) or (input_size,)."""

    def __init__(
        self,
        mode: str,
        input_size: int,
        hidden_size: int,
        bias: bool,
        device: Device | None = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__(mode, input_size, hidden_size, bias)
        self._add_weights("", input_size, 0, device=device, dtype=dtype)
        if not bias:
            self.register_parameter("bias_ih", None)
            self.register_parameter("bias_hh", None)
        self.reset_parameters()

    def forward(self, input: Tensor, hx: Hidden | None = None) -> Any:
        single = self._is_single(input, 2)
        rows = input.unsqueeze(0) if single else input
        state = self._state(hx, input, (len(rows),), self.hidden_size, single)
        return _returned(recurrent.run_cell(self._cell, rows, state, self._weights("")), single)

    def extra_repr(self) -> str:
        return self._described(bias=True, nonlinearity="tanh")


class RNNCell(RNNCellBase):
    """One step of an `RNN`: from an input and a state to the next state."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: str = "tanh",
        device: Device | None = None,
        dtype: DType | None = None,
    ) -> None:
        mode = _mode_for("RNNCell", nonlinearity)
        super().__init__(mode, input_size, hidden_size, bias, device, dtype)
        self.nonlinearity = nonlinearity


class _GatedCell(RNNCellBase):
    mode: str

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        device: Device | None = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__(self.mode, input_size, hidden_size, bias, device, dtype)


class LSTMCell(_GatedCell):
    """One step of an `LSTM`: from an input and the pair `(h, c)` to the next pair."""

    mode = "LSTM"


class GRUCell(_GatedCell):
    """One step of a `GRU`: from an input and a state to the next state."""

    mode = "GRU"


class RNNBase(_Recurrent):
    """Layers of a recurrence, run along sequences.

    The input has shape (L, N, input_size), or (N, L, input_size) with `batch_first`, or lacks N,
    or is a `PackedSequence`. A state has shape (layers * directions, N, features), and starts as
    zeros unless it is given. The result is the last layer's output at each step, with the
    directions side by side, and the last state. `dropout` acts between the layers.
    """

    def __init__(
        self,
        mode: str,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: Device | None = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__(mode, input_size, hidden_size, bias)
        name = type(self).__name__
        check_probability(name, dropout)
        if min(input_size, hidden_size, num_layers) <= 0:
            raise ValueError(
                f"{name}: input_size, hidden_size and num_layers must be positive, "
                f"got {input_size}, {hidden_size} and {num_layers}"
            )
        if proj_size and not (mode == "LSTM" and 0 < proj_size < hidden_size):
            raise ValueError(
                f"{name}: only an LSTM projects, to a size below its hidden_size={hidden_size}; "
                f"got proj_size={proj_size}"
            )
        if dropout and num_layers == 1:
            warnings.warn(
                f"{name}: dropout acts between layers, and there is only one", stacklevel=3
            )
        self.num_layers, self.batch_first, self.dropout = num_layers, batch_first, float(dropout)
        self.bidirectional, self.proj_size = bidirectional, proj_size
        inner = (proj_size or hidden_size) * (1 + bidirectional)
        for i, suffix in enumerate(self._suffixes()):
            features = input_size if i <= bidirectional else inner
            self._add_weights(suffix, features, proj_size, device=device, dtype=dtype)
        self.reset_parameters()

    def _suffixes(self) -> list[str]:
        directions = ("", "_reverse")[: 1 + self.bidirectional]
        return [f"_l{layer}{way}" for layer in range(self.num_layers) for way in directions]

    @property
    def all_weights(self) -> list[list[Tensor]]:
        """The parameters of each layer and direction."""
        return [[x for x in self._weights(each) if x is not None] for each in self._suffixes()]

    def flatten_parameters(self) -> None:
        """Does nothing: the parameters need no particular place in memory."""

    def forward(self, input: Tensor | PackedSequence, hx: Hidden | None = None) -> tuple[Any, Any]:
        weights = [self._weights(suffix) for suffix in self._suffixes()]
        settings = weights, self.dropout if self.training else 0.0, self.bidirectional
        width = self.proj_size or self.hidden_size
        data = input.data if isinstance(input, PackedSequence) else input
        if data.dtype is not (dtype := weights[0].input.dtype):
            raise ValueError(
                f"{type(self).__name__}: the input is {data.dtype} and the weights are {dtype}; "
                f"convert the input with .to({dtype}) or the layer with .to({data.dtype})"
            )
        if isinstance(input, PackedSequence):
            sizes = input.batch_sizes.tolist()
            state = self._state(hx, data, (len(weights), sizes[0]), width, False)
            if hx is not None and input.sorted_indices is not None:
                state = [x[:, input.sorted_indices] for x in state]
            data, *last = recurrent.run_packed(self._cell, data, sizes, state, *settings)
            if input.unsorted_indices is not None:
                last = [x[:, input.unsorted_indices] for x in last]
            return input._replace(data=data), _returned(last, False)
        single, dim = self._is_single(input, 3), 0 if self.batch_first else 1
        batch = input.unsqueeze(dim) if single else input
        state = self._state(hx, input, (len(weights), batch.shape[dim]), width, single)
        output, *last = recurrent.run_padded(self._cell, batch, state, *settings, self.batch_first)
        return output.squeeze(dim) if single else output, _returned(last, single)

    def extra_repr(self) -> str:
        return self._described(
            proj_size=0, num_layers=1, bias=True, batch_first=False, dropout=0, bidirectional=False
        )


class RNN(RNNBase):
    """Elman's network, `h = tanh(W_ih x + b_ih + W_hh h + b_hh)` or with relu. See `RNNBase`."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        device: Device | None = None,
        dtype: DType | None = None,
    ) -> None:
        settings = input_size, hidden_size, num_layers, bias, batch_first, dropout, bidirectional
        super().__init__(_mode_for("RNN", nonlinearity), *settings, 0, device, dtype)
        self.nonlinearity = nonlinearity


class _Gated(RNNBase):
    mode: str

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: Device | None = None,
        dtype: DType | None = None,
    ) -> None:
        settings = input_size, hidden_size, num_layers, bias, batch_first, dropout, bidirectional
        super().__init__(self.mode, *settings, proj_size, device, dtype)


class LSTM(_Gated):
    """Long short-term memory. Its state is the pair `(h, c)`. See `RNNBase`.

    With `proj_size`, a learnt matrix brings `h` to that size at each step.
    """

    mode = "LSTM"


class GRU(_Gated):
    """Gated recurrent units. See `RNNBase`."""

    mode = "GRU"
