"""Lists of names: as text files, and whether they look like cells or genes."""

from __future__ import annotations

import re
from collections.abc import Mapping

from binsparse.errors import FormatError, note
from binsparse.formats.text import streams
from binsparse.runtime.memory import Array, reserve
from binsparse.storage.places import Opened

# What Python needs for a short string and its place in a list.
STRING_BYTES = 64

BARCODE = re.compile(r"[ACGT]{12}")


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


def note_if_sideways(
    target: str, genes: Mapping[str, Array], cells: Mapping[str, Array], expected: str
) -> None:
    """10x and AnnData are each other's transpose, and neither's reader would notice a mix-up."""
    has_barcodes = any(BARCODE.search(str(name)) for name in genes.get("names", ())[:1])
    if "symbols" not in genes and ("symbols" in cells or has_barcodes):
        note(
            f"{target}: its readers expect {expected}, and the labels suggest the reverse; "
            "transpose=True (--transpose) swaps the axes"
        )
