"""Draws the speed-ups that `run.py` measured."""

import matplotlib.pyplot as plt
import numpy as np

LABELS = {"eager": "eager, against PyTorch eager", "compiled": "compiled, against the fastest peer"}


def draw(table, path):
    """`table` gives, for each case, the speed-up in each mode."""
    figure, axes = plt.subplots(figsize=(7, 1 + 0.35 * len(table)), layout="constrained")
    for shift, (mode, label) in zip((-0.2, 0.2), LABELS.items(), strict=True):
        ratios = np.array([row.get(mode, np.nan) for row in table.values()])
        axes.barh(np.arange(len(table)) + shift, ratios - 1, 0.4, left=1, label=label)
    axes.set_yticks(range(len(table)), table)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set_xlabel("times as fast")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.invert_yaxis()
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    figure.savefig(path, metadata={"Date": None} if str(path).endswith(".svg") else None)
