"""A stiff Brusselator on a line, solved by SciPy's BDF with a sparse Jacobian from dualgrad.

SciPy's own finite differences run beside it: as they come, and given dualgrad's pattern.
"""

import time

import numpy as np
from scipy.integrate import solve_ivp

import dualgrad as dg


def laplacian(u, boundary):
    padded = dg.nn.functional.pad(u, (1, 1), value=boundary)
    return (padded[2:] - 2 * u + padded[:-2]) * (len(u) + 1) ** 2


def brusselator(t, state):
    u, v = state.chunk(2)
    reaction = u * u * v - 3 * u
    return dg.cat([1 - u + reaction + laplacian(u, 1) / 50, laplacian(v, 3) / 50 - reaction])


def main(points=1000):
    places = np.linspace(0, 1, points + 2)[1:-1]
    start = np.concatenate([1 + np.sin(2 * np.pi * places), np.full(points, 3.0)])
    pattern = dg.func.jacobian_sparsity(brusselator, 1)(0.0, dg.tensor(start))

    began = time.perf_counter()
    rates = dg.func.to_scipy(brusselator, 1, sparse=True)
    rates(0.0, start), rates.jac(0.0, start)
    print(f"{'compiling, once':34}{time.perf_counter() - began:7.3f} s")

    ways = {
        "dualgrad's sparse Jacobian": {"jac": rates.jac},
        "finite differences": {},
        "finite differences, with pattern": {"jac_sparsity": pattern},
    }
    ends = {}
    for name, options in ways.items():
        began = time.perf_counter()
        solution = solve_ivp(rates, (0, 10), start, "BDF", rtol=1e-6, atol=1e-8, **options)
        print(f"{name:34}{time.perf_counter() - began:7.3f} s, {solution.njev} Jacobians")
        ends[name] = solution.y[:, -1]
    return ends


if __name__ == "__main__":
    main()
