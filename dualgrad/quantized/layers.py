"""Pooling, batch norm and recurrent cells on quantized numbers."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Dims
from dualgrad.functional import recurrent
from dualgrad.functional.dense import linear
from dualgrad.functional.norms import batch_norm
from dualgrad.functional.spatial import pooling
from dualgrad.quantized.creation import quantize, quantize_per_tensor_dynamic
from dualgrad.quantized.members import dequantize, on_levels
from dualgrad.quantized.tensor import as_quantized, quint8


def _pool(dense: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def pool(
        input: Tensor,
        kernel_size: Dims,
        stride: Dims = (),
        padding: Dims = 0,
        dilation: Dims = 1,
        ceil_mode: bool = False,
    ) -> Tensor:
        """The greatest element of each window, on the input's grid."""
        settings = kernel_size, stride or None, padding, dilation, ceil_mode
        result: Tensor = on_levels(dense, input, *settings)
        return result

    pool.__name__ = pool.__qualname__ = f"quantized_{dense.__name__}"
    return pool


quantized_max_pool1d, quantized_max_pool2d, quantized_max_pool3d = map(
    _pool, (pooling.max_pool1d, pooling.max_pool2d, pooling.max_pool3d)
)


def quantized_batch_norm(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor,
    var: Tensor,
    eps: float,
    output_scale: float,
    output_zero_point: int,
) -> Tensor:
    """Batch norm with fixed statistics, rounded to the given grid."""
    source = as_quantized("quantized_batch_norm", input, False)
    result = batch_norm(dequantize(source), mean, var, weight, bias, eps=eps)
    return quantize(
        "quantized_batch_norm", result, output_scale, output_zero_point, None, source.dtype
    )


def _linear(input: Tensor, weight: Tensor, bias: Tensor, scale: float, zero_point: int) -> Tensor:
    """The input is quantized to 8 bits too. Sums of such products are exact in `float64`."""
    source = as_quantized("linear", quantize_per_tensor_dynamic(input, quint8, False))
    sums = linear(source._stored.double() - source._zero_point, weight.double() - zero_point)
    return (sums * (source._scale * scale)).to(input.dtype) + bias.detach()


def _cell(cell: recurrent.Cell) -> Callable[..., Tensor | tuple[Tensor, ...]]:
    def step(
        input: Tensor,
        hx: Tensor | Sequence[Tensor],
        w_ih: Tensor,
        w_hh: Tensor,
        b_ih: Tensor,
        b_hh: Tensor,
        packed_ih: Tensor,
        packed_hh: Tensor,
        col_offsets_ih: Tensor,
        col_offsets_hh: Tensor,
        scale_ih: float,
        scale_hh: float,
        zero_point_ih: int,
        zero_point_hh: int,
    ) -> Tensor | tuple[Tensor, ...]:
        """The next state, from `int8` weights. It is for inference, and has no derivative.

        The packed weights and column offsets repeat what the weights say, and are not read.
        """
        state = tuple([x.detach() for x in ([hx] if isinstance(hx, Tensor) else hx)])
        batch, size = state[0].shape[0], state[0].shape[-1]
        shapes = [tuple(x.shape) for x in (input, w_ih, w_hh, *state)]
        width, gates = input.shape[-1], cell.gates * size
        states = [(batch, size)] * (1 + (cell is recurrent.LSTM))
        if shapes != (wanted := [(batch, width), (gates, width), (gates, size), *states]):
            raise RuntimeError(
                f"{step.__name__}: the input, weights and state must have shapes {wanted}, "
                f"got {shapes}"
            )
        outer = _linear(input, w_ih, b_ih, scale_ih, zero_point_ih)
        inner = _linear(state[0], w_hh, b_hh, scale_hh, zero_point_hh)
        result = cell.step(outer, inner, state)
        return result if cell is recurrent.LSTM else result[0]

    step.__name__ = step.__qualname__ = f"quantized_{cell.name}_cell"
    return step


quantized_rnn_tanh_cell, quantized_rnn_relu_cell, quantized_lstm_cell, quantized_gru_cell = map(
    _cell, (recurrent.RNN_TANH, recurrent.RNN_RELU, recurrent.LSTM, recurrent.GRU)
)
