"""Reading and writing one Zarr array."""

from __future__ import annotations

from typing import Any

import numpy as np

from binsparse.blocks.checksums import crc32, verify
from binsparse.blocks.sources import Source
from binsparse.containers import checksum
from binsparse.containers.arrays import ChunkSink, SlabSource
from binsparse.containers.base import Dataset, Group
from binsparse.containers.zarr.library import has_chunk
from binsparse.errors import FormatError
from binsparse.runtime.caching import cached_property
from binsparse.runtime.call import current
from binsparse.runtime.memory import Array

NOT_COMPRESSION = ("bytes", "crc32c", "transpose", "vlen-utf8", "sharding_indexed")


class ZarrDataset(Dataset):
    def __init__(self, array: Any, name: str, group: Group) -> None:
        self.group = group
        self.array, self.name, self.shape = array, name, tuple(array.shape)
        self.dtype = np.dtype(object) if array.dtype.kind == "T" else array.dtype

    def attribute(self, key: str) -> Any:
        return self.array.attrs.get(key)

    def attribute_names(self) -> list[str]:
        return list(self.array.attrs)

    def stored_checksum(self, key: str) -> int | None:
        return stored if isinstance(stored := self.attribute(key), int) else None

    def _codecs(self) -> list[dict[str, Any]]:
        array = self.array
        return [
            codec.get_config() if hasattr(codec, "get_config") else codec.to_dict()
            for codec in (*array.filters, array.serializer, *array.compressors)
            if codec is not None
        ]

    def compression(self) -> str | None:
        names = [str(codec.get("name", codec.get("id"))) for codec in self._codecs()]
        return "+".join(name for name in names if name not in NOT_COMPRESSION) or None

    def _checked(self) -> Any:
        if "pickle" in str(self._codecs()).lower():
            raise FormatError(f"array {self.name!r} uses a pickle codec, which is never run")
        return self.array

    def _read(self) -> Array:
        return np.asarray(self._checked()[...])

    def _source(self) -> Source:
        array, shape = self._checked(), self.shape
        if array.dtype.kind not in "biufc":
            raise FormatError(f"array {self.name!r} holds {array.dtype}, not numbers")
        try:
            rows = array.chunks[0] if shape else 1
        except NotImplementedError:  # Its chunks differ in size, and Zarr finds them for us.
            rows = 1
        return SlabSource(self.name, array.dtype, shape, rows, self._read_rows)

    def _read_rows(self, rows: slice) -> Array:
        items: Array = self.array[rows if self.shape else ()]
        # A lost chunk reads as zeros, which shows at once only where there is a table of
        # checksums. A copy made by Zarr may also omit one that is all zeros.
        if len(self.shape) == 1 and self.checksum() and current().checksums:
            (chunk,) = self.array.chunks
            for start in range(0, items.size, chunk):
                number = (rows.start + start) // chunk
                if not items[start : start + chunk].any() and not has_chunk(self.array, number):
                    _ = self._is_whole
        return items

    @cached_property
    def _is_whole(self) -> bool:
        (size,), (chunk,), found = self.shape, self.array.chunks, 0
        for start in range(0, size, chunk):
            found = crc32(self.array[start : start + chunk], found)
        verify(f"array {self.name!r}", found, self.stored_checksum(checksum.ATTRIBUTE))
        return True


class ZarrSink(ChunkSink):
    def __init__(self, array: Any) -> None:
        super().__init__(array.dtype, array.chunks[0])
        self.array = array

    def _write(self, items: Array) -> None:
        if self.array.shape[0] < self.written + items.size:
            # Resizing lists every chunk, so it must not happen once for each.
            self.array.resize((2 * (self.written + items.size),))
        # One chunk a call, so that Ctrl-C has little to wait for.
        for start in range(0, items.size, self.chunk):
            part = items[start : start + self.chunk]
            self.array[self.written + start : self.written + start + part.size] = part
            current().progress.advance(part.nbytes)

    def _finish(self, crc: int) -> None:
        if self.array.shape != (self.written,):
            self.array.resize((self.written,))
        self.array.attrs[checksum.ATTRIBUTE] = crc
