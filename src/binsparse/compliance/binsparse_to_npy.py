"""Convert a Binsparse file to a dense array, its sparsity pattern and its fill value."""

from __future__ import annotations

import numpy as np

import binsparse
from binsparse.compliance import run


def binsparse_to_npy(source: str, dense_path: str, pattern_path: str, fill_path: str) -> None:
    tensor = binsparse.load(source, to="tensor")
    pattern = np.zeros(tensor.shape, bool)
    pattern[tuple(tensor.entries()[0])] = True
    results = {dense_path: tensor.to("numpy"), pattern_path: pattern, fill_path: tensor.fill_value}
    for path, array in results.items():
        with open(path, "wb") as file:  # Given a name, NumPy might add a suffix to it.
            np.save(file, array)


if __name__ == "__main__":
    run(binsparse_to_npy, "IN DENSE.npy PATTERN.npy FILL.npy")
