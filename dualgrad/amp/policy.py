"""The precision that each operator gets under `autocast`. The others follow their operands."""

from __future__ import annotations

from typing import Any

from dualgrad import functional
from dualgrad.functional import recurrent
from dualgrad.functional.spatial import convolutions
from dualgrad.ops.registry import EXPORTS, INPLACE, OUT, namespace


def _operators(paths: str) -> set[Any]:
    return {EXPORTS[path].source for path in paths.split()}


def _functions(names: str) -> set[Any]:
    return {getattr(functional, name).__wrapped__ for name in names.split()}


def _all_of(space: str, but: str) -> set[Any]:
    return _operators(" ".join(f"{space}.{name}" for name in namespace(space).keys() - but.split()))


#: Products, which lose little by rounding their operands, since they accumulate in float32.
HALF = _operators(
    "matmul mm bmm addmm addbmm baddbmm inner einsum tensordot chain_matmul linalg.vecdot "
    "linalg.multi_dot convolution"
) | _functions(
    "linear prelu conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d conv_tbc "
    "scaled_dot_product_attention multi_head_attention_forward"
)
HALF |= {convolutions.conv, convolutions.conv_transpose}  # The layers call these.

#: Losses, factorisations, transforms and statistics, which need the digits or the range.
SINGLE = (
    _all_of("linalg", but="cross diagonal vander norm vector_norm")
    | _all_of("fft", but="fftshift ifftshift fftfreq rfftfreq")
    | _operators(
        "inverse pinverse cholesky cholesky_solve cholesky_inverse triangular_solve lu_solve "
        "lu_unpack qr geqrf ormqr svd det logdet slogdet nuclear_norm trace prod quantile "
        "nanquantile cov corrcoef cdist stft istft polar view_as_complex affine_grid_generator"
    )
    | _functions("bilinear grid_sample affine_grid kl_div")
    | _functions(" ".join(name for name in vars(functional) if name.endswith("_loss")))
    | _functions("cross_entropy binary_cross_entropy binary_cross_entropy_with_logits")
) - HALF

#: These need operands of one dtype, and get the widest. The products inside are still lowered.
WIDEST = _operators("index_copy") | {recurrent.run_cell, recurrent.run_layer}

#: The forms that write into a given tensor, whose dtype then decides.
WRITING = {x.value for x in EXPORTS.values() if x.source in HALF and x.form == INPLACE}
TAKING_OUT = {x.value for x in EXPORTS.values() if x.source in HALF and x.form == OUT}
