"""Datasets, the orders to visit them in, and the loader that makes batches of them."""

from dualgrad.utils.data import distributed as distributed
from dualgrad.utils.data.collate import *
from dualgrad.utils.data.dataloader import *
from dualgrad.utils.data.dataset import *
from dualgrad.utils.data.distributed import *
from dualgrad.utils.data.sampler import *
from dualgrad.utils.data.workers import get_worker_info as get_worker_info
