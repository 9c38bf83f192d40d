"""The tensor, its dtypes and devices, the dispatch slot and aliasing. Knows no operator."""
