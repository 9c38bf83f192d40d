"""Optimizers, and schedules for their learning rates."""

from dualgrad.optim.adam import *
from dualgrad.optim.optimizer import Optimizer as Optimizer
from dualgrad.optim.sgd import *
