"""All that levels know of storage: arrays that can be read in ranges, or appended to."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, Protocol

import numpy as np

from binsparse.blocks.runs import Runs
from binsparse.blocks.types import Array, DType, cast
from binsparse.kernels.moving import copy_runs
from binsparse.runtime.call import current
from binsparse.runtime.memory import aligned_empty
from binsparse.runtime.sizes import SIZES
from binsparse.runtime.threads import parallel_map


class Checksum(Protocol):
    @property
    def is_of_memory(self) -> bool:
        """Whether it is the CRC-32 of the bytes of blocks, just as they lie in memory."""

    def update(self, block: Array, running: int) -> int: ...

    def verify(self, parts: Sequence[tuple[int, int]]) -> None:
        """Raise unless these (digest, byte count) parts, in order, give the stored sum."""


class Sink(Protocol):
    def append(self, block: Array) -> None: ...
    def close(self) -> None: ...


class Source(ABC):
    """A one-dimensional array kept elsewhere. Any thread may read it."""

    name: str
    dtype: DType
    size: int
    #: Reading any item of an aligned stretch of this many costs as much as reading them all.
    chunk: int = 1
    #: Two runs with no more items than this between them are best read as one.
    gap: int = 0
    #: Reading out of order is slow, as in a compressed stream.
    sequential: bool = False
    checksum: Checksum | None = None
    #: How many items from the start have been gathered without a gap, and their checksum.
    _followed = (0, 0)

    @abstractmethod
    def read_into(self, start: int, out: Array) -> None:
        """Fill the contiguous `out`, of this source's native type, from item `start` on."""

    def read_summed(self, start: int, out: Array, running: int) -> int:
        """As `read_into`, and give the running checksum of the bytes as they are stored."""
        assert self.checksum
        self.read_into(start, out)
        return self.checksum.update(out, running)

    def part_sum(self, start: int, stop: int) -> tuple[int, int]:
        """The checksum and byte count of a stretch, as `Checksum.verify` takes them."""
        running, stop = 0, min(stop, self.size)
        for first in range(start, stop, self._window):
            block = np.empty(min(self._window, stop - first), self.dtype)
            running = self.read_summed(first, block, running)
        return running, (stop - start) * self.dtype.itemsize

    def waits_for_disk(self) -> bool:
        """Whether a disk, rather than the cores, would set the pace of reading it all."""
        return False

    def map(self) -> Array | None:
        """The whole array without reading it, where that is possible."""
        return None

    def read(self, start: int, stop: int) -> Array:
        out = aligned_empty(stop - start, self.dtype)
        if out.size:
            self.read_into(start, out)
        return out

    def read_shared(self, start: int, out: Array) -> None:
        """As `read_into`, with every thread helping."""
        step = self._window
        if self.sequential or out.size <= step:
            self.read_into(start, out)
            return
        cuts = [0, *range(-start % step or step, out.size, step), out.size]
        parallel_map(
            lambda cut: self.read_into(start + cut[0], out[cut[0] : cut[1]]), list(pairwise(cuts))
        )

    @property
    def _window(self) -> int:
        return max(SIZES.gather_bytes // self.dtype.itemsize // self.chunk, 1) * self.chunk

    def gather(self, runs: Runs) -> Array:
        """The items of ascending runs, end to end."""
        items = self._gather(runs)
        if self.checksum and runs.starts.size == 1 and current().checksums:
            self._follow(self.checksum, int(runs.starts[0]), items)
        return items

    def _follow(self, checksum: Checksum, start: int, items: Array) -> None:
        """Parts that are read in order add up to the whole, which the last one verifies."""
        position, running = self._followed
        if start <= position < (stop := start + items.size):
            running = checksum.update(items[position - start :], running)
            if stop == self.size:
                checksum.verify([(running, stop * items.itemsize)])
            self._followed = stop, running

    def _gather(self, runs: Runs) -> Array:
        out = aligned_empty(runs.total, self.dtype)
        if not out.size:
            return out
        if runs.starts.size == 1:
            self.read_shared(int(runs.starts[0]), out)
            return out
        parts = self._in_windows(runs)
        ends = np.cumsum([part.total for part in parts]).tolist()
        jobs = list(zip(parts, np.split(out, ends[:-1]), strict=True))
        if self.sequential:
            for job in jobs:
                self._gather_window(*job)
        else:
            parallel_map(lambda job: self._gather_window(*job), jobs)
        return out

    def _in_windows(self, runs: Runs) -> list[Runs]:
        """Parts for a thread each, which share no chunk."""
        window = self._window
        if self.chunk == 1:  # Far-flung runs then need no part of their own.
            spans = runs.merged(self.gap)
            read = np.arange(0, spans.total, window)
            owners = spans.offsets.searchsorted(read, "right") - 1
            cuts = [*((spans.starts - spans.offsets)[owners] + read).tolist(), self.size]
            return [part for span in pairwise(cuts) if (part := runs.within(*span)).starts.size]
        windows = np.unique(Runs(runs.starts // window, (runs.stops - 1) // window + 1).positions())
        return [runs.within(first, first + window) for first in (windows * window).tolist()]

    def _gather_window(self, runs: Runs, out: Array) -> None:
        spans = runs.merged(self.gap)
        staging = out if spans.total == out.size else np.empty(spans.total, self.dtype)
        offsets = spans.offsets
        for start, offset, length in np.stack([spans.starts, offsets, spans.lengths], 1).tolist():
            self.read_into(start, staging[offset : offset + length])
        if staging is not out:
            shift = (offsets - spans.starts)[spans.starts.searchsorted(runs.starts, "right") - 1]
            copy_runs(staging, runs.starts + shift, runs.stops + shift, out)


def _other_bytes(booleans: Array) -> bool:
    """Any byte but 0 is true, but NumPy's Booleans work only as 0 and 1."""
    return bool(booleans.view(np.uint8).max(initial=0) > 1)


class MemorySource(Source):
    """A NumPy array of any byte order and stride."""

    def __init__(self, array: Array, name: str) -> None:
        self.array, self.name = array, name
        self.dtype, self.size = array.dtype.newbyteorder("="), array.size

    def read_into(self, start: int, out: Array) -> None:
        part = self.array[start : start + out.size]
        out[:] = part.view(np.uint8) if self.dtype.kind == "b" else part

    def map(self) -> Array | None:
        array = self.array
        is_plain = array.dtype.isnative and array.flags.c_contiguous
        return array if is_plain and not (array.dtype.kind == "b" and _other_bytes(array)) else None

    def gather(self, runs: Runs) -> Array:
        """As for any source, but the runs may come in any order."""
        if runs.starts.size == 1:
            return self.array[runs.starts[0] : runs.stops[0]]
        copy_runs(self.array, *runs, out := aligned_empty(runs.total, self.array.dtype))
        return out


class Unread(Source):
    """An array of which only the type and size are known, for describing a tensor."""

    def __init__(self, name: str, dtype: DType, size: int) -> None:
        self.name, self.dtype, self.size = name, dtype, size

    def read_into(self, start: int, out: Array) -> None:
        raise TypeError(f"only the size of {self.name!r} is known")


class _View(Source):
    """Another source, seen differently."""

    def __init__(self, base: Source) -> None:
        self.base = base
        self.name, self.dtype, self.size = base.name, base.dtype, base.size
        self.chunk, self.gap = base.chunk, base.gap
        self.sequential, self.checksum = base.sequential, base.checksum

    def waits_for_disk(self) -> bool:
        return self.base.waits_for_disk()


class ComplexSource(_View):
    """Interleaved real and imaginary parts."""

    def __init__(self, base: Source) -> None:
        super().__init__(base)
        self.dtype, self.size = np.dtype(f"c{base.dtype.itemsize * 2}"), base.size // 2
        self.chunk = base.chunk if base.chunk % 2 else base.chunk // 2

    def read_into(self, start: int, out: Array) -> None:
        self.base.read_into(2 * start, out.view(self.base.dtype))

    def map(self) -> Array | None:
        mapped = self.base.map()
        return None if mapped is None else mapped.view(self.dtype)

    def gather(self, runs: Runs) -> Array:
        return self.base.gather(runs.scaled(2)).view(self.dtype)


class BooleanSource(_View):
    """Bytes, of which any but zero is true."""

    def __init__(self, base: Source) -> None:
        super().__init__(base)
        self.dtype = np.dtype(bool)
        self.saw_other_bytes = False

    def _booleans(self, stored: Array) -> Array:
        stored = stored.view(np.uint8)
        if _other_bytes(stored):
            self.saw_other_bytes = True
            np.minimum(stored, 1, out=stored)
        return stored.view(bool)

    def read_into(self, start: int, out: Array) -> None:
        self.base.read_into(start, out.view(self.base.dtype))
        self._booleans(out)

    def read_summed(self, start: int, out: Array, running: int) -> int:
        running = self.base.read_summed(start, out.view(self.base.dtype), running)
        self._booleans(out)
        return running

    def map(self) -> Array | None:
        mapped = self.base.map()
        return None if mapped is None or _other_bytes(mapped) else mapped.view(bool)

    def gather(self, runs: Runs) -> Array:
        return self._booleans(self.base.gather(runs))


class PrefixSource(_View):
    """The first items of an array that has spare room."""

    def __init__(self, base: Source, size: int) -> None:
        super().__init__(base)
        self.size, self.checksum = size, base.checksum and _WithSpareRoom(base, size)

    def read_into(self, start: int, out: Array) -> None:
        self.base.read_into(start, out)

    def read_summed(self, start: int, out: Array, running: int) -> int:
        return self.base.read_summed(start, out, running)

    def gather(self, runs: Runs) -> Array:
        return self.base.gather(runs)


class _WithSpareRoom:
    """A stored sum covers the items after the prefix too."""

    is_of_memory = False

    def __init__(self, whole: Source, used: int) -> None:
        assert whole.checksum
        self.whole, self.used, self.checksum = whole, used, whole.checksum

    def update(self, block: Array, running: int) -> int:
        return self.checksum.update(block, running)

    def verify(self, parts: Sequence[tuple[int, int]]) -> None:
        self.checksum.verify([*parts, self.whole.part_sum(self.used, self.whole.size)])


class SignedSource(_View):
    """Unsigned values in the next signed type."""

    def __init__(self, base: Source) -> None:
        super().__init__(base)
        self.dtype, self.checksum = np.dtype(f"i{min(2 * base.dtype.itemsize, 8)}"), None

    def read_into(self, start: int, out: Array) -> None:
        out[:] = cast(self.base.read(start, start + out.size), self.dtype)


class WidenedSource(_View):
    """Half precision as single, which holds each of its values exactly."""

    def __init__(self, base: Source) -> None:
        super().__init__(base)
        self.dtype = np.dtype("float32")
        self.checksum = base.checksum and _OfHalves(base.checksum)

    def read_into(self, start: int, out: Array) -> None:
        out[:] = self.base.read(start, start + out.size)

    def read_summed(self, start: int, out: Array, running: int) -> int:
        running = self.base.read_summed(start, halves := np.empty(out.size, np.float16), running)
        out[:] = halves
        return running

    def gather(self, runs: Runs) -> Array:
        return self.base.gather(runs).astype(self.dtype)


class _OfHalves:
    """A stored sum covers half as many bytes as are delivered."""

    is_of_memory = False

    def __init__(self, checksum: Checksum) -> None:
        self.checksum = checksum

    def update(self, block: Array, running: int) -> int:
        return self.checksum.update(block.astype(np.float16), running)

    def verify(self, parts: Sequence[tuple[int, int]]) -> None:
        self.checksum.verify([(digest, size // 2) for digest, size in parts])


class OneBasedSource(_View):
    """Indices or pointers that count from 1."""

    def __init__(self, base: Source) -> None:
        super().__init__(base)
        self.checksum = None

    def read_into(self, start: int, out: Array) -> None:
        self.base.read_into(start, out)
        out -= 1


def as_source(array: Any, name: str) -> Source:
    return array if isinstance(array, Source) else MemorySource(array, name)


def item_at(array: Any, position: int) -> int:
    return int(as_source(array, "").read(position, position + 1)[0])
