import numpy as np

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
]

_FROM_DATA = ["tensor", "as_tensor", "from_numpy", "from_dlpack", "is_tensor", "Tensor.__init__"]
ELSEWHERE = dict.fromkeys(
    [*_FROM_DATA, "empty", "empty_like", "Tensor.new_empty"], "core/test_tensor.py"
)
