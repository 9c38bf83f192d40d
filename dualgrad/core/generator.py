"""Seeded sources of random numbers."""

from __future__ import annotations

import secrets
from functools import cached_property

import numpy as np

from dualgrad.core.devices import CPU, check_device
from dualgrad.core.modes import current_mode
from dualgrad.core.tensor import Tensor, read, wrap
from dualgrad.core.types import Device

_STATE_FIELDS = 5
_FIELD_BYTES = 16


class Generator:
    """A stream of random numbers: NumPy's PCG64, so the draws differ from PyTorch's."""

    def __init__(self, device: Device = "cpu") -> None:
        check_device(device)
        current_mode().ground.untraceable("making a generator")
        self.device = CPU
        self._seed = 0

    @cached_property
    def numpy(self) -> np.random.Generator:
        """The stream that random kernels draw from."""
        return np.random.default_rng(self._seed)

    def manual_seed(self, seed: int) -> Generator:
        """Restart the stream from a seed."""
        current_mode().ground.untraceable("seeding a generator")
        self._seed = int(seed) % 2**64
        self.numpy = np.random.default_rng(self._seed)
        return self

    def seed(self) -> int:
        """Restart the stream from a seed that the operating system picks, and return that."""
        return self.manual_seed(secrets.randbits(64))._seed

    def initial_seed(self) -> int:
        """The seed that the stream started from."""
        return self._seed

    def get_state(self) -> Tensor:
        """The position in the stream, as a tensor of bytes."""
        current_mode().ground.untraceable("reading a generator's state")
        state = self.numpy.bit_generator.state
        words = state["state"]
        fields = (self._seed, words["state"], words["inc"], state["has_uint32"], state["uinteger"])
        packed = b"".join(field.to_bytes(_FIELD_BYTES, "little") for field in fields)
        return wrap(np.frombuffer(packed, np.uint8).copy())

    def set_state(self, new_state: Tensor) -> Generator:
        """Go back to a position that `get_state` returned."""
        array = read(new_state, "setting a generator's state")
        if array.dtype != np.uint8 or array.shape != (_STATE_FIELDS * _FIELD_BYTES,):
            raise RuntimeError(
                f"set_state: expected what get_state() returns, got {new_state.dtype} "
                f"of shape {array.shape}"
            )
        rows = array.reshape(_STATE_FIELDS, _FIELD_BYTES)
        self._seed, state, inc, has_half, half = (int.from_bytes(bytes(r), "little") for r in rows)
        self.numpy.bit_generator.state = {
            "bit_generator": "PCG64",
            "state": {"state": state, "inc": inc},
            "has_uint32": has_half,
            "uinteger": half,
        }
        return self


default_generator = Generator()
default_generator._seed = secrets.randbits(64)

manual_seed = default_generator.manual_seed
seed = default_generator.seed
initial_seed = default_generator.initial_seed
get_rng_state = default_generator.get_state
set_rng_state = default_generator.set_state
