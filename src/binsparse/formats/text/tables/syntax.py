"""Splitting lines of text into fields: plainly, row by row, or quickly where nothing is unusual."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

from binsparse.errors import FormatError, decoding, require
from binsparse.formats.text.streams import TextBlock
from binsparse.formats.text.tables.columns import FORMULA, unguarded
from binsparse.runtime import limits

BLANKS = ""
#: MovieLens's separator. Its fields are never quoted.
COLONS = "::"
#: Such as #N/A or #DIV/0!.
SPREADSHEET_ERROR = r"#(N/A\b|[A-Z]+(/0)?[!?])"
#: A line that starts with a spreadsheet's error is a damaged row, and no comment.
MARKED = re.compile(rf"^[ \t]*(%|(?!{SPREADSHEET_ERROR}([\s,;|]|$))#)", re.MULTILINE)
#: Where a name such as #tag may start a line, only a mark that stands apart starts a comment.
MARKED_APART = re.compile(r"^[ \t]*(#(?![^\s#])|%(?![^\s%]))", re.MULTILINE)
TRAILING_COMMENT = re.compile(r"\s[#%].*")
#: A line that starts with a name such as #tag, or is a comment.
MARKED_CLOSELY = re.compile(rb"(?m)^[ \t]*[#%][^\s#%].*")
#: A line end in an id is most often a stray quotation mark's doing, and NumPy drops a last NUL.
FORBIDDEN = re.compile("[\n\0]")
#: What NetworkX writes after an edge that has a weight, or no attributes and so a weight of 1.
WEIGHT = re.compile(rb"(?m)([ \t,;|])\{'weight': (?:np\.\w+\()?([^\s,(){}]+)\)?\}$")
NO_ATTRIBUTES = re.compile(rb"(?m)([ \t,;|])\{\}$")
OTHER_ATTRIBUTES = re.compile(rb"(?m)[ \t,;|]\{'\w+': ?.*\}$")


class Row(NamedTuple):
    line: int
    fields: list[str]


class Fields:
    """A range of one column."""

    def __init__(self, items: Any) -> None:
        self.items = items

    def as_lines(self) -> bytes:
        return "\n".join([*self.items, ""]).encode()

    def has(self, pattern: str) -> bool:
        return any(map(re.compile(pattern).search, self.items))

    def names(self, is_own: bool, text: bytes) -> Any:
        """None if one is not valid. Under our own heading, blanks count and a name may be empty."""
        names = [*map(unguarded if is_own else str.strip, self.items)]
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
        """`text` holds them, and shows what need not be looked for."""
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


def decoded(piece: TextBlock) -> str:
    try:
        return piece.text.decode()
    except UnicodeDecodeError as error:
        line = piece.first_line + piece.text.count(b"\n", 0, error.start)
        raise FormatError(f"line {line}: the text is not UTF-8; save it as that") from None


def without_attributes(piece: TextBlock, is_spreadsheet: bool) -> TextBlock:
    """In a spreadsheet, any other such text is a cell like the rest."""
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
    #: How many fields come before anything that can start a comment, between blanks.
    least_fields: int = 2

    def rows(self, piece: TextBlock) -> Iterator[Row]:
        """Those that are neither empty nor a comment."""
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
        """A quoted field may hold line ends, so a piece that ends inside one takes in the next."""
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
        """The shortcut for rows of one width. It gives None where it could differ from `rows`."""
        text = "" if by_arrow and piece.text.isascii() else decoded(piece)
        if b"#" in piece.text or b"%" in piece.text:
            marks = TRAILING_COMMENT if self.separator == BLANKS else self.comment
            if marks.search("\n" + decoded(piece)):
                return None
        if by_arrow:
            return self._split_by_arrow(piece.text, width, used)
        if '"' in text or "\0" in text:
            return None
        # With a field for each line end, one call splits every line, and their widths still show.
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
