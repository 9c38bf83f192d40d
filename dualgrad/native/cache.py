"""Machine code kept on disk between runs. Any trouble with it only means compiling again."""

from __future__ import annotations

import contextlib
import hashlib
import os
import tempfile
from collections.abc import Callable
from pathlib import Path

MAX_BYTES = 64 << 20
#: The folder is measured on one write in this many, chosen by the key.
_TRIM_EVERY = 16


def folder() -> Path:
    """`DUALGRAD_CACHE`, or `dualgrad` in the user's cache folder."""
    base = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(os.environ.get("DUALGRAD_CACHE") or Path(base, "dualgrad"))


def _digest(*parts: bytes) -> bytes:
    return hashlib.blake2b(b"".join(parts), digest_size=20).digest()


def _private_folder() -> Path:
    """Whoever can write there can run code as this user."""
    path = folder()
    path.mkdir(0o700, parents=True, exist_ok=True)
    status = path.stat()
    if status.st_uid != os.getuid() or status.st_mode & 0o022:
        raise PermissionError(f"others can write to {path}")
    return path


def cached(key: str, build: Callable[[], bytes]) -> bytes:
    """What `build` returns, or returned for this key before."""
    name = _digest(key.encode())
    with contextlib.suppress(OSError):
        path = _private_folder() / f"{name.hex()}.code"
        stored = path.read_bytes()
        if stored[: len(name)] == _digest(name, stored[len(name) :]):
            with contextlib.suppress(OSError):
                path.touch()
            return stored[len(name) :]
    code = build()
    with contextlib.suppress(OSError):
        home = _private_folder()
        with tempfile.NamedTemporaryFile(dir=home, suffix=".code", delete=False) as file:
            file.write(_digest(name, code) + code)
        os.replace(file.name, home / f"{name.hex()}.code")
        if name[0] % _TRIM_EVERY == 0:
            _trim(home)
    return code


def _trim(home: Path) -> None:
    """Delete the entries that were used longest ago."""
    entries = [(path.stat(), path) for path in home.glob("*.code")]
    room = MAX_BYTES
    for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime):
        room -= status.st_size
        if room < 0:
            path.unlink(missing_ok=True)
