"""Automatic differentiation in both modes from one table of formulas, with PyTorch's names."""

import builtins as _builtins
from importlib import import_module as _import_module
from importlib.util import find_spec as _find_spec
from typing import TYPE_CHECKING

from dualgrad import autograd, constants, fft, func, functional, linalg, nn, ops, optim, special
from dualgrad import deferred as _deferred
from dualgrad import numpy_api as _numpy_api
from dualgrad.autograd import copies as _copies
from dualgrad.autograd import is_anomaly_enabled
from dualgrad.compiler import compile as compile
from dualgrad.compiler import get_num_threads, set_num_threads
from dualgrad.constants import *
from dualgrad.core.devices import device, layout, memory_format
from dualgrad.core.dtypes import (
    bfloat16,
    can_cast,
    complex32,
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
from dualgrad.ops.capacity import OutOfMemoryError
from dualgrad.ops.creation.legacy import (
    BFloat16Tensor,
    BoolTensor,
    ByteTensor,
    CharTensor,
    DoubleTensor,
    FloatTensor,
    HalfTensor,
    IntTensor,
    LongTensor,
    ShortTensor,
)

__version__ = "0.1.0"

#: With the operators and constants, added below, this is what `import *` brings.
# fmt: off
__all__ = [
    "autograd", "fft", "func", "linalg", "nn", "optim", "special",
    "Tensor", "Size", "device", "layout", "memory_format", "OutOfMemoryError", "set_printoptions",
    "dtype", "finfo", "iinfo", "can_cast", "promote_types",
    "get_default_dtype", "set_default_dtype",
    "uint8", "int8", "int16", "int32", "int64",
    "float16", "bfloat16", "float32", "float64", "complex32", "complex64", "complex128",
    "BoolTensor", "ByteTensor", "CharTensor", "ShortTensor", "IntTensor", "LongTensor",
    "HalfTensor", "BFloat16Tensor", "FloatTensor", "DoubleTensor",
    "Generator", "default_generator", "manual_seed", "seed", "initial_seed",
    "get_rng_state", "set_rng_state",
    "no_grad", "enable_grad", "set_grad_enabled", "is_grad_enabled",
    "inference_mode", "is_inference_mode_enabled",
    "is_anomaly_enabled",
    "vmap", "gradcheck", "gradgradcheck", "get_num_threads", "set_num_threads",
]
# fmt: on

if TYPE_CHECKING:
    from dualgrad import amp as amp
    from dualgrad import backends as backends
    from dualgrad import cuda as cuda
    from dualgrad import distributed as distributed
    from dualgrad import distributions as distributions
    from dualgrad import nested as nested
    from dualgrad import quasirandom as quasirandom
    from dualgrad import serialization as serialization
    from dualgrad import sparse as sparse
    from dualgrad import testing as testing
    from dualgrad import utils as utils
    from dualgrad.amp import GradScaler as GradScaler
    from dualgrad.amp import autocast as autocast
    from dualgrad.amp import get_autocast_dtype as get_autocast_dtype
    from dualgrad.amp import is_autocast_enabled as is_autocast_enabled
    from dualgrad.gradcheck import gradcheck
    from dualgrad.operators import *
    from dualgrad.serialization import load as load
    from dualgrad.serialization import save as save
else:

    def __getattr__(name):
        """Load a subpackage at its first use, which keeps `import dualgrad` quick."""
        if name in ("autocast", "GradScaler", "is_autocast_enabled", "get_autocast_dtype"):
            return getattr(__getattr__("amp"), name)
        if name in ("save", "load"):
            return getattr(__getattr__("serialization"), name)
        if name in _deferred.DEFERRED:
            return _deferred.resolve(name)
        if name.isidentifier() and not name.endswith("__") and _find_spec(f"{__name__}.{name}"):
            return _import_module(f"{__name__}.{name}")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    # A star import leaves Python's own `sum`, `max`, `int` and the like alone.
    __all__ += [
        name
        for name in (*ops.registry.namespace(""), *vars(constants), *_deferred.DEFERRED)
        if not (name.startswith(("_", "Tensor.")) or hasattr(_builtins, name))
    ]
    globals().update(ops.registry.namespace(""))
