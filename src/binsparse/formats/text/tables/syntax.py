"""Splitting lines into fields: a general row-by-row path, and fast paths for regular text."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

from binsparse.errors import FormatError, decoding, require
from binsparse.formats.text.streams import TextBlock, decoded
from binsparse.formats.text.tables.columns import FORMULA, unescape_formula
from binsparse.runtime import limits

BLANKS = ""
#: MovieLens's separator. Its fields are never quoted.
COLONS = "::"
#: Such as #N/A or #DIV/0!.
SPREADSHEET_ERROR = r"#(N/A\b|[A-Z]+(/0)?[!?])"
#: A comment line. A line starting with a spreadsheet error is a corrupt row, not a comment.
MARKED = re.compile(rf"^[ \t]*(%|(?!{SPREADSHEET_ERROR}([\s,;|]|$))#)", re.MULTILINE)
#: A comment line where names like #tag may start a row: the mark must stand apart from the text.
MARKED_APART = re.compile(r"^[ \t]*(#(?![^\s#])|%(?![^\s%]))", re.MULTILINE)
TRAILING_COMMENT = re.compile(r"\s[#%].*")
#: An ambiguous line: it starts with a name such as #tag, or is a comment.
MARKED_CLOSELY = re.compile(rb"(?m)^[ \t]*[#%][^\s#%].*")
#: A newline in an id usually comes from a stray quote, and NumPy drops a trailing NUL.
FORBIDDEN = re.compile("[\n\0]")
#: NetworkX's edge attributes: {'weight': w}, or {} for a weight of 1.
WEIGHT = re.compile(rb"(?m)([ \t,;|])\{'weight': (?:np\.\w+\()?([^\s,(){}]+)\)?\}$")
NO_ATTRIBUTES = re.compile(rb"(?m)([ \t,;|])\{\}$")
OTHER_ATTRIBUTES = re.compile(rb"(?m)[ \t,;|]\{'\w+': ?.*\}$")


class Row(NamedTuple):
    line: int
    fields: list[str]


class Fields:
    """The fields of one column in a block of rows."""

    def __init__(self, items: Any) -> None:
        self.items = items

    def as_lines(self) -> bytes:
        return "\n".join([*self.items, ""]).encode()

    def has(self, pattern: str) -> bool:
        return any(map(re.compile(pattern).search, self.items))

    def names(self, is_own: bool, text: bytes) -> Any:
        """Return the fields as names, or None if any is invalid.

        Under a heading that we wrote (`is_own`), blanks are kept and a name may be empty.
        """
        names = [*map(unescape_formula if is_own else str.strip, self.items)]
        return None if FORBIDDEN.search("".join(names)) or not (is_own or all(names)) else names


class ArrowFields(Fields):
    def as_lines(self) -> bytes:
        import pyarrow
        import pyarrow.compute

        as_one_list = pyarrow.ListArray.from_arrays([0, len(self.items)], self.items)
        return bytes(pyarrow.compute.binary_join(as_one_list, "\n")[0].as_buffer()) + b"\n"

    def has(self, pattern: str) -> bool:
        from pyarrow import compute

        return bool(compute.any(compute.match_substring_regex(self.items, pattern)).as_py())

    def names(self, is_own: bool, text: bytes) -> Any:
        """Like `Fields.names`, but search the source `text` first to skip needless checks."""
        from pyarrow import compute

        names = self.items
        if b"\0" in text or (
            b'"' in text and compute.any(compute.match_substring(names, "\n")).as_py()
        ):
            return None
        if is_own:
            return (
                compute.replace_substring_regex(names, f"^'({FORMULA})", r"\1")
                if b"'" in text
                else names
            )
        if b" " in text or b"\t" in text or not text.isascii():
            names = compute.utf8_trim_whitespace(names)
        return names if compute.min(compute.binary_length(names)).as_py() else None


def without_attributes(piece: TextBlock, is_spreadsheet: bool) -> TextBlock:
    """Replace NetworkX attributes with weights. Reject other attributes unless `is_spreadsheet`."""
    if b"{" not in piece.text:
        return piece
    text = NO_ATTRIBUTES.sub(rb"\g<1>1", WEIGHT.sub(rb"\1\2", piece.text))
    for found in () if is_spreadsheet else OTHER_ATTRIBUTES.finditer(text):
        if not text.startswith((b"#", b"%"), text.rfind(b"\n", 0, found.start()) + 1):
            line = piece.first_line + text.count(b"\n", 0, found.start())
            raise FormatError(
                f"line {line}: of an edge's attributes only a sole 'weight' is read; in NetworkX, "
                "write the list with data=['weight'] or data=False"
            )
    return piece._replace(text=text)


@dataclass(frozen=True)
class Syntax:
    separator: str
    comment: re.Pattern[str] = MARKED
    #: Whether the blanks around a field are part of it.
    keeps_blanks: bool = False
    #: With blanks as the separator, the number of fields before a trailing comment may start.
    least_fields: int = 2

    def rows(self, piece: TextBlock) -> Iterator[Row]:
        """Yield the rows that are neither empty nor a comment."""
        lines = enumerate(decoded(piece).split("\n"), piece.first_line)
        for number, line in lines:
            if self.comment.match(line):
                continue
            if self.separator == BLANKS and '"' in line:
                fields = [
                    quoted or bare for quoted, bare in re.findall(r'"([^"]*)"(?!\S)|(\S+)', line)
                ]
            elif self.separator == BLANKS:
                *fields, rest = *line.split(None, self.least_fields), ""
                rest = fields.pop() if len(fields) > self.least_fields else rest
                fields += TRAILING_COMMENT.sub("", f" {rest}").split()
            elif '"' in line and self.separator != COLONS:
                onwards = (f"{text}\n" for _, text in chain([(number, line)], lines))
                with decoding(f"line {number}"):
                    fields = next(
                        csv.reader(onwards, delimiter=self.separator, skipinitialspace=True)
                    )
            else:
                fields = line.split(self.separator)
            if any(stripped := [field.strip() for field in fields]):
                yield Row(number, fields if self.keeps_blanks else stripped)

    def whole_rows(self, pieces: Iterator[TextBlock]) -> Iterator[TextBlock]:
        """Yield the blocks, joining each that ends inside a quoted field to the next."""
        for piece in pieces:
            while (start := self._open_quote(piece.text)) is not None:
                if len(piece.text) - start > limits.LINE_BYTES or not (more := next(pieces, None)):
                    line = piece.first_line + piece.text.count(b"\n", 0, start)
                    raise FormatError(f"line {line}: a quotation mark is never closed")
                piece = piece._replace(text=piece.text + more.text)
            yield piece

    def _open_quote(self, text: bytes) -> int | None:
        if self.separator == BLANKS or b'"' not in text or text.count(b'"') % 2 == 0:
            return None
        comment_or_quoted = (
            rb'^[#%%][ #%%].*|(?:^|[%b]) *("(?:[^"]|"")*+)("?)' % self.separator.encode()
        )
        found = re.finditer(comment_or_quoted, text, re.MULTILINE)
        return next((one.start(1) for one in found if one[1] and not one[2]), None)

    def split(
        self, piece: TextBlock, width: int, used: Sequence[int], by_arrow: bool
    ) -> list[Fields] | None:
        """Return the `used` columns quickly, or None if the result could differ from `rows`."""
        text = "" if by_arrow and piece.text.isascii() else decoded(piece)
        if b"#" in piece.text or b"%" in piece.text:
            marks = TRAILING_COMMENT if self.separator == BLANKS else self.comment
            if marks.search("\n" + decoded(piece)):
                return None
        if by_arrow:
            return self._split_by_arrow(piece.text, width, used)
        if '"' in text or "\0" in text:
            return None
        # Turn each newline into a NUL field: one split covers all lines, and NULs verify widths.
        gap, count = self.separator or " ", text.count("\n")
        fields = text.replace("\n", f"{gap}\0{gap}").split(self.separator or None)
        if fields[width :: width + 1] != ["\0"] * count:
            return None
        return [Fields(fields[n : count * (width + 1) : width + 1]) for n in used]

    def _split_by_arrow(self, text: bytes, width: int, used: Sequence[int]) -> list[Fields] | None:
        arrow, reader = (require(name, "reading CSV or TSV") for name in ("pyarrow", "pyarrow.csv"))
        names = [*map(str, range(width))]
        chosen = dict.fromkeys((names[n] for n in used), arrow.string())
        try:
            table = reader.read_csv(
                arrow.BufferReader(text),
                reader.ReadOptions(use_threads=False, block_size=len(text) + 1, column_names=names),
                reader.ParseOptions(delimiter=self.separator, newlines_in_values=b'"' in text),
                reader.ConvertOptions(
                    check_utf8=False, column_types=chosen, include_columns=[*chosen]
                ),
            )
        except arrow.ArrowInvalid:
            return None
        if not table.num_rows:
            return None
        return [ArrowFields(column.combine_chunks()) for column in table.columns]
