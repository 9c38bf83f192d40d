"""Sample inputs: one `Op` record for each operator, which drives all of its tests.

Every module in this package has a list `OPS`. It may also have a dict `ELSEWHERE`, from operators
that samples do not suit (random draws, attributes) to the test file that covers them.
"""

import importlib
import pkgutil

from tests.samples.record import Op, call

_modules = [importlib.import_module(m.name) for m in pkgutil.iter_modules(__path__, f"{__name__}.")]
OPS = [op for module in _modules for op in getattr(module, "OPS", ())]
ELSEWHERE = {k: v for module in _modules for k, v in getattr(module, "ELSEWHERE", {}).items()}
