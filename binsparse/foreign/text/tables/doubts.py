"""Text that looks like a table of entries, but could as well be something else."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import chain

from binsparse.errors import FormatError, brief, note
from binsparse.foreign.text.tables.columns import (
    HOW_TO_CHOOSE,
    VALUE_HEADINGS,
    Choice,
    could_be_dense,
    known_ids,
    plain,
)
from binsparse.foreign.text.tables.sniffing import Sample
from binsparse.kernels.parsing import whole_number
from binsparse.storage.places import Place


def refuse_lookalikes(sample: Sample, choice: Choice, place: Place, is_tabular: bool) -> None:
    """A slight doubt gets only a note. `is_tabular` is for what a spreadsheet could have saved."""
    headings = [column.heading for column in sample.columns]
    used = [sample.columns[n] for n in choice.used]
    rows = [row.fields for row in sample.rows if len(row.fields) >= len(headings)]
    if not rows or known_ids(headings) or plain(used[-1].heading) in VALUE_HEADINGS:
        return
    first, second, *values = ([fields[n] for fields in rows] for n in choice.used)
    if used[0].has_names and not used[1].has_names:
        if is_tabular and len(set(first)) == len(first) > 1:  # A name for each row, then numbers.
            raise could_be_dense(sample.columns)
    elif all(column.kind == "indices" for column in used) and (is_tabular or "." in first[0]):
        # A list of entries seldom spells out a zero.
        has_zeros = any(whole_number(field.encode()) == 0 for field in chain(*values))
        if has_zeros or (headings[0] is None and len(rows) == len(used)):
            raise could_be_dense(sample.columns)
        note(f"{place.name}: each line is taken for an entry, not a dense row", is_loss=False)
    elif all(column.has_names for column in used) and headings[0] is None:
        ids, line = first + second, f"line {sample.first_line}: {brief(' '.join(rows[0]), 40)}"
        if ids.count(first[0]) + ids.count(second[0]) > 2:
            return
        if is_tabular or len(set(ids)) == len(ids):
            raise FormatError(
                f"{line} could be an entry, a header or no part of a table; {HOW_TO_CHOOSE}"
            )
        note(f"{place.name}: {line} is taken for an entry; if it is a header, name its columns=")


def refuse_size_line(sample: Sample, shape: Sequence[int], count: int) -> None:
    """Without its banner, Matrix Market text starts with what looks like the farthest entry."""
    if count < 3 or sample.columns[0].heading is not None or len(sample.columns) != 3:
        return
    sizes = [whole_number(field.encode()) or 0 for field in sample.rows[0].fields[:3]]
    counts_from_one = not any("0" in row.fields[:2] for row in sample.rows)
    if counts_from_one and sizes[2] == count - 1 and max(sizes[:2]) == max(shape) - 1:
        raise FormatError(
            f"line {sample.first_line}: this could be an entry, or the size line of Matrix Market "
            f"text that has lost its banner; {HOW_TO_CHOOSE}"
        )
