"""libdeflate's C functions, called directly where the `deflate` package exports them.

Its Python wrappers hold the GIL throughout a CRC, and allocate every inflated chunk anew.
"""

from __future__ import annotations

import ctypes
from ctypes import c_int, c_size_t, c_uint32, c_void_p
from typing import Any, Self

import deflate
import numpy as np
from isal import isal_zlib

from binsparse.blocks.types import Array

# A call through ctypes takes as long as summing about this many bytes.
DIRECT_FROM_BYTES = 32 << 10


class _Library:
    def __init__(self) -> None:
        loaded = ctypes.CDLL(deflate.crc32.__self__.__file__)

        def bind(name: str, *types: Any, holds_gil: bool = False) -> Any:
            prototype = ctypes.PYFUNCTYPE if holds_gil else ctypes.CFUNCTYPE
            return prototype(*types)((f"libdeflate_{name}", loaded))

        span = c_void_p, c_size_t
        self.crc32 = bind("crc32", c_uint32, c_uint32, *span)
        self.inflate = bind("zlib_decompress", c_int, c_void_p, *span, *span, c_void_p)
        self.allocate = bind("alloc_decompressor", c_void_p, holds_gil=True)
        self.free = bind("free_decompressor", None, c_void_p, holds_gil=True)


try:
    LIBRARY: _Library | None = _Library()
except (AttributeError, OSError):  # A Windows build exports none of them.
    LIBRARY = None


def crc32(items: Array, running: int) -> int:
    """The CRC-32 of a contiguous array's bytes."""
    if LIBRARY and items.nbytes >= DIRECT_FROM_BYTES:
        return int(LIBRARY.crc32(running, items.ctypes.data, items.nbytes))
    return int(isal_zlib.crc32(items.view(np.uint8).data, running))


class Inflater:
    """One thread's decompressor, for the length of a `with` block."""

    def __enter__(self) -> Self:
        self._state = LIBRARY and LIBRARY.allocate()
        return self

    def __exit__(self, *failure: object) -> None:
        if LIBRARY:
            LIBRARY.free(self._state)

    def fill(self, out: Array, stream: Array) -> bool:
        """Whether the zlib stream is sound, and fills `out` exactly. Both are contiguous bytes."""
        if LIBRARY and self._state:
            spans = stream.ctypes.data, stream.nbytes, out.ctypes.data, out.nbytes
            return not LIBRARY.inflate(self._state, *spans, None)
        try:
            inflated = deflate.zlib_decompress(stream.data, out.size)
        except (deflate.DeflateError, ValueError):
            return False
        if fits := len(inflated) == out.size:
            out.data[:] = inflated
        return fits
