"""What the samples of the neural-network functions leave out: writes, options and errors."""

import pytest
import torch

import dualgrad as dg
from dualgrad.core import tree
from tests.helpers import assert_close
from tests.parity.test_samples import to_torch
from tests.samples.record import Maker

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def _agree(function, *values):
    """`function(library, *values)` gives the same results and gradients, and the same writes."""

    def run(library, given):
        leaves = [x.requires_grad_() for x in tree.leaves(given) if x.is_floating_point()]
        results = tree.leaves(function(library, *given))
        loss = sum(y.sin().sum() for y in results if y.requires_grad)
        return results, library.autograd.grad(loss, leaves), given

    theirs = run(torch, tree.tree_map(to_torch, values))
    assert_close(run(dg, values), theirs, 1e-9)


@pytest.fixture
def t():
    return Maker(dg.float64, 0)


@pytest.mark.parametrize("name", ["batch_norm", "instance_norm"])
def test_running_statistics(name, t):
    def run(library, x):
        running = [library.full((2,), value, dtype=x.dtype) for value in (0.5, 2.0)]
        result = getattr(library, name)(x, None, None, *running, True, 0.3, 1e-5, False)
        library.batch_norm_update_stats(x.detach() * 2, *running, 0.2)
        return result, running

    _agree(run, t(3, 2, 4))


@pytest.mark.parametrize(
    "options",
    [{"padding_idx": -2}, {"scale_grad_by_freq": True}, {"max_norm": 1.0, "norm_type": 1}],
)
def test_embedding_options(options, t):
    _agree(lambda lib, *xs: lib.nn.functional.embedding(*xs, **options), t.index(4, 3, 3), t(4, 2))


def test_large_bags(t):
    def run(library, index, table, weights):
        offsets = library.tensor([0, 100, 100, 350])
        return library.nn.functional.embedding_bag(
            index, table, offsets, mode="sum", per_sample_weights=weights
        )

    _agree(run, t.index(20, 600), t(20, 16), t(600))


@pytest.mark.parametrize(
    ("name", "gates"), [("rnn_tanh", 1), ("rnn_relu", 1), ("gru", 3), ("lstm", 4)]
)
@pytest.mark.parametrize("packed", [False, True])
def test_stacks_of_recurrent_layers(name, gates, packed, t):
    def run(library, x, hidden, params):
        state = (hidden, hidden * 2) if name == "lstm" else hidden
        settings = state, params, True, 2, 0.5, False, True
        if packed:
            return getattr(library, name)(x.flatten(0, 1)[:5], library.tensor([2, 2, 1]), *settings)
        return getattr(library, name)(x, *settings, False)

    rows = 2 * gates
    params = [x for n in (3, 3, 4, 4) for x in (t(rows, n), t(rows, 2), t(rows), t(rows))]
    _agree(run, t(3, 2, 3), t(4, 2, 2), params)


def test_attention_with_given_keys_and_values(t):
    def run(library, x, inward, outward, keys, values):
        settings = 4, 2, inward, None, None, None, False, 0.0, outward, None
        attend = library.nn.functional.multi_head_attention_forward
        return attend(x, x, x, *settings, static_k=keys, static_v=values)

    _agree(run, t(3, 1, 4), t(12, 4), t(4, 4), t(2, 5, 2), t(2, 5, 2))


def test_ctc_with_repeats_and_impossible_targets(t):
    def run(library, logits):
        targets = library.tensor([[1, 1, 2, 2], [1, 1, 1, 0], [2, 1, 0, 0], [0, 0, 0, 0]])
        lengths = library.tensor([7, 4, 1, 0]), library.tensor([4, 3, 2, 0])
        return library.nn.functional.ctc_loss(
            logits.log_softmax(2), targets, *lengths, 0, "none", True
        )

    _agree(run, t(7, 4, 3))


def test_multilabel_margin_with_many_classes(t):
    _agree(
        lambda lib, *xs: lib.nn.functional.multilabel_margin_loss(*xs),
        t(5, 30),
        t.index(31, 5, 30) - 1,
    )


MISTAKES = """
F.linear(x, x.T)
F.linear(x, x, v)
F.linear(x.double(), x)
F.linear([1.0], x)
F.bilinear(x, x, x[None])
F.hardtanh(x, 2, 1)
F.elu(i)
F.celu(x, 0)
F.gelu(x, approximate="cubic")
F.glu(x)
F.prelu(x, v[:2])
F.rrelu(x, 0.5, 0.1)
F.softshrink(x, -1)
F.softmax(x, 2)
F.softmax(i, 0)
F.dropout(x, 2)
F.dropout(i)
F.dropout1d(v)
lib.dropout(x, 2, True)
F.cross_entropy(x, i[:1])
F.cross_entropy(x, i.float())
F.cross_entropy(x, i + 3)
F.cross_entropy(x, i - 3)
F.cross_entropy(x, i, v[:2])
F.cross_entropy(x[:, :, None], i.expand(2, 2))
F.cross_entropy(x, x, ignore_index=1)
F.cross_entropy(x, i, label_smoothing=2.0)
F.nll_loss(x, i, reduction="median")
F.binary_cross_entropy(x + 1, x)
F.binary_cross_entropy(x, v)
F.binary_cross_entropy_with_logits(x, v)
F.mse_loss(x, x.T)
F.huber_loss(x, x, delta=0)
F.smooth_l1_loss(x, x, beta=-1)
F.gaussian_nll_loss(x, x, -x)
F.gaussian_nll_loss(x, x, x.T)
F.multi_margin_loss(x, i, p=3)
F.multi_margin_loss(x, i + 3)
F.multilabel_margin_loss(x, i)
F.margin_ranking_loss(x, x, v)
F.cosine_embedding_loss(x, x, x)
F.triplet_margin_loss(x, x, x, margin=0)
F.ctc_loss(x[:, None], i[None], [3], [1])
F.ctc_loss(x[:, None], i[None], [2], [3])
F.ctc_loss(x[:, None], i[None], [2], [1], blank=3)
F.layer_norm(x, (2,))
F.layer_norm(x, (3,), v[:2])
F.group_norm(x, 2)
F.batch_norm(x, None, None)
F.batch_norm(x[:1], None, None, training=True)
F.instance_norm(x[:, :, None])
F.local_response_norm(x, 2)
F.one_hot(x)
F.one_hot(i, 1)
F.embedding(i + 2, x)
F.embedding(v, x)
F.embedding(i, x, 7)
F.embedding_bag(i, x)
F.embedding_bag(i, x, i + 1)
F.embedding_bag(i, x, i, mode="min")
F.embedding_bag(i, x, i, per_sample_weights=v[:2])
F.scaled_dot_product_attention(x, x.T, x)
F.scaled_dot_product_attention(x, x, x, v)
lib.gru_cell(x, x, x, x)
nn.Dropout(2)
nn.GroupNorm(2, 3)
nn.BatchNorm2d(3)(x)
nn.Hardtanh(1, 1)
nn.LSTM(3, 0)
nn.GRU(3, 3, proj_size=1)
nn.RNN(3, 3, nonlinearity="gelu")
nn.GRU(2, 2)(x)
nn.GRU(3, 2)(v)
nn.GRU(3, 2)(x, x)
nn.GRU(3, 2)(x[:0])
nn.LSTMCell(3, 2)(x, (x, x))
nn.MultiheadAttention(3, 2)
nn.MultiheadAttention(2, 1)(x, x, x)
nn.MultiheadAttention(3, 1)(x, x, x, attn_mask=x)
nn.TransformerEncoderLayer(2, 1, activation="elu")
nn.utils.rnn.pack_padded_sequence(x, [1, 2, 1])
nn.utils.rnn.pack_padded_sequence(x, [1, 1, 0])
nn.utils.rnn.pad_sequence([x, x.T])
"""


@pytest.mark.parametrize("mistake", MISTAKES.strip().splitlines())
def test_mistakes_raise_the_same_class(mistake):
    def raised(lib):
        tensors = {"x": lib.ones(2, 3), "v": lib.ones(3), "i": lib.arange(2)}
        with pytest.raises(Exception) as caught:
            eval(mistake, {"lib": lib, "nn": lib.nn, "F": lib.nn.functional, **tensors})
        return caught.type

    assert raised(dg) is raised(torch)
