"""Our own HDF5 filter, which packs bits. Any block of a chunk can be decoded alone."""

from __future__ import annotations

import os
from pathlib import Path

import numpy as np

from binsparse import kernels
from binsparse.errors import FormatError, MissingPackageError
from binsparse.kernels.packing import CHUNK_HEADER, header_bytes, pack, unpack
from binsparse.runtime.memory import Array, scratch

#: From the range that HDF5 leaves for private use.
FILTER = 47031


def encode(chunks: Array, level: int) -> list[bytes]:
    return pack(chunks)


def decode(chunk: Array, size: int, verifies: bool = True) -> Array:
    """Decode exactly `size` bytes into scratch memory. Callers prefix errors with the chunk."""
    count, width = (
        CHUNK_HEADER.unpack_from(chunk.data) if chunk.size > CHUNK_HEADER.size else (0, 0)
    )
    if width not in (1, 2, 4, 8) or count * width != size:
        raise FormatError(f"is damaged: its header does not describe {size:,} bytes")
    if not unpack(
        chunk[header_bytes(count) :], count, out := scratch("planes", count, f"u{width}")
    ):
        raise FormatError("is damaged: it is not valid packed data")
    return out.view(np.uint8)


def hdf5_plugin_path() -> str:
    """Return the folder of the plugin that lets h5py, C and Julia read `compression="packed"`.

    Name it in the environment variable `HDF5_PLUGIN_PATH`, or give it to `h5py.h5pl.append`.
    """
    folder = Path(kernels.__file__).with_name("hdf5_plugin")
    if not any(folder.glob("lib*")):
        raise MissingPackageError(
            "the HDF5 plugin was not compiled; install a C++17 compiler, and reinstall binsparse "
            "with pip's --force-reinstall --no-cache-dir"
        )
    return os.fspath(folder)
