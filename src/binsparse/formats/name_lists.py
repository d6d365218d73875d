"""Text files with a name on each line."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from binsparse.blocks.types import Array
from binsparse.errors import FormatError
from binsparse.formats.text import streams
from binsparse.runtime.memory import reserve
from binsparse.storage.places import Opened

# What Python needs for a short string and its place in a list.
STRING_BYTES = 64


def read_lines(opened: Opened) -> list[str]:
    lines: list[str] = []
    size = 0
    source = streams.Lines(streams.decompressed(opened))
    for piece in source.pieces_from(1):
        if not piece:
            raise source.too_long(len(lines) + 1)
        reserve(size := size + 2 * len(piece) + STRING_BYTES * piece.count(b"\n"), "the names")
        try:
            lines += piece.decode().split("\n")[:-1]
        except UnicodeDecodeError as error:
            line = len(lines) + 1 + piece.count(b"\n", 0, error.start)
            raise FormatError(f"line {line} is not UTF-8; save the file as UTF-8") from None
    return lines


def text_array(texts: Sequence[str]) -> Array:
    """One long name widens them all."""
    width = max(max(map(len, texts), default=0), 1)
    reserve(4 * width * len(texts), "the names")
    return np.array(texts, f"U{width}")
