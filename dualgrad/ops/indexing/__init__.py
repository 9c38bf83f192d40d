"""Operators that read or write the elements that indices pick."""

from dualgrad.ops.indexing import gather, masks, parts, scatter, searching, segments, subscripts
