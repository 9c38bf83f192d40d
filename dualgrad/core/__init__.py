"""The tensor, its dtypes and devices, the dispatch slot and aliasing. Knows no operator."""

from dualgrad.core.allocator import keep_freed_memory

keep_freed_memory()
