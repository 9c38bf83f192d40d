"""Machine code on disk."""

import pytest

from dualgrad.native import cache


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("DUALGRAD_CACHE", str(tmp_path / "code"))
    return tmp_path / "code"


def test_an_entry_is_built_once_in_a_private_folder(home):
    assert [cache.cached("a", lambda code=code: code) for code in (b"1", b"2")] == [b"1", b"1"]
    assert cache.cached("b", lambda: b"3") == b"3"
    assert home.stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(
    "damage", [lambda data: data[:-1], lambda data: b"", lambda data: data + b"x"]
)
def test_a_damaged_entry_is_rebuilt(home, damage):
    cache.cached("a", lambda: b"first")
    (path,) = home.iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert [cache.cached("a", lambda code=code: code) for code in (b"2", b"3")] == [b"2", b"2"]


def test_a_folder_that_others_can_write_is_not_read(home):
    cache.cached("a", lambda: b"1")
    home.chmod(0o777)
    assert cache.cached("a", lambda: b"2") == b"2"


def test_a_folder_that_cannot_be_made_is_done_without(home):
    home.write_text("a file")
    assert cache.cached("a", lambda: b"1") == b"1"


def test_its_size_is_bounded(home, monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 2000)
    for i in range(400):
        cache.cached(str(i), lambda: bytes(80))
    assert len(list(home.iterdir())) < 100
