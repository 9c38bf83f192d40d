"""Layers and the modules that hold their parameters."""

import sys

from dualgrad import functional

sys.modules[f"{__name__}.functional"] = functional
