"""Our subclasses of zarr-python's codec and store. Importing this module imports zarr."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Iterable
from functools import lru_cache
from typing import Any

from isal import igzip
from zarr.abc.buffer import Buffer, BufferPrototype
from zarr.abc.store import ByteRequest, OffsetByteRequest, RangeByteRequest, Store
from zarr.codecs import GzipCodec

from binsparse.containers.zarr import METADATA_FILES
from binsparse.storage.remote import RemotePlace


class ReproducibleGzip(GzipCodec):
    """Gzip without the timestamp, which would make every save of the same tensor differ."""

    async def encode(self, chunks_and_specs: Iterable[tuple[Any, Any]]) -> Iterable[Any]:
        def compress(chunk: Any, spec: Any) -> Any:
            data = igzip.compress(chunk.as_numpy_array().data, self.level, mtime=0)
            return spec.prototype.buffer.from_bytes(data)

        return [
            None if chunk is None else await asyncio.to_thread(compress, chunk, spec)
            for chunk, spec in chunks_and_specs
        ]


class RemoteStore(Store):
    """Reads a URL with the same retries and error messages as all our other requests."""

    supports_writes = supports_deletes = False
    supports_listing = True

    def __init__(self, place: RemotePlace) -> None:
        super().__init__(read_only=True)
        self.place = place
        self._shard = lru_cache(16)(lambda key: place.child(key).file())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, RemoteStore) and other.place is self.place

    def __repr__(self) -> str:
        return self.place.name

    def _read(self, key: str, part: ByteRequest | None) -> bytes | None:
        member = self.place.child(key)
        try:
            if part is None:
                return member.contents()
            shard = self._shard(key)
        except FileNotFoundError:
            return None
        except PermissionError:
            # Some servers deny access to missing files. Never assume so of a chunk: it reads as 0.
            if member.basename in METADATA_FILES and not member.exists():
                return None
            raise
        if isinstance(part, RangeByteRequest):
            return bytes(shard.read(part.start, part.end - part.start))
        start = part.offset if isinstance(part, OffsetByteRequest) else shard.size - part.suffix
        return bytes(shard.read(max(start, 0), shard.size))

    async def get(
        self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        data = await asyncio.to_thread(self._read, key, byte_range)
        return None if data is None else prototype.buffer.from_bytes(data)

    async def get_partial_values(
        self, prototype: BufferPrototype, key_ranges: Iterable[tuple[str, ByteRequest | None]]
    ) -> list[Buffer | None]:
        return await asyncio.gather(*(self.get(key, prototype, part) for key, part in key_ranges))

    async def exists(self, key: str) -> bool:
        return await asyncio.to_thread(self.place.child(key).exists)

    async def list_dir(self, prefix: str) -> AsyncIterator[str]:
        for name in await asyncio.to_thread(self.place.child(prefix).names):
            yield name

    def list_prefix(self, prefix: str) -> AsyncIterator[str]:
        raise NotImplementedError("a URL is listed one folder at a time")

    def list(self) -> AsyncIterator[str]:
        return self.list_prefix("")

    async def set(self, key: str, value: Buffer) -> None:
        self._check_writable()

    async def delete(self, key: str) -> None:
        self._check_writable()
