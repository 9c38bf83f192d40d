"""The layers without spatial dimensions, and padded and packed sequences, beside PyTorch."""

import inspect

import pytest
import torch

import dualgrad as dg
from dualgrad.core import tree
from tests.helpers import as_array, assert_close
from tests.nn.layer_cases import CASES
from tests.parity.test_samples import to_torch

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")
every_layer = pytest.mark.parametrize("case", CASES, ids=str)


def _step(library, layer, args, kwargs):
    """The results, and the gradients of the inputs and parameters."""
    inputs = [x for x in tree.leaves((args, kwargs)) if getattr(x, "requires_grad", False)]
    if type(layer).__name__ == "CTCLoss":  # PyTorch's gradient is right only behind this.
        args = args[0].log_softmax(2), *args[1:]
    results = [y for y in tree.leaves(layer(*args, **kwargs)) if y is not None]
    loss = sum((y + 1).sin().sum() for y in results)
    return results, library.autograd.grad(loss, [*inputs, *layer.parameters()])


def _twin(ours, theirs):
    theirs.load_state_dict({name: to_torch(x) for name, x in ours.state_dict().items()})
    return theirs


@every_layer
def test_results_gradients_and_state(case):
    ours = case.scrambled()
    theirs = _twin(ours, case.build(torch, to_torch))
    assert list(ours.state_dict()) == list(theirs.state_dict())
    for seed, training in enumerate([not case.random, not case.random, False]):
        sample = case.sample(seed)
        for x in sample.variables():
            x.requires_grad_()
        copies = {x: to_torch(x).requires_grad_(x.requires_grad) for x in sample.tensors()}
        mirrored = sample.mapped(copies.get)
        got = _step(dg, ours.train(training), sample.args, sample.kwargs)
        want = _step(torch, theirs.train(training), mirrored.args, mirrored.kwargs)
        assert_close(got, want, case.agreement)
        assert_close(list(ours.buffers()), list(theirs.buffers()))


@every_layer
def test_repr(case):
    theirs = repr(case.build(torch, to_torch)).replace("NonDynamicallyQuantizable", "")
    assert repr(case.build()) == theirs


def _arguments(function):
    """Names and plain defaults, without PyTorch's private and retired arguments."""
    found = inspect.signature(function).parameters.values()
    kept = [x for x in found if x.name not in ("_stacklevel", "min_value", "max_value")]
    return [(x.name, None if callable(x.default) else x.default) for x in kept]


@every_layer
def test_layer_signatures(case):
    ours, theirs = getattr(dg.nn, case.name), getattr(torch.nn, case.name)
    if "args" not in inspect.signature(theirs).parameters:
        assert _arguments(ours) == _arguments(theirs)
    assert _arguments(ours.forward) == _arguments(theirs.forward)


def test_function_signatures():
    for name, ours in vars(dg.functional).items():
        theirs = getattr(torch.nn.functional, name, None)
        spatial = (
            "spatial" in getattr(inspect.unwrap(ours), "__module__", "") if callable(ours) else True
        )
        if inspect.isfunction(theirs) and not spatial:
            assert _arguments(ours) == _arguments(theirs), name


@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("Bilinear", (9, 4, 900)),
        ("PReLU", (3,)),
        ("LayerNorm", (3,)),
        ("BatchNorm1d", (3,)),
        ("Embedding", (100, 30)),
        ("EmbeddingBag", (100, 30)),
        ("LSTM", (4, 250)),
        ("GRUCell", (4, 300)),
        ("MultiheadAttention", (900, 2, 0.0, True, True, False, 8, 16)),
        ("Transformer", (40, 2, 1, 1, 900)),
    ],
)
def test_initial_values_have_the_same_distribution(name, args):
    torch.manual_seed(0)
    ours, theirs = (getattr(library.nn, name)(*args).state_dict() for library in (dg, torch))
    for key in theirs:
        x, y = as_array(ours[key]), as_array(theirs[key])
        assert x.dtype == y.dtype
        error = 5 * y.std() / y.size**0.5  # Five standard errors.
        assert abs(x.mean() - y.mean()) <= 2**0.5 * error, key
        assert abs(x.std() - y.std()) <= error, key
        assert (abs(x).max() > 2.5 * x.std()) == (abs(y).max() > 2.5 * y.std()), key


@pytest.mark.parametrize("name", ["RNN", "GRU", "LSTM"])
@pytest.mark.parametrize(("lengths", "in_order"), [([4, 2, 1], True), ([2, 3, 1], False)])
def test_packed_sequences(name, lengths, in_order):
    ours = getattr(dg.nn, name)(2, 3, 2, bidirectional=True).double()
    theirs = _twin(ours, getattr(torch.nn, name)(2, 3, 2, bidirectional=True).double())

    def run(library, layer, padded, hidden):
        rnn, inputs = library.nn.utils.rnn, [padded.requires_grad_(), hidden.requires_grad_()]
        packed = rnn.pack_padded_sequence(padded, lengths, True, in_order)
        output, last = layer(packed, (hidden, -hidden) if name == "LSTM" else hidden)
        again, counts = rnn.pad_packed_sequence(output, True, 0.5, 5)
        loss = again.sin().sum() + tree.leaves(last)[-1].sin().sum()
        fields = [x for x in packed if x is not None]
        return (
            fields,
            again,
            counts,
            last,
            library.autograd.grad(loss, [*inputs, *layer.parameters()]),
        )

    values = [dg.randn(3, 4, 2, dtype=dg.float64), dg.randn(4, 3, 3, dtype=dg.float64)]
    assert_close(run(dg, ours, *values), run(torch, theirs, *map(to_torch, values)))


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("batch_first", [False, True])
def test_padding_and_packing_lists(side, batch_first):
    def run(library, sequences):
        rnn = library.nn.utils.rnn
        padded = rnn.pad_sequence(sequences, batch_first, 7, side)
        packed = rnn.pack_sequence(sequences, enforce_sorted=False)
        cut = rnn.unpad_sequence(padded.clone(), library.tensor([1, 3, 2]), batch_first)
        return padded, tuple(packed), rnn.unpack_sequence(packed), cut

    sequences = [dg.randint(5, (n, 2)) for n in (1, 3, 2)]
    assert_close(run(dg, sequences), run(torch, list(map(to_torch, sequences))))
