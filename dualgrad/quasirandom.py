"""Low-discrepancy sequences, which fill the unit cube more evenly than random points do."""

from __future__ import annotations

from typing import Self

import numpy as np

from dualgrad.core import dtypes
from dualgrad.core.generator import default_generator
from dualgrad.core.modes import current_mode
from dualgrad.core.shapes import as_shape
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import DType
from dualgrad.ops.capacity import check_fits
from dualgrad.ops.creation.data import constant
from dualgrad.ops.forms import with_out

__all__ = ["SobolEngine"]


class SobolEngine:
    """A Sobol sequence in `[0, 1) ** dimension`, from SciPy.

    Scrambling draws from `seed`, or without one from the default generator.
    """

    MAXBIT = 30
    MAXDIM = 21201

    def __init__(self, dimension: int, scramble: bool = False, seed: int | None = None) -> None:
        from scipy.stats import qmc

        if not 1 <= dimension <= self.MAXDIM:
            raise ValueError(f"SobolEngine: dimension must be 1 to {self.MAXDIM}, got {dimension}")
        self.dimension, self.scramble, self.seed = dimension, scramble, seed
        if scramble and seed is None:
            current_mode().ground.untraceable("scrambling a SobolEngine")
            seed = int(default_generator.numpy.integers(2**63))
        source = np.random.default_rng((seed or 0) % 2**64)
        self._sequence = qmc.Sobol(dimension, scramble=scramble, bits=self.MAXBIT, seed=source)

    @property
    def num_generated(self) -> int:
        """How many points have been drawn or skipped."""
        return int(self._sequence.num_generated)

    def _check_step(self, name: str, n: int) -> None:
        current_mode().ground.untraceable(f"SobolEngine.{name}()")
        if self.num_generated + as_shape(name, n)[0] > 2**self.MAXBIT:
            raise ValueError(
                f"{name}: the sequence ends after 2**{self.MAXBIT} points, and "
                f"{self.num_generated} are used, so there are not {n} more; call reset()"
            )

    def _points(self, n: int, dtype: DType) -> Tensor:
        if not dtype.is_floating_point:
            raise RuntimeError(f"draw: expected a floating-point dtype, got {dtype}")
        self._check_step("draw", n)
        check_fits("draw", (n, self.dimension), dtypes.float64)
        # SciPy warns unless the very first draw is a power of 2.
        points = np.concatenate([self._sequence.random(k) for k in (min(n, 1), max(n - 1, 0))])
        below_one = 1 - dtypes.limits(dtype.numpy).epsneg
        return constant(np.minimum(points.astype(dtype.numpy), below_one))

    def draw(self, n: int = 1, out: Tensor | None = None, dtype: DType | None = None) -> Tensor:
        """The next `n` points, a row for each."""
        dtype = dtypes.as_dtype(dtype or dtypes.get_default_dtype())
        points: Tensor = with_out("draw", self._points)(n, dtype, out=out)
        return points

    def draw_base2(self, m: int, out: Tensor | None = None, dtype: DType | None = None) -> Tensor:
        """The next `2 ** m` points. The total must stay a power of 2, which keeps them balanced."""
        if (total := self.num_generated + 2**m).bit_count() != 1:
            raise ValueError(
                f"draw_base2: 2**{m} more points would make {total}, not a power of 2; use draw()"
            )
        return self.draw(2**m, out, dtype)

    def fast_forward(self, n: int) -> Self:
        """Skip `n` points."""
        self._check_step("fast_forward", n)
        if n:
            self._sequence.fast_forward(n)
        return self

    def reset(self) -> Self:
        """Go back to the first point."""
        current_mode().ground.untraceable("SobolEngine.reset()")
        self._sequence.reset()
        return self

    def __repr__(self) -> str:
        scramble = ", scramble=True" if self.scramble else ""
        seed = "" if self.seed is None else f", seed={self.seed}"
        return f"SobolEngine(dimension={self.dimension}{scramble}{seed})"
