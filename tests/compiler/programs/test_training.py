"""Programs that train."""

import copy

import dualgrad as dg
import dualgrad.nn.functional as F
from dualgrad import nn
from tests.compiler.programs.comparison import program
from tests.helpers import leaf


def network():
    layers = nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Tanh(), nn.Dropout(0.2), nn.Linear(4, 3)
    return nn.Sequential(*layers).double()


def batches(count):
    return [dg.randn(5, 3).double() for _ in range(count)]


@program(traces=9)
def test_training_with_all_that_happens_between_steps(wrap):
    model, activations = network(), {}
    average, start = copy.deepcopy(model), copy.deepcopy(model.state_dict())
    optimizer = dg.optim.AdamW(model.parameters(), lr=0.01)
    schedule = dg.optim.lr_scheduler.CosineAnnealingLR(optimizer, 30)
    model[2].register_forward_hook(lambda _, args, y: activations.update(tanh=y.detach()))

    def step(x):
        optimizer.zero_grad(set_to_none=False)
        loss = F.mse_loss(model(x), x) + 1e-3 * sum(p.square().sum() for p in model.parameters())
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        optimizer.step()
        with dg.no_grad():
            for mean, p in zip(average.parameters(), model.parameters(), strict=True):
                mean.lerp_(p, 0.1)
        return loss

    step = wrap(step)
    changes = {4: model.eval, 6: model.train, 8: lambda: model.load_state_dict(start)}
    changes[10] = lambda: optimizer.load_state_dict(copy.deepcopy(optimizer.state_dict()))
    changes[12] = lambda: model.float().double()
    for i, x in enumerate(batches(15)):
        changes.get(i, lambda: None)()
        yield step(x), activations, average[4].weight, model[1].running_var
        schedule.step()


@program(traces=4)
def test_accumulation_and_weights_tied_later(wrap):
    model = nn.Sequential(nn.Linear(3, 3), nn.Tanh(), nn.Linear(3, 3)).double()
    step = wrap(lambda x: model(x).square().mean().backward())
    for i, x in enumerate(batches(8)):
        if i == 4:
            model[2].weight = model[0].weight
        step(x)
        yield [p.grad for p in model.parameters()]
        if i % 2:
            model.zero_grad()


@program(traces=3)
def test_critic_that_is_frozen_inside_the_step(wrap):
    actor, critic = nn.Linear(3, 3).double(), nn.Linear(3, 1).double()

    def step(x):
        critic.requires_grad_(False)
        critic(actor(x)).sum().backward()
        critic.requires_grad_(True)
        critic(x).square().sum().backward()
        critic.requires_grad_(False)

    step = wrap(step)
    for x in batches(5):
        step(x)
        yield actor.weight.grad, critic.weight.grad, critic.weight.requires_grad


@program(traces=2)
def test_compiled_module_inside_another(wrap):
    model = nn.Sequential(wrap(network()), nn.Linear(3, 1)).double()
    model.load_state_dict(copy.deepcopy(model).state_dict())
    optimizer = dg.optim.SGD(model.parameters(), lr=0.1)
    for i, x in enumerate(batches(4)):
        model.train(i < 2)
        optimizer.zero_grad()
        model(x).square().mean().backward()
        optimizer.step()
        yield list(model.state_dict().values())


def scaled_gradient(box):
    class Reverse(dg.autograd.Function):
        @staticmethod
        def forward(ctx, x, scale):
            ctx.scale, ctx.sign = scale, x.sign()
            return x.view_as(x)

        @staticmethod
        @dg.autograd.function.once_differentiable
        def backward(ctx, grad):
            return grad * ctx.scale * ctx.sign * box[0], None

    return Reverse.apply


@program(traces=2)
def test_custom_function(wrap):
    reverse = scaled_gradient(box := [1.0])
    step = wrap(lambda x, scale: dg.autograd.grad(reverse(x, scale).square().sum(), x))
    for i in range(1, 5):
        box[0] = i / 3
        yield step(leaf([1.0, -i]), i / 2)


@program(traces=1, steps_aside=True)
def test_custom_function_that_is_differentiated_later(wrap):
    reverse = scaled_gradient([1.0])
    step = wrap(lambda x: reverse(x, 3.0))
    for i in range(3):
        x = leaf([1.0, -i])
        yield dg.autograd.grad(step(x).sum(), x)
