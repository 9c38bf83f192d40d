"""Fit a damped wave to noisy samples by Levenberg-Marquardt, with the Jacobian from `jacfwd`.

There are four parameters and many residuals, so forward mode is the cheap way round.
"""

import dualgrad as dg


def wave(parameters, times):
    amplitude, decay, frequency, phase = parameters
    return amplitude * (-decay * times).exp() * (frequency * times + phase).cos()


def fit(residuals, parameters, steps=40):
    @dg.compile(fullgraph=True)
    def step(parameters, damping):
        jacobian, now = dg.func.jacfwd(residuals)(parameters), residuals(parameters)
        curvature = jacobian.T @ jacobian
        damped = curvature + damping * curvature.diagonal().diag()
        trial = parameters - dg.linalg.solve(damped, jacobian.T @ now)
        better = residuals(trial).square().sum() < now.square().sum()
        return dg.where(better, trial, parameters), dg.where(better, damping / 3, damping * 4)

    damping = parameters.new_ones(())
    for _ in range(steps):
        parameters, damping = step(parameters, damping)
    return parameters


def main(samples=2000):
    dg.manual_seed(0)
    truth = dg.tensor([2.0, 0.3, 3.0, 0.5], dtype=dg.float64)
    times = dg.linspace(0, 8, samples, dtype=dg.float64)
    measured = wave(truth, times) + 0.02 * dg.randn_like(times)
    found = fit(lambda guess: wave(guess, times) - measured, truth.new_tensor([1, 1, 2.5, 0]))
    print(f"true:   {truth.numpy()}\nfitted: {found.numpy().round(3)}")
    return truth, found


if __name__ == "__main__":
    main()
