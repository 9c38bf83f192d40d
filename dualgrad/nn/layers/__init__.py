"""Layers without spatial dimensions."""

from dualgrad.nn.layers.activations import *
from dualgrad.nn.layers.attention import *
from dualgrad.nn.layers.dropouts import *
from dualgrad.nn.layers.embeddings import *
from dualgrad.nn.layers.linear import *
from dualgrad.nn.layers.losses import *
from dualgrad.nn.layers.norms import *
from dualgrad.nn.layers.pairs import *
from dualgrad.nn.layers.recurrent import *
from dualgrad.nn.layers.transformer import *
