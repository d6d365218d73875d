"""Positional reads as range requests, of which there should be few."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Iterable
from functools import lru_cache

from binsparse.storage.file_bytes import Bytes

PAGE = 16 << 10
# Spans nearer than this share a request: the bytes between cost less than another one.
GAP_BYTES = 32 << 10


class RemoteBytes(Bytes):
    """Short reads, mostly of metadata, share cached pages."""

    def __init__(self, fetch: Callable[[int, int], bytes], size: int) -> None:
        """`fetch` gives exactly the bytes from a start to a stop."""
        self.size, self._fetch = size, fetch
        self._page = lru_cache(256)(lambda start: fetch(start, min(start + PAGE, size)))

    def _read_some(self, offset: int, out: memoryview) -> int:
        if out.nbytes > PAGE:
            data = self._fetch(offset, min(offset + out.nbytes, self.size))
        else:
            skip = offset % PAGE
            data = self._page(offset - skip)[skip : skip + out.nbytes]
        out[: len(data)] = data
        return len(data)

    def prefetched(self, spans: Iterable[tuple[int, int]]) -> Bytes:
        stretches: list[list[int]] = []
        for offset, size in sorted(span for span in spans if sum(span) <= self.size):
            if stretches and offset - stretches[-1][1] <= GAP_BYTES:
                stretches[-1][1] = max(stretches[-1][1], offset + size)
            else:
                stretches.append([offset, offset + size])
        return _Prefetched(self, {start: self.read(start, end - start) for start, end in stretches})


class _Prefetched(Bytes):
    def __init__(self, base: Bytes, stretches: dict[int, bytearray]) -> None:
        self.base, self.size = base, base.size
        self.stretches, self.starts = stretches, sorted(stretches)

    def _read_some(self, offset: int, out: memoryview) -> int:
        if before := bisect_right(self.starts, offset):
            start = self.starts[before - 1]
            if data := memoryview(self.stretches[start])[offset - start :][: out.nbytes]:
                out[: len(data)] = data
                return len(data)
        return self.base._read_some(offset, out)
