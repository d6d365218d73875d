"""Arrays of strings, without an object for each, and with no more padding than is cheap."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from binsparse.errors import decoding
from binsparse.runtime.memory import Array, reserve
from binsparse.runtime.sizes import SIZES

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
    lengths = np.strings.str_len(array) if array.dtype.kind == "T" else [*map(len, array.flat)]
    longest = int(np.max(lengths, initial=0))
    reserve(4 * longest * array.size, "an array of strings")
    return array.astype(f"U{max(longest, 1)}")


def is_text(array: Array) -> bool:
    return array.dtype.kind in "OSUT"


def pads_cheaply(lengths: Array, width: int = 4) -> bool:
    """Whether strings of these lengths may all get that of the longest, at `width` bytes each."""
    padded = width * int(lengths.max(initial=0)) * lengths.size
    return padded <= max(SIZES.padded_bytes, 2 * int(lengths.sum()))


def text_array(texts: Sequence[str]) -> Array:
    """Unicode strings of one length if that is cheap, and else NumPy's `StringDType`."""
    lengths = np.fromiter(map(len, texts), np.int64, len(texts))
    reserve(16 * lengths.size + int(lengths.sum()), "the names")
    return np.array(texts, f"U{lengths.max(initial=1)}" if pads_cheaply(lengths) else "T")


def compact_text(array: Array, what: str = "the labels") -> Array:
    """Any array of strings, as `text_array` would give it."""
    if array.dtype.kind == "O":
        return text_array(array.ravel().tolist()).reshape(array.shape)
    if array.dtype.kind == "U" or pads_cheaply(np.strings.str_len(array)):
        return as_text(array, what)
    if array.dtype.kind == "S" and _code_units(array).max() > 127:
        with decoding(f"{what} are not UTF-8"):  # NumPy's own cast would take any bytes.
            return text_array([item.decode() for item in array.flat]).reshape(array.shape)
    return array.astype("T", copy=False)
