"""The block writer, to which levels hand their arrays."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from binsparse.blocks.runs import Runs
from binsparse.blocks.sources import Sink, Source
from binsparse.blocks.types import Array, DType, disk_type

COPY_BYTES = 16 << 20


def on_disk(array: Array) -> Array:
    return np.ascontiguousarray(array, array.dtype.newbyteorder("=")).view(disk_type(array.dtype))


class ArrayWriter:
    """Writes each array whole. One that is in a file or on a GPU goes a stretch at a time."""

    def __init__(self, create: Callable[[str, DType, int | None], Sink]) -> None:
        self._create = create

    def open(self, name: str, dtype: DType, count: int | None) -> Sink:
        stored = disk_type(dtype.newbyteorder("="))
        return self._create(name, stored, count and count * (dtype.itemsize // stored.itemsize))

    def write(self, name: str, array: Array | Source) -> None:
        sink = self.open(name, array.dtype, array.size)
        if isinstance(array, Source):
            step = max(COPY_BYTES // array.dtype.itemsize, 1)
            for start in range(0, array.size, step):
                sink.append(on_disk(array.gather(Runs.span(start, min(start + step, array.size)))))
        else:
            sink.append(on_disk(array))
        sink.close()

    def write_pointers(self, name: str, pointers: Any) -> None:
        self.write(name, pointers)

    def write_indices(self, name: str, indices: Any, axis: int) -> None:
        self.write(name, indices)

    def write_values(self, values: Any, count: int) -> None:
        self.write("values", values)
