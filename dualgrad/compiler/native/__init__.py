"""From steps to machine code, through LLVM."""
