"""SciPy's counting sorts, which NumPy lacks. Each is a shortcut for `sorting.sort_plainly`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from binsparse.runtime.memory import Array

# Below this, building a SciPy matrix costs more than it saves.
FEWEST_ENTRIES = 4096


def pays_off(shape: Sequence[int], count: int) -> bool:
    """Whether a pointer for each index of the first axis is cheap beside the entries."""
    return len(shape) == 2 and count >= FEWEST_ENTRIES and shape[0] <= 4 * count


def _parts(matrix: Any) -> tuple[Array, Array, Array]:
    return matrix.indptr, matrix.indices, matrix.data


def compress(
    shape: Sequence[int], rows: Array, columns: Array, values: Array
) -> tuple[Array, Array, Array]:
    """Entries in any order to sorted CSR arrays, with duplicates summed."""
    import scipy.sparse

    return _parts(scipy.sparse.coo_array((values, (rows, columns)), shape=tuple(shape)).tocsr())


def regroup(
    shape: Sequence[int], rows: Array, columns: Array, values: Array
) -> tuple[Array, Array, Array]:
    """Distinct entries in order of rows to CSC arrays. They must have been checked."""
    import scipy.sparse

    # The constructor would check every index's range a second time.
    matrix = scipy.sparse.coo_array(tuple(shape), dtype=values.dtype)
    matrix.coords, matrix.data, matrix.has_canonical_format = (rows, columns), values, True
    return _parts(matrix.tocsc())


def flip(
    shape: Sequence[int], pointers: Array, indices: Array, values: Array
) -> tuple[Array, Array, Array]:
    """Checked CSR arrays to the CSC arrays of the same matrix."""
    import scipy.sparse

    return _parts(scipy.sparse.csr_array((values, indices, pointers), shape=tuple(shape)).tocsc())
