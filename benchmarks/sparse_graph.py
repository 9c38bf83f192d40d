"""One training step of a two-layer graph convolution on 100,000 nodes and a million edges.

Run `python benchmarks/sparse_graph.py`. Both libraries get one thread.
"""

import os
import time
import warnings

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")

import numpy as np
import torch

import dualgrad

NODES, EDGES, WIDTH, CLASSES = 100_000, 1_000_000, 32, 8


def milliseconds(lib, layout):
    """The least processor time of a few steps."""
    rng = np.random.default_rng(0)
    places, weights = rng.integers(NODES, size=(2, EDGES)), rng.random(EDGES, np.float32)
    graph = lib.sparse_coo_tensor(lib.tensor(places), lib.tensor(weights), (NODES, NODES))
    graph = graph.coalesce().to_sparse(layout=getattr(lib, layout))
    features, labels = lib.randn(NODES, WIDTH), lib.randint(CLASSES, (NODES,))
    layers = lib.nn.ModuleList([lib.nn.Linear(WIDTH, WIDTH), lib.nn.Linear(WIDTH, CLASSES)])
    optimizer, times = lib.optim.Adam(layers.parameters()), []
    for _ in range(5):
        start = time.process_time()
        optimizer.zero_grad()
        logits = graph @ layers[1]((graph @ layers[0](features)).relu())
        lib.nn.functional.cross_entropy(logits, labels).backward()
        optimizer.step()
        times.append(time.process_time() - start)
    return 1000 * min(times)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    dualgrad.set_num_threads(1)
    for layout in ("sparse_coo", "sparse_csr"):
        ours, theirs = (milliseconds(lib, layout) for lib in (dualgrad, torch))
        print(f"{layout}: dualgrad {ours:.0f} ms, PyTorch {theirs:.0f} ms")
