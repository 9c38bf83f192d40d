"""Every layer under every transform, and what single layers promise."""

import copy
import inspect
import pickle

import pytest

import dualgrad as dg
from dualgrad import nn
from dualgrad.autograd import forward_ad
from dualgrad.core import tree
from dualgrad.nn.utils import rnn
from tests.helpers import assert_close
from tests.nn.layer_cases import CASES

every_layer = pytest.mark.parametrize("case", CASES, ids=str)


def _results(layer, sample):
    return [y for y in tree.leaves(layer(*sample.args, **sample.kwargs)) if y is not None]


def _stateless(layer, sample):
    """The layer as a function of its state and of the sample's tensors."""

    def function(state, tensors):
        given = sample.replaced(sample.tensors(), tensors)
        results = dg.func.functional_call(layer, state, given.args, given.kwargs)
        return [y for y in tree.leaves(results) if y is not None]

    return function


def _state(layer):
    return {name: x.clone() for name, x in layer.state_dict().items()}


def test_every_layer_has_a_case():
    classes = [x for x in vars(nn.layers).values() if inspect.isclass(x)]
    names = {x.__name__ for x in classes if not x.__module__.endswith("linear")}
    assert names - {case.name for case in CASES} == {"RNNBase", "RNNCellBase"}


@every_layer
def test_dual_inputs_and_parameters_give_finite_differences(case):
    layer, sample = case.scrambled(), case.sample()
    function = _stateless(layer, sample)
    parameters = {name: x.detach() for name, x in layer.named_parameters()}
    directions = {x: dg.randn_like(x) for x in (*parameters.values(), *sample.variables())}

    def moved(move):
        state = _state(layer) | {name: move(x, directions[x]) for name, x in parameters.items()}
        return function(
            state, [move(x, directions[x]) if x in directions else x for x in sample.tensors()]
        )

    with forward_ad.dual_level():
        tangents = [forward_ad.unpack_dual(y).tangent for y in moved(forward_ad.make_dual)]
    ahead, behind = moved(lambda x, v: x + 1e-6 * v), moved(lambda x, v: x - 1e-6 * v)
    assert_close(tangents, [(a - b) / 2e-6 for a, b in zip(ahead, behind, strict=True)], 1e-6)


@every_layer
def test_vmap_over_an_ensemble_agrees_with_a_loop(case):
    layers, samples = [case.scrambled(), case.scrambled()], [case.sample(0), case.sample(1)]

    def stacked(rows):
        return tree.tree_map(lambda *xs: dg.stack(xs), *rows)

    states, tensors = stacked(map(_state, layers)), stacked(x.tensors() for x in samples)
    got = dg.vmap(_stateless(layers[0], samples[0]))(states, tensors)
    assert_close(got, stacked(map(_results, layers, samples)))
    assert_close(states, stacked(map(_state, layers)))


@every_layer
def test_compiled_step_agrees_with_eager(case):
    first = case.sample()

    def stepper(layer):
        def step(tensors):
            results = _results(layer, first.replaced(first.tensors(), tensors))
            layer.zero_grad()
            if list(layer.parameters()):
                sum(y.square().sum() for y in results).backward()
            return [y.detach() for y in results], [x.grad for x in layer.parameters()]

        return step

    layer = case.scrambled()
    twin = copy.deepcopy(layer)
    compiled, eager = dg.compile(stepper(layer), fullgraph=True), stepper(twin)
    for seed in range(3):
        tensors = case.sample(seed).tensors()
        assert_close(compiled(tensors), eager(tensors), 1e-8)
    assert_close(_state(layer), _state(twin), 1e-8)


@every_layer
def test_pickle_keeps_the_layer_and_forward_changes_no_attribute(case):
    layer, sample = case.scrambled(), case.sample()
    twin = pickle.loads(pickle.dumps(layer))
    before = [dict(vars(module)) for module in layer.modules()]
    assert_close(_results(twin, sample), _results(layer, sample))
    for module, attributes in zip(layer.modules(), before, strict=True):
        assert vars(module).keys() == attributes.keys()
        assert all(vars(module)[name] is value for name, value in attributes.items())


def test_settings_can_be_changed_afterwards():
    layer = nn.LeakyReLU(0.5)
    layer.negative_slope = 0.25
    assert layer(dg.tensor(-4.0)).item() == -1
    assert repr(layer) == "LeakyReLU(negative_slope=0.25)"


@pytest.mark.parametrize(
    "layer",
    [nn.Dropout(), nn.GRU(4, 4, 2, dropout=0.5), nn.TransformerEncoderLayer(4, 2, 8), nn.RReLU()],
)
def test_only_training_is_random(layer):
    x = dg.randn(5, 4)
    for training in (True, False):
        first, second = (tree.leaves(layer.train(training)(x))[0] for _ in range(2))
        assert bool((first == second).all()) is not training


@pytest.mark.parametrize(
    "layer",
    [
        nn.LayerNorm(2),
        nn.BatchNorm1d(2),
        nn.LSTM(2, 2),
        nn.GRUCell(2, 2),
        nn.PReLU(),
        nn.TransformerEncoderLayer(2, 1, 2),
    ],
)
def test_double_data_in_a_float_layer_names_the_conversion(layer):
    with pytest.raises((RuntimeError, ValueError), match=r"\.to\(dualgrad\.float32\)"):
        layer(dg.ones(3, 2, dtype=dg.float64))


def test_a_refused_batch_leaves_batch_norm_as_it_was():
    layer = nn.BatchNorm1d(2)
    before = _state(layer)
    with pytest.raises(ValueError, match="one value for each mean"):
        layer(dg.ones(1, 2))
    assert_close(_state(layer), before)


def test_running_statistics_take_no_derivative():
    layer, x = nn.BatchNorm1d(2), dg.randn(3, 2, requires_grad=True)
    with forward_ad.dual_level():
        layer(forward_ad.make_dual(x, dg.ones(3, 2)))
        assert forward_ad.unpack_dual(layer.running_mean).tangent is None
    assert not layer.running_mean.requires_grad
    assert_close(layer.running_mean, 0.1 * x.mean(0))


def test_batch_norm_loads_a_checkpoint_without_its_count():
    state = _state(nn.BatchNorm2d(2)) | {"running_mean": dg.ones(2)}
    del state["num_batches_tracked"]
    layer = nn.BatchNorm2d(2)
    layer.load_state_dict(state)
    assert layer.running_mean.tolist() == [1, 1]
    assert "num_batches_tracked" not in state


@pytest.mark.parametrize("kind", [nn.Embedding, nn.EmbeddingBag])
def test_embedding_from_pretrained_rows(kind):
    rows = dg.ones(3, 2)
    layer = kind.from_pretrained(rows, padding_idx=-1)
    assert (layer.weight.requires_grad, layer.padding_idx) == (False, 2)
    assert_close(layer.weight, dg.ones(3, 2))
    assert kind.from_pretrained(rows, freeze=False).weight.requires_grad
    assert kind(3, 2, padding_idx=1).weight[1].tolist() == [0, 0]


def test_is_causal_supplies_the_mask():
    layer, x = nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 3, 0.0), 1), dg.randn(3, 4)
    mask = nn.Transformer.generate_square_subsequent_mask(3)
    assert_close(layer(x, is_causal=True), layer(x, mask))
    assert_close(layer(x, mask)[:2], layer(x[:2], is_causal=True))


def test_packed_sequences_are_run_each_to_its_own_end():
    layer = nn.LSTM(2, 3, 2, bidirectional=True).double()
    sequences = [dg.randn(n, 2, dtype=dg.float64) for n in (2, 4, 1)]
    packed, (hidden, _) = layer(rnn.pack_sequence(sequences, enforce_sorted=False))
    alone = [layer(x) for x in sequences]
    assert_close(rnn.unpack_sequence(packed), [output for output, _ in alone])
    assert_close(hidden, dg.stack([state[0] for _, state in alone], 1))


def test_packed_sequences_in_both_modes():
    layer = nn.GRU(2, 2, bidirectional=True).double()

    def function(padded):
        packed = rnn.pack_padded_sequence(padded, [2, 3], enforce_sorted=False)
        return rnn.pad_packed_sequence(layer(packed)[0])[0]

    padded = dg.randn(3, 2, 2, dtype=dg.float64, requires_grad=True)
    assert dg.gradcheck(function, padded, check_forward_ad=True)


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.Sequential(nn.Embedding(5, 4, max_norm=1.0), nn.Dropout(), nn.RReLU()),
        lambda: nn.Sequential(nn.Embedding(5, 4), nn.TransformerEncoderLayer(4, 2, 3, 0.5)),
    ],
)
def test_compiled_training_draws_and_writes_as_eager_does(make):
    layer = make()

    def history(layer, wrap):
        dg.manual_seed(1)
        step = wrap(lambda index: layer(index).detach())
        return [step(dg.tensor([i, 0, i])) for i in range(4)], _state(layer)

    want = history(copy.deepcopy(layer), lambda step: step)
    assert_close(history(layer, lambda step: dg.compile(step, fullgraph=True)), want)


def test_compiled_function_follows_changing_lengths():
    layer = nn.GRU(2, 2)

    def last(padded, lengths):
        return layer(rnn.pack_padded_sequence(padded, lengths))[1].detach()

    compiled, padded = dg.compile(last), dg.randn(3, 2, 2)
    with pytest.warns(dg.compiler.CompileWarning):
        got = [compiled(padded, dg.tensor(lengths)) for lengths in ([3, 1], [2, 2])]
    assert_close(got, [last(padded, lengths) for lengths in ([3, 1], [2, 2])])


def test_sequences_of_several_dtypes_are_promoted():
    padded = rnn.pad_sequence([dg.tensor([1, 2]), dg.tensor([0.5])], batch_first=True)
    assert padded.tolist() == [[1, 2], [0.5, 0]]


def test_packed_sequences_in_any_order_with_a_state():
    layer, state = nn.GRU(2, 3), dg.randn(1, 2, 3)
    sequences = [dg.randn(1, 2), dg.randn(3, 2)]
    outputs, last = layer(rnn.pack_sequence(sequences, enforce_sorted=False), state)
    padded, lengths = rnn.pad_packed_sequence(outputs, True, total_length=4)
    assert (padded.shape, lengths.tolist()) == ((2, 4, 3), [1, 3])
    for i, sequence in enumerate(sequences):
        assert_close((padded[i, : len(sequence)], last[:, i]), layer(sequence, state[:, i]))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: nn.GRU(2, 0), ValueError, "must be positive"),
        (lambda: nn.LSTM(2, 3, proj_size=3), ValueError, "below its hidden_size"),
        (lambda: nn.GRU(2, 3)(dg.ones(2)), ValueError, "2 or 3 dimensions"),
        (lambda: nn.GRU(2, 3)(dg.ones(1, 2), dg.ones(3)), RuntimeError, "state must have"),
        (lambda: nn.GRU(2, 3)(dg.ones(1, 2).double()), ValueError, "convert the input"),
        (lambda: nn.MultiheadAttention(4, 3), AssertionError, "do not split into 3 heads"),
        (lambda: nn.GroupNorm(2, 3), ValueError, "do not split into 2 groups"),
        (lambda: nn.BatchNorm2d(2)(dg.ones(2, 2)), ValueError, "input of 4 dimensions"),
        (lambda: nn.InstanceNorm1d(2, affine=True)(dg.ones(3, 2)), ValueError, "2 channels"),
        (lambda: nn.Embedding(2, 2, _weight=dg.ones(2)), AssertionError, "weight of shape"),
        (lambda: nn.Embedding.from_pretrained(dg.ones(2)), AssertionError, "needs a matrix"),
        (lambda: nn.TransformerEncoderLayer(2, 1, activation="x"), RuntimeError, "'relu', 'gelu'"),
        (lambda: nn.Parameter([1.0]), TypeError, "expected a tensor"),
        (lambda: rnn.pack_padded_sequence(dg.ones(2, 2), [1, 2]), RuntimeError, "come first"),
        (lambda: rnn.pack_padded_sequence(dg.ones(2, 2), [3, 2]), RuntimeError, "from 1 to 2"),
        (lambda: rnn.pack_padded_sequence(dg.ones(2, 2), [2]), RuntimeError, "each of 2"),
        (lambda: rnn.pad_sequence([dg.ones(2), dg.ones(2, 2)]), RuntimeError, "differ only"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize(
    "text",
    [
        "Linear(in_features=2, out_features=3, bias=False)",
        "Unflatten(dim=1, unflattened_size=(2, 2))",
        "Embedding(4, 2, padding_idx=1, sparse=True)",
        "EmbeddingBag(4, 2, mode='sum')",
        "LSTM(2, 3, num_layers=2, bidirectional=True)",
        "GRUCell(2, 3, bias=False)",
        "Conv1d(2, 4, kernel_size=(3,), stride=(1,), groups=2, bias=False)",
        "Upsample(scale_factor=2.0, mode='nearest')",
        "MaxPool1d(kernel_size=2, stride=2, padding=0, dilation=1, ceil_mode=False)",
        "GroupNorm(2, 4, eps=1e-05, affine=True, bias=True)",
    ],
)
def test_a_layer_prints_as_the_call_that_makes_it(text):
    assert repr(eval(f"nn.{text}")) == text
