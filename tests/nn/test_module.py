"""Registering members, state dicts, conversion, hooks, containers and functional calls."""

import copy
import gc
import pickle
import threading
import weakref

import numpy as np
import pytest

import dualgrad as dg
from dualgrad import nn
from dualgrad.func import functional_call, stack_module_state
from tests.helpers import as_array, assert_close, doubles, leaf


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(2, 2), nn.Linear(2, 2, bias=False)
        self.second.weight = self.first.weight
        self.register_buffer("calls", dg.zeros((), dtype=dg.int64))
        self.offset = nn.Buffer(dg.ones(2), persistent=False)

    def forward(self, x):
        return self.second(self.first(x).tanh()) + self.offset


def test_attributes_and_registries_agree():
    model, other = Tied(), nn.Identity()
    model._modules["first"] = other
    assert model.first is other
    model.first = nn.Parameter(dg.ones(1))
    assert list(model._modules) == ["second"]
    assert model._parameters["first"] is model.first
    del model.first
    model._buffers.pop("calls")
    assert not hasattr(model, "first")
    assert not hasattr(model, "calls")
    model.offset = dg.zeros(2)
    assert list(model.state_dict()) == ["second.weight"]


@pytest.mark.parametrize(
    ("action", "error"),
    [
        (lambda m: setattr(m.first, "weight", dg.ones(2, 2)), TypeError),
        (lambda m: setattr(m, "first", 3), TypeError),
        (lambda m: setattr(m, "calls", 3), TypeError),
        (lambda m: m.register_buffer("a.b", None), KeyError),
        (lambda m: m.register_buffer("first", None), KeyError),
        (lambda m: m.add_module("forward", nn.Identity()), KeyError),
        (lambda m: m.get_submodule("first.weight"), AttributeError),
        (lambda m: m.set_submodule("third", nn.Identity(), strict=True), AttributeError),
        (lambda m: m.to(dg.int64), TypeError),
        (lambda m: m.train("eval"), ValueError),
        (lambda m: nn.Module()(), NotImplementedError),
        (lambda m: setattr(Tied.__new__(Tied), "child", m), AttributeError),
    ],
)
def test_mistakes_change_nothing(action, error):
    model = Tied()
    before = model.state_dict(keep_vars=True)
    with pytest.raises(error):
        action(model)
    assert list(map(id, model.state_dict(keep_vars=True).values())) == list(
        map(id, before.values())
    )


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_copies_keep_ties_and_share_nothing(duplicate):
    model, x = Tied(), dg.randn(3, 2)
    twin = duplicate(model)
    assert twin.second.weight is twin.first.weight is twin.first._parameters["weight"]
    assert isinstance(twin.first.weight, nn.Parameter)
    assert_close(twin(x), model(x))
    twin.first.bias = None
    nn.init.zeros_(twin.first.weight)
    assert len(list(twin.parameters())) == 1
    assert model.first.bias is not None
    assert model.first.weight.abs().sum() > 0


@pytest.mark.parametrize("wrap", [lambda m: m, nn.utils.spectral_norm, nn.utils.weight_norm])
def test_a_model_is_freed_without_the_cycle_collector(wrap):
    gc.disable()
    try:
        model = nn.Sequential(wrap(nn.Linear(2, 2)))
        optimizer = dg.optim.Adam(model.parameters())
        model(dg.ones(2)).sum().backward()
        optimizer.step()
        references = [weakref.ref(x) for x in (model, model[0], model[0].bias)]
        del model, optimizer
        assert not any(reference() is not None for reference in references)
    finally:
        gc.enable()


def test_to_keeps_parameters_and_integer_buffers():
    model = Tied()
    weight, optimizer = model.first.weight, dg.optim.SGD(model.parameters(), 1.0)
    model(dg.ones(2)).sum().backward()
    assert model.to("cpu").first.weight.dtype is dg.float32
    assert model.to(dg.float64) is model
    assert model.second.weight is weight
    assert (weight.grad.dtype, model.offset.dtype, model.calls.dtype) == (
        dg.float64,
        dg.float64,
        dg.int64,
    )
    model(doubles([1, 2])).sum().backward()
    expected = weight - weight.grad
    optimizer.step()
    assert_close(weight, expected)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda s: s.pop("calls"), "Missing keys.*'calls'"),
        (lambda s: s.update({"first.other": 1, "third.weight": 1}), "third.weight.*first.other"),
        (lambda s: s.update({"offset": dg.ones(2)}), "Unexpected keys.*'offset'"),
        (lambda s: s.update({"second.weight": dg.ones(2)}), r"second.weight.*\(2,\).*\(2, 2\)"),
        (lambda s: s.update({"second.weight": np.ones((2, 2))}), "must be a tensor"),
    ],
)
def test_a_refused_state_changes_nothing(change, message):
    model, state = Tied(), Tied().state_dict()
    before = copy.deepcopy(model.state_dict())
    change(state)
    with pytest.raises(RuntimeError, match=message):
        model.load_state_dict(state)
    assert_close(model.state_dict(), before, 0)


def test_lenient_loading_and_assignment():
    model, bias = Tied(), doubles([1, 2])
    keys = model.load_state_dict({"first.bias": bias, "x": 1}, strict=False, assign=True)
    assert keys == (["calls", "first.weight", "second.weight"], ["x"])
    assert model.first.bias.data_ptr() == bias.data_ptr()
    assert model.first.bias.requires_grad


def test_extra_state_and_state_hooks():
    class Counting(nn.Linear):
        count = 0

        def get_extra_state(self):
            return self.count

        def set_extra_state(self, state):
            self.count = state

    old, new = Counting(1, 1), Counting(1, 1)
    old.count = 7
    old.register_state_dict_post_hook(
        lambda m, state, *_: state.update(w=state.pop("weight"), b=state.pop("bias"))
    )
    new.register_load_state_dict_pre_hook(lambda m, state, *_: state.update(weight=state.pop("w")))
    new.register_load_state_dict_post_hook(lambda m, keys: [names.clear() for names in keys])
    new.load_state_dict(old.state_dict())
    assert (new.count, new.weight.item()) == (7, old.weight.item())


def test_hook_options_and_removal():
    layer, seen = nn.Linear(2, 1), []
    handle = layer.register_forward_pre_hook(
        lambda m, args, kwargs: ((kwargs["x"],), {}), with_kwargs=True
    )
    layer.register_forward_hook(lambda m, args, out: seen.append(out), always_call=True)
    result = layer(x=dg.ones(2))
    handle.remove()
    with pytest.raises(TypeError):
        layer(x=dg.ones(2))
    assert seen[0] is result
    assert seen[1:] == [None]


def test_backward_hooks_leave_other_derivatives_alone():
    model, calls = Tied().double(), []
    model.register_full_backward_hook(lambda *_: calls.append(1))
    x = leaf([0.3, 0.5])
    dg.func.jvp(model, x, doubles([1, 1]))
    assert not calls
    assert dg.gradcheck(model, [x], check_forward_ad=True)
    assert dg.gradgradcheck(model, [x])


@pytest.mark.parametrize("build", [lambda xs: nn.Sequential(*xs), nn.ModuleList])
def test_lists_behave_as_lists(build):
    plain = [nn.Identity() for _ in range(5)]
    container, new = build(plain), nn.Linear(1, 1)
    for each in (plain, container):
        each.insert(1, new)
        del each[2:4]
        each[-1] = new
        each.append(each.pop(0))
        each.extend(each[:2])
    assert list(container) == plain
    assert list(container._modules) == list("012345")
    assert list(container + container) == plain * 2
    with pytest.raises(IndexError):
        container[6]
    with pytest.raises(TypeError):
        container.insert(0, len)
    assert list(container) == plain


def test_dicts_behave_as_dicts():
    layers = nn.ModuleDict([("b", nn.Linear(1, 1)), ("a", nn.Identity())])
    assert layers.pop("a") not in layers.values()
    layers.update({"c": nn.Linear(1, 1, bias=False)})
    assert list(layers.state_dict()) == ["b.weight", "b.bias", "c.weight"]
    assert layers != nn.ModuleDict(layers)
    assert "a" not in layers


def test_functional_call_in_both_modes_with_ties():
    model, x = Tied().double(), doubles([[0.2, -0.4]])
    weight = model.first.weight

    def run(w):
        return functional_call(model, {"first.weight": w}, x)

    assert dg.gradcheck(run, [leaf([[1, 2], [0.5, -1]])], check_forward_ad=True)
    model(x).sum().backward()
    assert_close(dg.func.grad(lambda w: run(w).sum())(weight.detach()), weight.grad)
    with pytest.raises(RuntimeError, match="linear"):
        run(doubles([[1, 2, 3]]))
    assert model.first.weight is model.second.weight is weight


@pytest.mark.parametrize(
    ("tensors", "options", "error"),
    [
        ({"first.wieght": dg.ones(2, 2)}, {}, RuntimeError),
        ({"first.bias": dg.ones(2)}, {"strict": True}, RuntimeError),
        ({"first.weight": dg.ones(2, 2), "second.weight": dg.ones(2, 2)}, {}, ValueError),
        ([{"calls": dg.ones(())}] * 2, {}, ValueError),
    ],
)
def test_functional_call_mistakes(tensors, options, error):
    with pytest.raises(error, match="functional_call"):
        functional_call(Tied(), tensors, dg.ones(2), **options)


def test_an_ensemble_runs_under_vmap():
    models, x = [Tied() for _ in range(3)], dg.randn(4, 2)
    results = dg.vmap(lambda *state: functional_call(models[0], state, x))(
        *stack_module_state(models)
    )
    assert_close(results, dg.stack([model(x) for model in models]))


@pytest.mark.parametrize("shape", [(3, 5), (5, 3), (4, 2, 2)])
@pytest.mark.parametrize("dtype", [dg.float64, dg.complex128])
def test_orthogonal(shape, dtype):
    matrix = nn.init.orthogonal_(nn.Parameter(dg.empty(shape, dtype=dtype)), 2).flatten(1)
    assert_close(np.linalg.svdvals(as_array(matrix)), np.full(min(matrix.shape), 2.0))


@pytest.mark.parametrize("sign", [1, -1])
def test_a_truncated_normal_far_in_the_tail(sign):
    a, b = sorted([50 * sign, 60 * sign])
    excess = nn.init.trunc_normal_(dg.empty(4000).double(), a=a, b=b) * sign - 50
    assert excess.mean().item() == pytest.approx(1 / 50, rel=0.05)


def test_sparse():
    assert (nn.init.sparse_(dg.empty(10, 3), 0.25) == 0).sum(0).tolist() == [3, 3, 3]


def test_a_compiled_child_is_registered():
    model = nn.Sequential(dg.compile(inner := Tied())).double().eval()
    model.load_state_dict(nn.Sequential(Tied()).state_dict())
    assert list(map(id, model.parameters())) == list(map(id, inner.parameters()))
    assert (inner.training, inner.offset.dtype) == (False, dg.float64)


def test_a_state_may_swap_the_modules_own_tensors():
    model = nn.Sequential(nn.Linear(1, 1, False), nn.Linear(1, 1, False))
    before = [layer.weight.item() for layer in model]
    model.load_state_dict({"0.weight": model[1].weight, "1.weight": model[0].weight.T})
    assert [layer.weight.item() for layer in model] == before[::-1]


def test_overrides_take_part_in_saving_loading_and_converting():
    class Cached(nn.Linear):
        def _save_to_state_dict(self, destination, prefix, keep_vars):
            super()._save_to_state_dict(destination, prefix, keep_vars)
            destination[prefix + "version"] = 2

        def _load_from_state_dict(self, state, prefix, *rest):
            factor = state.pop(prefix + "version")
            super()._load_from_state_dict(state, prefix, *rest)
            self.cache = self.weight.detach() * factor

        def _apply(self, fn):
            self.cache = fn(self.cache)
            return super()._apply(fn)

    old, new = nn.Sequential(Cached(2, 1)), nn.Sequential(Cached(2, 1))
    new.load_state_dict(old.state_dict())
    assert_close(new.double()[0].cache, old[0].weight.double() * 2)


@pytest.mark.parametrize("assign", [False, True])
def test_an_error_late_in_loading_changes_nothing(assign):
    class Stamped(nn.Linear):
        stamp = 1

        def get_extra_state(self):
            return self.stamp

        def set_extra_state(self, state):
            self.stamp = state

    model = Stamped(1, 1)
    weight, before = model.weight, copy.deepcopy(model.state_dict())
    model.register_load_state_dict_post_hook(lambda _, keys: keys.missing_keys.append("other"))
    with pytest.raises(RuntimeError, match="Missing.*other"):
        model.load_state_dict({key: x + 1 for key, x in before.items()}, assign=assign)
    assert model.weight is weight
    assert_close(model.state_dict(), before, 0)


def test_tied_buffers_stay_tied_when_converted():
    first, second = nn.BatchNorm1d(1), nn.BatchNorm1d(1)
    second.running_mean = first.running_mean
    nn.Sequential(first, second).half()
    assert second.running_mean is first.running_mean
    assert first.running_mean.dtype is dg.float16


def test_every_way_to_change_a_registry_reaches_the_attributes():
    module, value = nn.Module(), dg.ones(1)
    assert module._buffers.setdefault("x", value) is module.x is value
    module._buffers.popitem()
    assert not hasattr(module, "x")


def test_threads_take_turns_at_functional_call():
    model, inside, leave = nn.Linear(1, 1, False), threading.Event(), threading.Event()
    own, results = model.weight, {}

    def wait(_, args):
        if args[0] == 1:
            inside.set()
            leave.wait(0.2)  # In vain, unless the other thread gets in.
        else:
            leave.set()
            first.join(0.2)

    def call(x):
        results[x] = functional_call(model, {"weight": dg.full((1, 1), x)}, dg.full((1,), x)).item()

    model.register_forward_pre_hook(wait)
    (first := threading.Thread(target=call, args=(1.0,))).start()
    inside.wait()
    call(2.0)
    first.join()
    assert results == {1: 1, 2: 4}
    assert model.weight is own


@pytest.mark.parametrize(
    ("fill", "variance"),
    [
        (nn.init.xavier_normal_, 2 / 600),
        (lambda x: nn.init.xavier_uniform_(x, nn.init.calculate_gain("tanh")), 25 / 9 * 2 / 600),
        (lambda x: nn.init.kaiming_normal_(x, nonlinearity="relu"), 2 / 200),
        (lambda x: nn.init.kaiming_uniform_(x, 0.5, "fan_out"), 2 / 1.25 / 400),
    ],
)
def test_initial_variances(fill, variance):
    assert fill(dg.empty(100, 50, 4)).var().item() == pytest.approx(variance, rel=0.05)


def test_initial_identities():
    x = dg.randn(1, 4, 5)
    weight = nn.init.dirac_(dg.empty(4, 2, 3), groups=2)
    assert_close(nn.functional.conv1d(x, weight, padding=1, groups=2), x, 0)
    assert nn.init.eye_(dg.empty(2, 3)).tolist() == [[1, 0, 0], [0, 1, 0]]
    with pytest.raises(ValueError, match="needs 2 dimensions"):
        nn.init.eye_(x)


def test_containers_of_parameters_register_and_print_them():
    model = nn.ModuleDict(
        {
            "list": nn.ParameterList([dg.ones(2)]),
            "dict": nn.ParameterDict({"b": dg.ones(1), "a": None}),
            "layers": nn.ModuleList([*nn.Sequential(nn.Tanh()) * 2, nn.Flatten()]),
        }
    )
    assert [name for name, x in model.named_parameters() if x.requires_grad] == ["list.0", "dict.b"]
    assert repr(model).splitlines()[1:-1] == [
        "  (list): ParameterList((0): Parameter of dualgrad.float32, shape (2,))",
        "  (dict): ParameterDict(",
        "    (a): None",
        "    (b): Parameter of dualgrad.float32, shape (1,)",
        "  )",
        "  (layers): ModuleList(",
        "    (0-1): 2 x Tanh()",
        "    (2): Flatten(start_dim=1, end_dim=-1)",
        "  )",
    ]


def test_members_by_dotted_name():
    model = nn.Sequential(nn.Sequential(nn.BatchNorm1d(2)))
    model[0].extra = nn.Buffer(dg.ones(1), persistent=False)
    assert model.get_buffer("0.extra") is model[0].extra
    assert "0.extra" not in model.state_dict()
    model.set_submodule("0.0", layer := nn.Linear(1, 1), strict=True)
    assert model.get_parameter("0.0.bias") is layer.bias
    with pytest.raises(AttributeError, match="no buffer '0.0.running_mean'"):
        model.get_buffer("0.0.running_mean")


def test_hooks_may_replace_arguments_and_gradients():
    layer, x = nn.Identity(), leaf([1.0])
    layer.register_forward_pre_hook(lambda _, args: args[0] * 2)
    layer.register_forward_pre_hook(lambda _, args: args[0] + 1, prepend=True)
    layer.register_full_backward_pre_hook(lambda _, grads: (grads[0] * 3,))
    layer.register_full_backward_hook(lambda _, inputs, outputs: (inputs[0] + outputs[0],))
    (result := layer(x)).backward()
    assert (result.item(), x.grad.item()) == (4, 12)


def test_functional_call_hands_back_a_rebound_buffer():
    model, state = nn.Identity(), {"count": dg.ones(())}
    model.register_buffer("count", dg.zeros(()))
    model.register_forward_pre_hook(lambda self, _: setattr(self, "count", self.count + 1))
    functional_call(model, state, 0)
    assert (state["count"], model.count) == (2, 0)
