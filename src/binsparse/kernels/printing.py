"""Lines of indices and values, from arrays to text."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from binsparse import kernels
from binsparse.runtime.memory import Array


def print_entries(indices: Sequence[Array], values: Array | None, base: int) -> memoryview:
    """A line for each entry, with the fewest digits that read back exactly.

    The arrays are contiguous, and of the types that `parse_entries` fills.
    """
    count = len(indices[0] if values is None else values)
    values = np.empty(0) if values is None else values
    parts = [values.real, values.imag] if values.dtype.kind == "c" else [values][: values.size]
    if kernels.native:
        out = np.empty(count * (len(indices) + len(parts)) * kernels.native.FIELD_BYTES, np.uint8)
        size = kernels.native.print_entries(
            out, list(indices), values, values.dtype.kind, count, base
        )
        return out.data[:size]
    kernels.count_twin_work(8 * count * (len(indices) + len(parts)))
    fields = [[str(index + base) for index in axis.tolist()] for axis in indices]
    fields += [[repr(number).removesuffix(".0") for number in part.tolist()] for part in parts]
    return memoryview("".join(" ".join(line) + "\n" for line in zip(*fields, strict=True)).encode())
