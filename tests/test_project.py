"""Rules about the code base as a whole."""

import ast
import subprocess
import sys

import pytest

from tools.generate import ROOT, generated

#: A package may import those before it. Everything not listed comes after all of these.
LAYERS = [
    "core",
    "native",
    "ops",
    "autograd",
    "functional",
    "compiler",
    "nn",
    "func",
    "optim",
    "distributed",
]
#: The upward imports.
EXCEPTIONS = {
    ("core/primitive.py", "autograd"),  # A primitive reads its rule at first use.
    ("autograd/__init__.py", "gradcheck"),  # PyTorch's name for gradcheck is in autograd.
    ("autograd/__init__.py", "func"),  # So is its name for autograd.functional.
    ("functional/embeddings.py", "sparse"),  # Loaded only for `sparse=True`.
    ("nn/parallel.py", "distributed"),  # PyTorch's name for DistributedDataParallel is in nn.
}


def _imported_packages(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        else:
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        yield from (name.split(".")[1] for name in names if name.startswith("dualgrad."))


def test_imports_point_downward():
    package = ROOT / "dualgrad"
    upward = {
        (path.relative_to(package).as_posix(), imported)
        for height, layer in enumerate(LAYERS)
        for path in (package / layer).rglob("*.py")
        for imported in _imported_packages(path)
        if imported not in LAYERS[: height + 1]
    }
    assert upward == EXCEPTIONS


def test_import_loads_nothing_heavy():
    code = "import sys, dualgrad; print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, cwd=ROOT)
    loaded = set(done.stdout.split())
    assert "dualgrad" in loaded
    assert not loaded & {"scipy", "llvmlite", "torch", "jax", "yaml"}


@pytest.mark.parametrize("path", generated(), ids=lambda path: path.name)
def test_generated_files_are_current(path):
    assert path.read_text() == generated()[path], "run `python -m tools.generate`"
