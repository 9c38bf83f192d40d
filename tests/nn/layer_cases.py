"""Each layer without spatial dimensions, with its settings and an input."""

from collections.abc import Callable
from dataclasses import dataclass

import dualgrad as dg
from tests.samples.record import Maker, Sample, call

UNIT = {"low": 0.1, "high": 0.9}


@dataclass
class Case:
    name: str
    #: The arguments of the class. A function among them is given the library's `nn`.
    settings: Sample
    #: From a `Maker` to the arguments of the layer.
    inputs: Callable
    #: Whether training draws random numbers, so that only evaluation can be compared.
    random: bool = False
    #: How accurate PyTorch itself is in double precision.
    agreement: float = 1e-9

    def __str__(self):
        return self.name

    def build(self, library=dg, convert=lambda x: x):
        def given(x):
            return x(library.nn) if callable(x) else convert(x)

        kwargs = {key: given(x) for key, x in self.settings.kwargs.items()}
        layer = getattr(library.nn, self.name)(*map(given, self.settings.args), **kwargs)
        return layer.double().train(not self.random)

    def sample(self, seed=0):
        return self.inputs(Maker(dg.float64, seed))

    def scrambled(self):
        """The layer with no parameter at a value, such as 0 or 1, that would hide a mistake."""
        layer = self.build()
        for parameter in layer.parameters():
            dg.nn.init.uniform_(parameter, -1, 1)
        return layer


def _on(*shapes, **limits):
    return lambda t: call(*(t(*shape, **limits) for shape in shapes))


def _weights(size):
    return dg.arange(1.0, size + 1)


def _classes(t):
    return call(t(4, 3), dg.cat([dg.tensor([1, 2]), t.index(3, 2)]))


def _signs(t, size):
    return t.index(2, size) * 2 - 1


def _hiding(t, *shape):
    """A mask that leaves every query its first key."""
    return t.mask(*shape) & (dg.arange(shape[-1]) > 0)


def _self_attention(t):
    x = t(2, 3, 4)
    return call(x, x, x, _hiding(t, 2, 3), attn_mask=_hiding(t, 4, 3, 3))


def _encoder_layer(nn):
    return nn.TransformerEncoderLayer(4, 2, 3, 0.0, nn.Tanh())


def _decoder_layer(nn):
    return nn.TransformerDecoderLayer(4, 2, 3, 0.0, "gelu", bias=False)


ROWS, PAIR, TRIPLE = _on((2, 4)), _on((3, 2), (3, 2)), _on((3, 2), (3, 2), (3, 2))
PLAIN = "Sigmoid Tanh LogSigmoid Softsign Tanhshrink ReLU ReLU6 SELU SiLU Mish Hardswish"
CASES = [
    *(Case(name, call(), ROWS) for name in PLAIN.split()),
    *(Case(name, call(0.7), ROWS) for name in ("ELU", "LeakyReLU", "Hardshrink", "Softshrink")),
    *(Case(name, call(0), ROWS) for name in ("Softmax", "Softmin", "LogSoftmax", "GLU")),
    *(Case(name, call(0.2, 1.5), ROWS) for name in ("Threshold", "Hardtanh")),
    # PyTorch's gradients of these two have a constant in single precision.
    Case("Hardsigmoid", call(), ROWS, agreement=1e-7),
    Case("CELU", call(0.7), ROWS, agreement=1e-7),
    Case("Softplus", call(2.0, 1.0), ROWS),
    Case("GELU", call("tanh"), ROWS),
    Case("RReLU", call(), ROWS, random=True),
    Case("PReLU", call(4), ROWS),
    Case("Softmax2d", call(), _on((3, 2, 1))),
    *(
        Case(name, call(0.3), _on((2, 2, 1)), random=True)
        for name in ("Dropout", "Dropout1d", "AlphaDropout", "FeatureAlphaDropout")
    ),
    *(Case(name, call(), _on((2, 2, 1, 1)), random=True) for name in ("Dropout2d", "Dropout3d")),
    Case("CosineSimilarity", call(0), PAIR),
    Case("PairwiseDistance", call(3.0, keepdim=True), PAIR),
    Case("Bilinear", call(2, 2, 3), PAIR),
    # Losses
    Case("L1Loss", call(), PAIR),
    Case("MSELoss", call(size_average=False), PAIR),
    Case("SoftMarginLoss", call(reduce=False), lambda t: call(t(3), t.fixed(t(3).sgn()))),
    Case("SmoothL1Loss", call(beta=2.0), PAIR),
    Case("HuberLoss", call("none", 2.0), PAIR),
    Case("BCELoss", call(_weights(2)), _on((3, 2), (3, 2), **UNIT)),
    Case("BCEWithLogitsLoss", call(pos_weight=_weights(2)), PAIR),
    Case("MultiLabelSoftMarginLoss", call(_weights(2)), PAIR),
    Case("MultiLabelMarginLoss", call(), lambda t: call(t(2, 4), t.index(5, 2, 4) - 1)),
    Case("NLLLoss", call(_weights(3), ignore_index=1), _classes),
    Case("CrossEntropyLoss", call(_weights(3), ignore_index=1, label_smoothing=0.1), _classes),
    Case("MultiMarginLoss", call(2, 0.5, _weights(3)), _classes),
    Case("KLDivLoss", call(reduction="batchmean", log_target=True), PAIR),
    Case("PoissonNLLLoss", call(full=True), _on((4,), (4,), low=0.1)),
    Case("GaussianNLLLoss", call(full=True), _on((3,), (3,), (3,), **UNIT)),
    Case("HingeEmbeddingLoss", call(0.5), lambda t: call(t(4), _signs(t, 4))),
    Case("MarginRankingLoss", call(0.5), lambda t: call(t(4), t(4), _signs(t, 4))),
    Case("CosineEmbeddingLoss", call(-0.5), lambda t: call(t(4, 2), t(4, 2), _signs(t, 4))),
    Case("TripletMarginLoss", call(2.0, 1.0, swap=True), TRIPLE),
    Case("TripletMarginWithDistanceLoss", call(margin=2.0), TRIPLE),
    Case("CTCLoss", call(), lambda t: call(t(4, 2, 3), t.index(2, 2, 2) + 1, (4, 3), (2, 1))),
    # Norms
    Case("LayerNorm", call(4), ROWS),
    Case("LayerNorm", call([2, 4], 0.1, bias=False), ROWS),
    Case("RMSNorm", call(4), ROWS),
    Case("GroupNorm", call(2, 4), _on((2, 4, 2))),
    Case("GroupNorm", call(1, 4, affine=False), ROWS),
    Case("LocalResponseNorm", call(2, 0.5), _on((1, 3, 2))),
    Case("BatchNorm1d", call(2), _on((3, 2))),
    Case("BatchNorm2d", call(2, momentum=None, bias=False), _on((2, 2, 2, 1))),
    Case("BatchNorm3d", call(2, affine=False, track_running_stats=False), _on((2, 2, 1, 2, 1))),
    Case("InstanceNorm1d", call(2), _on((2, 3))),
    Case("InstanceNorm2d", call(2, affine=True, track_running_stats=True), _on((2, 2, 2, 2))),
    Case("InstanceNorm3d", call(1, affine=True), _on((1, 3, 1, 1))),
    # Embeddings
    Case("Embedding", call(4, 2), lambda t: call(t.index(4, 2, 3))),
    Case("EmbeddingBag", call(4, 2, padding_idx=-1), lambda t: call(t.index(4, 2, 3))),
    Case(
        "EmbeddingBag",
        call(4, 2, mode="sum", include_last_offset=True),
        lambda t: call(t.index(4, 5), dg.tensor([0, 2, 5]), t(5)),
    ),
    # Recurrence
    Case("RNNCell", call(2, 3, False, "relu"), lambda t: call(t(2, 2), t(2, 3))),
    Case("GRUCell", call(2, 3), lambda t: call(t(2), t(3))),
    Case("LSTMCell", call(2, 3), _on((2, 2))),
    Case("LSTMCell", call(2, 3, False), lambda t: call(t(2), (t(3), t(3)))),
    Case("RNN", call(2, 3, 2, bidirectional=True), _on((2, 2, 2))),
    Case("RNN", call(2, 3, 1, "relu", False), lambda t: call(t(3, 2), t(1, 3))),
    Case(
        "GRU",
        call(2, 3, batch_first=True, bidirectional=True),
        lambda t: call(t(1, 3, 2), t(2, 1, 3)),
    ),
    Case("GRU", call(2, 2, 2, dropout=0.5, batch_first=True), _on((2, 2)), random=True),
    Case("LSTM", call(2, 3), lambda t: call(t(3, 2, 2), (t(1, 2, 3), t(1, 2, 3)))),
    Case("LSTM", call(2, 3, 2, bidirectional=True, proj_size=1), _on((2, 1, 2))),
    # Attention
    Case("MultiheadAttention", call(4, 2, batch_first=True), _self_attention),
    Case(
        "MultiheadAttention",
        call(4, 2, bias=False, add_bias_kv=True, add_zero_attn=True, kdim=3, vdim=1),
        lambda t: call(t(2, 4), t(3, 3), t(3, 1), t(3), True, t(2, 2, 3), False),
    ),
    Case(
        "TransformerEncoderLayer",
        call(4, 2, 3, 0.0, "gelu", batch_first=True, norm_first=True),
        lambda t: call(t(2, 3, 4), _hiding(t, 3, 3), _hiding(t, 2, 3)),
    ),
    Case(
        "TransformerDecoderLayer",
        call(4, 2, 3),
        lambda t: call(t(2, 1, 4), t(3, 1, 4), t(2, 2), t(2, 3), t(1, 2), t(1, 3)),
        random=True,
    ),
    Case(
        "TransformerEncoder",
        call(_encoder_layer, 2, lambda nn: nn.LayerNorm(4)),
        lambda t: call(t(3, 4), t(3, 3), t(3)),
    ),
    Case("TransformerDecoder", call(_decoder_layer, 1), _on((2, 4), (3, 4))),
    Case(
        "Transformer",
        call(4, 2, 1, 1, 3, 0.0),
        lambda t: call(
            t(3, 1, 4), t(2, 1, 4), t(3, 3), t(2, 2), t(2, 3), t(1, 3), t(1, 2), t(1, 3)
        ),
    ),
]
