import numpy as np

from tests.samples.record import Op, call

_SHAPES = [
    ((2, 3), (3, 2)),
    ((3,), (3,)),
    ((2, 3), (3,)),
    ((3,), (2, 3, 2)),
    ((2, 2, 3), (3, 2)),
    ((2, 1, 2, 1), (2, 1, 2)),
    ((2, 0), (0, 2)),
]

OPS = [Op("matmul", lambda t: [call(t(*a), t(*b)) for a, b in _SHAPES], np.matmul, "fci")]
