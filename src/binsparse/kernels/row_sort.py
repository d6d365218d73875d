"""Sorting within the rows of a compressed matrix."""

from __future__ import annotations

from binsparse import kernels
from binsparse.errors import FormatError
from binsparse.runtime.memory import Array


def sort_rows(pointers: Array, indices: Array, values: Array, extent: int) -> None:
    """In place. The indices have the pointers' signed type, and no row has one twice."""
    if kernels.native:
        if not kernels.native.sort_rows(pointers, indices, values):
            raise FormatError("the pointers changed while they were in use")
        return
    import scipy.sparse

    matrix = scipy.sparse.csr_array((values, indices, pointers), (pointers.size - 1, extent))
    matrix.sort_indices()
    indices[:], values[:] = matrix.indices, matrix.data
