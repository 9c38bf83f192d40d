"""Schedules that set an optimizer's learning rates. Call their `step` after the optimizer's."""

from dualgrad.optim.lr_scheduler.base import *
from dualgrad.optim.lr_scheduler.cycles import *
from dualgrad.optim.lr_scheduler.factors import *
from dualgrad.optim.lr_scheduler.plateau import *
