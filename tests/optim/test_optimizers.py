"""What the parity tests do not show: errors, state, hooks, and the departures from PyTorch."""

import copy
import math
import pickle

import pytest

import dualgrad as dg
from dualgrad import nn, optim
from dualgrad.optim import lr_scheduler
from tests.helpers import assert_close, doubles, leaf

RULES = ["SGD", "Adam", "AdamW", "Adamax", "NAdam", "RAdam", "Adagrad", "Adadelta", "RMSprop"]


def _descend(optimizer):
    def closure():
        optimizer.zero_grad()
        loss = sum((x**4).sum() for x in optimizer.param_groups[0]["params"])
        loss.backward()
        return loss

    optimizer.step(closure)
    return optimizer.param_groups[0]["params"]


@pytest.mark.parametrize("rule", [*RULES, "LBFGS"])
def test_copies_and_loaded_states_go_on_alone(rule):
    optimizer = getattr(optim, rule)([leaf([1, -2])], lr=0.01)
    _descend(optimizer)
    loaded = getattr(optim, rule)(copy.deepcopy(_descend(optimizer)), lr=5)
    loaded.load_state_dict(optimizer.state_dict())
    twins = [loaded, copy.deepcopy(optimizer), pickle.loads(pickle.dumps(optimizer))]
    want = _descend(optimizer)
    for twin in twins:
        assert_close(_descend(twin), want, 1e-15)


@pytest.mark.parametrize("rule", RULES)
def test_a_compiled_step_follows_the_eager_one(rule):
    def train(wrap):
        dg.manual_seed(0)
        first = nn.utils.spectral_norm(nn.Linear(3, 4))
        model = nn.Sequential(first, nn.Tanh(), nn.utils.weight_norm(nn.Linear(4, 1))).double()
        options = {"momentum": 0.9} if rule in ("SGD", "RMSprop") else {}
        optimizer = getattr(optim, rule)(model.parameters(), weight_decay=0.1, **options)
        cycles = not rule.startswith(("Adag", "Adad"))
        scheduler = lr_scheduler.OneCycleLR(optimizer, 0.1, 10, cycle_momentum=cycles)

        @wrap
        def step(x):
            optimizer.zero_grad()
            model(x).square().mean().backward()
            nn.utils.clip_grad_norm_(model.parameters(), 0.5)
            optimizer.step()

        for _ in range(9):
            step(dg.randn(5, 3).double())
            scheduler.step()
        return model.state_dict()

    assert_close(train(lambda step: dg.compile(step, fullgraph=True)), train(lambda step: step))


@pytest.mark.parametrize(
    ("build", "error"),
    [
        (lambda x: optim.SGD(x), TypeError),
        (lambda x: optim.SGD({x}), TypeError),
        (lambda x: optim.SGD([nn.Identity()]), TypeError),
        (lambda x: optim.SGD([x], maximise=True), TypeError),
        (lambda x: optim.SGD([]), ValueError),
        (lambda x: optim.SGD([x * 2]), ValueError),
        (lambda x: optim.SGD([x, x]), ValueError),
        (lambda x: optim.SGD([x], nesterov=True), ValueError),
        (lambda x: optim.SGD([{"params": x, "lr": -1}]), ValueError),
        (lambda x: optim.Adam([x], lr=math.nan), ValueError),
        (lambda x: optim.Adam([x], betas=(0.9, 1)), ValueError),
        (lambda x: optim.LBFGS([{"params": x}, {"params": leaf(1)}]), ValueError),
        (lambda x: optim.LBFGS([x], line_search_fn="wolfe"), RuntimeError),
        (lambda x: lr_scheduler.StepLR(x, 1), TypeError),
        (lambda x: lr_scheduler.StepLR(optim.SGD([x]), 1, last_epoch=3), KeyError),
        (lambda x: lr_scheduler.LambdaLR(optim.SGD([x]), [abs, abs]), ValueError),
        (lambda x: lr_scheduler.OneCycleLR(optim.SGD([x]), 1, epochs=2), ValueError),
        (lambda x: lr_scheduler.OneCycleLR(optim.SGD([x]), 1, 5).step(6), ValueError),
    ],
)
def test_mistakes(build, error):
    with pytest.raises(error, match="SGD|Adam|LBFGS|LR"):
        build(leaf([1, 2]))


@pytest.mark.parametrize("shapes", [[(2,), (2,)], [(1,)]])
def test_a_state_for_other_parameters_changes_nothing(shapes):
    other = optim.Adam([dg.ones(shape, requires_grad=True) for shape in shapes], lr=5)
    optimizer = optim.Adam([leaf([1, 2])])
    _descend(other)
    with pytest.raises(ValueError, match="load_state_dict"):
        optimizer.load_state_dict(other.state_dict())
    assert (optimizer.param_groups[0]["lr"], optimizer.state) == (1e-3, {})


def test_steps_are_counted_past_float32():
    optimizer = optim.Adam([dg.ones(1, requires_grad=True)])
    (x,) = _descend(optimizer)
    optimizer.state[x]["step"].fill_(2**24)
    optimizer.load_state_dict(optimizer.state_dict())
    _descend(optimizer)
    assert optimizer.state[x]["step"].item() == 2**24 + 1


def test_hooks_and_a_tensor_rate_work_in_a_subclass():
    class Plain(optim.Optimizer):
        def step(self, closure):
            closure()
            for x in self.param_groups[0]["params"]:
                x.data -= self.param_groups[0]["lr"] * x.grad

    rate, seen = doubles(1.0), []
    optimizer = Plain([("x", leaf(1))], {"lr": rate})
    lr_scheduler.ExponentialLR(optimizer, 0.5).step()
    for register in (optimizer.register_step_post_hook, optimizer.register_step_pre_hook):
        register(lambda o, *_: seen.append(o.param_groups[0]["params"][0].item()))
    _descend(optimizer)
    assert (rate.item(), seen) == (0.5, [1, -1])


def test_zero_grad_can_keep_the_memory():
    optimizer = optim.SGD([leaf([1, 2])])
    grad = _descend(optimizer)[0].grad
    optimizer.zero_grad(set_to_none=False)
    assert grad.tolist() == [0, 0]


def test_a_differentiable_step():
    def stepped(start):
        x = start.clone()
        x.grad = start * start
        optim.Adam([x], lr=0.1, eps=0.5, differentiable=True).step()
        return x

    assert dg.gradcheck(stepped, [leaf([1, -2])])


def test_the_line_search_backs_away_from_nan():
    x = leaf(3)
    optimizer = optim.LBFGS([x], lr=100, max_eval=100, line_search_fn="strong_wolfe")

    def closure():
        optimizer.zero_grad()
        (loss := x - x.log()).backward()
        return loss

    optimizer.step(closure)
    assert x.item() == pytest.approx(1, abs=1e-4)


def test_a_negative_metric_can_plateau():
    optimizer = optim.SGD([leaf(1)], lr=1)
    scheduler = lr_scheduler.ReduceLROnPlateau(optimizer, factor=0.5, patience=1)
    for _ in range(3):
        scheduler.step(doubles(-5))
    assert scheduler.get_last_lr() == [0.5]
