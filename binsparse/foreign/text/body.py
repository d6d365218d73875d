"""The entries of a text file. Threads take turns to read a piece, then parse it into its place."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import IO, NamedTuple, NoReturn

import numpy as np

from binsparse.blocks.types import INT32, Array, DType
from binsparse.errors import FormatError, LimitError
from binsparse.foreign.text.records import Grammar, check_lines, records
from binsparse.foreign.text.streams import Lines, too_long
from binsparse.foreign.text.turns import share_stream
from binsparse.kernels.parsing import count_entries, parse_entries
from binsparse.runtime.call import current
from binsparse.runtime.memory import reserve


class _Piece(NamedTuple):
    text: bytes
    first_line: int
    lines: int
    #: The entries that it holds are numbered from `start` up to `stop`.
    start: int
    stop: int

    def line_of(self, entry: int) -> int:
        return list(records(self.text, self.first_line))[entry - self.start].number


class Body:
    """The text from `first_line` on. `open_stream` starts the file afresh each time.

    Without a `declared` count, knowing the text's size as `most_bytes` saves a pass to count it.
    """

    def __init__(
        self,
        open_stream: Callable[[], IO[bytes]],
        first_line: int,
        grammar: Grammar,
        declared: int | None,
        most_bytes: int | None = None,
    ) -> None:
        self.open_stream, self.first_line = open_stream, first_line
        self.grammar, self.declared, self.most_bytes = grammar, declared, most_bytes

    def _pieces(self) -> Iterator[_Piece]:
        line, start = self.first_line, 0
        for text in Lines(self.open_stream()).pieces_from(line):
            if not text:
                raise too_long(line)
            lines, entries = count_entries(text)
            yield _Piece(text, line, lines, start, start + entries)
            line, start = line + lines, start + entries

    def line_of(self, entry: int) -> int:
        return next(piece for piece in self._pieces() if entry < piece.stop).line_of(entry)

    def read(self) -> list[Array]:
        """An array of 0-based indices for each axis, then the values if there are any."""
        if None in self.grammar.extents:
            with suppress(OverflowError):
                return self._parse(INT32)
        return self._parse(self.grammar.index_type)

    def _allocate(self, room: int, index_type: DType) -> list[Array]:
        """Pages cost nothing until they are filled."""
        types = [index_type] * len(self.grammar.extents)
        types += [] if self.grammar.dtype is None else [self.grammar.dtype]
        reserve(room * sum(dtype.itemsize for dtype in types), "the entries")
        return [np.empty(room, dtype) for dtype in types]

    def _room(self, index_type: DType) -> list[Array]:
        most = self.declared
        if most is None and self.most_bytes is not None:
            most = (self.most_bytes + 1) // (2 * self.grammar.width)
        if most is not None:
            # If that is too many, it may be false, so entries are believed only as they arrive.
            with suppress(LimitError, MemoryError):
                return self._allocate(most, index_type)
        count = 0
        for piece in self._pieces():
            count = piece.stop
            reserve(count * 4 * self.grammar.width, "the entries")
        return self._allocate(count, index_type)

    def _parse(self, index_type: DType) -> list[Array]:
        """Raises OverflowError if the text is sound, but an index is too large for the type."""
        grammar, declared, progress = self.grammar, self.declared, current().progress
        columns, rank = self._room(index_type), len(grammar.extents)
        last_line, found = self.first_line - 1, 0

        def pieces() -> Iterator[_Piece]:
            nonlocal last_line, found
            for piece in self._pieces():
                last_line, found = last_line + piece.lines, piece.stop
                if found > columns[0].size or (declared is not None and found > declared):
                    self._refuse_surplus(piece)
                yield piece

        def parse(piece: _Piece) -> None:
            parts = [column[piece.start : piece.stop] for column in columns]
            values = None if grammar.dtype is None else parts[rank]
            if not parse_entries(piece.text, parts[:rank], values, grammar.limits, grammar.base):
                check_lines(piece.text, piece.first_line, grammar)
                raise OverflowError
            progress.advance(piece.stop - piece.start)

        progress.stage("parsing", declared)
        share_stream(pieces(), parse)
        if declared is not None and found < declared:
            raise FormatError(
                f"line {last_line}: the file ends early; "
                f"{declared} entries are declared, but {found} were found"
            )
        for column in columns:
            column.resize(found, refcheck=False)  # In place; the threads' views are gone.
        return columns

    def _refuse_surplus(self, piece: _Piece) -> NoReturn:
        check_lines(piece.text, piece.first_line, self.grammar)
        if self.declared is None or piece.stop <= self.declared:
            raise FormatError("the file grew while it was being read")
        line = piece.line_of(self.declared)
        raise FormatError(f"line {line}: more entries than the {self.declared} declared")
