"""Tables of entries in text: CSV, TSV and edge lists."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np

from binsparse.blocks.types import INT32, INT64, Array
from binsparse.errors import FormatError, brief, note
from binsparse.formats.base import Foreign, Labels, Probe
from binsparse.formats.text import streams
from binsparse.formats.text.body import Grammar, line_fault
from binsparse.formats.text.entries import asked_type, entry_bytes, reaches_inexact, rounding_fault
from binsparse.formats.text.printing import as_listed
from binsparse.formats.text.streams import Piece
from binsparse.formats.text.tables import sniffing, writing
from binsparse.formats.text.tables.columns import Coded, choose, is_own_names, unguarded
from binsparse.formats.text.tables.sniffing import is_numeral, sniff
from binsparse.formats.text.tables.syntax import BLANKS, COLONS, Fields, Row, without_attributes
from binsparse.formats.text.tables.table import Part, Table, catalogue
from binsparse.kernels.parsing import count_entries, parse_entries, whole_number
from binsparse.lazy.stored import Parse
from binsparse.model.raw_tensor import RawTensor
from binsparse.runtime import limits
from binsparse.runtime.threads import ordered_map

Result = TypeVar("Result")

SUFFIXES = streams.with_codecs(".csv", ".tsv")
EDGE_SUFFIXES = streams.with_codecs(".edges", ".edgelist", ".el", ".ncol")
TEXT_SUFFIXES = streams.with_codecs(".txt")
#: Under any other name, only lines that start with two indices make a table, perhaps with a header.
START = re.compile(rb"(\D[ -~\t]*\n)?(\d+([ \t,;|]+|::)\d+(([ \t,;|]|::)[ -~\t]*)?\n){2}")
#: A line end in an id is most often a stray quotation mark's doing, and NumPy drops a last NUL.
FORBIDDEN = re.compile("[\n\0]")


class _NameAmongIndicesError(FormatError):
    axis: int


class TextTable(Table):
    def __init__(self, probe: Probe) -> None:
        place, options = probe.opened.place, probe.text
        self.opened = probe.opened
        self.is_spreadsheet = is_spreadsheet = place.has_suffix(*SUFFIXES)
        self.sample = sample = sniff(self._pieces(1), options.columns, is_spreadsheet)
        self.syntax, self.width = sample.syntax, len(sample.columns)
        is_tabular = is_spreadsheet or self.syntax.separator not in (BLANKS, COLONS, "\t")
        is_edge_list = not is_spreadsheet and self.syntax.separator != COLONS
        choice = choose(sample.columns, options.columns, is_edge_list)
        dtype = None if choice.value is None else asked_type(options)
        super().__init__(probe, sample.columns, choice, dtype)
        if not options.columns and not place.has_suffix(*EDGE_SUFFIXES) and len(choice.ids) == 2:
            sniffing.refuse_lookalikes(sample, choice, place, is_tabular)
        if is_tabular:
            sniffing.check_spreadsheet(sample, choice, place)
        self.by_arrow = is_tabular and len(self.syntax.separator) == 1
        self.is_own = [is_own_names(sample.columns[n].heading) for n in choice.ids]
        self.syntax = replace(self.syntax, keeps_blanks=any(self.is_own))
        has_tabs = not is_tabular and self.syntax.separator == "\t"
        if has_tabs and not any(self.named) and len(choice.used) == self.width:
            self.syntax = replace(self.syntax, separator=BLANKS)  # Tabs and blanks often mix.
        if self.syntax.comment.match("#a"):
            lines = streams.Lines(streams.decompressed(self.opened))
            lines.next_record()
            self.attrs = lines.attrs()
        for line, fields in sample.titles:
            title = brief(" ".join(fields).strip(), 40)
            note(f"{place.name}: line {line}, {title}, is taken for a title", is_loss=False)
        self._is_settled = not options.columns or all(self.named)

    def _pieces(self, first_line: int) -> Iterator[Piece]:
        lines = streams.Lines(streams.decompressed(self.opened))
        pieces = lines.numbered_from(first_line)
        return (without_attributes(piece, self.is_spreadsheet) for piece in pieces)

    def nbytes(self) -> int:
        return 2 * entry_bytes(self.opened)

    def parts(self) -> Iterator[Part]:
        pieces = self.syntax.whole_rows(self._pieces(self.sample.first_line))
        count = 0
        for part in ordered_map(self._parse, pieces, backlog=2):
            count += 0 if self.named[0] else len(part.ids[0])
            yield part
        if not self.probe.text.columns and not any(self.named):
            sniffing.refuse_size_line(self.sample, count)

    def _settled(self, attempt: Callable[[], Result]) -> Result:
        """With `columns=`, one name among an axis's numbers makes names of them all."""
        while True:
            try:
                result, self._is_settled = attempt(), True
                return result
            except _NameAmongIndicesError as error:
                if self._is_settled:
                    raise
                cause = str(error).partition("; if ")[0]
                note(f"{self.opened.place.name}: {cause}, so all ids of that axis are names")
                for axis in (0, 1) if self.choice.is_square else (error.axis,):
                    self.named[axis] = True

    def _settle(self) -> None:
        if not self._is_settled:
            self._settled(lambda: all(self.parts()))

    def read(self) -> RawTensor:
        return self._settled(super().read)

    def parse(self) -> Parse:
        self._settle()
        return super().parse()

    def labels(self) -> Labels:
        self._settle()
        return super().labels()

    def _parse(self, piece: Piece) -> Part:
        """By the quickest of three ways that can take this piece. Only the last finds faults."""
        if part := self._parse_numbers(piece.text):
            return part
        fields = self.syntax.split(piece, self.width, self.choice.used, self.by_arrow)
        if fields and (part := self._convert(fields)):
            return part
        rows = [*self.syntax.rows(piece)]
        if all(map(self._has_width, rows)):
            columns = [Fields([row.fields[n] for row in rows]) for n in self.choice.used]
            if part := self._convert(columns):
                return part
        raise next(filter(None, map(self._fault, rows)))

    def _has_width(self, row: Row) -> bool:
        return len(row.fields) >= self.width and not any(row.fields[self.width :])

    def _parse_numbers(self, text: bytes) -> Part | None:
        """For a table that has only indices and values, in that order."""
        if any(self.named) or self.choice.used != [*range(self.width)]:
            return None
        count = count_entries(text)[1]
        if separator := self.syntax.separator.encode():
            # With no blank, and no separator to spare, every line has just its own fields.
            blanks = b" \t\v\f".replace(separator, b"")
            if any(b in text for b in blanks) or text.count(separator) != count * (self.width - 1):
                return None
            text = text.replace(separator, b" ")
        arrays = self._numbers(text, count, len(self.named), self.dtype is not None)
        return arrays and Part(*arrays)

    def _numbers(
        self, text: bytes, count: int, rank: int, has_values: bool
    ) -> tuple[list[Array], Array | None] | None:
        if b"#" in text or b"%" in text:  # The kernel would read 5% as 5 and a comment.
            return None
        values = np.empty(count, self.dtype) if has_values else None
        for index_type in (INT32, INT64):
            indices = [np.empty(count, index_type) for _ in range(rank)]
            if parse_entries(text, indices, values, [limits.EXTENT] * rank, 0):
                is_large = (
                    values is not None and not self.probe.text.field and reaches_inexact(values)
                )
                if is_large and any(map(rounding_fault, text.split()[rank :: rank + 1])):
                    return None
                return indices, values
        return None

    def _convert(self, columns: Sequence[Fields]) -> Part | None:
        ids: list[Array | Coded] = []
        count = len(columns[0].items)
        for fields, is_named, is_own in zip(columns, self.named, self.is_own, strict=False):
            if is_named:
                codes, names = fields.coded()
                if not _are_sound(names, is_own, self.syntax.keeps_blanks):
                    return None
                ids.append(Coded(codes, [*map(unguarded, names)] if is_own else names))
            elif numbers := self._numbers(fields.as_lines(), count, 1, False):
                ids += numbers[0]
            else:
                return None
        if self.dtype is None:
            return Part(ids, None)
        numbers = self._numbers(columns[-1].as_lines(), count, 0, True)
        return numbers and Part(ids, numbers[1])

    def _fault(self, row: Row) -> FormatError | None:
        line, fields = f"line {row.line}", row.fields
        if not self._has_width(row):
            return FormatError(
                f"{line}: it has {len(fields)} fields where {self.width} are expected"
            )
        for n in self.choice.used:
            if FORBIDDEN.search(fields[n]):
                return FormatError(
                    f"{line}: the field {brief(fields[n], 40)} has a line end or a NUL"
                )
            if not fields[n].strip() and not is_own_names(self.columns[n].heading):
                return FormatError(
                    f"{line}: the field of column {self.columns[n].heading or n} is empty"
                )
        for axis, n in enumerate(self.choice.ids):
            field = fields[n].strip()
            index = whole_number(field.encode())
            if self.named[axis] or (index is not None and 0 <= index < limits.EXTENT):
                continue
            if is_numeral(field) and (index is None or index < 0):
                return FormatError(
                    f"{line}: the id {brief(field, 40)} is not a whole number from 0"
                )
            error = _NameAmongIndicesError(
                f"{line}: the id {brief(field, 40)} is no index; if the ids are names, say which "
                "columns hold them with columns= (--columns)"
            )
            error.axis = axis
            return error
        if self.choice.value is None:
            return None
        value = fields[self.choice.value].strip().encode()
        if b"," in value and is_numeral(value.decode()):
            return FormatError(
                f"{line}: the comma in {brief(value.decode(), 40)} may mark decimals or thousands; "
                "write numbers with a decimal point and no other mark"
            )
        fault = line_fault([value], Grammar((), self.dtype))
        fault = fault or (None if self.probe.text.field else rounding_fault(value))
        return FormatError(f"{line}: {fault}") if fault else None


def _are_sound(names: Sequence[str], may_be_empty: bool, keeps_blanks: bool) -> bool:
    if FORBIDDEN.search("".join(names)) or not (may_be_empty or all(names)):
        return False
    return keeps_blanks or names == [*map(str.strip, names)]


def _recognises(probe: Probe) -> bool:
    if probe.root or not probe.opened.data:
        return False
    if probe.text.columns or probe.opened.place.has_suffix(
        *SUFFIXES, *EDGE_SUFFIXES, *TEXT_SUFFIXES
    ):
        return True
    return bool(START.match(streams.first_records(probe.opened)))


FORMAT = Foreign(
    "a text table",
    SUFFIXES,
    _recognises,
    lambda probe: catalogue(TextTable(probe)),
    write_stream=writing.write_text,
    has_labels=True,
    streams_as=as_listed,
)
