"""Public names whose subpackage loads when one of them is first used."""

from __future__ import annotations

from importlib import import_module
from typing import Any

from dualgrad.core.methods import TensorMethods

#: For each module, the names that it gives to `dualgrad`, and those that it gives to `Tensor`.
_NAMES = {
    "sparse.creation": (
        """sparse_coo_tensor sparse_compressed_tensor sparse_csr_tensor sparse_csc_tensor
        sparse_bsr_tensor sparse_bsc_tensor""",
        "",
    ),
    "sparse.members": (
        """values_copy indices_copy crow_indices_copy col_indices_copy ccol_indices_copy
        row_indices_copy resize_as_sparse_""",
        """to_dense to_sparse to_sparse_coo to_sparse_csr to_sparse_csc to_sparse_bsr to_sparse_bsc
        sparse_mask coalesce is_coalesced sparse_dim dense_dim _nnz values _values indices _indices
        crow_indices col_indices ccol_indices row_indices sparse_resize_ sparse_resize_and_clear_
        resize_as_sparse_""",
    ),
    "sparse.products": ("hspmm smm sspaddmm", "smm sspaddmm"),
    "nested.members": ("", "to_padded_tensor offsets _nested_tensor_size"),
    "quantized.tensor": (
        "quint8 qint8 qint32 qscheme per_tensor_affine per_channel_affine",
        "",
    ),
    "quantized.members": (
        """dequantize int_repr q_scale q_zero_point q_per_channel_scales q_per_channel_zero_points
        q_per_channel_axis""",
        """dequantize int_repr q_scale q_zero_point q_per_channel_scales q_per_channel_zero_points
        q_per_channel_axis qscheme""",
    ),
    "quantized.creation": (
        """quantize_per_tensor quantize_per_channel quantize_per_tensor_dynamic empty_quantized
        _make_per_tensor_quantized_tensor _make_per_channel_quantized_tensor
        _empty_affine_quantized _empty_per_channel_affine_quantized""",
        "",
    ),
    "quantized.ranges": ("choose_qparams_optimized", ""),
    "quantized.fake": (
        """fake_quantize_per_tensor_affine fake_quantize_per_channel_affine
        _fake_quantize_learnable_per_tensor_affine _fake_quantize_learnable_per_channel_affine
        fused_moving_avg_obs_fake_quant""",
        "",
    ),
    "quantized.layers": (
        """quantized_max_pool1d quantized_max_pool2d quantized_max_pool3d quantized_batch_norm
        quantized_lstm_cell quantized_gru_cell quantized_rnn_relu_cell quantized_rnn_tanh_cell""",
        "",
    ),
}
#: The module of each public path, such as `hspmm` or `Tensor.to_sparse`.
DEFERRED = {
    prefix + name: f"dualgrad.{module}"
    for module, both in _NAMES.items()
    for prefix, names in zip(("", "Tensor."), both, strict=True)
    for name in names.split()
}


def resolve(path: str) -> Any:
    """What a deferred path stands for."""
    return getattr(import_module(DEFERRED[path]), path.removeprefix("Tensor."))


class _Method:
    """Puts the real method in its own place."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __get__(self, instance: object, owner: type) -> Any:
        function = resolve(f"Tensor.{self.name}")
        setattr(TensorMethods, self.name, function)
        return function.__get__(instance, owner)


for _path in DEFERRED:
    if (_name := _path.removeprefix("Tensor.")) != _path:
        setattr(TensorMethods, _name, _Method(_name))
