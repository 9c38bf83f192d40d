"""Neural-network functions. `dualgrad.nn.functional` is this package too."""

from dualgrad.functional.activations import *
from dualgrad.functional.dense import *
from dualgrad.functional.losses import *
from dualgrad.functional.spatial import *
