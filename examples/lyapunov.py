"""The Lyapunov exponents of the Lorenz system, with dual numbers.

Three tangents ride along with the state, and are made orthonormal again after every few steps.
The exponents are the mean rates at which they stretch: about 0.91, 0 and -14.57.
"""

import dualgrad as dg
from dualgrad.autograd import forward_ad

SIGMA, RHO, BETA = 10, 28, 8 / 3
STEP, STEPS = 0.01, 5


def lorenz(state):
    x, y, z = state
    return dg.stack([SIGMA * (y - x), x * (RHO - z) - y, x * y - BETA * z])


def runge_kutta(state):
    a = lorenz(state)
    b = lorenz(state + STEP / 2 * a)
    c = lorenz(state + STEP / 2 * b)
    d = lorenz(state + STEP * c)
    return state + STEP / 6 * (a + 2 * b + 2 * c + d)


@dg.compile(fullgraph=True)
def advance(state, frame):
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(state[:, None].expand(3, 3), frame)  # A column per tangent.
        for _ in range(STEPS):
            dual = runge_kutta(dual)
        states, frame = forward_ad.unpack_dual(dual)
    frame, stretch = dg.linalg.qr(frame)
    return states[:, 0], frame, stretch.diagonal().abs().log()


def main(rounds=40_000, transient=200):
    state, frame = dg.ones(3, dtype=dg.float64), dg.eye(3, dtype=dg.float64)
    for _ in range(transient):
        state, frame, _ = advance(state, frame)
    total = dg.zeros_like(state)
    for _ in range(rounds):
        state, frame, growth = advance(state, frame)
        total += growth
    exponents = total / (rounds * STEPS * STEP)
    print(f"exponents: {exponents.numpy().round(3)}")
    return exponents


if __name__ == "__main__":
    main()
