"""Optimizers and schedulers follow PyTorch's trajectories."""

import numpy as np
import pytest
import torch

import dualgrad as dg
from tests.helpers import assert_close

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

RULES = [
    ("SGD", {}),
    ("SGD", {"momentum": 0.9, "dampening": 0.2, "weight_decay": 0.1}),
    ("SGD", {"momentum": 0.8, "nesterov": True, "maximize": True, "weight_decay": 0.1}),
    ("Adam", {}),
    ("Adam", {"amsgrad": True, "weight_decay": 0.1, "betas": (0.5, 0.6), "maximize": True}),
    ("AdamW", {}),
    ("Adamax", {"weight_decay": 0.1}),
    ("NAdam", {"weight_decay": 0.1}),
    ("NAdam", {"weight_decay": 0.1, "decoupled_weight_decay": True, "momentum_decay": 0.1}),
    ("RAdam", {"weight_decay": 0.1, "eps": 1e-2}),
    ("RAdam", {"weight_decay": 0.1, "decoupled_weight_decay": True, "betas": (0.8, 0.9)}),
    ("Adagrad", {"lr_decay": 0.1, "initial_accumulator_value": 0.5, "weight_decay": 0.1}),
    ("Adadelta", {"weight_decay": 0.1}),
    ("RMSprop", {}),
    ("RMSprop", {"momentum": 0.5, "centered": True, "weight_decay": 0.1}),
]


@pytest.fixture(autouse=True)
def _torch_counts_in_float64():
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


def _problem(lib, name, options):
    rng = np.random.default_rng(0)
    values = (
        rng.normal(size=(2, 3)),
        rng.normal(size=2) + 1j * rng.normal(size=2),
        rng.normal(size=()),
    )
    params = [lib.tensor(np.array(x), requires_grad=True) for x in values]
    groups = [{"params": params[:1], "lr": 0.02}, {"params": params[1:]}]
    return params, getattr(lib.optim, name)(groups, **options)


def _descend(params, optimizer, steps):
    matrix, pair, sometimes = params
    for step in range(steps):
        optimizer.zero_grad()
        loss = (matrix.sin() * matrix).sum() + ((pair * pair - 1j).abs() ** 2).sum()
        (loss + sometimes**4 if step % 3 else loss).backward()
        optimizer.step()
    return params


@pytest.mark.parametrize(("name", "options"), RULES, ids=str)
def test_rule(name, options):
    ours, theirs = _problem(dg, name, options), _problem(torch, name, options)
    assert_close(_descend(*ours, 15), _descend(*theirs, 15), 1e-12)
    for number, state in theirs[1].state_dict()["state"].items():
        own = ours[1].state_dict()["state"][number]
        assert own.keys() == state.keys()
        assert_close([own[key] for key in state], list(state.values()), 1e-12)


@pytest.mark.parametrize(("name", "options"), RULES, ids=str)
def test_rule_resumes_from_pytorchs_file(name, options, tmp_path):
    (params, optimizer), theirs = _problem(dg, name, options), _problem(torch, name, options)
    torch.save([_descend(*theirs, 7), theirs[1].state_dict()], tmp_path / "run.pt")
    values, state = dg.load(tmp_path / "run.pt")
    optimizer.load_state_dict(state)
    for param, value in zip(params, values, strict=True):
        param.data = value
    assert_close(_descend(params, optimizer, 5), _descend(*theirs, 5), 1e-12)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    "options",
    [
        {"lr": 0.1, "max_iter": 4},
        {"line_search_fn": "strong_wolfe", "max_iter": 6},
        {"line_search_fn": "strong_wolfe", "max_iter": 5, "history_size": 2, "lr": 30},
        {"line_search_fn": "strong_wolfe", "max_iter": 4, "max_eval": 40, "lr": 1e-3},
    ],
    ids=str,
)
def test_lbfgs(options, seed):
    def losses(lib):
        rng = np.random.default_rng(seed)
        x = lib.tensor(rng.normal(size=4), requires_grad=True)
        z = lib.tensor(rng.normal(size=2) * (1 + 2j), requires_grad=True)
        optimizer, seen = lib.optim.LBFGS([x, z], **options), []

        def closure():
            optimizer.zero_grad()
            valley = 10 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2
            loss = valley.sum() + ((z - 1j).abs() ** 2).sum()
            loss.backward()
            seen.append(loss.item())
            return loss

        return [optimizer.step(closure) for _ in range(3)], np.array(seen), x, z

    assert_close(losses(dg), losses(torch), 1e-7)


SCHEDULES = {
    "step": lambda s, o: s.StepLR(o, 3, 0.5),
    "multistep": lambda s, o: s.MultiStepLR(o, [0, 2, 5, 5], 0.5),
    "exponential": lambda s, o: s.ExponentialLR(o, 0.9),
    "constant": lambda s, o: s.ConstantLR(o),
    "linear": lambda s, o: s.LinearLR(o, 0.1, 0.8, 7),
    "linear to zero": lambda s, o: s.LinearLR(o, 1.0, 0.0, 7),
    "polynomial": lambda s, o: s.PolynomialLR(o, 9, 2.0),
    "lambda": lambda s, o: s.LambdaLR(o, [lambda e: 1 / (e + 2), lambda e: e]),
    "multiplicative": lambda s, o: s.MultiplicativeLR(o, lambda e: 1 - 0.01 * e),
    "cosine": lambda s, o: s.CosineAnnealingLR(o, 6, 0.001),
    "restarts": lambda s, o: s.CosineAnnealingWarmRestarts(o, 4, 1, 0.001),
    "growing restarts": lambda s, o: s.CosineAnnealingWarmRestarts(o, 2, 2),
    "one cycle": lambda s, o: s.OneCycleLR(o, [1.0, 2.0], 20),
    "three phases": lambda s, o: s.OneCycleLR(
        o, 1.0, epochs=3, steps_per_epoch=7, three_phase=True, anneal_strategy="linear"
    ),
    "sequential": lambda s, o: s.SequentialLR(
        o,
        [s.LinearLR(o, 0.1, total_iters=4), s.CosineAnnealingLR(o, 9), s.ExponentialLR(o, 0.5)],
        [4, 12],
    ),
    "chained": lambda s, o: s.ChainedScheduler([s.ConstantLR(o), s.CosineAnnealingLR(o, 30)]),
    "plateau": lambda s, o: s.ReduceLROnPlateau(o, patience=1, cooldown=2, min_lr=[1e-3, 0]),
    "rising plateau": lambda s, o: s.ReduceLROnPlateau(o, "max", 0.5, 0, 0.3, "abs"),
}


def _scheduled(lib, schedule, rule="SGD"):
    optimizer = _problem(lib, rule, {"lr": 0.1})[1]
    return optimizer, SCHEDULES[schedule](lib.optim.lr_scheduler, optimizer)


def _follow(optimizer, scheduler, epochs):
    seen = []
    for epoch in epochs:
        group = optimizer.param_groups[0]
        seen.append([group["lr"], group.get("momentum", 0), *group.get("betas", ())])
        seen[-1] += scheduler.get_last_lr()
        scheduler.step(*[2 + np.sin(epoch)] * ("Plateau" in type(scheduler).__name__))
    return np.array(seen)


@pytest.mark.parametrize("rule", ["SGD", "Adam"])
@pytest.mark.parametrize("schedule", SCHEDULES)
def test_schedule(schedule, rule):
    first, second = _scheduled(dg, schedule, rule), _scheduled(dg, schedule, rule)
    start = _follow(*first, range(7))
    for new, old in zip(second, first, strict=True):
        new.load_state_dict(old.state_dict())
    ours = np.concatenate([start, _follow(*second, range(7, 20))])
    assert_close(ours, _follow(*_scheduled(torch, schedule, rule), range(20)), 1e-13)


@pytest.mark.parametrize(
    ("schedule", "epochs"),
    [(name, [3, 11, 1]) for name in ("step", "multistep", "exponential", "linear", "cosine")]
    + [(name, [0.5, 2.0, 6.25, 13.9]) for name in ("restarts", "growing restarts")],
)
def test_jumps(schedule, epochs):
    ours, theirs = _scheduled(dg, schedule)[1], _scheduled(torch, schedule)[1]
    for epoch in epochs:
        ours.step(epoch)
        theirs.step(epoch)
        assert_close(ours.get_last_lr(), theirs.get_last_lr(), 1e-13)


@pytest.mark.parametrize("last_epoch", [1, 2, 4])
@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("StepLR", [3]),
        ("MultiStepLR", [[3, 5]]),
        ("ExponentialLR", [0.5]),
        ("LinearLR", []),
        ("ConstantLR", []),
        ("PolynomialLR", []),
        ("CosineAnnealingLR", [9]),
        ("CosineAnnealingWarmRestarts", [3]),
    ],
)
def test_last_epoch(name, args, last_epoch):
    def rates(lib):
        optimizer = _problem(lib, "SGD", {"lr": 0.1})[1]
        kind = getattr(lib.optim.lr_scheduler, name)
        _follow(optimizer, kind(optimizer, *args), range(last_epoch))
        return _follow(optimizer, kind(optimizer, *args, last_epoch=last_epoch), range(5))

    assert_close(rates(dg), rates(torch), 1e-13)
