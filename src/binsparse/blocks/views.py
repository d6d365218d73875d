"""A stored array seen as another type, or in part."""

from __future__ import annotations

import copy

import numpy as np

from binsparse.blocks.runs import Runs
from binsparse.blocks.sources import Source, has_other_bytes
from binsparse.blocks.types import Array, DType, cast


class SourceView(Source):
    """Passes everything on to another source."""

    def __init__(self, base: Source) -> None:
        self.base = base
        self.name, self.dtype, self.size = base.name, base.dtype, base.size
        self.gap, self.is_encoded, self.sequential = base.gap, base.is_encoded, base.sequential

    @property
    def chunk(self) -> int:  # type: ignore[override]
        return self.base.chunk

    def read_into(self, start: int, out: Array) -> None:
        self.base.read_into(start, out)

    def gather(self, runs: Runs) -> Array:
        return self.base.gather(runs)

    def for_pass(self) -> Source:
        view = copy.copy(self)
        view.base = self.base.for_pass()
        return view

    def waits_for_disk(self) -> bool:
        return self.base.waits_for_disk()


class ComplexSource(SourceView):
    """Interleaved real and imaginary parts."""

    def __init__(self, base: Source) -> None:
        super().__init__(base)
        self.dtype, self.size = np.dtype(f"c{base.dtype.itemsize * 2}"), base.size // 2

    @property
    def chunk(self) -> int:  # type: ignore[override]
        return self.base.chunk if self.base.chunk % 2 else self.base.chunk // 2

    def read_into(self, start: int, out: Array) -> None:
        self.base.read_into(2 * start, out.view(self.base.dtype))

    def gather(self, runs: Runs) -> Array:
        return self.base.gather(runs.scaled(2)).view(self.dtype)

    def map(self) -> Array | None:
        mapped = self.base.map()
        return None if mapped is None else mapped.view(self.dtype)


class BooleanSource(SourceView):
    """Bytes, of which any but zero is true."""

    def __init__(self, base: Source) -> None:
        super().__init__(base)
        self.dtype = np.dtype(bool)
        #: For `validate`. Copies share it, so it is no plain attribute.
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

    def gather(self, runs: Runs) -> Array:
        return self._booleans(self.base.gather(runs))

    def map(self) -> Array | None:
        mapped = self.base.map()
        return None if mapped is None or has_other_bytes(mapped) else mapped.view(bool)


class PrefixSource(SourceView):
    """The first items of an array that has spare room."""

    def __init__(self, base: Source, size: int) -> None:
        super().__init__(base)
        self.size = size

    def read_into(self, start: int, out: Array) -> None:
        self.base.read_into(start, out)
        if start + out.size == self.size:  # A pass ends only once the spare room is read too.
            for first in range(self.size, self.base.size, self.window):
                self.base.read(first, min(first + self.window, self.base.size))


class CastSource(SourceView):
    """Items in a wider type, or less an offset, as for indices that count from 1."""

    def __init__(self, base: Source, dtype: DType, offset: int = 0) -> None:
        super().__init__(base)
        self.dtype, self.offset = dtype, offset

    def _cast(self, stored: Array) -> Array:
        return cast(stored - self.offset if self.offset else stored, self.dtype)

    def read_into(self, start: int, out: Array) -> None:
        out[:] = self._cast(self.base.read(start, start + out.size))

    def gather(self, runs: Runs) -> Array:
        return self._cast(self.base.gather(runs))
