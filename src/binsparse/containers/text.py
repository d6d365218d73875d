"""Arrays of strings, without an object for each where they are all ASCII."""

from __future__ import annotations

import numpy as np

from binsparse.blocks.types import Array
from binsparse.errors import decoding
from binsparse.runtime.memory import reserve

#: Beyond this, padding all strings to the longest might take far more than they hold.
LONGEST = 256


def _code_units(strings: Array) -> Array:
    """The bytes or code points of strings of one length, along one more axis."""
    native = strings.astype(strings.dtype.newbyteorder("="), order="C", copy=False)
    return native[..., np.newaxis].view(np.uint8 if strings.dtype.kind == "S" else np.uint32)


def ascii_bytes(strings: Array) -> Array | None:
    """Unicode strings as padded bytes along one more axis, if they are short ASCII with no NUL."""
    if strings.dtype.kind != "U" or not strings.nbytes or strings.itemsize > 4 * LONGEST:
        return None
    if (units := _code_units(strings)).max() > 127:
        return None
    lengths, encoded = np.strings.str_len(strings), units.astype(np.uint8)
    if np.count_nonzero(encoded) != lengths.sum():
        return None
    return np.ascontiguousarray(encoded[..., : lengths.max(initial=1)])


def as_text(array: Array, what: str = "the labels") -> Array:
    """Unicode strings of one length, that of the longest. `what` names them in an error."""
    if array.dtype.kind == "S":
        reserve(4 * array.nbytes, "an array of strings")
        if not array.nbytes or (units := _code_units(array)).max() > 127:
            with decoding(f"{what} are not UTF-8"):
                return np.asarray(np.char.decode(array, "utf-8"), str)
        array = units.astype(np.uint32).view(f"U{array.itemsize}").reshape(array.shape)
    if array.dtype.kind == "U":
        return array.astype(f"U{np.strings.str_len(array).max(initial=1)}", copy=False)
    longest = max(map(len, array.flat), default=0)
    reserve(4 * longest * array.size, "an array of strings")
    return array.astype(f"U{max(longest, 1)}")
