"""`save` and `load`."""

from __future__ import annotations

import contextlib
import os
import secrets
import stat
from pathlib import Path
from typing import IO, Any, TypeAlias

from dualgrad.core.devices import check_device, device
from dualgrad.core.modes import current_mode
from dualgrad.serialization import native, pytorch
from dualgrad.serialization.errors import CheckpointError

File: TypeAlias = str | os.PathLike[str] | IO[bytes]


def save(obj: Any, f: File) -> None:
    """Store nested dicts, lists and tuples of tensors and plain values in a path or binary file.

    A path gets the whole new file or keeps the whole old one, even after a crash.
    """
    current_mode().ground.untraceable("save()")
    if isinstance(f, str | os.PathLike):
        _replace(Path(f), native.write(obj))
    elif hasattr(f, "write"):
        _write_all(f, native.write(obj))
    else:
        raise TypeError(f"save: the second argument is a path or a file, got {type(f).__name__}")


def _write_all(file: IO[bytes], data: bytes) -> None:
    rest = memoryview(data)
    while rest:  # An unbuffered file may take only a part.
        written: int | None = file.write(rest)
        rest = rest[len(rest) if written is None else written :]


def _replace(path: Path, data: bytes) -> None:
    if path.exists() and not path.is_file():  # A pipe or a device cannot be replaced.
        path.write_bytes(data)
        return
    path = path.resolve()
    if not path.parent.is_dir():
        raise RuntimeError(f"save: the folder {path.parent} does not exist; create it first")
    if path.exists() and not os.access(path, os.W_OK):
        raise PermissionError(f"save: {path} is read-only")
    old_mode = stat.S_IMODE(path.stat().st_mode) if path.exists() else None
    partial = path.with_name(f".{path.name[:40]}.{secrets.token_hex(6)}.partial")
    try:
        with partial.open("xb") as file:
            if old_mode is not None:
                partial.chmod(old_mode)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    _flush_folder(path.parent)


def _flush_folder(folder: Path) -> None:
    """Until then, a power cut could undo the renaming. Not every system can do it."""
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def load(
    f: File,
    map_location: Any = None,
    *,
    weights_only: bool | None = None,
    mmap: bool | None = None,
) -> Any:
    """Read a file of `save`'s, a plain safetensors file, or the tensors in a file of PyTorch's.

    No code from the file ever runs, whatever `weights_only` says. Tensors are read into memory,
    on the CPU. A file that cannot be loaded raises `CheckpointError`.
    """
    current_mode().ground.untraceable("load()")
    if isinstance(map_location, str | device):
        check_device(map_location)
    if isinstance(f, str | os.PathLike):
        name, data = os.fspath(f), Path(f).read_bytes()
    elif hasattr(f, "read") and isinstance(f.read(0), bytes):
        name, data = getattr(f, "name", "the file object"), f.read()
    else:
        raise TypeError(f"load: expected a path or a file opened with 'rb', got {type(f).__name__}")
    try:
        if pytorch.recognises(data):
            return pytorch.read(data)
        if native.recognises(data):
            return native.read(data)
        found = f"starts with {data[:24]!r}" if data else "is empty"
        raise CheckpointError(f"it is neither safetensors nor a file of PyTorch's: it {found}")
    except CheckpointError as error:
        raise CheckpointError(f"cannot load {name}: {error}") from None
