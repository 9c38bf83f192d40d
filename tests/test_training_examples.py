"""The training examples learn at small size, and save their plots."""

import codecs
import re
import runpy
import sys
import unicodedata

import matplotlib
import matplotlib.pyplot as plt
import pytest

from tools.generate import ROOT

TEXT = "Voilà: the café’s naïve brown fox jumps.\n" * 20  # noqa: RUF001


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    def run(name, *arguments):
        matplotlib.use("agg")
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", [name, *arguments])
        runpy.run_path(str(ROOT / "examples" / f"{name}.py"), run_name="__main__")
        assert plt.imread(f"{name}.png").std() > 0
        return float(re.search(r": ([\d.]+)", capsys.readouterr().out)[1])

    yield run
    plt.close("all")


def test_convnet(run):
    assert run("convnet", "--epochs", "2") > 95


def test_transformer(run, tmp_path):
    (tmp_path / "text.txt").write_text(TEXT, "utf-8")
    assert run("transformer", "text.txt", "--steps", "40") < 0.5


def test_pinn(run):
    assert run("pinn", "--steps", "1500") < 0.05


@pytest.fixture
def read(tmp_path):
    def read(content, encoding="utf-8"):
        if content is not None:
            (tmp_path / "text.txt").write_bytes(content)
        example = runpy.run_path(str(ROOT / "examples" / "transformer.py"))
        return example["read_text"](tmp_path / "text.txt", encoding)

    return read


def test_text_is_read_however_it_was_saved(read):
    assert read(codecs.BOM_UTF8 + TEXT.replace("\n", "\r\n").encode()) == TEXT
    assert read(unicodedata.normalize("NFD", TEXT).replace("\n", "\r").encode()) == TEXT
    assert read(TEXT.encode("utf-16"), "utf-16") == read(TEXT.encode("cp1252"), "cp1252") == TEXT


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (TEXT.encode("utf-16"), "not utf-8 .* --encoding"),
        (TEXT.encode("cp1252"), "byte 0xe0 .* --encoding"),
        ("plain".encode("utf-16-le"), "NUL .* --encoding"),
        (b"", "has 0 characters"),
        (None, "No such file"),
    ],
    ids=["utf-16", "cp1252", "unmarked utf-16", "empty", "missing"],
)
def test_other_files_are_refused_with_the_cause(read, content, cause):
    with pytest.raises(SystemExit, match=cause):
        read(content)
