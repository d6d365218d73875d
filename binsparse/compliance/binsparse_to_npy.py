"""A Binsparse file to a dense array, its pattern and its fill."""

from __future__ import annotations

import numpy as np

from binsparse.compliance.command import load, run
from binsparse.ops.reshaping import dense_array
from binsparse.ops.structure import expand


def binsparse_to_npy(source: str, dense_path: str, pattern_path: str, fill_path: str) -> None:
    raw = expand(load(source)[0])
    pattern = np.zeros(raw.shape, bool)
    pattern[tuple(raw.coordinates())] = True
    results = {dense_path: dense_array(raw), pattern_path: pattern, fill_path: raw.fill_or_zero}
    for path, array in results.items():
        with open(path, "wb") as file:  # Given a name, NumPy might add a suffix to it.
            np.save(file, array)


if __name__ == "__main__":
    run(binsparse_to_npy, "IN DENSE.npy PATTERN.npy FILL.npy")
