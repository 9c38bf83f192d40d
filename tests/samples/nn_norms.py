import numpy as np

from tests.samples.record import Op, call

POSITIVE = {"low": 0.5, "high": 2.0}


def _standard(x, dims, eps=1e-5):
    return (x - x.mean(dims, keepdims=True)) / np.sqrt(x.var(dims, keepdims=True) + eps)


def _layer_norm(x, shape, weight=1, bias=0, eps=1e-5):
    return _standard(x, tuple(range(-len(shape), 0)), eps) * weight + bias


OPS = [
    Op(
        "nn.functional.layer_norm",
        lambda t: [call(t(2, 3), (3,), t(3), t(3)), call(t.strided(2, 2), (2, 2), eps=0.1)],
        _layer_norm,
    ),
    Op("layer_norm", lambda t: [call(t(3), (3,), None, t(3)), call(t(0, 2), (2,))]),
    Op("native_layer_norm", lambda t: [call(t(2, 3), (3,), t(3), None, 0.1)]),
    Op("rms_norm", lambda t: [call(t(2, 3), (3,), t(3)), call(t(2, 2), (2, 2), eps=0.1)]),
    Op(
        "nn.functional.batch_norm",
        lambda t: [
            call(t(2, 2, 2), None, None, t(2), t(2), True),
            call(t(3, 2), t(2), t(2, **POSITIVE), t(2)),
        ],
    ),
    Op("batch_norm", lambda t: [call(t(3, 2), t(2), None, None, None, True, 0.1, 0.2, False)]),
    Op(
        "native_batch_norm",
        lambda t: [
            call(t(3, 2), None, t(2), None, None, True, 0.1, 0.2),
            call(t(1, 2), None, None, t(2), t(2, **POSITIVE), False, 0.1, 0.2),
        ],
    ),
    Op("batch_norm_update_stats", lambda t: [call(t(2, 2, 2), None, None, 0.1)]),
    Op(
        "nn.functional.instance_norm",
        lambda t: [call(t(2, 2, 3), weight=t(2), bias=t(2))],
        lambda x, weight, bias: _standard(x, 2) * weight[:, None] + bias[:, None],
    ),
    Op(
        "instance_norm",
        lambda t: [call(t(1, 2, 2), t(2), None, t(2), t(2, **POSITIVE), False, 0.1, 0.2, False)],
    ),
    Op("nn.functional.group_norm", lambda t: [call(t(1, 4, 2), 2, t(4), t(4)), call(t(0, 2), 1)]),
    Op("group_norm", lambda t: [call(t(2, 3), 1, None, t(3), 0.1)]),
    Op("native_group_norm", lambda t: [call(t(1, 2, 3), t(2), t(2), 1, 2, 3, 2, 0.1)]),
    Op(
        "nn.functional.local_response_norm",
        lambda t: [call(t(1, 4, 2), 2, 0.5), call(t(1, 2, 1, 2), 3, 1.0, 0.5, 2.0)],
    ),
    Op(
        "nn.functional.normalize",
        lambda t: [call(t(2, 3)), call(t(3), 1.0, 0), call(t(2, 2), eps=10.0)],
        dtypes="fc",
    ),
    Op("norm_except_dim", lambda t: [call(t(2, 3, 2), 2, 1), call(t(2, 2), 1, -1), call(t(3))]),
    Op("_weight_norm", lambda t: [call(t(2, 3), t(2, 1)), call(t(2, 3), t(1, 3), 1)]),
]
