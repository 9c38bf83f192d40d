import numpy as np
from scipy.signal import windows

import dualgrad as dg
from tests.samples.indexing import _written
from tests.samples.record import Op, call

OPS = [
    *(
        Op(name, lambda t: [call((2, 3)), call(())], getattr(np, name))
        for name in ("zeros", "ones")
    ),
    *(
        Op(name, lambda t: [call(t(2, 3))], getattr(np, name), "fi")
        for name in ("zeros_like", "ones_like")
    ),
    Op("Tensor.new_zeros", lambda t: [call(t(2), (3,))], lambda _, shape: np.zeros(shape)),
    Op("Tensor.new_ones", lambda t: [call(t(2), (3,))], lambda _, shape: np.ones(shape)),
    Op("Tensor.new_full", lambda t: [call(t(2), (3,), 4)], lambda _, *rest: np.full(*rest)),
    Op("full", lambda t: [call((2,), 1.5), call((2,), 3), call((1,), True)], np.full),
    Op("full_like", lambda t: [call(t(2), 3)], np.full_like, "fi"),
    Op("fill_", lambda t: [call(t(2), 3), call(t(2), t())], np.full_like, through=_written),
    Op("zero_", lambda t: [call(t(2))], np.zeros_like, through=_written),
    Op("arange", lambda t: [call(4), call(5, 0, -2), call(0.0, 1.0, 0.25)], np.arange),
    Op("eye", lambda t: [call(2), call(2, 3)], np.eye),
    Op("fill", lambda t: [call(t(2), 3), call(t(), -1)], np.full_like, "fi"),
    Op("scalar_tensor", lambda t: [call(2), call(2, dtype=dg.int8)], lambda x, **_: np.array(x)),
    Op("range", lambda t: [call(1, 4), call(1, 0, -0.5), call(0, 5, 2, dtype=dg.int64)]),
    Op(
        "linspace",
        lambda t: [call(-1, 2, steps) for steps in range(6)] + [call(1j, 2, 3)],
        np.linspace,
    ),
    Op(
        "linspace",
        lambda t: [call(t(), t(), 4, dtype=t.dtype)],
        lambda *args, dtype: np.linspace(*args),
        "fc",
        variant="tensors",
    ),
    Op("logspace", lambda t: [call(-1, 2, 4), call(0, 1, 3, base=2)], np.logspace),
    Op(
        "vander",
        lambda t: [call(t(3)), call(t.of([0, 2]), 4, True), call(t(2), 0), call(t(0))],
        np.vander,
        "fci",
    ),
    *(
        Op(
            name,
            lambda t: [
                call(*size, k) for size in [(2, 4), (4, 2), (0, 2), (2, 0)] for k in range(-5, 6, 2)
            ],
            lambda row, col, k, name=name: np.array(getattr(np, name)(row, k, col)),
        )
        for name in ("tril_indices", "triu_indices")
    ),
    *(
        Op(
            f"{name}_window",
            lambda t: [call(n, p, dtype=t.dtype) for n in (0, 1, 2, 5, 8) for p in (True, False)],
            lambda n, periodic, dtype, name=name: getattr(windows, name)(n, not periodic),
        )
        for name in ("bartlett", "blackman", "hann", "hamming")
    ),
    Op(
        "hamming_window",
        lambda t: [call(6, True, 0.6, 0.3, dtype=t.dtype)],
        lambda n, _, *weights, dtype: windows.general_cosine(n, weights, False),
        variant="weights",
    ),
    Op(
        "kaiser_window",
        lambda t: [call(n, p, 5.0, dtype=t.dtype) for n in (0, 1, 6) for p in (True, False)],
        lambda n, periodic, beta, dtype: windows.kaiser(n, beta, not periodic),
    ),
]

_FROM_DATA = "as_tensor from_numpy from_dlpack is_tensor frombuffer from_file asarray Tensor.new"
_EMPTY = "empty empty_like empty_strided empty_permuted Tensor.new_empty Tensor.new_empty_strided"
ELSEWHERE = {
    **dict.fromkeys(["tensor", "Tensor.__init__"], "core/test_tensor.py"),
    **dict.fromkeys(f"{_FROM_DATA} Tensor.new_tensor {_EMPTY}".split(), "ops/test_creation.py"),
}
