"""Joining blocks of rows into one stored tensor."""

from __future__ import annotations

import math
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import IO, Any, Self

import numpy as np

from binsparse.blocks.sources import Sink, Unread
from binsparse.blocks.types import INT64, Array, DType, index_type, same_bits, signed_type
from binsparse.blocks.writer import ArrayWriter, on_disk
from binsparse.containers.base import Group
from binsparse.errors import ConversionError
from binsparse.model.levels import Element
from binsparse.model.raw_tensor import RawTensor
from binsparse.runtime import limits
from binsparse.runtime.call import current
from binsparse.runtime.sizes import SIZES
from binsparse.tree.options import SaveOptions
from binsparse.tree.tensor_header import array_writer, write_header


class MiscountError(Exception):
    """Fewer values came than were announced. The group is as it was before."""

    def __init__(self, count: int) -> None:
        self.count = count


class Appender(ArrayWriter):
    """Joins blocks along the leading stored axis, whose size in `shape` may be None.

    Pointers are set aside and written last, when it is known whether 32 bits hold them.
    """

    def __init__(
        self,
        group: Group,
        sample: RawTensor,
        shape: Sequence[int | None],
        options: SaveOptions,
        original: RawTensor | None = None,
        count: int | None = None,
    ) -> None:
        """`original` is a source in perfect order, whose sizes and index types are to be kept.

        `count` is the most entries that can come.
        """
        super().__init__(partial(group.create_array, compression=options.compression))
        self.group, self.sample, self.original = group, sample, original
        self.options, self.index_dtype, self.profile = options, options.index_dtype, options.profile
        self.declared, *inner = sample.layout.to_stored(shape)
        self.inner = [size or 0 for size in inner]
        self.rows = 0
        self.counts = dict.fromkeys(sample.arrays, 0)
        self.types: dict[str, DType] = {}
        self._sinks: dict[str, Sink] = {}
        self._spools: dict[str, IO[bytes]] = {}
        # The size of a compressed array need not be known, so it is not worth a guess.
        self._count = count if sample.layout.ends_sparse and not options.compression else None
        self._sizes: dict[str, tuple[DType, int | None]] = {}
        self._closing = ExitStack()
        for name in sample.layout.index_arrays():
            if name.startswith("pointers"):
                file = tempfile.SpooledTemporaryFile(SIZES.spool_bytes, dir=current().scratch)  # noqa: SIM115
                spool = self._closing.enter_context(file)
                self._spools[name], self.counts[name] = spool, 1
                spool.write(np.zeros(1, INT64).data)
            else:
                extent = [self.declared, *self.inner][axis := int(name.rpartition("_")[2])]
                self.types[name] = self._index_type(name, extent and extent - 1)
                size = self._count if axis >= sample.ndim - sample.layout.levels[-1].rank else None
                self._open(name, self.types[name], original.arrays[name].size if original else size)
        if not sample.element.iso:
            self._open("values", sample.dtype, self._known_count())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        self._closing.close()

    def _known_count(self) -> int | None:
        if self.sample.layout.all_dense and self.declared is not None:
            return self.declared * math.prod(self.inner)
        return self.original.count if self.original else self._count

    def _index_type(self, name: str, largest: int | None) -> DType:
        """`largest` is None for the leading index of a tensor whose size is still open."""
        if largest is None:
            if self.index_dtype is None or str(self.index_dtype) == "smallest":
                return INT64
            return index_type(self.index_dtype, 0, name)
        if self.index_dtype is not None:
            dtype = index_type(self.index_dtype, largest, name)
        else:
            dtype = self.original.arrays[name].dtype if self.original else signed_type(largest)
        return self.profile.index_type(dtype, largest)

    def _open(self, name: str, dtype: DType, count: int | None) -> Sink:
        self._sinks[name], self._sizes[name] = self.open(name, dtype, count), (dtype, count)
        return self._sinks[name]

    def check(self, block: RawTensor) -> None:
        """Refuse a block before any of it is written."""
        added, *inner = block.stored_shape
        if inner != self.inner:
            wanted = self.sample.layout.to_logical(["any", *self.inner])
            raise ConversionError(f"a block of shape {block.shape} does not fit shape {wanted}")
        if self.rows + added > (limits.EXTENT if self.declared is None else self.declared):
            raise ConversionError(
                f"a block of {added} after {self.rows} overruns the leading size of {self.declared}"
            )
        if block.dtype != self.sample.dtype:
            raise ConversionError(f"a block holds {block.dtype}, not {self.sample.dtype}")
        fills = block.fill_or_zero, self.sample.fill_or_zero
        if not block.layout.all_dense and not (fills[0] == fills[1] or same_bits(*fills)):
            raise ConversionError(f"a block has the fill value {fills[0]}, not {fills[1]}")
        self.check_rows(self.rows + added)
        for name in self._spools:
            self._index_type(name, self._pointed(name) + int(block.arrays[name][-1]))

    def check_rows(self, rows: int) -> None:
        if "indices_0" in self.types:
            index_type(self.types["indices_0"], rows - 1 + self.profile.index_headroom, "indices_0")

    def _pointed(self, name: str) -> int:
        """How many indices there are so far in the level of these pointers."""
        return self.counts[name.replace("pointers_to", "indices")]

    def append(self, block: RawTensor) -> None:
        """`block` is checked, and has the sample's layout and type."""
        self.check(block)
        block.level._write(self, 0)
        self.rows += block.stored_shape[0]

    def write_pointers(self, name: str, pointers: Any) -> None:
        self._spools[name].write((pointers[1:].astype(INT64) + self._pointed(name)).data)
        self.counts[name] += pointers.size - 1

    def write_indices(self, name: str, indices: Any, axis: int) -> None:
        indices = indices if axis or not self.rows else indices.astype(INT64) + self.rows
        self._sinks[name].append(indices.astype(self.types[name], copy=False))
        self.counts[name] += indices.size

    def write_values(self, values: Any, count: int) -> None:
        if "values" in self._sinks:  # Else the sample's one value stands for all.
            self._sinks["values"].append(on_disk(np.broadcast_to(values, count)))
        self.counts["values"] += count

    def spell_out_values(self) -> None:
        """The sample's one value no longer stands for all."""
        value, count = self.sample.element.values, self.counts["values"]
        self.sample = self.sample.with_arrays(element=Element(value[:0]))
        self._fill(self._open("values", value.dtype, self._known_count()), value, count)

    @staticmethod
    def _fill(sink: Sink, value: Array, count: int) -> None:
        step = SIZES.spool_bytes // value.itemsize
        for start in range(0, count, step):
            sink.append(on_disk(np.broadcast_to(value, min(step, count - start))))

    def _discard(self) -> None:
        for name in list(self._sinks):
            dtype, size = self._sizes[name]
            self._fill(self._sinks[name], np.zeros(1, dtype), (size or 0) - self.counts[name])
            self._sinks.pop(name).close()  # HDF5 reuses an array's room only once it is let go.
            self.group.remove_array(name)

    def finish(self) -> None:
        if self.declared not in (None, self.rows):
            raise ConversionError(
                f"the leading size is {self.declared}, but {self.rows} were appended"
            )
        if self._count not in (None, self.counts["values"]):
            self._discard()
            raise MiscountError(self.counts["values"])
        for name, spool in self._spools.items():
            dtype = self.types[name] = self._index_type(name, self._pointed(name))
            sink = self._open(name, dtype, self.counts[name])
            spool.seek(0)
            while data := spool.read(SIZES.spool_bytes):
                sink.append(np.frombuffer(data, INT64).astype(dtype))
        for sink in self._sinks.values():
            sink.close()
        sample, count = self.sample, self.counts["values"]
        values = Element(Unread("values", sample.dtype, count))
        if sample.element.iso:
            values = Element(sample.element.values, count=count)
            array_writer(self.group, None).write("values", values.values)
        names = sample.layout.index_arrays()
        indices = [Unread(name, self.types[name], self.counts[name]) for name in names]
        shape = sample.layout.to_logical([self.rows, *self.inner])
        level = RawTensor.of(sample.layout, shape, indices, values).level
        write_header(self.group, replace(sample, level=level), self.profile)
