"""Seeded data and initial weights for each workload, shared by every library."""

from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np

# name: (workload, sizes). Any size can be overridden on the command line.
CASES: dict[str, tuple[str, dict[str, int]]] = {
    "mlp_small": ("mlp", {"batch": 32, "inputs": 64, "hidden": 64}),
    "mlp_medium": ("mlp", {"batch": 128, "inputs": 784, "hidden": 256}),
    "cnn": ("cnn", {"batch": 32, "side": 28, "channels": 16}),
    "gpt": ("gpt", {"batch": 8, "length": 64, "width": 64, "heads": 4, "layers": 2}),
    "lstm": ("lstm", {"batch": 16, "length": 24, "hidden": 48}),
    "pinn": ("pinn", {"batch": 256, "hidden": 32}),
    "jvp_mlp": ("jvp_mlp", {"batch": 32, "inputs": 64, "hidden": 64}),
    "jvp_ode": ("jvp_ode", {"n": 40, "steps": 10}),
    "jacobian": ("jacobian", {"n": 400, "peaks": 8}),
    "hvp": ("hvp", {"batch": 1000, "n": 50}),
    "rosenbrock_small": ("rosenbrock", {"n": 100}),
    "rosenbrock_large": ("rosenbrock", {"n": 1_000_000}),
    "gaussian_process": ("gaussian_process", {"n": 150}),
    "gradcheck": ("gradcheck", {"n": 10}),
}
GROUPS = {"training": list(CASES)[:6], "derivatives": list(CASES)[6:]}
GROUPS["layers"] = [f"{case}_layers" for case in GROUPS["training"][:5]]
CASES |= {
    f"{case}_layers": (f"{workload}_with_layers", sizes)
    for case, (workload, sizes) in list(CASES.items())[:5]
}


@dataclass
class Problem:
    sizes: dict[str, int]
    params: list[Any] = field(default_factory=list)
    data: list[Any] = field(default_factory=list)


def make(workload: str, s: dict[str, int], seed: int = 0) -> Problem:
    rng = np.random.default_rng(seed)

    def normal(*shape: int) -> Any:
        return rng.standard_normal(shape, dtype=np.float32)

    def weight(*shape: int) -> Any:
        return normal(*shape) / np.float32(np.sqrt(np.prod(shape[1:])))

    def dense(*widths: int) -> list[Any]:
        return [a for m, n in pairwise(widths) for a in (weight(n, m), normal(n) / 10)]

    def labels(*shape: int, classes: int = 10) -> Any:
        return rng.integers(0, classes, shape)

    match workload:
        case "mlp" | "jvp_mlp":
            widths = (s["inputs"], s["hidden"], s["hidden"], 10)
            rest = [labels(s["batch"])] if workload == "mlp" else dense(*widths)
            return Problem(s, dense(*widths), [normal(s["batch"], s["inputs"]), *rest])
        case "cnn":
            c, side = s["channels"], s["side"]
            convs = [weight(c, 1, 3, 3), normal(c) / 10, weight(2 * c, c, 3, 3), normal(2 * c) / 10]
            data = [normal(s["batch"], 1, side, side), labels(s["batch"])]
            return Problem(s, convs + dense(2 * c * (side // 4) ** 2, 10), data)
        case "gpt":
            d, params = s["width"], [weight(65, s["width"]), weight(s["length"], s["width"])]
            for _ in range(s["layers"]):
                params += [1 + normal(d) / 10, normal(d) / 10, weight(3 * d, d), weight(d, d)]
                params += [1 + normal(d) / 10, normal(d) / 10, weight(4 * d, d), weight(d, 4 * d)]
            return Problem(s, params, [labels(s["batch"], s["length"], classes=65) for _ in "xy"])
        case "lstm":
            h = s["hidden"]
            params = [weight(4 * h, 8), weight(4 * h, h), normal(4 * h) / 10, *dense(h, 10)]
            return Problem(s, params, [normal(s["length"], s["batch"], 8), labels(s["batch"])])
        case "pinn":
            return Problem(s, dense(2, *[s["hidden"]] * 3, 1), [normal(s["batch"], 2)])
        case "jvp_ode":
            return Problem(s, data=list(rng.standard_normal((2, s["n"]))))
        case "jacobian":
            return Problem(s, data=[rng.uniform(0.5, 2, 3 * s["peaks"]), np.linspace(0, 3, s["n"])])
        case "hvp":
            x, y = rng.standard_normal((s["batch"], s["n"])), rng.choice([-1.0, 1.0], s["batch"])
            return Problem(s, data=[*rng.standard_normal((2, s["n"])) / 10, x, y])
        case "rosenbrock":
            return Problem(s, data=[rng.uniform(-1, 1, s["n"])])
        case "gaussian_process":
            x, y = rng.standard_normal((s["n"], 3)), rng.standard_normal((s["n"], 1))
            return Problem(s, data=[rng.uniform(-1, 0, 5), x, y, np.eye(s["n"])])
        case "gradcheck":
            return Problem(s, data=list(rng.standard_normal((2, s["n"], s["n"])) / 2))
    raise ValueError(f"unknown workload {workload!r}")
