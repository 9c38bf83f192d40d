"""A physics-informed network that solves a damped oscillator from its equation alone.

u'' + 2 DAMPING u' + FREQUENCY² u = 0, with u(0) = 1 and u'(0) = 0. Dual numbers give u' and u'',
and the tape gives the gradient of the residual.
"""

import argparse

import matplotlib.pyplot as plt
from tqdm import trange

import dualgrad as dg
from dualgrad import nn

DAMPING, FREQUENCY = 1.0, 10.0


def exact(t):
    rate = (FREQUENCY**2 - DAMPING**2) ** 0.5
    return (-DAMPING * t).exp() * ((rate * t).cos() + DAMPING / rate * (rate * t).sin())


def derivative(function):
    return lambda t: dg.func.jvp(function, (t,), (dg.ones_like(t),))[1]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=10_000)
    parser.add_argument("--plot", default="pinn.png")
    options = parser.parse_args()

    dg.manual_seed(0)
    model = nn.Sequential(
        nn.Linear(1, 32), nn.Tanh(), nn.Linear(32, 32), nn.Tanh(), nn.Linear(32, 1)
    )
    optimizer = dg.optim.Adam(model.parameters(), lr=1e-2)
    scheduler = dg.optim.lr_scheduler.CosineAnnealingLR(optimizer, options.steps)

    def u(t):  # This form meets both initial conditions, whatever the weights.
        return 1 + (FREQUENCY * t).tanh() ** 2 * model(6 * t - 3)

    @dg.compile(fullgraph=True)
    def step(t):
        optimizer.zero_grad()
        position, velocity = dg.func.jvp(u, (t,), (dg.ones_like(t),))
        acceleration = derivative(derivative(u))(t)
        residual = (acceleration + 2 * DAMPING * velocity) / FREQUENCY**2 + position
        loss = residual.square().mean()
        loss.backward()
        optimizer.step()
        return loss

    times, losses = dg.linspace(0, 1, 64)[:, None], []
    for _ in (progress := trange(options.steps, unit="step")):
        losses.append(step(times).item())
        scheduler.step()
        progress.set_postfix(loss=f"{losses[-1]:.1e}", refresh=False)

    t = dg.linspace(0, 1, 200)[:, None]
    with dg.no_grad():
        found = u(t)
    print(f"largest error: {(found - exact(t)).abs().max():.5f}")

    figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.5), layout="constrained")
    left.plot(losses)
    left.set(xlabel="step", ylabel="mean squared residual", yscale="log")
    right.plot(t, found, label="network")
    right.plot(t, exact(t), "k--", label="exact")
    right.set(xlabel="t", ylabel="u")
    right.legend()
    figure.savefig(options.plot)


if __name__ == "__main__":
    main()
