"""Layers on signals, images and volumes."""

from dualgrad.nn.spatial.convolutions import *
from dualgrad.nn.spatial.pads import *
from dualgrad.nn.spatial.pools import *
from dualgrad.nn.spatial.resizing import *
