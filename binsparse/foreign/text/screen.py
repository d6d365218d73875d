"""Proving that every line of a text is plain numbers, faster than it can be parsed.

SciPy's parser is fast but stops quietly at the first byte that it does not expect, so it may
only see text that passes here. Each class of character becomes a stream of bits, one a byte. A
cursor bit starts on every line, and all of them step through the grammar together: adding a
cursor to a run of class bits carries it to the run's end. A cursor that meets anything
unexpected is dropped, so the text is clean exactly when every line end is reached.
"""

from __future__ import annotations

import numpy as np

from binsparse.blocks.types import Array

ONE, TOP = np.uint64(1), np.uint64(63)


def _advance(cursors: Array) -> Array:
    moved: Array = cursors << ONE
    moved[1:] |= cursors[:-1] >> TOP
    return moved


def _skip(cursors: Array, members: Array) -> Array:
    """Past any run of members. A run that fills a whole word loses its cursor, which is safe."""
    total: Array = cursors + members
    total[1:] += total[:-1] < members[:-1]
    total |= members
    total ^= members
    return total


def _skip_one(cursors: Array, members: Array) -> Array:
    """Past one member, if there is one."""
    on = cursors & members
    moved = _advance(on)
    on ^= cursors
    moved |= on
    return moved


class Screen:
    """For lines of `indices` whole numbers and then `values` of `kind`.

    `kind` is "f" for decimals, "i" for integers and "u" for integers without a sign.
    """

    def __init__(self, indices: int, values: int, kind: str) -> None:
        self.indices, self.values, self.kind = indices, values, kind
        self._scratch = np.empty(0, np.uint8)

    def _classes(self, text: bytes) -> dict[str, Array]:
        """The bits of each class that occurs."""
        raw, padded = np.frombuffer(text, np.uint8), -(-len(text) // 64) * 64
        if self._scratch.size < padded:
            self._scratch = np.empty(2 * padded, np.uint8)
        self._scratch[raw.size : padded] = 0
        scratch = self._scratch[: raw.size]

        def packed() -> Array:
            return np.packbits(self._scratch[:padded], bitorder="little").view("<u8")

        np.less(np.subtract(raw, ord("0"), out=scratch), 10, out=scratch.view(bool))
        classes = {"0": packed()}
        for name, characters in {"\n": b"\n", " ": b" \t", "-": b"-", **self._of_decimals}.items():
            for character in filter(text.__contains__, characters):
                np.equal(raw, character, out=scratch.view(bool))
                classes[name] = packed() | classes[name] if name in classes else packed()
        return classes

    @property
    def _of_decimals(self) -> dict[str, bytes]:
        return {".": b".", "e": b"eE", "+": b"+"} if self.kind == "f" else {}

    def line_count(self, text: bytes) -> int | None:
        """The number of lines, if all are clean."""
        classes = self._classes(text)
        digits, ends = classes["0"], classes["\n"]
        blanks = classes.get(" ", np.zeros_like(ends))
        cursors = _advance(ends)
        cursors[0] |= ONE
        for field in range(self.indices + self.values):
            if field:
                cursors = _advance(cursors & blanks)
            if (cursors & blanks).any():
                cursors = _skip(cursors, blanks)
            if field >= self.indices and self.kind != "u" and "-" in classes:
                cursors = _skip_one(cursors, classes["-"])
            whole = _skip(cursors & digits, digits)
            cursors = _decimal(cursors, whole, classes) if field >= self.indices else whole
        if np.array_equal(cursors, ends) or np.array_equal(_skip(cursors, blanks), ends):
            return int(np.bitwise_count(ends).sum())
        return None


def _decimal(starts: Array, whole: Array, classes: dict[str, Array]) -> Array:
    """Past whatever fraction and exponent follow the whole digits, which may be missing."""
    digits = classes["0"]
    if (points := classes.get(".")) is not None:
        whole = _skip_one(whole, points)
        if (bare := starts & points).any():
            whole |= _advance(bare) & digits
        whole = _skip(whole, digits)
    if (exponents := classes.get("e")) is not None:
        marked = whole & exponents
        power = _advance(marked)
        if signs := [classes[sign] for sign in "+-" if sign in classes]:
            power = _skip_one(power, signs[0] | signs[-1])
        whole ^= marked
        whole |= _skip(power & digits, digits)
    return whole
