"""A tensor on its way into a file, and the sink that writes its arrays."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, replace

import numpy as np

from binsparse.blocks.sources import Sink
from binsparse.blocks.types import INT32, INT64, DType, same_bits
from binsparse.model.level_builder import Piece, leaf_arrays
from binsparse.model.raw_tensor import ArrayShape, Header, RawTensor
from binsparse.runtime.call import current, silently, stepwise
from binsparse.runtime.limits import SIZES
from binsparse.runtime.memory import Array
from binsparse.storage.file_bytes import ScratchFile


def is_repeated(values: Array) -> bool:
    """Return whether the array is a single value, broadcast."""
    return values.size > 1 and not values.strides[0]


@dataclass(frozen=True)
class Stream:
    """A tensor to write, as pieces: validated, sorted, and in its final layout and type."""

    #: Summing duplicates may leave fewer entries than `count`, or make iso values differ.
    header: Header
    #: Yields the pieces from the start, and may be called more than once.
    pieces: Callable[[], Generator[Piece, None, None]]
    #: The whole tensor, if that is in memory. It is then the only piece.
    raw: RawTensor | None = None

    @classmethod
    def of(cls, raw: RawTensor) -> Stream:
        def pieces() -> Generator[Piece, None, None]:
            values = raw.element.values
            yield raw.arrays | {
                "values": np.broadcast_to(values, raw.count) if raw.element.iso else values
            }

        return cls(raw.header, pieces, raw)

    @property
    def whole(self) -> RawTensor:
        """The tensor, for a caller that asked `ordered` to hold it in memory."""
        assert self.raw
        return self.raw

    def values(self) -> Iterator[Array]:
        """Yield the values in blocks of bounded size. The layout must be COO or dense."""
        return (values for _, values in self.entries(lists_dense=False))

    def entries(self, lists_dense: bool = True) -> Iterator[tuple[list[Array], Array]]:
        """Yield coordinates and values in blocks of bounded size, for a COO or dense layout."""
        header, step, done = self.header, SIZES.block_entries, 0
        for piece in stepwise(self.pieces, silently):
            for start in range(0, piece["values"].size, step):
                *columns, values = (
                    piece[n][start : start + step] for n in leaf_arrays(header.layout)
                )
                columns = [c if c.dtype in (INT32, INT64) else c.astype(INT64) for c in columns]
                if header.layout.all_dense and lists_dense:
                    positions = np.arange(done, done := done + values.size)
                    columns = list(np.unravel_index(positions, header.stored_shape))
                yield list(header.layout.to_logical(columns)) if columns else [], values


class _Spool:
    """Buffers an array, on disk if it is large, until its size and so its type are known."""

    def __init__(self) -> None:
        self._file, self._held, self._held_bytes = ScratchFile(), list[Array](), 0

    def append(self, items: Array) -> None:
        if self._held_bytes > SIZES.spool_bytes:
            self._file.append(np.concatenate(self._held, dtype=INT64, casting="unsafe"))
            self._held, self._held_bytes = [], 0
        self._held.append(items)
        self._held_bytes += items.nbytes + 128  # A small array costs more than its items.

    def pieces(self) -> Iterator[Array]:
        for offset in range(0, self._file.size, SIZES.spool_bytes):
            items = np.empty(min(SIZES.spool_bytes, self._file.size - offset) // 8, INT64)
            self._file.read_into(offset, items)
            yield items
        yield from self._held

    def close(self) -> None:
        self._file.close()


class TensorSink(ABC):
    """Appends pieces to a tensor's arrays. A subclass decides where the arrays are stored."""

    #: Whether to create arrays at their expected size, at the risk of having to write them again.
    wants_sizes = True

    def __init__(self) -> None:
        self._spools: dict[str, _Spool] = {}

    @abstractmethod
    def create(self, name: str, dtype: DType, size: int | None) -> Sink: ...

    @abstractmethod
    def remove(self, name: str) -> None: ...

    @abstractmethod
    def index_type(self, name: str, largest: int) -> DType:
        """Return the dtype for a pointer or index array whose largest item is `largest`."""

    def write(self, stream: Stream) -> Header:
        """Write all arrays, and return the header of what was written."""
        if stream.raw:
            current().progress.stage("writing", stream.raw.nbytes)
            (piece,) = stream.pieces()
            self.start(stream.header, {name: items.size for name, items in piece.items()})
            self._iso_value = stream.raw.element.values[:1]
            self.append(piece)
            return self.finish(stream.header.shape)
        count = stream.header.count if stream.header.is_counted else None
        count = count if self.wants_sizes or stream.header.layout.all_dense else None
        with closing(self):
            while True:
                leaves = leaf_arrays(stream.header.layout)
                self.start(stream.header, {} if count is None else dict.fromkeys(leaves, count))
                self.extend(stream.pieces(), stream.header.count)
                if count in (None, self.counts["values"]):
                    return self.finish(stream.header.shape)
                # Duplicates were summed, which is rare. Write again with the true size, since only
                # arrays of a known size are contiguous.
                count = self.counts["values"]
                self._discard()

    def start(self, header: Header, sizes: dict[str, int]) -> None:
        """Begin writing, with the array sizes that are known.

        An array that is in neither `sizes` nor `leaf_arrays` is spooled until `finish`.
        """
        self.header, self._sizes, self._iso_value = header, sizes, np.ones(1, header.dtype)
        self.counts = dict.fromkeys([*header.layout.index_arrays, "values"], 0)
        self._types: dict[str, DType] = {}
        self._sinks: dict[str, Sink] = {}
        self._spools = {}
        direct = {*leaf_arrays(header.layout), *sizes}
        for name in self.counts:
            if name not in direct:
                self._spools[name] = _Spool()
            elif name != "values" or not header.iso:
                self._open(name)

    def _open(self, name: str) -> None:
        axis = name.rpartition("_")[2]
        if name == "values":
            dtype = self.header.dtype
        elif name.startswith("pointers"):
            dtype = self.index_type(name, self._sizes[f"indices_{axis}"])
        else:
            dtype = self.index_type(name, max(self.header.stored_shape[int(axis)] - 1, 0))
        self._types[name] = dtype
        self._sinks[name] = self.create(name, dtype, self._sizes.get(name))

    def _write(self, name: str, items: Array) -> None:
        sink, dtype = self._sinks[name], self._types[name]
        if not is_repeated(items):
            sink.append(np.ascontiguousarray(items, dtype))
            return
        step = max(SIZES.spool_bytes // items.itemsize, 1)
        for start in range(0, items.size, step):
            sink.append(np.ascontiguousarray(items[start : start + step], dtype))

    def append(self, piece: Piece) -> None:
        for name, items in piece.items():
            if name in self._spools:
                self._spools[name].append(items)
            elif name in self._sinks or not self._stays_iso(items):
                self._write(name, items)
            self.counts[name] += items.size

    def extend(self, pieces: Generator[Piece, None, None], count: int) -> None:
        """Append pieces that have about `count` values in all, and show the progress."""
        with silently() as progress, closing(pieces):
            progress.stage("writing", count)
            for piece in pieces:
                self.append(piece)
                progress.advance(piece["values"].size if "values" in piece else 0)

    def _stays_iso(self, values: Array) -> bool:
        if values.size and not self.counts["values"]:
            self._iso_value = values[:1].copy()
        if same_bits(values[:1] if is_repeated(values) else values, self._iso_value).all():
            return True
        self._open("values")
        self._write("values", np.broadcast_to(self._iso_value, self.counts["values"]))
        return False

    def _discard(self) -> None:
        self.close()
        for name in list(self._sinks):
            missing = self._sizes[name] - self.counts[name]
            self._write(name, np.broadcast_to(np.zeros(1, self._types[name]), missing))
            self._sinks.pop(name).close()  # HDF5 reuses a dataset's space only once it is closed.
            self.remove(name)

    def finish(self, shape: tuple[int, ...]) -> Header:
        self.header, self._sizes = replace(self.header, shape=shape), dict(self.counts)
        for name, spool in self._spools.items():
            self._open(name)
            for items in spool.pieces():
                self._write(name, items)
        if iso := "values" not in self._sinks:
            self._sizes["values"] = 1
            self._open("values")
            self._write("values", self._iso_value)
        for sink in self._sinks.values():
            sink.close()
        names = self.header.layout.index_arrays
        indices = {name: ArrayShape(self._types[name], self.counts[name]) for name in names}
        return replace(self.header, count=self.counts["values"], iso=iso, indices=indices)

    def close(self) -> None:
        """Remove any scratch files."""
        for spool in self._spools.values():
            spool.close()
