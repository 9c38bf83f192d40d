"""Loading data, and trading time for memory."""

from dualgrad.utils import checkpoint as checkpoint
from dualgrad.utils import data as data
