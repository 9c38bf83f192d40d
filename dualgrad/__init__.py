"""Automatic differentiation in both modes from one table of formulas, with PyTorch's names."""

from typing import TYPE_CHECKING

from dualgrad import autograd, fft, func, functional, linalg, nn, ops, optim, special
from dualgrad.compiler import compile
from dualgrad.constants import *
from dualgrad.core.devices import device, layout, memory_format
from dualgrad.core.dtypes import (
    can_cast,
    complex64,
    complex128,
    dtype,
    finfo,
    float16,
    float32,
    float64,
    get_default_dtype,
    iinfo,
    int8,
    int16,
    int32,
    int64,
    promote_types,
    set_default_dtype,
    uint8,
)
from dualgrad.core.generator import (
    Generator,
    default_generator,
    get_rng_state,
    initial_seed,
    manual_seed,
    seed,
    set_rng_state,
)
from dualgrad.core.grad_mode import (
    enable_grad,
    inference_mode,
    is_grad_enabled,
    is_inference_mode_enabled,
    no_grad,
    set_grad_enabled,
)
from dualgrad.core.printing import set_printoptions
from dualgrad.core.shapes import Size
from dualgrad.core.tensor import Tensor
from dualgrad.func import vmap
from dualgrad.gradcheck import gradgradcheck

__version__ = "0.1.0"

if TYPE_CHECKING:
    from dualgrad.gradcheck import gradcheck
    from dualgrad.operators import *
else:
    globals().update(ops.registry.namespace(""))
