"""Zarr's gzip codec without the time of day, so that one tensor always gives the same bytes."""

from __future__ import annotations

import asyncio
from collections.abc import Iterable
from typing import Any

from isal import igzip
from zarr.codecs import GzipCodec


class ReproducibleGzip(GzipCodec):
    async def encode(self, chunks_and_specs: Iterable[tuple[Any, Any]]) -> Iterable[Any]:
        def compress(chunk: Any, spec: Any) -> Any:
            data = igzip.compress(chunk.as_numpy_array().data, self.level, mtime=0)
            return spec.prototype.buffer.from_bytes(data)

        return [
            None if chunk is None else await asyncio.to_thread(compress, chunk, spec)
            for chunk, spec in chunks_and_specs
        ]
