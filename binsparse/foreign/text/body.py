"""The entries of a text file: SciPy's parser for screened pieces, the careful one for the rest."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import IO, NamedTuple

import numpy as np

from binsparse.blocks.types import Array
from binsparse.errors import FormatError, LimitError
from binsparse.foreign.text import numbers
from binsparse.foreign.text.records import Grammar, Parsed, parse_carefully
from binsparse.foreign.text.screen import Screen
from binsparse.foreign.text.streams import Lines, too_long
from binsparse.runtime.call import current
from binsparse.runtime.memory import reserve

FILLER_LINES = 1 << 16


class _Piece(NamedTuple):
    text: bytes
    first_line: int
    entries: int
    #: None for a piece that the screen passed, which is still to be parsed.
    parsed: Parsed | None


class Body:
    """The text from `first_line` on. `open_stream` starts the file afresh each time."""

    def __init__(
        self,
        open_stream: Callable[[], IO[bytes]],
        first_line: int,
        grammar: Grammar,
        declared: int | None,
    ) -> None:
        self.open_stream, self.first_line = open_stream, first_line
        self.grammar, self.declared = grammar, declared

    def _texts(self) -> Iterator[bytes]:
        return Lines(self.open_stream()).pieces_from(self.first_line)

    def _pieces(self) -> Iterator[_Piece]:
        grammar, declared, progress = self.grammar, self.declared, current().progress
        screen = Screen(len(grammar.extents), grammar.value_fields, grammar.kind)
        line, count = self.first_line, 0
        progress.stage("parsing", declared)
        for text in self._texts():
            if not text:
                raise too_long(line)
            if (lines := screen.line_count(text)) is not None:
                piece = _Piece(text, line, lines, None)
            else:
                parsed, lines = parse_carefully(text, grammar, line), text.count(b"\n")
                piece = _Piece(text, line, parsed.offsets.size, parsed)
            if declared is not None and count + piece.entries > declared:
                surplus = _line_in(piece, declared - count)
                raise FormatError(f"line {surplus}: more entries than the {declared} declared")
            yield piece
            line, count = line + lines, count + piece.entries
            progress.advance(piece.entries)
        if declared is not None and count < declared:
            raise FormatError(
                f"line {line - 1}: the file ends early; "
                f"{declared} entries are declared, but {count} were found"
            )

    def line_of(self, entry: int) -> int:
        for piece in self._pieces():
            if entry < piece.entries:
                break
            entry -= piece.entries
        return _line_in(piece, entry)

    def read(self) -> list[Array]:
        """An array of 0-based indices for each axis, then the values if there are any."""
        grammar, rank = self.grammar, len(self.grammar.extents)
        columns = self._at_once() or self._piece_by_piece()
        if None not in grammar.extents:
            columns[:rank] = [
                axis.astype(grammar.index_type, copy=False) for axis in columns[:rank]
            ]
        return columns

    def _at_once(self) -> list[Array] | None:
        """One run of SciPy's parser, which must be told beforehand how many lines will come."""
        room, found = self.declared, 0
        if room is None:
            pieces = (np.frombuffer(text, np.uint8) for text in self._texts())
            room = sum(int(np.count_nonzero(piece == ord("\n"))) for piece in pieces)
        try:
            reserve(room * 8 * max(self.grammar.width, 3), "the entries")
        except LimitError:
            return None  # The count may be false, so it is believed only as entries arrive.

        def clean_text() -> Iterator[bytes]:
            nonlocal found
            for piece in self._pieces():
                found += piece.entries
                yield piece.text if piece.parsed is None else self._respelled(piece.parsed)
            # Comments and blank lines were counted too.
            filler = b" ".join([str(self.grammar.base).encode()] * self.grammar.width) + b"\n"
            for start in range(found, room, FILLER_LINES):
                yield filler * min(FILLER_LINES, room - start)

        columns = numbers.parse(clean_text(), room, self.grammar) if room else None
        return columns and [column[:found] for column in columns]

    def _respelled(self, parsed: Parsed) -> bytes:
        if not parsed.offsets.size:
            return b""
        rank = len(self.grammar.extents)
        indices = [axis.astype(np.int64) + self.grammar.base for axis in parsed.columns[:rank]]
        return numbers.print_columns([*indices, *parsed.columns[rank:]])

    def _piece_by_piece(self) -> list[Array]:
        """Slower, but it finds the line of a fault, and takes indices of any size."""
        parts, size = [parse_carefully(b"", self.grammar, self.first_line).columns], 0
        for text, line, entries, parsed in self._pieces():
            columns = parsed.columns if parsed else numbers.parse([text], entries, self.grammar)
            parts.append(columns or parse_carefully(text, self.grammar, line).columns)
            reserve(size := size + 2 * sum(column.nbytes for column in parts[-1]), "the entries")
        return [np.concatenate(column) for column in zip(*parts, strict=True)]


def _line_in(piece: _Piece, entry: int) -> int:
    return piece.first_line + (entry if piece.parsed is None else int(piece.parsed.offsets[entry]))
