"""The entries of a text file: SciPy's parser for screened pieces, the careful one for the rest."""

from __future__ import annotations

import io
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from itertools import groupby, islice

import numpy as np

from binsparse.errors import FormatError
from binsparse.foreign.records import Grammar, parse_carefully
from binsparse.foreign.screen import clean_line_count
from binsparse.foreign.text import too_long
from binsparse.model.types import Array
from binsparse.model.work import current, parallel_map, reserve

# SciPy shares text among its threads 2 MiB at a time, so it needs several pieces at once.
PIECES_AT_ONCE = 16
FIELDS = {"f": "real", "i": "integer", "u": "unsigned-integer", "c": "complex"}
EXACT_IN_FLOAT = 2**53


def _mmread(header: str, pieces: Sequence[bytes | memoryview]) -> object:
    import scipy.io

    text = b"".join([f"%%MatrixMarket matrix {header}\n".encode(), *pieces])
    return scipy.io.mmread(io.BytesIO(text), spmatrix=False)


def _one_field_a_line(piece: bytes) -> memoryview:
    # In clean text, only blanks and line ends come before "+".
    raw = np.frombuffer(piece, np.uint8)
    return (raw - (raw <= ord(" ")) * (raw - ord("\n"))).data


def parse_quickly(pieces: Sequence[bytes], count: int, grammar: Grammar) -> list[Array] | None:
    """None leaves it to the careful parser: something is out of range, or may be inexact."""
    try:
        if len(grammar.extents) == 2 and grammar.base == 1 and None not in grammar.extents:
            field = FIELDS[grammar.dtype.kind] if grammar.dtype else "pattern"
            rows, columns = grammar.extents
            matrix = _mmread(f"coordinate {field} general\n{rows} {columns} {count}", pieces)
            return [*matrix.coords, matrix.data][: 3 if grammar.dtype else 2]  # type: ignore[attr-defined]
        header = f"array {FIELDS[grammar.kind]} general\n{count * grammar.width} 1"
        numbers = np.asarray(_mmread(header, parallel_map(_one_field_a_line, pieces))).ravel()
    except (ValueError, OverflowError):
        return None
    fields, rank = numbers.reshape(count, grammar.width).T, len(grammar.extents)
    if grammar.kind == "f" and not fields[rank:].all():
        # SciPy adds each number to a zero, which loses the sign of -0.0.
        raw = np.frombuffer(b"".join([b"\n", *pieces]), np.uint8)
        firsts = raw[1:][(raw[:-1] <= ord(" ")) & (raw[1:] > ord(" "))]
        numbers[(firsts == ord("-")) & (numbers == 0)] = -0.0
    with np.errstate(invalid="ignore"):
        indices = [axis.astype(np.int64) for axis in fields[:rank]]
    if not grammar.holds(indices) or any(axis.max() >= EXACT_IN_FLOAT for axis in indices):
        return None
    for axis in indices:
        axis -= grammar.base
    return [*indices, *grammar.values_from(list(fields[rank:]))]


class Body:
    """Reads `count` entries, or however many there are, from pieces that begin at `first_line`."""

    def __init__(
        self, pieces: Iterable[bytes], first_line: int, grammar: Grammar, count: int | None
    ) -> None:
        self.grammar, self.declared = grammar, count
        self.count, self._line = 0, first_line
        #: For each stretch: its first entry, its first line, and offsets if lines were skipped.
        self._stretches: list[tuple[int, int, Array | None]] = []
        dtypes = [grammar.index_type] * len(grammar.extents) + [grammar.dtype] * bool(grammar.dtype)
        self.columns = [np.empty(0, dtype) for dtype in dtypes]
        progress, pending = current().progress, iter(pieces)
        progress.stage("parsing", count)
        while batch := list(islice(pending, PIECES_AT_ONCE)):
            before = self.count
            self._parse_batch(batch)
            progress.advance(self.count - before)
        if count is not None and self.count < count:
            raise FormatError(
                f"line {self._line - 1}: the file ends early; "
                f"{count} entries are declared, but {self.count} were found"
            )
        self.columns = [column[: self.count] for column in self.columns]

    def line_of(self, entry: int) -> int:
        number = bisect_right(self._stretches, entry, key=lambda stretch: stretch[0]) - 1
        first, line, offsets = self._stretches[number]
        return line + (entry - first if offsets is None else int(offsets[entry - first]))

    def _screen(self, piece: bytes) -> int | None:
        grammar = self.grammar
        if not piece:
            return None
        return clean_line_count(piece, len(grammar.extents), grammar.value_fields, grammar.kind)

    def _parse_batch(self, batch: list[bytes]) -> None:
        screened = zip(batch, parallel_map(self._screen, batch), strict=True)
        for is_clean, run in groupby(screened, key=lambda pair: pair[1] is not None):
            pieces, counts = zip(*run, strict=True)
            if is_clean and (columns := parse_quickly(pieces, sum(counts), self.grammar)):
                self._keep(columns, None, sum(counts))
                continue
            for piece in pieces:
                if not piece:
                    raise too_long(self._line)
                self._keep(*parse_carefully(piece, self.grammar, self._line), piece.count(b"\n"))

    def _keep(self, columns: list[Array], offsets: Array | None, lines: int) -> None:
        total = self.count + columns[0].size
        self._stretches.append((self.count, self._line, offsets))
        if self.declared is not None and total > self.declared:
            raise FormatError(
                f"line {self.line_of(self.declared)}: "
                f"more entries than the {self.declared} declared"
            )
        if total > self.columns[0].size:
            self._grow(total)
        for kept, column in zip(self.columns, columns, strict=True):
            kept[self.count : total] = column
        self.count, self._line = total, self._line + lines

    def _grow(self, needed: int) -> None:
        """Untouched room costs nothing, but a declared count is believed only as entries arrive."""
        width = sum(column.itemsize for column in self.columns)
        reserve(needed * width, "the entries")
        room = needed * 4 if self.declared is None else min(self.declared, needed * 64)
        grown = [np.empty(room, column.dtype) for column in self.columns]
        for new, old in zip(grown, self.columns, strict=True):
            new[: self.count] = old[: self.count]
        self.columns = grown
