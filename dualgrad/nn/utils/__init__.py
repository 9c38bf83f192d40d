"""Tools that work on the parameters of a module."""

from dualgrad.nn.utils import parametrizations as parametrizations
from dualgrad.nn.utils import parametrize as parametrize
from dualgrad.nn.utils import rnn as rnn
from dualgrad.nn.utils.gradients import *
from dualgrad.nn.utils.norms import *
