"""Layers and the modules that hold their parameters."""

from dualgrad.nn import functional as functional
from dualgrad.nn import init as init
from dualgrad.nn import parallel as parallel
from dualgrad.nn import utils as utils
from dualgrad.nn.containers import *
from dualgrad.nn.layers import *
from dualgrad.nn.module import *
from dualgrad.nn.parameter import *
from dualgrad.nn.spatial import *
