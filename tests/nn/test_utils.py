"""Clipping, vectors of parameters, and computed weights."""

import copy
import pickle

import numpy as np
import pytest

import dualgrad as dg
from dualgrad import nn
from dualgrad.nn import utils
from dualgrad.nn.utils import parametrizations, parametrize
from tests.helpers import as_array, assert_close, leaf


def _remove_parametrization(layer):
    return parametrize.remove_parametrizations(layer, "weight")


NORMS = [
    (utils.weight_norm, utils.remove_weight_norm),
    (utils.spectral_norm, utils.remove_spectral_norm),
    (parametrizations.weight_norm, _remove_parametrization),
    (parametrizations.spectral_norm, _remove_parametrization),
]


@pytest.mark.parametrize(("apply", "remove"), NORMS)
def test_norms_copy_differentiate_and_come_off(apply, remove):
    layer, x = apply(nn.Linear(3, 2).double()), dg.randn(4, 3).double()
    layer(x)
    want = layer.eval()(x)
    names, values = zip(*layer.named_parameters(), strict=True)

    def run(*tensors):
        return dg.func.functional_call(layer, dict(zip(names, tensors, strict=True)), x)

    assert dg.gradcheck(run, values, check_forward_ad=True)
    for twin in (copy.deepcopy(layer), pickle.loads(pickle.dumps(layer)), layer):
        assert_close(twin(x), want)
        assert type(remove(twin)) is nn.Linear
        assert sorted(twin.state_dict()) == ["bias", "weight"]
        assert_close(twin.train()(x), want)
    with pytest.raises(ValueError, match="has no"):
        remove(layer)


@pytest.mark.parametrize("apply", [utils.spectral_norm, parametrizations.spectral_norm])
def test_spectral_norm_converges_to_one(apply):
    layer = apply(nn.Linear(4, 3).double(), n_power_iterations=100)
    layer(dg.ones(4).double())
    assert np.linalg.norm(as_array(layer.weight), 2) == pytest.approx(1)


def test_a_weight_can_be_initialised_after_spectral_norm():
    layer = utils.spectral_norm(nn.Linear(2, 2))
    layer.weight.data.fill_(3)
    assert_close(layer(dg.ones(2)) - layer.bias, [1.0, 1.0])


def test_a_normalised_weight_is_never_stale_or_overwritten():
    layer = utils.weight_norm(nn.Linear(2, 3))
    layer.weight_g.data.fill_(5)
    assert_close(layer.weight.norm(dim=1), [5.0] * 3)
    with pytest.raises(AttributeError, match="weight_g"):
        layer.weight = nn.Parameter(dg.ones(3, 2))
    other = parametrizations.weight_norm(nn.Linear(2, 3))
    other.load_state_dict(layer.state_dict())
    assert_close(other.weight, layer.weight)
    other.weight = dg.ones(3, 2)
    assert_close(other.weight, dg.ones(3, 2))


def test_parametrizations_stack_and_keep_the_parameter():
    layer = nn.Linear(2, 2)
    weight = layer.weight
    for step in (nn.Tanh(), nn.Sigmoid()):
        parametrize.register_parametrization(layer, "weight", step)
    assert_close(layer.weight, weight.tanh().sigmoid())
    with pytest.raises(ValueError, match="unsafe"):
        parametrize.register_parametrization(layer, "weight", nn.Flatten(0))
    assert parametrize.remove_parametrizations(layer, "weight", False).weight is weight


def test_clipping_refuses_a_non_finite_norm_on_request():
    x = leaf([1, 2])
    assert utils.clip_grad_norm_(x, 1).item() == 0
    x.grad = dg.tensor([np.inf, 1.0], dtype=dg.float64)
    with pytest.raises(RuntimeError, match="non-finite"):
        utils.clip_grad_norm_(x, 1, error_if_nonfinite=True)
    assert x.grad.tolist() == [np.inf, 1]


@pytest.mark.parametrize(("dtype", "scale"), [(dg.float32, 1e30), (dg.float16, 1e3)])
def test_clipping_survives_squares_that_overflow(dtype, scale):
    x = dg.zeros(2, dtype=dtype, requires_grad=True)
    x.grad = dg.tensor([3 * scale, 4 * scale], dtype=dtype)
    assert_close(utils.clip_grad_norm_(x, 1), dg.tensor(5 * scale, dtype=dtype))
    assert_close(x.grad, [0.6, 0.8])


def test_a_vector_is_copied_into_parameters():
    layer, vector = nn.Linear(2, 2), dg.arange(6.0)
    utils.vector_to_parameters(vector, layer.parameters())
    vector.zero_()
    with pytest.raises(RuntimeError, match="6 elements"):
        utils.vector_to_parameters(dg.ones(7), layer.parameters())
    assert utils.parameters_to_vector(layer.parameters()).tolist() == list(range(6))
