"""Time every operator beside PyTorch, forward and backward, on a small and a large input.

    python -m benchmarks.operators                # everything, the worst ratios first
    python -m benchmarks.operators 'linalg.*' sum # the operators that match a pattern
    python -m benchmarks.operators --busy         # on a machine that is doing other work

A ratio is dualgrad's time over PyTorch's, so below 1 dualgrad is ahead. "backward" is the forward
call with a tape, and then the gradients of all inputs.
"""

import argparse
import fnmatch
import functools
import gc
import statistics
import sys
import time
import warnings
from dataclasses import dataclass

import threadpoolctl
import torch

import dualgrad as dg
from benchmarks.operator_inputs import inputs, operators
from dualgrad.core import tree
from tests.parity.test_samples import to_torch
from tests.samples.indexing import _written
from tests.samples.record import Sample

SIZES, PASSES = ("small", "large"), ("forward", "backward")
#: Calls are timed in batches at least this long, in seconds, so that the clock costs nothing.
BATCH = 3e-4


@dataclass
class Timing:
    name: str
    size: str
    direction: str
    ours: float
    theirs: float

    @property
    def ratio(self):
        return self.ours / self.theirs


def bound(op, sample, library, requires_grad):
    """The call, ready to make in one library, and the tensors to differentiate by."""
    variables, leaves = {id(x) for x in sample.variables()}, []

    def convert(value):
        converted = value if library is dg else to_torch(value)
        if id(value) in variables and requires_grad:
            converted = converted.detach().requires_grad_()
            leaves.append(converted)
        if getattr(value, "grad", None) is not None:
            converted.grad = convert(value.grad)
        return converted

    given = Sample(*tree.tree_map(convert, (sample.args, sample.kwargs)))
    function = op.function(library)
    if op.through is _written:
        function = functools.partial(_written, function)
    return functools.partial(function, *given.args, **given.kwargs), leaves


def with_backward(op, sample, library):
    """A call that also takes the gradients. None if the library has none to give."""
    forward, leaves = bound(op, sample, library, True)

    def results():
        found = forward()
        return found if isinstance(found, (tuple, list)) else (found,)

    try:
        first = results()
        places = [i for i, y in enumerate(first) if getattr(y, "requires_grad", False)]
        # The phase of an eigenvector is arbitrary, so a gradient must not depend on it.
        places = places[:1] if op.name == "linalg.eig" else places
        seeds = [library.ones_like(first[i]) for i in places]

        def step():
            found = results()
            return library.autograd.grad(
                [found[i] for i in places], leaves, seeds, allow_unused=True
            )

        return step if places and step() else None
    except RuntimeError:
        if library is dg:
            raise
        return None


def fastest(function, clock, budget):
    """The shortest time per call, within one stretch.

    The libraries do not take turns call by call, since each one's threads spin for a while after a
    call and would hold up the other's.
    """

    def timed(count):
        start = clock()
        for _ in range(count):
            function()
        return (clock() - start) / count

    function()
    times = [timed(1)]
    count, deadline = max(1, round(BATCH / max(times[0], 1e-6))), clock() + budget
    while len(times) < 3 or clock() < deadline:
        times.append(timed(count))
    return min(times)


def measure(op, size, clock, budget):
    sample = inputs(op, size)
    forward = [bound(op, sample, library, False)[0] for library in (dg, torch)]
    yield Timing(str(op), size, "forward", *[fastest(f, clock, budget) for f in forward])
    theirs = with_backward(op, sample, torch)
    if theirs and (ours := with_backward(op, sample, dg)):
        yield Timing(
            str(op), size, "backward", *[fastest(f, clock, budget) for f in (ours, theirs)]
        )


def report(timings, rows):
    print(
        f"{'operator':<48}{'size':<7}{'pass':<9}{'dualgrad µs':>12}{'PyTorch µs':>12}{'ratio':>8}"
    )
    for t in sorted(timings, key=lambda t: -t.ratio)[:rows]:
        times = f"{t.ours * 1e6:>12.1f}{t.theirs * 1e6:>12.1f}{t.ratio:>8.2f}"
        print(f"{t.name:<48}{t.size:<7}{t.direction:<9}{times}")
    print(f"\n{'':<16}{'operators':>10}{'geometric mean':>16}{'over 3':>8}{'over 10':>9}")
    for size in SIZES:
        for passes in (PASSES[:1], PASSES[1:], PASSES):
            chosen = [t for t in timings if t.size == size and t.direction in passes]
            if ratios := [t.ratio for t in chosen]:
                label = f"{size} {passes[0] if len(passes) == 1 else 'both'}"
                count, mean = len({t.name for t in chosen}), statistics.geometric_mean(ratios)
                over = [sum(ratio > limit for ratio in ratios) for limit in (3, 10)]
                print(f"{label:<16}{count:>10}{mean:>16.2f}{over[0]:>8}{over[1]:>9}")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("patterns", nargs="*", default=["*"], help="names, with * as a wildcard")
    parser.add_argument("--size", choices=SIZES, help="only this size")
    parser.add_argument("--busy", action="store_true", help="one thread each, and CPU time")
    parser.add_argument("--rows", type=int, default=40, help="how many timings to list")
    parser.add_argument("--budget", type=float, default=0.01, help="seconds for each timing")
    parser.add_argument("--max", type=float, help="fail if a ratio is above this")
    options = parser.parse_args()
    chosen = [
        op
        for op in operators()
        for name in [str(op).removeprefix("nn.functional.")]
        if any(fnmatch.fnmatchcase(n, p) for p in options.patterns for n in (name, str(op)))
    ]
    if not chosen:
        parser.error(f"no operator matches {' '.join(options.patterns)}")
    if options.busy:
        import scipy.linalg  # noqa: F401  (It brings a BLAS of its own, to be limited too.)

        threadpoolctl.threadpool_limits(1)
        torch.set_num_threads(1)
        dg.set_num_threads(1)
    clock = time.process_time if options.busy else time.perf_counter
    warnings.simplefilter("ignore")
    gc.freeze()
    timings, failures = [], 0
    for op in chosen:
        for size in [options.size] if options.size else SIZES:
            try:
                timings += measure(op, size, clock, options.budget)
            except Exception as error:
                failures += 1
                print(f"{op} failed on the {size} input: {error!r:.200}", file=sys.stderr)
    report(timings, options.rows)
    return int(failures > 0 or any(t.ratio > (options.max or t.ratio) for t in timings))


if __name__ == "__main__":
    sys.exit(main())
