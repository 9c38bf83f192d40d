"""Asks the C library to keep freed memory for the next array."""

import numpy as np

#: glibc's largest threshold for serving a request from its heap, less some room for its header.
_HEAP_LIMIT = (32 << 20) - (1 << 16)


def keep_freed_memory() -> None:
    """Spare each step of a loop the page faults of growing the heap again.

    glibc maps large blocks apart and unmaps them when they are freed, until it has seen one block
    of that size freed (see M_MMAP_THRESHOLD in mallopt(3)). This block is never touched.
    """
    np.empty(_HEAP_LIMIT, np.uint8)
