"""Layers without spatial dimensions."""

from dualgrad.nn.layers.linear import *
