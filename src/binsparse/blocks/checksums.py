"""Verifying whatever is read from a stored array, and computing the checksums that allow it.

An array has one CRC-32. A large array also has a table: the block size in items, then the running
CRC-32 at the end of each block. So any range of blocks can be verified with one CRC call.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from typing import Protocol

import deflate
import numpy as np
from isal import isal_zlib

from binsparse.blocks.runs import Ranges, Runs, simplified, total
from binsparse.blocks.sources import ChunkedSource, MemorySource, Source, SourceView
from binsparse.blocks.types import TYPES, DType
from binsparse.errors import FormatError, brief
from binsparse.runtime.caching import cached_property
from binsparse.runtime.call import current
from binsparse.runtime.limits import SIZES
from binsparse.runtime.memory import Array
from binsparse.runtime.threads import Workers, parallel_map

#: A table is read and cached this many checksums at a time.
PAGE_ITEMS = 4096
# Both libraries are as fast, but only ISA-L releases the GIL, which pays from this size.
UNLOCKED_BYTES = 128 << 10
PLAIN_TYPES = {dtype.newbyteorder("<") for dtype in TYPES.values()}


def little_endian(array: Array) -> Array:
    return array.astype(array.dtype.newbyteorder("<"), order="C", copy=False)


def crc32(items: Array, running: int = 0) -> int:
    """Return zlib's CRC-32 of the items in little-endian order, continuing from `running`."""
    library = deflate if items.nbytes < UNLOCKED_BYTES else isal_zlib
    if items.dtype not in PLAIN_TYPES or not items.flags.c_contiguous:
        items = little_endian(items).view(np.uint8)
    crc: int = library.crc32(items, running)
    return crc


def combine(first: int, second: int, second_bytes: int) -> int:
    return int(isal_zlib.crc32_combine(first, second, second_bytes))


def verify(what: str, found: int, stored: object, where: str = "") -> None:
    if not isinstance(stored, Integral) or found != stored:
        raise FormatError(
            f"{what} fails its checksum (CRC-32 {found}, stored {brief(stored)}){where}: the file "
            "is damaged, or another tool edited it in place, in which case load, open and convert "
            'read it with check="structure" (--check structure)'
        )


@dataclass(frozen=True)
class Checksum:
    """The CRC-32 that a container stores for a whole array."""

    value: int
    #: The CRC of any covered bytes that precede the items, such as a .npy header.
    seed: int = 0
    is_of_big_endian: bool = False

    def update(self, items: Array, running: int = 0) -> int:
        return crc32(items.byteswap() if self.is_of_big_endian else items, running)

    def total(self, source: Source, of_items: int) -> int:
        size = source.size * source.dtype.itemsize
        return combine(self.seed, of_items, size) if self.seed else of_items

    def verify(self, source: Source, of_items: int) -> None:
        verify(f"array {source.name!r}", self.total(source, of_items), self.value)


class ChecksumTable:
    """Builds the checksum table from an array's items, added any number at a time."""

    def __init__(self, block: int) -> None:
        self.block, self.size, self.crc = block, 0, 0
        self._ends: list[Array] = []

    def add(self, items: Array) -> None:
        data, width = little_endian(items).view(np.uint8).data, items.itemsize
        start, crc, ends = 0, self.crc, list[int]()
        for stop in range(self.block - self.size % self.block, items.size + 1, self.block):
            # Now and then the GIL is released, so that the thread which writes can go on.
            library = deflate if len(ends) % 64 else isal_zlib
            crc = library.crc32(data[start : (start := stop * width)], crc)
            ends.append(crc)
        if ends:
            self._ends.append(np.array(ends, np.uint32))
        self.size, self.crc = self.size + items.size, deflate.crc32(data[start:], crc)

    def array(self) -> Array:
        last = [self.crc] * bool(self.size % self.block)
        return np.concatenate(
            [np.array([self.block], np.uint32), *self._ends, np.array(last, np.uint32)]
        )


def block_items(dtype: DType) -> int:
    """Return how many items one checksum covers in an uncompressed array."""
    return max(SIZES.checksum_bytes // dtype.itemsize, 1)


class ArraySink(Protocol):
    """A container's writer for one array."""

    def append(self, block: Array) -> None: ...
    def close(self, crc: int) -> None: ...


class ChecksumSink:
    """Computes an array's checksums as it is written. `create_table` takes the table's length."""

    def __init__(
        self,
        sink: ArraySink,
        dtype: DType,
        block: int | None,
        create_table: Callable[[int], ArraySink] | None,
    ) -> None:
        self.sink, self.dtype, self.create_table = sink, dtype, create_table
        self.table = ChecksumTable(block or block_items(dtype))
        #: Short blocks are written together.
        self._pending = bytearray()

    def append(self, block: Array) -> None:
        is_short = block.nbytes < SIZES.small_bytes
        if is_short:
            self._pending += block.data
        if not is_short or len(self._pending) > 8 * SIZES.small_bytes:
            self._flush()
        if not is_short:
            self._write(block.view(self.dtype))  # Booleans become bytes, and complex numbers pairs.

    def _flush(self) -> None:
        if pending := self._pending:
            self._pending = bytearray()
            self._write(np.frombuffer(pending, self.dtype))

    def _write(self, block: Array) -> None:
        if block.nbytes < SIZES.large_bytes:
            self.table.add(block)
            self.sink.append(block)
            return
        with closing(Workers()) as workers:
            computed = workers.submit(partial(self.table.add, block))
            self.sink.append(block)
            computed.result()

    def close(self) -> None:
        self._flush()
        self.sink.close(self.table.crc)
        if self.create_table and self.table.size * self.dtype.itemsize > SIZES.one_checksum_bytes:
            table = self.table.array()
            sink = self.create_table(table.size)
            sink.append(table)
            sink.close(crc32(table))


class _WholeRead(SourceView):
    """Combines the checksums of all reads, and verifies the total with the last one."""

    def __init__(self, base: Source, checksum: Checksum) -> None:
        super().__init__(base)
        self.checksum, self._unread, self._lock = checksum, base.size, threading.Lock()
        self._parts: list[tuple[int, int, int]] = []

    def read_into(self, start: int, out: Array) -> None:
        self.base.read_into(start, out)
        self.verify(start, out)

    def read_unverified(self, start: int, out: Array) -> None:
        self.base.read_into(start, out)

    def verify(self, start: int, items: Array) -> None:
        if items.size == self.size:
            self.checksum.verify(self, self.checksum.update(items))
            return
        self._parts.append((start, self.checksum.update(items), items.nbytes))
        with self._lock:
            self._unread = unread = self._unread - items.size
        if not unread:
            running = 0
            for _, crc, size in sorted(self._parts):
                running = combine(running, crc, size)
            self.checksum.verify(self, running)


class _StoredTable:
    """A checksum table, read a page at a time. Without a `source`, the array is one block."""

    def __init__(self, source: Source | None, size: int = 0) -> None:
        self.source, self._pages = source, dict[int, list[int]]()
        self.block = self[0] if source else size

    def __getitem__(self, number: int) -> int:
        if (page := self._pages.get(number // PAGE_ITEMS)) is None:
            assert self.source
            first, stop = number - number % PAGE_ITEMS, self.source.size
            page = self.source.read(first, min(first + PAGE_ITEMS, stop)).tolist()
            self._pages[number // PAGE_ITEMS] = page
        return page[number % PAGE_ITEMS]


class Verified(ChunkedSource):
    """A stored array whose reads are verified, unless the current call disables checksums.

    An earlier release, or another tool, may have written a large array with no table. Its slices
    are verified once sequential reads have covered it, or up front for a copy or a Dask read.
    """

    def __init__(
        self, base: Source, checksum: Checksum, open_table: Callable[[], Source | None]
    ) -> None:
        super().__init__(base.name, base.dtype, base.size)
        self.base, self.checksum, self._open_table = base, checksum, open_table
        self.gap, self.is_encoded, self.sequential = base.gap, base.is_encoded, base.sequential
        #: Without a table: how many items from the start have been read in order, and their CRC.
        self._followed = (0, 0)
        self._is_mapping_verified = False

    def for_pass(self) -> Source:
        if not current().checksums:
            return self.base
        return _WholeRead(self.base.without_checksums(), self.checksum)

    def waits_for_disk(self) -> bool:
        return self.base.waits_for_disk()

    def map(self) -> Array | None:
        mapped = self.base.map()
        if mapped is not None and current().checksums and not self._is_mapping_verified:
            whole, step = _WholeRead(self.base, self.checksum), self.base.window
            parallel_map(lambda n: whole.verify(n, mapped[n : n + step]), range(0, self.size, step))
            self._is_mapping_verified = True
        return mapped

    @cached_property
    def _table(self) -> _StoredTable | None:
        if self.size * self.dtype.itemsize <= SIZES.one_checksum_bytes:
            return _StoredTable(None, max(self.size, 1))
        if (source := self._open_table()) is None:
            return None
        if source.dtype == np.uint32 and source.size > 1:
            table = _StoredTable(source)
            fits = table.block and source.size == 1 + -(-self.size // table.block)
            if fits and self.checksum.total(self, table[source.size - 1]) == self.checksum.value:
                return table
        return self._computed_table()  # The stored table is corrupt or stale.

    def table_of_blocks(self) -> Array | None:
        """Return the whole checksum table, if usable, so that a GPU can verify the array."""
        table = self._table.source if self._table else None
        if table is None or self.checksum.is_of_big_endian:
            return None
        return table.read(0, table.size)

    def _computed_table(self) -> _StoredTable:
        table, step = ChecksumTable(block_items(self.dtype)), self.base.window
        for start in range(0, self.size, step):
            items = self.base.gather(range(start, min(start + step, self.size)))
            table.add(items.byteswap() if self.checksum.is_of_big_endian else items)
        self.checksum.verify(self, table.crc)
        return _StoredTable(MemorySource(table.array(), self.name))

    @property
    def _is_by_blocks(self) -> bool:
        return current().checksums and self._table is not None

    @property
    def chunk(self) -> int:  # type: ignore[override]
        base = self.base
        if not current().checksums or not self._table:
            return base.chunk
        block = self._table.block
        return base.chunk if base.gap >= block and not base.chunk % block else block

    def _verify(self, start: int, items: Array) -> None:
        table = self._table
        assert table
        if not table.source:
            self.checksum.verify(self, self.checksum.update(items))
            return
        stop, block = start + items.size, table.block
        found = self.checksum.update(items, start and table[start // block])
        if found != (stored := table[-(-stop // block)]):
            verify(f"array {self.name!r}", found, stored, f" in items {start:,} to {stop:,}")

    @cached_property
    def _unverified(self) -> Source:
        return self.base.without_checksums()

    def _read_chunks(self, start: int, out: Array) -> None:
        self._unverified.read_into(start, out)
        self._verify(start, out)

    def read_into(self, start: int, out: Array) -> None:
        read_into = super().read_into if self._is_by_blocks else self.base.read_into
        read_into(start, out)

    def read_ranges(self, runs: Runs, out: Array) -> None:
        self._unverified.read_ranges(runs, out)
        for start, place in runs.places():
            self._verify(start, out[place])

    def gather(self, runs: Ranges) -> Array:
        call = current()
        if not call.checksums:
            return self.base.gather(runs)
        if not self._table:
            runs = simplified(runs)
            start = runs.start if isinstance(runs, range) else runs.starts[0]
            if not (call.is_copying or (call.is_task and not start and total(runs))):
                items = self.base.gather(runs)
                if isinstance(runs, range):
                    self._follow(runs.start, items)
                return items
            self._table = self._computed_table()
        return super().gather(runs)

    def _follow(self, start: int, items: Array) -> None:
        position, running = self._followed
        if start <= position < (stop := start + items.size):
            running = self.checksum.update(items[position - start :], running)
            if stop == self.size:
                self.checksum.verify(self, running)
            self._followed = stop, running
