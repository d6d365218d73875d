"""HDF5's registered Zstandard filter, done outside HDF5 so that it needs no plugin."""

from __future__ import annotations

import numpy as np

from binsparse.errors import FormatError
from binsparse.kernels.arrays import shuffle
from binsparse.runtime.memory import Array, scratch

FILTER = 32015
MAGIC = b"\x28\xb5\x2f\xfd"
#: In the byte after the magic number. The checksum is then the frame's last four bytes.
CHECKSUM_FLAG = 4


def encode(chunks: Array, level: int) -> list[bytes]:
    """Byte-shuffle and compress each row as one frame, whose checksum protects sliced reads."""
    import zstandard  # Most files need none of it.

    planes = scratch("planes", chunks[0].nbytes, np.uint8).reshape(chunks.itemsize, -1)
    compressor, frames = zstandard.ZstdCompressor(level, write_checksum=True), []
    for chunk in chunks:
        shuffle(chunk, planes)
        frames.append(compressor.compress(planes.reshape(-1).data))
    return frames


def decode(frame: Array, size: int, verifies: bool = True) -> Array:
    """Decode exactly `size` bytes into scratch memory. Callers prefix errors with the chunk."""
    import zstandard

    if not verifies and frame.size > 8 and frame.flags.writeable and frame.data[:4] == MAGIC:
        frame[4] &= 0xFF ^ CHECKSUM_FLAG  # The reader stops at the end of the last block.
    out = scratch("planes", size + 1, np.uint8)  # The extra byte detects an overlong frame.
    try:
        with zstandard.ZstdDecompressor().stream_reader(frame.data) as reader:
            found = reader.readinto(out.data)
    except zstandard.ZstdError as error:
        raise FormatError(f"is damaged: {error}") from None
    if found != size:
        raise FormatError(f"holds {'more' if found > size else 'fewer'} than {size:,} bytes")
    return out[:size]
