"""Text that looks like a table of entries, but could as well be something else."""

from __future__ import annotations

import re
from itertools import chain

from binsparse.errors import FormatError, brief, note
from binsparse.formats.text.tables.columns import (
    HOW_TO_CHOOSE,
    VALUE_HEADINGS,
    Choice,
    could_be_dense,
    known_ids,
    plain,
)
from binsparse.formats.text.tables.sniffing import Sample
from binsparse.kernels.parsing import whole_number
from binsparse.storage.places import Place

#: Excel keeps six digits of a number that has more than eleven.
ROUNDED_ID = re.compile(r"\d\.\d{1,5}E\+1[1-9]")
MATRIX_MARKET_SIZES = "the size line of Matrix Market text that has lost its banner"


def _counts_columns(fields: list[str]) -> bool:
    return fields == [*map(str, range(len(fields)))]


def _could_be_numbered_header(sample: Sample, rows: list[list[str]]) -> bool:
    """Pandas heads a column that has no name with its number, and a series with 0."""
    top, *below = rows
    names = [field for field, column in zip(top, sample.columns, strict=False) if column.has_names]
    if _counts_columns(top):
        return bool(names)
    return top[-1] == "0" and len(names) == len(top) - 1 and {*names}.isdisjoint(chain(*below))


def refuse_lookalikes(sample: Sample, choice: Choice, place: Place, is_tabular: bool) -> None:
    """A slight doubt gets only a note. `is_tabular` is for what a spreadsheet could have saved."""
    headings = [column.heading for column in sample.columns]
    used = [sample.columns[n] for n in choice.used]
    rows = [row.fields for row in sample.rows if len(row.fields) >= len(headings)]
    if not rows or known_ids(headings) or plain(used[-1].heading) in VALUE_HEADINGS:
        return
    first, second, *values = ([fields[n] for fields in rows] for n in choice.used)
    line = f"line {sample.first_line}: {brief(' '.join(rows[0]), 40)}"
    if is_tabular and headings[0] is None and _could_be_numbered_header(sample, rows):
        raise FormatError(
            f"{line} could be an entry, or a header in which pandas has numbered the columns; "
            f"{HOW_TO_CHOOSE}; if it is a header, put words in it"
        )
    if used[0].has_names and not used[1].has_names:
        if is_tabular and len(set(first)) == len(first) > 1:  # A name for each row, then numbers.
            raise could_be_dense(sample.columns)
    elif all(column.kind == "indices" for column in used):
        # A list of entries seldom spells out a zero.
        has_zeros = any(whole_number(field.encode()) == 0 for field in chain(*values))
        signs = has_zeros, headings[0] is None and len(rows) == len(used)
        may_be_dense = is_tabular or "." in first[0]
        if all(signs) or (may_be_dense and any(signs)):
            raise could_be_dense(sample.columns)
        if may_be_dense:
            note(f"{place.name}: each line is taken for an entry, not a dense row", is_loss=False)
    elif all(column.has_names for column in used) and headings[0] is None:
        ids = first + second
        if ids.count(first[0]) + ids.count(second[0]) > 2:
            return
        if is_tabular or len(set(ids)) == len(ids):
            raise FormatError(
                f"{line} could be an entry, a header or no part of a table; {HOW_TO_CHOOSE}"
            )
        note(f"{place.name}: {line} is taken for an entry; if it is a header, name its columns=")


def check_spreadsheet(sample: Sample, choice: Choice, place: Place) -> None:
    """For the doubts that `columns=` does not settle."""
    indices = [n for n in choice.ids if not sample.columns[n].has_names]
    if sample.columns[0].heading is None and _counts_columns(sample.rows[0].fields):
        note(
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
    """A first line of sizes, and the count of the others, looks like the farthest entry."""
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
