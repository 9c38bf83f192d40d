"""Loss functions.

Each takes `reduction`, which is "mean", "sum" or "none". The older flags `size_average` and
`reduce` override it.
"""

from dualgrad.functional.losses.classification import *
from dualgrad.functional.losses.ctc import *
from dualgrad.functional.losses.margins import *
from dualgrad.functional.losses.regression import *
