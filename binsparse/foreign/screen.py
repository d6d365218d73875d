"""Proving that every line of a text is plain numbers, at close to the speed of memory.

SciPy's parser is fast but stops quietly at the first byte that it does not expect, so it may
only see text that passes here. Each class of character becomes a stream of bits, one a byte. A
cursor bit starts on every line, and all of them step through the grammar together: adding a
cursor to a run of class bits carries it to the run's end. A cursor that meets anything
unexpected is dropped, so the text is clean exactly when every line end is reached.
"""

from __future__ import annotations

import numpy as np

from binsparse.model.types import Array

ONE, TOP = np.uint64(1), np.uint64(63)


def _bits(matches: Array) -> Array:
    return np.packbits(matches, bitorder="little").view("<u8")


def _advance(cursors: Array) -> Array:
    moved: Array = cursors << ONE
    moved[1:] |= cursors[:-1] >> TOP
    return moved


def _skip(cursors: Array, members: Array) -> Array:
    """Past any run of members. A run that fills a whole word loses its cursor, which is safe."""
    total: Array = cursors + members
    total[1:] += total[:-1] < members[:-1]
    total &= ~members
    return total


def _skip_one(cursors: Array, members: Array) -> Array:
    """Past one member, if there is one."""
    on = cursors & members
    moved: Array = _advance(on) | (cursors ^ on)
    return moved


def clean_line_count(text: bytes, indices: int, values: int, kind: str) -> int | None:
    """The number of lines, if each is `indices` whole numbers and then `values` of `kind`.

    `kind` is "f" for decimals, "i" for integers and "u" for integers without a sign.
    """
    raw = np.empty(-(-len(text) // 64) * 64, np.uint8)
    raw[: len(text)], raw[len(text) :] = np.frombuffer(text, np.uint8), 0
    matches = np.empty(raw.size, bool)

    def where(characters: bytes) -> Array:
        found = np.zeros(raw.size // 64, np.uint64)
        for character in characters:
            if character in text:
                found |= _bits(np.equal(raw, character, out=matches))
        return found

    ends, blanks, minus = where(b"\n"), where(b" \t"), where(b"-")
    points, exponents, plus = where(b"."), where(b"eE"), where(b"+")
    raw -= ord("0")
    digits = _bits(np.less(raw, 10, out=matches))

    def decimal(cursors: Array) -> Array:
        whole = _skip(cursors & digits, digits)
        if points.any():
            fraction = _advance(cursors & points) & digits
            whole = _skip(_skip_one(whole, points) | fraction, digits)
        if exponents.any():
            power = _skip_one(_advance(whole & exponents), plus | minus)
            whole = (whole & ~exponents) | _skip(power & digits, digits)
        return whole

    cursors = _advance(ends)
    cursors[0] |= ONE
    for field in range(indices + values):
        cursors = _skip(cursors & blanks if field else cursors, blanks)
        if field >= indices and kind != "u":
            cursors = _skip_one(cursors, minus)
        is_decimal = field >= indices and kind == "f"
        cursors = decimal(cursors) if is_decimal else _skip(cursors & digits, digits)
    if not np.array_equal(_skip(cursors, blanks), ends):
        return None
    return int(np.bitwise_count(ends).sum())
