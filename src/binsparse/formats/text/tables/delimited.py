"""Tables of entries in text: CSV, TSV and edge lists."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np

from binsparse.blocks.types import INT32, INT64, DType
from binsparse.errors import FormatError, brief, log_info, log_warning
from binsparse.formats.base import Foreign, Probe, TableOptions
from binsparse.formats.text import streams
from binsparse.formats.text.body import (
    Grammar,
    asked_type,
    entry_bytes,
    line_fault,
    reaches_inexact,
    rounding_fault,
    shown,
)
from binsparse.formats.text.printing import as_listed
from binsparse.formats.text.streams import TextBlock
from binsparse.formats.text.tables import sniffing, writing
from binsparse.formats.text.tables.columns import Choice, choose, is_own_names
from binsparse.formats.text.tables.rows import Declared, PartReader, Plan, ReplanError, Rows
from binsparse.formats.text.tables.sniffing import is_numeral, sniff
from binsparse.formats.text.tables.syntax import (
    BLANKS,
    COLONS,
    FORBIDDEN,
    MARKED_APART,
    MARKED_CLOSELY,
    NO_ATTRIBUTES,
    SPREADSHEET_ERROR,
    WEIGHT,
    Fields,
    Row,
    without_attributes,
)
from binsparse.formats.text.tables.table import of_one_file
from binsparse.kernels.text import count_entries, parse_entries, whole_number
from binsparse.model.descriptor import parse_shape
from binsparse.runtime import limits
from binsparse.runtime.memory import Array
from binsparse.runtime.threads import ordered_map

SUFFIXES = streams.with_codecs(".csv", ".tsv")
EDGE_SUFFIXES = streams.with_codecs(".edges", ".edgelist", ".el", ".ncol")
TEXT_SUFFIXES = streams.with_codecs(".txt")
#: Detects a table without a known suffix: an optional header, then lines starting with two indices.
START = re.compile(rb"(\D[ -~\t]*\n)?(\d+([ \t,;|]+|::)\d+(([ \t,;|]|::)[ -~\t]*)?\n){2}")
#: KONECT's first line: the graph type and the weight type. A line of sizes may follow.
KONECT = re.compile(
    rb"% *(sym|asym|bip)[ \t]+[a-z]+[ \t]*(\n% *\d+[ \t]+(\d+)[ \t]+(\d+)[ \t]*)?(\n|$)", re.I
)
IF_NAMES = "if the ids are names, give open_table ids='names' (--ids names)"
LEADING_ZERO = re.compile(r"0\d")
BARE_NA = re.compile(rb"NA(?<![^\s,;|]NA)(?![^\s,;|])")
ESCAPED_QUOTE = re.compile(rb'\\"[^"\n\t,;|]')


class TextReader(PartReader):
    def __init__(
        self, probe: Probe, wanted: Sequence[str | int] | None, likely_headed: bool = True
    ) -> None:
        self.opened, self.options, self.wanted = probe.opened, probe.text, wanted
        self.name, self.ids = probe.opened.place.name, (probe.text.table or TableOptions()).ids
        self.is_spreadsheet = probe.opened.place.has_suffix(*SUFFIXES)
        self.sample = sniff(self._pieces(1), wanted, self.is_spreadsheet, likely_headed)
        self.columns, separator = self.sample.columns, self.sample.syntax.separator
        self.is_tabular = self.is_spreadsheet or separator not in (BLANKS, COLONS, "\t")
        self._may_have_size_line = False

    def _pieces(self, first_line: int) -> Iterator[TextBlock]:
        lines = streams.Lines(streams.decompressed(self.opened))
        pieces = lines.numbered_from(first_line)
        return (without_attributes(piece, self.is_spreadsheet) for piece in pieces)

    def choose(self) -> tuple[Choice, DType | None, Declared]:
        sample, place, declared = self.sample, self.opened.place, Declared()
        lines = streams.Lines(streams.decompressed(self.opened))
        first = lines.next_record()
        declared.attrs = lines.attrs() if sample.syntax.comment.match("#a") else {}
        declared.is_likely_graph = not self.is_spreadsheet and sample.syntax.separator != COLONS
        record = b" ".join(first.fields) if first else b""
        is_networkx = record.endswith(b"}") and (
            not self.is_spreadsheet or bool(WEIGHT.search(record) or NO_ATTRIBUTES.search(record))
        )
        if is_networkx and sample.syntax.separator == BLANKS and len(self.columns) > 3:
            raise FormatError(
                f"line {sample.first_line}: the nodes' names have blanks, so they cannot be told "
                "apart; in NetworkX, write the list with delimiter='\\t'"
            )
        declared.is_graph = True if is_networkx or place.has_suffix(*EDGE_SUFFIXES) else None
        if konect := KONECT.match(b"\n".join(lines.comments[:2])):
            kind, declared.index_base = konect[1].lower(), 1
            declared.is_graph, declared.is_symmetric = kind != b"bip", kind == b"sym"
            declared.shape = parse_shape([int(konect[3]), int(konect[4])]) if konect[2] else ()
        # KONECT's third column has the weights, and its fourth the times.
        wanted = self.wanted or (konect and [*range(min(len(self.columns), 3))])
        choice = choose(self.columns, wanted)
        if len(choice.ids) != 2:
            declared = Declared(attrs=declared.attrs, index_base=declared.index_base)
        elif not wanted and not declared.is_graph:
            sniffing.refuse_lookalikes(
                self.columns,
                sample.rows,
                choice,
                self.name,
                self.is_tabular,
                bool(self.options.table),
            )
        self._may_have_size_line = not wanted and not is_networkx
        for line, fields in sample.titles:
            title = brief(" ".join(fields).strip(), 40)
            log_info(f"{self.name}: line {line}, {title}, is taken for a title")
        if self.is_tabular and not is_networkx:
            sniffing.check_spreadsheet(sample, choice, place)
        return choice, None if choice.value is None else asked_type(self.options), declared

    def nbytes(self) -> int:
        return 2 * entry_bytes(self.opened)

    def rows(self, choice: Choice, plan: Plan) -> Iterator[Rows]:
        parser, count = _Parser(self, choice, plan), 0
        is_headed = self.columns[0].heading is not None or self.sample.titles
        start = 1 if parser.may_start_with_marks and not is_headed else self.sample.first_line
        with closing(
            ordered_map(parser.parse, parser.syntax.whole_rows(self._pieces(start)), backlog=2)
        ) as pieces:
            try:
                for rows in pieces:
                    count += len(rows.ids[0])
                    yield rows
            except _NamesError as error:
                if not error.is_certain and not (self.options.columns and self.ids == "auto"):
                    raise
                cause = str(error).partition("; if ")[0]
                log = log_info if error.is_certain else log_warning
                log(f"{self.name}: {cause}, so all ids of that axis are names")
                plan.named[error.axis] = True
                raise ReplanError from None
        if self._may_have_size_line and not any(plan.named):
            sniffing.refuse_size_line(self.sample, count)


class _NamesError(FormatError):
    """An id in an index column is not an index: it is either a name or corrupt."""

    axis: int
    is_certain: bool


def _has_leading_zero(text: bytes) -> bool:
    """Return whether any blank-separated field starts with a zero followed by a digit."""
    data = np.frombuffer(b" " + text, np.uint8)
    return bool(
        ((data[:-2] <= ord(" ")) & (data[1:-1] == ord("0")) & (data[2:] - ord("0") < 10)).any()
    )


class _Parser:
    def __init__(self, reader: TextReader, choice: Choice, plan: Plan) -> None:
        self.columns, self.width, self.choice = reader.columns, len(reader.columns), choice
        self.named, self.dtype, self.field = [*plan.named], plan.dtype, reader.options.field
        self.pads_indices, self.any_text_is_name = reader.ids == "positions", reader.ids == "names"
        syntax, is_tabular = reader.sample.syntax, reader.is_tabular
        self.by_arrow = is_tabular and len(syntax.separator) == 1
        self.is_own = [is_own_names(self.columns[n].heading) for n in choice.ids]
        syntax = replace(syntax, keeps_blanks=any(self.is_own))
        has_tabs = not is_tabular and syntax.separator == "\t"
        if has_tabs and not any(self.named) and len(choice.used) == self.width:
            syntax = replace(syntax, separator=BLANKS)  # Tabs and blanks often mix.
        self.may_start_with_marks = not reader.is_spreadsheet and 0 in compress(
            choice.ids, self.named
        )
        self.marks_are_names = bool(reader.options.columns) or reader.ids == "names"
        if self.may_start_with_marks:
            syntax = replace(syntax, comment=MARKED_APART, least_fields=max(*choice.ids, 1) + 1)
        self.syntax = syntax

    def _without_comments(self, piece: TextBlock) -> TextBlock:
        """Drop lines like `#py bob` as comments, unless they have as many fields as an entry."""

        def kept(line: re.Match[bytes]) -> bytes:
            number = piece.first_line + piece.text.count(b"\n", 0, line.start())
            if not any(map(self._has_width, self.syntax.rows(TextBlock(line[0], number)))):
                return b""
            if self.marks_are_names:
                return line[0]
            raise FormatError(
                f"line {number}: {shown(line[0])} could be an entry or a comment; if it is an "
                "entry, name the columns with columns= (--columns); if not, put a blank after "
                "its mark"
            )

        has_marks = self.may_start_with_marks and (b"#" in piece.text or b"%" in piece.text)
        return piece._replace(text=MARKED_CLOSELY.sub(kept, piece.text)) if has_marks else piece

    def parse(self, piece: TextBlock) -> Rows:
        """Parse a block by the fastest of three methods that works. Only the last finds errors."""
        if part := self._parse_numbers(piece.text):
            return part
        piece = self._without_comments(piece)
        fields = self.syntax.split(piece, self.width, self.choice.used, self.by_arrow)
        if fields and (part := self._convert(fields, piece.text)):
            return part
        rows = [*self.syntax.rows(piece)]
        if all(map(self._has_width, rows)):
            columns = [Fields([row.fields[n] for row in rows]) for n in self.choice.used]
            if part := self._convert(columns, piece.text):
                return part
        false_names = self._false_names(piece.text, len(rows))
        raise next(filter(None, (self._fault(row, false_names) for row in rows)))

    def _has_width(self, row: Row) -> bool:
        return len(row.fields) >= self.width and not any(row.fields[self.width :])

    def _parse_numbers(self, text: bytes) -> Rows | None:
        """Parse a block of only indices and then any values. Return None for anything else."""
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
        return arrays and Rows(*arrays)

    def _numbers(
        self, text: bytes, count: int, rank: int, has_values: bool
    ) -> tuple[list[Array], Array | None] | None:
        if b"#" in text or b"%" in text:  # The kernel would read 5% as 5 and a comment.
            return None
        if rank and not self.pads_indices and _has_leading_zero(text):
            return None
        values = np.empty(count, self.dtype) if has_values else None
        for index_type in (INT32, INT64):
            indices = [np.empty(count, index_type) for _ in range(rank)]
            if parse_entries(text, indices, values, [limits.EXTENT] * rank, 0):
                is_large = values is not None and not self.field and reaches_inexact(values)
                if is_large and any(map(rounding_fault, text.split()[rank :: rank + 1])):
                    return None
                return indices, values
        return None

    def _false_names(self, text: bytes, count: int) -> dict[str, str]:
        """Return patterns for fields that only look like names, each with its error message."""
        found = {}
        if b"#" in text and not self.any_text_is_name:
            found[f"^ *{SPREADSHEET_ERROR} *$"] = f"is a spreadsheet's error; {IF_NAMES}"
        if b'"' in text and not self.any_text_is_name:
            # R quotes every name, and so tells the name "NA" from a missing one.
            if BARE_NA.search(text) and text.count(b'"') >= 2 * count:
                found["^NA$"] = f"is R's mark for a missing value; {IF_NAMES}"
        if b"\\" in text and ESCAPED_QUOTE.search(text):
            found[r'\\.*"$'] = "has a backslash before a quote; in Spark, write it with escape='\"'"
        return found

    def _convert(self, columns: Sequence[Fields], text: bytes) -> Rows | None:
        ids: list[Any] = []
        count = len(columns[0].items)
        false_names = self._false_names(text, count) if any(self.named) else {}
        for fields, is_named, is_own in zip(columns, self.named, self.is_own, strict=False):
            if is_named:
                if (names := fields.names(is_own, text)) is None:
                    return None
                if not is_own and any(map(fields.has, false_names)):
                    return None
                ids.append(names)
            elif numbers := self._numbers(fields.as_lines(), count, 1, False):
                ids += numbers[0]
            else:
                return None
        if self.dtype is None:
            return Rows(ids, None)
        numbers = self._numbers(columns[-1].as_lines(), count, 0, True)
        return numbers and Rows(ids, numbers[1])

    def _fault(self, row: Row, false_names: Mapping[str, str]) -> FormatError | None:
        line, fields = f"line {row.line}", row.fields
        if not self._has_width(row):
            found = "1 field" if len(fields) == 1 else f"{len(fields)} fields"
            return FormatError(f"{line}: it has {found} where {self.width} are expected")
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
            for pattern, cause in false_names.items():
                if self.named[axis] and not self.is_own[axis] and re.search(pattern, field):
                    return FormatError(f"{line}: the id {brief(field, 40)} {cause}")
            index = whole_number(field.encode())
            is_padded = not self.pads_indices and bool(LEADING_ZERO.match(field))
            is_index = index is not None and 0 <= index < limits.EXTENT and not is_padded
            if self.named[axis] or is_index:
                continue
            if is_numeral(field) and (index is None or index < 0) and not is_padded:
                return FormatError(
                    f"{line}: the id {brief(field, 40)} is not a whole number from 0; {IF_NAMES}"
                )
            cause = "has leading zeros" if is_padded else "is no index"
            error = _NamesError(
                f"{line}: the id {brief(field, 40)} {cause}; {IF_NAMES}, or name the columns with "
                "columns="
            )
            error.axis, error.is_certain = axis, is_padded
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
        fault = fault or (None if self.field else rounding_fault(value))
        return FormatError(f"{line}: {fault}") if fault else None


def _recognises(probe: Probe) -> bool:
    if not probe.is_plain_file:
        return False
    if probe.text.columns or probe.opened.place.has_suffix(
        *SUFFIXES, *EDGE_SUFFIXES, *TEXT_SUFFIXES
    ):
        return True
    is_konect = KONECT.match(streams.decompressed_head(probe.opened).replace(b"\r", b""))
    return bool(is_konect or START.match(streams.first_records(probe.opened)))


FORMAT = Foreign(
    "a text table",
    SUFFIXES,
    _recognises,
    lambda probe: of_one_file(TextReader(probe, probe.text.columns), probe.text),
    write=writing.write_text,
    has_labels=True,
    streams_as=as_listed,
)
