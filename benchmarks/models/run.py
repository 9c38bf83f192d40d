#!/usr/bin/env python3
"""Time dualgrad beside PyTorch and JAX on the same work, and check that the answers agree.

    run.py                              the fourteen cases, every runner
    run.py training                     the six training steps; `derivatives` is the other eight
    run.py layers                       five of those steps with nn layers and a DataLoader
    run.py --chart speed.svg            also draw the speed-ups
    run.py mlp_small cnn --set batch=48 chosen cases at other sizes
    run.py --busy                       beside one process that keeps a core busy
    run.py --mode eager --min 1.5       exit 1 unless the geometric mean speed-up is 1.5 or more

`eager` sets dualgrad against PyTorch eager; `compiled` sets dualgrad.compile against the fastest
of jax.jit, torch.compile and PyTorch eager. Each runner has a process of its own,
so thread pools do not compete. Peers: pip install torch==2.13.0 jax optax
"""

import argparse
import atexit
import ctypes
import importlib
import json
import math
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import problems

MODES = {
    "eager": ("dualgrad", ["torch"]),
    "compiled": ("dualgrad.compile", ["torch", "torch.compile", "jax.jit"]),
}
WARM_UP_CALLS = 5
MAX_CALLS = 600  # Longer training on one batch would time arithmetic on denormal numbers.


def build(runner: str, workload: str, problem: problems.Problem) -> Any:
    """Return the function, its arguments and a function that waits for its result."""
    if runner == "jax.jit":
        import jax

        jax.config.update("jax_platforms", "cpu")
        jax.config.update("jax_enable_x64", problem.data[0].dtype == np.float64)
        jax.config.update("jax_default_matmul_precision", "highest")
        fn, args = getattr(importlib.import_module("workloads_jax"), workload)(problem)
        return fn, args, lambda result: result.block_until_ready()
    lib = importlib.import_module(runner.split(".")[0])
    model, _, layers = workload.partition("_with_")
    if layers:
        fn, batches = getattr(importlib.import_module("workloads_layers"), model)(lib, problem)
    else:
        fn, args = getattr(importlib.import_module("workloads"), workload)(lib, problem, "cpu")
    if runner == "torch.compile":
        fn = lib.compile(fn)
    elif runner == "dualgrad.compile":
        fn = lib.compile(fn, fullgraph=True)
    if layers:
        return lambda: fn(*next(batches)), (), lambda _: None
    return fn, args, lambda _: None


def seconds_per_call(call: Callable[[], Any], wait: Callable[[Any], Any], budget: float) -> float:
    """The median over batches of 10 calls."""
    samples: list[float] = []
    deadline = time.perf_counter() + budget
    while len(samples) < 3 or (time.perf_counter() < deadline and 10 * len(samples) < MAX_CALLS):
        start = time.perf_counter()
        for _ in range(10):
            result = call()
        wait(result)
        samples.append((time.perf_counter() - start) / 10)
    return statistics.median(samples)


def peak_megabytes(call: Callable[[], Any]) -> float:
    """How far one call raises the resident memory, once freed memory is back with Linux."""
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.

    def peak() -> float:
        return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024

    before = peak()
    call()
    return peak() - before


def measure(runner: str, workload: str, sizes: dict[str, int]) -> dict[str, float]:
    fn, args, wait = build(runner, workload, problems.make(workload.partition("_with_")[0], sizes))
    start = time.perf_counter()
    for _ in range(WARM_UP_CALLS):
        result = fn(*args)
    answer = float(abs(result).sum())
    warm_up = time.perf_counter() - start
    seconds = seconds_per_call(lambda: fn(*args), wait, budget=1.0)
    peak = peak_megabytes(lambda: wait(fn(*args))) if sys.platform == "linux" else math.nan
    return {"seconds": seconds, "warm_up": warm_up, "answer": answer, "peak": peak}


def measure_apart(runner: str, workload: str, sizes: dict[str, int], options: Any) -> Any:
    """The best of several fresh processes, or the last line of the error."""
    # These two variables pin OpenBLAS to an old kernel on some machines.
    pinned = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
    env = {k: v for k, v in os.environ.items() if k not in pinned}
    job = json.dumps([runner, workload, sizes])
    runs = []
    for _ in range(options.rounds):
        command = [sys.executable, "-B", __file__, "--worker", job]
        done = subprocess.run(command, capture_output=True, text=True, env=env, check=False)
        if done.returncode:
            return (done.stderr.strip().splitlines() or [f"exit {done.returncode}"])[-1]
        runs.append(json.loads(done.stdout.splitlines()[-1]))
    return {**min(runs, key=lambda run: run["seconds"]), "warm_up": runs[0]["warm_up"]}


def speed_up(ours: Any, peers: list[Any], reference: Any) -> float:
    """Zero when dualgrad failed or gave another answer than PyTorch eager."""
    if isinstance(ours, str) or isinstance(reference, str):
        return 0.0
    if not math.isclose(ours["answer"], reference["answer"], rel_tol=2e-3):
        return 0.0
    return min(p["seconds"] for p in peers if not isinstance(p, str)) / ours["seconds"]


def run_case(case: str, options: Any) -> dict[str, float]:
    workload, sizes = problems.CASES[case]
    overrides = dict(item.split("=") for item in options.set)
    sizes = {name: int(overrides.get(name, value)) for name, value in sizes.items()}
    modes = [m for m in options.mode if m == "eager" or workload != "gradcheck"]
    results: dict[str, Any] = {}
    ratios = {}
    print(case, sizes)
    for mode in modes:
        ours, peers = MODES[mode]
        skipped = options.skip + ["jax.jit"] * ("_with_" in workload)
        peers = [p for p in peers if p not in skipped]
        for runner in (r for r in [*peers, ours] if r not in results):
            r = results[runner] = measure_apart(runner, workload, sizes, options)
            row = (
                f"failed: {r[:90]}"
                if isinstance(r, str)
                else (
                    f"{r['seconds'] * 1e6:10.1f} us  first calls {r['warm_up']:6.2f} s"
                    f"  peak {r['peak']:6.1f} MB  answer {r['answer']:.6g}"
                )
            )
            print(f"  {runner:17}{row}", flush=True)
        ratios[mode] = speed_up(results[ours], [results[p] for p in peers], results["torch"])
        print(f"  => {mode} speed-up {ratios[mode]:.2f}x")
    return ratios


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("cases", nargs="*", default=["training", "derivatives"])
    parser.add_argument("--mode", nargs="+", choices=list(MODES), default=list(MODES))
    parser.add_argument("--set", nargs="+", default=[], metavar="SIZE=N")
    parser.add_argument("--skip", nargs="+", default=[], choices=["torch.compile", "jax.jit"])
    parser.add_argument("--chart", metavar="FILE", help="needs matplotlib")
    parser.add_argument("--busy", action="store_true")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--min", type=float, default=0.0, help="lowest geometric mean to pass")
    parser.add_argument("--floor", type=float, default=0.0, help="lowest single case to pass")
    parser.add_argument("--worker", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.worker:
        print(json.dumps(measure(*json.loads(options.worker))))
        return 0

    cases = [case for name in options.cases for case in problems.GROUPS.get(name, [name])]
    if unknown := set(cases) - set(problems.CASES):
        parser.error(f"no case {unknown.pop()!r}; there are {', '.join(problems.CASES)}")
    if options.busy:
        atexit.register(subprocess.Popen([sys.executable, "-c", "while True: pass"]).kill)
    table = {case: run_case(case, options) for case in cases}
    if options.chart:
        importlib.import_module("chart").draw(table, options.chart)
    passed, summary = True, []
    for mode in options.mode:
        ratios = {case: row[mode] for case, row in table.items() if mode in row}
        if not ratios:
            continue
        worst = min(ratios, key=ratios.__getitem__)
        mean = statistics.geometric_mean(ratios.values()) if ratios[worst] else 0.0
        passed &= mean > 0 and mean >= options.min and ratios[worst] >= options.floor
        summary.append(f"{mode}: geometric mean {mean:.2f}x, worst {worst} {ratios[worst]:.2f}x")
    print("; ".join(summary))
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
