"""Appending to an array that a container can only write in whole chunks."""

from __future__ import annotations

from abc import ABC, abstractmethod

import numpy as np

from binsparse.blocks.checksums import little_endian
from binsparse.blocks.types import Array, DType


class ChunkSink(ABC):
    def __init__(self, dtype: DType, chunk: int) -> None:
        self.chunk = chunk
        self.written = 0
        self._pending = np.empty(chunk, dtype.newbyteorder("<"))
        self._filled = 0

    @abstractmethod
    def _write(self, items: Array) -> None:
        """Store items after those `written`: whole chunks, except in the last call."""

    @abstractmethod
    def _finish(self, crc: int) -> None: ...

    def _flush(self, items: Array) -> None:
        if items.size:
            self._write(items)
            self.written += items.size

    def append(self, block: Array) -> None:
        block = little_endian(block)
        if self._filled:
            block = self._keep(block)
            if self._filled < self.chunk:
                return
            self._flush(self._pending)
            self._filled = 0
        whole = block.size - block.size % self.chunk
        self._flush(block[:whole])
        self._keep(block[whole:])

    def _keep(self, block: Array) -> Array:
        kept = block[: self.chunk - self._filled]
        self._pending[self._filled : self._filled + kept.size] = kept
        self._filled += kept.size
        return block[kept.size :]

    def close(self, crc: int) -> None:
        self._flush(self._pending[: self._filled])
        self._finish(crc)
