"""The processes of a job.

Note [Agreement]
MPI hangs or mixes up data if processes make different calls, and one that exits waits for the
others. So before each collective, and on leaving, every process tells the others what it is about
to do. If they differ, all of them raise, and an uncaught error aborts the job.
"""

from __future__ import annotations

import atexit
import contextlib
import importlib
import importlib.util
import io
import os
import sys
import time
from datetime import timedelta
from typing import Any

__all__ = [
    "destroy_process_group",
    "get_rank",
    "get_world_size",
    "init_process_group",
    "is_available",
    "is_initialized",
]

_INTENT_BYTES = 128
_LEAVING = "leave the group"
#: On an abort, the launcher drops the output that it has not yet passed on.
_FORWARDING_SECONDS = 0.25
#: Where launchers put the number of processes that they started.
_SIZE_VARIABLES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "WORLD_SIZE")


class Group:
    """All the processes that were started together."""

    def __init__(self, mpi: Any, timeout: timedelta | None) -> None:
        self.mpi, self.timeout = mpi, timeout
        self.comm = mpi.COMM_WORLD.Dup()  # The program's own messages cannot mix with these.
        self.rank: int = self.comm.Get_rank()
        self.size: int = self.comm.Get_size()
        self._previous_hook = sys.excepthook
        if self.size > 1:
            sys.excepthook = self._abort

    def _abort(self, *error: Any) -> None:
        try:
            with contextlib.redirect_stderr(io.StringIO()) as report:
                self._previous_hook(*error)
            sys.stdout.flush()
            sys.stderr.write(report.getvalue())  # In one piece, since other ranks may write too.
            sys.stderr.flush()
            time.sleep(_FORWARDING_SECONDS)
        finally:
            self.mpi.COMM_WORLD.Abort(1)

    def _intents(self, intent: str, timeout: timedelta | None) -> list[str]:
        mine, everyone = intent.encode().ljust(_INTENT_BYTES), bytearray(_INTENT_BYTES * self.size)
        request, start = self.comm.Iallgather(mine, everyone), time.monotonic()
        while timeout is not None and not request.Test():
            if time.monotonic() - start > timeout.total_seconds():
                # The exchange cannot be withdrawn, so the group is of no further use.
                message = f"rank {self.rank} waited longer than {timeout} to {intent}"
                self._abort(TimeoutError, TimeoutError(message), None)
        request.Wait()
        starts = range(0, len(everyone), _INTENT_BYTES)
        return [everyone[at : at + _INTENT_BYTES].decode().rstrip() for at in starts]

    def agree(self, intent: str) -> None:
        """Wait for the others, and raise unless they intend the same. See Note [Agreement]."""
        intent = intent[:_INTENT_BYTES].rstrip()
        for rank, other in enumerate(self._intents(intent, self.timeout)):
            if other != intent:
                raise RuntimeError(
                    f"rank {self.rank} wants to {intent}, but rank {rank} wants to {other}; "
                    "every process must make the same collective calls in the same order"
                )

    def leave(self) -> None:
        if sys.excepthook == self._abort:
            sys.excepthook = self._previous_hook
        if not self.mpi.Is_finalized():
            while set(self._intents(_LEAVING, None)) != {_LEAVING}:
                pass
            self.comm.Free()


_current: Group | None = None


def current(group: None = None) -> Group:
    """The group of all processes, which is the only one."""
    if group is not None:
        raise ValueError("there is one process group, of all processes; leave out `group`")
    if _current is None:
        raise ValueError("there is no process group; call init_process_group() first")
    return _current


def is_available() -> bool:
    """Whether mpi4py is installed."""
    return importlib.util.find_spec("mpi4py") is not None


def is_initialized() -> bool:
    """Whether `init_process_group` has been called."""
    return _current is not None


def init_process_group(
    backend: str | None = None,
    init_method: str | None = None,
    timeout: timedelta | None = None,
    world_size: int = -1,
    rank: int = -1,
) -> None:
    """Join the processes that `mpiexec` started. From now on an uncaught error ends them all.

    So does waiting longer than `timeout` for another process. MPI is the only backend and finds
    the others by itself; `world_size` and `rank`, if given, are checked against what it finds.
    """
    global _current
    if _current is not None:
        raise ValueError("init_process_group was called twice; call destroy_process_group() first")
    try:
        mpi = importlib.import_module("mpi4py.MPI")
    except (ImportError, RuntimeError) as error:
        raise RuntimeError(
            "init_process_group needs mpi4py and an MPI: pip install 'dualgrad[distributed]' mpich"
        ) from error
    size, own = mpi.COMM_WORLD.Get_size(), mpi.COMM_WORLD.Get_rank()
    sizes = {world_size, *(int(os.environ.get(name) or -1) for name in _SIZE_VARIABLES)} - {-1}
    if sizes - {size} or rank not in (-1, own):
        raise ValueError(
            f"init_process_group: MPI makes this rank {own} of {size}, but the arguments and the "
            f"launcher say rank {rank} of {sorted(sizes)}; start the program with the mpiexec of "
            "the MPI that mpi4py uses"
        )
    _current = Group(mpi, timeout)
    atexit.register(destroy_process_group)


def destroy_process_group(group: None = None) -> None:
    """Leave the group, once the others do. It happens by itself when the program ends."""
    global _current
    leaving, _current = current(group), None
    atexit.unregister(destroy_process_group)
    leaving.leave()


def get_rank(group: None = None) -> int:
    """This process's number, from 0."""
    return current(group).rank


def get_world_size(group: None = None) -> int:
    """The number of processes."""
    return current(group).size
