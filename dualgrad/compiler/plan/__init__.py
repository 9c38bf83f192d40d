"""From a graph to steps: what to store, what to fuse, and where each buffer lives."""
