"""Every Python block of the manual runs, in the order of its page."""

import os
import re
import subprocess
import sys

import pytest

from tools.generate import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def code_of(page):
    return "\n".join(re.findall(r"^```python\n(.*?)^```", page.read_text(), re.M | re.S))


def run(script, folder):
    command = [sys.executable, "-W", "error::UserWarning", str(script)]
    environment = {**os.environ, "PYTHONPATH": str(ROOT)}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("page", [page for page in PAGES if code_of(page)], ids=lambda p: p.name)
def test_code_runs(page, tmp_path):
    (script := tmp_path / "page.py").write_text(code_of(page))
    run(script, tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_demo(tmp_path):
    accuracy = re.search(r"images: ([\d.]+)%", run(ROOT / "examples" / "digits.py", tmp_path))
    assert float(accuracy[1]) >= 96
