"""The levels' interface to storage: arrays that can be read in ranges, and views of them."""

from __future__ import annotations

import copy
import threading
from abc import ABC, abstractmethod
from itertools import pairwise
from typing import Any, Protocol

import numpy as np

from binsparse.blocks.runs import Ranges, Runs, scaled, simplified
from binsparse.blocks.types import DType, cast
from binsparse.kernels.arrays import copy_runs
from binsparse.runtime.limits import SIZES
from binsparse.runtime.memory import Array, aligned_empty
from binsparse.runtime.threads import parallel_map


class Sink(Protocol):
    def append(self, block: Array) -> None: ...
    def close(self) -> None: ...


class Source(ABC):
    """A one-dimensional array that is read on demand. Any thread may read it."""

    name: str
    dtype: DType
    size: int
    #: Items per aligned chunk. Reading one item costs as much as reading its whole chunk.
    chunk: int = 1
    #: Two ranges with no more items than this between them are best read as one.
    gap: int = 0
    #: Whether reading is more than a copy, as it is for compressed chunks.
    is_encoded: bool = False
    #: Reading out of order is slow, as in a compressed stream.
    sequential: bool = False

    @abstractmethod
    def read_into(self, start: int, out: Array) -> None:
        """Fill the contiguous `out`, of this source's native type, from item `start` on."""

    def for_pass(self) -> Source:
        """Return the source to use for reading every item exactly once, in any order."""
        return self

    def read_unverified(self, start: int, out: Array) -> None:
        """Read like `read_into`, but leave checksums to `verify`, which another thread may call."""
        self.read_into(start, out)

    def verify(self, start: int, items: Array) -> None:  # noqa: B027 - most have nothing left to do
        """Verify items from `read_unverified`. They may be passed in blocks of any size."""

    def without_checksums(self) -> Source:
        """Return a source that skips its codec's checksums, for a caller that verifies its own."""
        return self

    def waits_for_disk(self) -> bool:
        """Return whether reading the whole array would be limited by the disk, not the CPU."""
        return False

    def map(self) -> Array | None:
        """Return the whole array without copying it, where that is possible."""
        return None

    def read(self, start: int, stop: int) -> Array:
        out = aligned_empty(stop - start, self.dtype)
        if out.size:
            self.read_into(start, out)
        return out

    @property
    def window(self) -> int:
        """The number of items that a thread reads at a time for a slice: a multiple of `chunk`."""
        chunks = SIZES.gather_bytes // self.dtype.itemsize // self.chunk
        # Long chunks are slow to decode, so even a few are worth sharing between threads.
        return max(chunks // 4 if self.is_encoded and chunks <= 16 else chunks, 1) * self.chunk

    def gather(self, runs: Ranges) -> Array:
        """Return the items in ascending ranges, concatenated."""
        if isinstance(runs := simplified(runs), range):
            return self._gather_range(runs.start, runs.stop)
        if (out := aligned_empty(runs.total, self.dtype)).size:
            parts = self._in_windows(runs)
            ends = np.cumsum([part.total for part in parts]).tolist()
            jobs = list(zip(parts, np.split(out, ends[:-1]), strict=True))
            list((map if self.sequential else parallel_map)(lambda j: self._fill(*j), jobs))
        return out

    def _gather_range(self, start: int, stop: int) -> Array:
        step = self.window
        if self.sequential or stop - start <= step:
            return self.read(start, stop)
        out = aligned_empty(stop - start, self.dtype)
        cuts = [0, *range(-start % step or step, out.size, step), out.size]
        parallel_map(
            lambda cut: self.read_into(start + cut[0], out[cut[0] : cut[1]]), list(pairwise(cuts))
        )
        return out

    def _spans(self, runs: Runs) -> Runs:
        """Return the ranges to read in order to cover `runs`."""
        return runs.merged(self.gap)

    def _in_windows(self, runs: Runs) -> list[Runs]:
        """Split ranges into groups that each read at most `window` items and share no chunk."""
        chunk = self.chunk
        spans = Runs(runs.starts // chunk * chunk, -(-runs.stops // chunk) * chunk).united(self.gap)
        read = np.arange(0, spans.total, self.window)
        owners = spans.offsets.searchsorted(read, "right") - 1
        cuts = [*((spans.starts - spans.offsets)[owners] + read).tolist(), self.size]
        return [part for span in pairwise(cuts) if (part := runs.within(*span)).starts.size]

    def _fill(self, runs: Runs, out: Array) -> None:
        spans = self._spans(runs)
        staging = out if spans.total == out.size else np.empty(spans.total, self.dtype)
        self.read_ranges(spans, staging)
        if staging is not out:
            owners = spans.starts.searchsorted(runs.starts, "right") - 1
            shift = (spans.offsets - spans.starts)[owners]
            copy_runs(staging, runs.starts + shift, runs.stops + shift, out)

    def read_ranges(self, runs: Runs, out: Array) -> None:
        """Fill `out` with the items in ascending ranges, using one read for each range."""
        for start, place in runs.places():
            self.read_into(start, out[place])


class _Recent(threading.local):
    #: The position of the first cached item, and the cached items.
    chunks: tuple[int, Array] = (0, np.empty(0))


class ChunkedSource(Source):
    """A source that reads whole chunks. Each thread caches the last chunks that it used in part."""

    def __init__(self, name: str, dtype: DType, size: int) -> None:
        self.name, self.dtype, self.size = name, dtype, size
        self._recent = _Recent()

    @abstractmethod
    def _read_chunks(self, start: int, out: Array) -> None:
        """Fill `out` with whole chunks (the array's last may be short). `start` begins a chunk."""

    def _spans(self, runs: Runs) -> Runs:
        chunk = self.chunk
        stops = np.minimum(-(-runs.stops // chunk) * chunk, self.size)
        return Runs(runs.starts // chunk * chunk, stops).united(0 if self.is_encoded else self.gap)

    def _cover(self, start: int, stop: int, chunk: int, keeps: bool = True) -> Array:
        """Read the chunks that cover a range, and return their items from `start` on."""
        first = start - start % chunk
        items = np.empty(min(-(-stop // chunk) * chunk, self.size) - first, self.dtype)
        self._read_chunks(first, items)
        if keeps:
            self._recent.chunks = first, items
        return items[start - first :]

    def _gather_range(self, start: int, stop: int) -> Array:
        (first, items), size = self._recent.chunks, stop - start
        if first <= start <= stop <= first + items.size:
            return items[start - first : stop - first].astype(self.dtype)
        chunk = self.chunk
        if 0 < size < chunk and not first <= start < first + items.size:
            return self._cover(start, stop, chunk)[:size].copy()
        if chunk * self.dtype.itemsize <= SIZES.checksum_bytes and chunk <= size <= 64 * chunk:
            return self._cover(start, stop, chunk, keeps=False)[:size]  # Little is wasted.
        return super()._gather_range(start, stop)

    def read_into(self, start: int, out: Array) -> None:
        chunk = self.chunk
        while out.size:
            first, items = self._recent.chunks
            if first <= start < first + items.size:
                part = items[start - first :][: out.size]
            else:
                stop = start + out.size
                whole = out.size if stop == self.size else out.size // chunk * chunk
                if not start % chunk and (whole == out.size or whole >= self.window):
                    self._read_chunks(start, out[:whole])
                    start, out = start + whole, out[whole:]
                    continue
                # Read a short range in one call, since each read may wait for a server.
                part = self._cover(start, stop if out.size <= self.window else start + 1, chunk)
                part = part[: out.size]
            out[: part.size] = part
            start, out = start + part.size, out[part.size :]


def has_other_bytes(booleans: Array) -> bool:
    """Return whether any byte exceeds 1. It means true, but NumPy's Booleans must be 0 or 1."""
    return bool(booleans.view(np.uint8).max(initial=0) > 1)


def is_plain(array: Array) -> bool:
    """Return whether kernels and writers can use the array without converting it."""
    is_native = array.dtype.isnative and array.flags.c_contiguous
    return is_native and not (array.dtype.kind == "b" and has_other_bytes(array))


class MemorySource(Source):
    """A NumPy array of any byte order and stride."""

    def __init__(self, array: Array, name: str) -> None:
        self.array, self.name = array, name
        self.dtype, self.size = array.dtype.newbyteorder("="), array.size

    def read_into(self, start: int, out: Array) -> None:
        part = self.array[start : start + out.size]
        out[:] = part.view(np.uint8) if self.dtype.kind == "b" else part

    def map(self) -> Array | None:
        return self.array if is_plain(self.array) else None

    def gather(self, runs: Ranges) -> Array:
        return gather(self.array, runs)


class DecodedSource(MemorySource):
    """An array decoded whole from a file. Every read returns a copy, as a file read would."""

    def map(self) -> None:
        return None

    def gather(self, runs: Ranges) -> Array:
        items = super().gather(runs)
        return items.copy() if np.may_share_memory(items, self.array) else items


def gather(array: Any, runs: Ranges) -> Array:
    """Concatenate ranges of a `Source`, or of a NumPy array, for which they need not ascend."""
    if not isinstance(array, np.ndarray):
        items: Array = array.gather(runs)
        return items
    if isinstance(runs := simplified(runs), range):
        return array[runs.start : runs.stop]
    copy_runs(array, *runs, out := aligned_empty(runs.total, array.dtype))
    return out


def as_source(array: Any, name: str) -> Source:
    return array if isinstance(array, Source) else MemorySource(array, name)


def item_at(array: Any, position: int) -> int:
    return int(as_source(array, "").read(position, position + 1)[0])


class SourceView(Source):
    """A source that delegates its reads to another source."""

    def __init__(self, base: Source) -> None:
        self.base = base
        self.name, self.dtype, self.size = base.name, base.dtype, base.size
        self.gap, self.is_encoded, self.sequential = base.gap, base.is_encoded, base.sequential

    @property
    def chunk(self) -> int:  # type: ignore[override]
        return self.base.chunk

    def read_into(self, start: int, out: Array) -> None:
        self.base.read_into(start, out)

    def gather(self, runs: Ranges) -> Array:
        return self.base.gather(runs)

    def for_pass(self) -> Source:
        view = copy.copy(self)
        view.base = self.base.for_pass()
        return view

    def waits_for_disk(self) -> bool:
        return self.base.waits_for_disk()


class ComplexSource(SourceView):
    """Complex numbers, stored as interleaved real and imaginary parts."""

    def __init__(self, base: Source) -> None:
        super().__init__(base)
        self.dtype, self.size = np.dtype(f"c{base.dtype.itemsize * 2}"), base.size // 2

    @property
    def chunk(self) -> int:  # type: ignore[override]
        return self.base.chunk if self.base.chunk % 2 else self.base.chunk // 2

    def read_into(self, start: int, out: Array) -> None:
        self.base.read_into(2 * start, out.view(self.base.dtype))

    def gather(self, runs: Ranges) -> Array:
        return self.base.gather(scaled(runs, 2)).view(self.dtype)

    def map(self) -> Array | None:
        mapped = self.base.map()
        return None if mapped is None else mapped.view(self.dtype)


class BooleanSource(SourceView):
    """Booleans, stored as bytes. Any nonzero byte is true."""

    def __init__(self, base: Source) -> None:
        super().__init__(base)
        self.dtype = np.dtype(bool)
        #: Problems for `validate` to report. A mutable set, so that copies of this view share it.
        self.findings: set[str] = set()

    def _booleans(self, stored: Array) -> Array:
        stored = stored.view(np.uint8)
        if has_other_bytes(stored):
            self.findings.add(f"array {self.name!r} is bint8, but holds bytes other than 0 and 1")
            np.minimum(stored, 1, out=stored)
        return stored.view(bool)

    def read_into(self, start: int, out: Array) -> None:
        self.base.read_into(start, out.view(self.base.dtype))
        self._booleans(out)

    def gather(self, runs: Ranges) -> Array:
        return self._booleans(self.base.gather(runs))

    def map(self) -> Array | None:
        mapped = self.base.map()
        return None if mapped is None or has_other_bytes(mapped) else mapped.view(bool)


class PrefixSource(SourceView):
    """The first `size` items of a longer stored array."""

    def __init__(self, base: Source, size: int) -> None:
        super().__init__(base)
        self.size = size

    def read_into(self, start: int, out: Array) -> None:
        self.base.read_into(start, out)
        if start + out.size == self.size:  # Read the rest too, to complete the checksum.
            for first in range(self.size, self.base.size, self.window):
                self.base.read(first, min(first + self.window, self.base.size))


class CastSource(SourceView):
    """Items cast to `dtype` after subtracting `offset`, as for 1-based indices."""

    def __init__(self, base: Source, dtype: DType, offset: int = 0) -> None:
        super().__init__(base)
        self.dtype, self.offset = dtype, offset

    def _cast(self, stored: Array) -> Array:
        return cast(stored - self.offset if self.offset else stored, self.dtype)

    def read_into(self, start: int, out: Array) -> None:
        out[:] = self._cast(self.base.read(start, start + out.size))

    def gather(self, runs: Ranges) -> Array:
        return self._cast(self.base.gather(runs))
