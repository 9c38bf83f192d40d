"""Embeddings, attention and recurrence."""

import numpy as np

import dualgrad as dg
from tests.samples.record import Op, call


def _bags(t):
    offsets = dg.tensor([0, 2, 2])
    return [
        call(t.index(4, 2, 3), t(4, 2)),
        call(t.index(4, 5), t(4, 2), offsets, mode="sum", per_sample_weights=t(5)),
        call(t.index(4, 5), t(4, 2), offsets, mode="max", padding_idx=1),
        call(
            t.index(3, 4), t(3, 1), dg.tensor([0, 1, 4]), include_last_offset=True, padding_idx=-1
        ),
    ]


def _attention(t):
    return [
        call(t(2, 2, 2), t(2, 3, 2), t(2, 3, 1), is_causal=True),
        call(t(3, 2), t(2, 2), t(2, 2), t.mask(3, 2), scale=0.3),
        call(t(4, 1, 2), t(2, 2, 2), t(2, 2, 1), t(1, 2), enable_gqa=True),
    ]


def _heads(t):
    joint = 2, 2, t(6, 2), t(6), t(1, 1, 2), t(1, 1, 2), True, 0.0, t(2, 2), t(2)
    apart = {"q_proj_weight": t(2, 2), "k_proj_weight": t(2, 1), "v_proj_weight": t(2, 1)}
    plain = 2, 1, None, None, None, None, False, 0.0, t(2, 2), None
    masks = {"key_padding_mask": t(2, 2), "attn_mask": t(1, 2), "average_attn_weights": False}
    return [
        call(t(1, 2, 2), t(2, 2, 2), t(2, 2, 2), *joint, **masks),
        call(t(1, 2), t(2, 1), t(2, 1), *plain, use_separate_proj_weight=True, **apart),
    ]


def _cell(name, gates):
    def cases(t):
        state = [t(2, 2), t(2, 2)] if gates == 4 else t(2, 2)
        weights = t(2 * gates, 1), t(2 * gates, 2), t(2 * gates), t(2 * gates)
        return [call(t(2, 1), state, *weights)]

    return Op(f"{name}_cell", cases)


def _stack(name, gates):
    def cases(t):
        state = [t(2, 1, 1), t(2, 1, 1)] if gates == 4 else t(2, 1, 1)
        params = [t(gates, 1) for _ in range(4)]
        return [call(t(1, 2, 1), state, params, False, 1, 0.0, False, True, True)]

    return Op(name, cases)


GATES = {"rnn_tanh": 1, "rnn_relu": 1, "gru": 3, "lstm": 4}
OPS = [
    Op(
        "nn.functional.one_hot",
        lambda t: [call(t.index(3, 2, 2), 4), call(t.index(3), 3)],
        lambda x, n: np.eye(n, dtype=int)[x],
        "i",
    ),
    Op(
        "nn.functional.embedding",
        lambda t: [
            call(t.index(3, 2, 2), t(3, 2)),
            call(t.index(3), t(3, 2)),
            call(t.index(3, 0), t(3, 2)),
        ],
        lambda x, w: w[x],
    ),
    Op("embedding", lambda t: [call(t(3, 2), t.index(3, 4))], lambda w, x: w[x]),
    Op("nn.functional.embedding_bag", _bags),
    Op(
        "embedding_bag",
        lambda t: [call(t(4, 2), t.index(4, 5), dg.tensor([0, 2]), False, m) for m in (1, 2)],
    ),
    Op("nn.functional.scaled_dot_product_attention", _attention),
    Op("nn.functional.multi_head_attention_forward", _heads),
    *(_cell(name, gates) for name, gates in GATES.items()),
    *(_stack(name, gates) for name, gates in GATES.items()),
]
ELSEWHERE = {"embedding_renorm_": "functional/test_embeddings.py"}
