"""Write the files that are derived from the operators: type stubs and `docs/operators.md`.

Run `python -m tools.generate` after adding or changing an operator. A test checks that they are
current.
"""

from pathlib import Path

from tools.catalogue import catalogue
from tools.stubs import stubs

ROOT = Path(__file__).parent.parent


def generated() -> dict[Path, str]:
    """The text that each derived file should have."""
    files = {ROOT / "dualgrad" / name: text for name, text in stubs().items()}
    return {**files, ROOT / "docs" / "operators.md": catalogue()}


if __name__ == "__main__":
    for path, text in generated().items():
        path.write_text(text)
