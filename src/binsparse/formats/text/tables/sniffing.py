"""Inferring a text table's separator and columns from its first lines, and rejecting non-tables."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice, pairwise
from typing import NamedTuple

from binsparse.errors import FormatError, brief, log_info, log_warning
from binsparse.formats.text.streams import TextBlock
from binsparse.formats.text.tables.columns import (
    HOW_TO_CHOOSE,
    VALUE_HEADINGS,
    Choice,
    TableColumn,
    could_be_dense,
    could_be_times,
    is_own_names,
    known_ids,
    normalised,
)
from binsparse.formats.text.tables.syntax import (
    BLANKS,
    COLONS,
    MARKED_APART,
    SPREADSHEET_ERROR,
    Row,
    Syntax,
)
from binsparse.kernels.text import NUMBER, whole_number
from binsparse.runtime import limits
from binsparse.storage.places import Place

#: Excel keeps six digits of a number that has more than eleven.
ROUNDED_ID = re.compile(r"\d\.\d{1,5}E\+1[1-9]")
MATRIX_MARKET_SIZES = "the size line of Matrix Market text that has lost its banner"

SAMPLE_ROWS = 200
MOST_TITLE_ROWS = 20
#: The heading of row numbers that pandas has written, read and written again.
PANDAS_UNNAMED = "Unnamed: 0"
#: If two separators fit equally well, the earlier wins.
SEPARATORS = ("\t", ";", ",", "|", COLONS, BLANKS)
#: Also matches numbers with commas, so that they are rejected instead of read as names.
NUMERAL = re.compile(
    NUMBER.pattern.decode() + r"|[-+]?[\d.]+(,\d+)+(\.\d+)?(e[-+]?\d+)?", re.I | re.A
)
WORD = re.compile(r"(?!(true|false)$)[^\W\d]", re.IGNORECASE)
MISSING = re.compile(rf"|na|n/a|{SPREADSHEET_ERROR}|null|none|\?|-", re.IGNORECASE)


def _counts_columns(fields: list[str]) -> bool:
    return fields == [*map(str, range(len(fields)))]


def _could_be_numbered_header(columns: Sequence[TableColumn], rows: list[list[str]]) -> bool:
    """Detect a pandas default header: column numbers, or a final 0 for an unnamed Series."""
    top, *below = rows
    names = [field for field, column in zip(top, columns, strict=False) if column.has_names]
    if _counts_columns(top):
        return bool(names)
    return top[-1] == "0" and len(names) == len(top) - 1 and {*names}.isdisjoint(chain(*below))


def refuse_lookalikes(
    columns: Sequence[TableColumn],
    first_rows: Sequence[Row],
    choice: Choice,
    name: str,
    is_tabular: bool,
    is_table: bool,
) -> None:
    """Raise if the table could be a dense matrix, or its first row could be a header.

    `is_tabular` marks spreadsheet-style text. `is_table` means it is known not to be dense.
    """
    headings = [column.heading for column in columns]
    used = [columns[n] for n in choice.used]
    rows = [row.fields for row in first_rows if len(row.fields) >= len(headings)]
    if not rows or known_ids(headings) or normalised(used[-1].heading) in VALUE_HEADINGS:
        return
    first, second, *values = ([fields[n] for fields in rows] for n in choice.used)
    line = f"line {first_rows[0].line}: {brief(' '.join(rows[0]), 40)}"
    if is_tabular and headings[0] is None and _could_be_numbered_header(columns, rows):
        raise FormatError(
            f"{line} could be an entry, or a header in which pandas has numbered the columns; "
            f"{HOW_TO_CHOOSE}; if it is a header, put words in it"
        )
    if used[0].has_names and not used[1].has_names:
        # A name for each row, then numbers.
        if is_tabular and not is_table and len(set(first)) == len(first) > 1:
            raise could_be_dense(columns)
    elif all(column.kind == "indices" for column in used) and not is_table:
        # A list of entries seldom has explicit zeros.
        has_zeros = any(whole_number(field.encode()) == 0 for field in chain(*values))
        signs = has_zeros, headings[0] is None and len(rows) == len(used)
        may_be_dense = is_tabular or "." in first[0]
        if all(signs) or (may_be_dense and any(signs)):
            raise could_be_dense(columns)
        if may_be_dense:
            log_info(f"{name}: each line is taken for an entry, not a dense row")
    elif all(column.has_names for column in used) and headings[0] is None:
        ids = first + second
        if ids.count(first[0]) + ids.count(second[0]) > 2:
            return
        if is_tabular or len(set(ids)) == len(ids):
            raise FormatError(
                f"{line} could be an entry, a header or no part of a table; {HOW_TO_CHOOSE}"
            )
        log_warning(f"{name}: {line} is taken for an entry; if it is a header, name its columns=")


def check_spreadsheet(sample: Sample, choice: Choice, place: Place) -> None:
    """Warn of a pandas numeric header and reject rounded ids, even when `columns=` is given."""
    indices = [n for n in choice.ids if not sample.columns[n].has_names]
    if sample.columns[0].heading is None and _counts_columns(sample.rows[0].fields):
        log_warning(
            f"{place.name}: line {sample.first_line} is taken for an entry; if it is pandas's "
            "header for columns without names, take it out"
        )
    for line, fields in sample.rows:
        ids = (field for n, field in enumerate(fields) if n in indices)
        if found := next(filter(ROUNDED_ID.fullmatch, ids), None):
            raise FormatError(
                f"line {line}: a spreadsheet has rounded the id {found!r}, so others may have "
                "become the same; export that column as text"
            )


def refuse_size_line(sample: Sample, count: int) -> None:
    """Raise if the first row could be a size line (shape and entry count) instead of an entry."""
    width = len(sample.columns)
    if count < 3 or sample.columns[0].heading is not None or width > 3:
        return
    first, *rest = ([whole_number(one.encode()) or 0 for one in row.fields] for row in sample.rows)
    ids = [index for row in rest for index in row[:2]]
    *sizes, listed = first[:width]
    # Matrix Market counts from 1.
    if listed == count - 1 and max(ids) <= max(sizes) and (width == 2 or min(ids)):
        what = "the numbers of nodes and edges" if width == 2 else MATRIX_MARKET_SIZES
        raise FormatError(
            f"line {sample.first_line}: this could be an entry, or {what}; {HOW_TO_CHOOSE}"
        )


class Sample(NamedTuple):
    syntax: Syntax
    columns: list[TableColumn]
    #: The first rows under the header.
    rows: list[Row]
    first_line: int
    #: The rows above the header.
    titles: list[Row]


def is_numeral(field: str) -> bool:
    return bool(NUMERAL.fullmatch(field))


def _rows(syntax: Syntax, pieces: Sequence[TextBlock]) -> list[Row]:
    whole = TextBlock(b"".join(piece.text for piece in pieces), 1)
    return [*islice(syntax.rows(whole), SAMPLE_ROWS)]


def _usual_width(rows: Sequence[Row]) -> tuple[int, int]:
    """Return (count, width) for the most common row width.

    On a tie, prefer the later width, since a title comes first.
    """
    widths = Counter(len(row.fields) for row in reversed(rows) if len(row.fields) > 1)
    return next(((count, width) for width, count in widths.most_common(1)), (0, 1))


def _under_any_title(rows: list[Row]) -> list[Row]:
    return rows[min(len(rows) // 2, MOST_TITLE_ROWS) :]


def _syntax(pieces: Sequence[TextBlock], is_spreadsheet: bool) -> Syntax:
    def fit(syntax: Syntax) -> tuple[int, ...]:
        rows = _under_any_title(all_rows := _rows(syntax, pieces))
        count, width = _usual_width(rows)
        is_likely = is_possible = count > len(rows) / 2
        fields = [field for row in rows for field in row.fields]
        if syntax.separator == COLONS and not all(map(is_numeral, fields)):
            return ()
        if syntax.separator == BLANKS:
            has_others = is_spreadsheet or re.search("[;,|]", "".join(fields))
            is_likely &= all(map(is_numeral, fields)) or not has_others
        # A character that is common inside names seldom splits the header to the same width.
        agreeing = sum(len(row.fields) == width for row in all_rows) if is_possible else count
        return is_likely, is_possible, agreeing, syntax.separator == "\t" and is_likely, width

    return max(map(Syntax, SEPARATORS), key=fit)


def _column(heading: str | None, fields: Sequence[str]) -> TableColumn:
    if is_own_names(heading):
        return TableColumn(heading, "words")
    if not any(fields):
        return TableColumn(heading, "nothing")
    present = [field for field in fields if not MISSING.fullmatch(field)]
    numerals = [*filter(is_numeral, present)]
    if 2 * len(numerals) < len(present):
        are_words = not numerals and all(map(WORD.match, present))
        return TableColumn(heading, "words" if are_words else "names")
    are_whole = all(whole_number(field.encode()) is not None for field in numerals)
    numbers = [float(field) for field in numerals if re.fullmatch(r"[0-9]+\.?[0-9]*", field)]
    are_times = len(numbers) == len(numerals) and could_be_times(numbers)
    return TableColumn(heading, "indices" if are_whole else "numbers", are_times)


def _columns(headings: Sequence[str | None], rows: Sequence[Row]) -> list[TableColumn]:
    fields = [(row.fields + [""] * len(headings))[: len(headings)] for row in rows]
    return [_column(heading, [row[n] for row in fields]) for n, heading in enumerate(headings)]


def _are_numbered(rows: Sequence[Row]) -> bool:
    numbers = [whole_number(row.fields[0].encode()) or 0 for row in rows]
    return len(rows) > 1 and all(a < b for a, b in pairwise([0, *numbers]))


def _as_headings(
    fields: list[str], below: Sequence[TableColumn], rows: list[Row]
) -> list[str] | None:
    """Return `fields` as headings aligned with the columns `below`, or None if they don't fit.

    R gives row names no heading, and some tools end data rows, but not the header, in a separator.
    """
    fields = [fields[0].lstrip("#% ").removeprefix(PANDAS_UNNAMED), *fields[1:]]
    if len(fields) == len(below) - 1 and below[-1].kind == "nothing":
        fields = [*fields, ""]
    elif len(fields) == len(below) - 1:
        is_numbered = len(fields) > 1 and _are_numbered(rows) and all(map(WORD.match, fields))
        fields = [""] * bool(below[0].has_names or known_ids(fields) or is_numbered) + fields
    return fields if len(fields) == len(below) and sum(map(bool, fields)) > 1 else None


def _given(headings: Sequence[str]) -> Sequence[str]:
    """Drop a final "0", the heading that pandas gives the values of an unnamed Series."""
    return headings[:-1] if headings[2:] and headings[-1] == "0" else headings


def _is_sure_header(headings: Sequence[str], asked: set[str], rows: list[Row]) -> bool:
    if asked and 2 * len(asked & {*map(str.casefold, headings)}) >= len(asked):
        return True
    if not known_ids(headings) or any(map(is_numeral, _given(headings))):
        return False
    letters = {heading for heading in headings if len(heading) == 1}  # U and v may be nodes.
    return all(letters.isdisjoint(row.fields) for row in rows)


def _is_likely_header(headings: list[str], below: Sequence[TableColumn], rows: list[Row]) -> bool:
    if normalised(headings[-1]) in VALUE_HEADINGS or (
        not headings[0] and below[0].kind != "nothing"
    ):
        return True
    names = {(n, one) for n, one in enumerate(headings) if below[n].has_names}
    if any(not names.isdisjoint(enumerate(row.fields)) for row in rows):
        return False
    kinds = zip(_given(headings), below, strict=False)
    over_numbers = [one for one, column in kinds if column.kind in ("indices", "numbers")]
    # Neither a mistyped number nor a missing-value marker such as NA is a heading.
    are_words = all(re.match(r"[^-+.\d]", one) and not is_numeral(one) for one in over_numbers)
    return are_words and not all(map(MISSING.fullmatch, over_numbers))


def _find_header(
    rows: list[Row], width: int, asked: set[str], is_likely: bool
) -> tuple[int, Sequence[str | None]]:
    """Return the number of rows before the entries, and the headings.

    Unless a header `is_likely`, accept only an unmistakable one.
    """
    below = _columns([None] * width, _under_any_title(rows) if rows[1:] else [])
    # A title can be told from a corrupt entry only if the first column holds indices.
    has_indices = below[0].kind == "indices"
    header: tuple[int, Sequence[str | None]] | None = None
    for number, (_, fields) in enumerate(rows[:MOST_TITLE_ROWS]):
        headings = _as_headings(fields, below, rows[number + 1 :])
        if headings and _is_sure_header(headings, asked, rows[number + 1 :]):
            return number + 1, headings
        if not is_likely:
            break
        # A title may happen to be as wide as the table, and then the header comes after it.
        may_follow = not header or has_indices or not all(header[1])
        if headings and may_follow and _is_likely_header(headings, below, rows[number + 1 :]):
            header = number + 1, headings
        elif header or is_numeral(fields[0]) or (headings and len(fields) == width):
            return header or (number * has_indices, [None] * width)
    return header or (0, [None] * width)


def _commented_headings(pieces: Sequence[TextBlock], sample: Sample) -> list[str] | None:
    """Return the headings in the last comment above the data, where SNAP and NumPy put them."""
    above = b"".join(piece.text for piece in pieces).split(b"\n", sample.first_line)
    comment = next((line for line in above[sample.first_line - 2 :: -1] if line.strip()), b"")
    if sample.first_line == 1 or not comment.startswith((b"#", b"%")):
        return None
    rows = sample.syntax.rows(TextBlock(comment.lstrip(b"#% "), 1))
    return next((row.fields for row in rows if len(row.fields) == len(sample.columns)), None)


def _sample(
    pieces: Sequence[TextBlock], syntax: Syntax, asked: set[str], likely_headed: bool
) -> Sample:
    rows = _rows(syntax, pieces)
    count, width = _usual_width(rows)
    if not rows:
        raise FormatError("there is no table in it, only comments or blank lines")
    skipped, headings = _find_header(rows, width, asked, likely_headed)
    if width < 2 or (headings[0] is None and 2 * count < len(rows) - skipped):
        raise FormatError(
            f"line {rows[0].line}: {brief(' '.join(rows[0].fields), 40)} starts no table of "
            "entries, whose lines each have the same two or more fields"
        )
    titles, body = rows[: skipped - (headings[0] is not None)], rows[skipped:]
    first_line = body[0].line if body else rows[-1].line + 1
    return Sample(syntax, _columns(headings, body), body, first_line, titles)


def sniff(
    stream: Iterator[TextBlock],
    wanted: Sequence[str | int] | None,
    is_spreadsheet: bool,
    likely_headed: bool,
) -> Sample:
    pieces, rows, size = [], 0, 0
    for piece in stream:
        limits.check_descriptor_size(size := size + len(piece.text))
        pieces.append(piece)
        rows += len([*islice(re.finditer(rb"(?m)^[ \t]*[^\s#%]", piece.text), SAMPLE_ROWS)])
        if rows >= SAMPLE_ROWS:
            break
    asked = {one.casefold() for one in wanted or () if isinstance(one, str) and not one.isdigit()}
    syntax = _syntax(pieces, is_spreadsheet)
    if is_spreadsheet and syntax.separator != BLANKS:
        with suppress(FormatError):
            apart = _sample(pieces, replace(syntax, comment=MARKED_APART), asked, likely_headed)
            syntax = apart.syntax if apart.columns[0].has_names else syntax
    sample = _sample(pieces, syntax, asked, likely_headed)
    if sample.columns[0].heading is None and (headings := _commented_headings(pieces, sample)):
        if _is_sure_header(headings, asked, sample.rows):
            return sample._replace(columns=_columns(headings, sample.rows))
    return sample
