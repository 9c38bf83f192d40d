"""PyTorch's place for `dualgrad.functional`, which this module is another name for."""

import sys

import dualgrad.functional
from dualgrad.functional import *  # noqa: F403  (For type checkers and editors.)

sys.modules[__name__] = dualgrad.functional
