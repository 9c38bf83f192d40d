"""Optimizers, and schedules for their learning rates."""

from dualgrad.optim import lr_scheduler as lr_scheduler
from dualgrad.optim.adam import *
from dualgrad.optim.adaptive import *
from dualgrad.optim.lbfgs import LBFGS as LBFGS
from dualgrad.optim.optimizer import Optimizer as Optimizer
from dualgrad.optim.sgd import *
