"""Training on several processes or machines, through MPI. See docs/processes.md."""

from dualgrad.distributed.collectives import *
from dualgrad.distributed.group import *
from dualgrad.distributed.parallel import *
