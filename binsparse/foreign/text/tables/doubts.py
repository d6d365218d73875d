"""Text that looks like a table of entries, but could as well be something else."""

from __future__ import annotations

from collections.abc import Sequence

from binsparse.errors import FormatError, brief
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


def refuse_lookalikes(sample: Sample, choice: Choice, is_tabular: bool, is_edge_list: bool) -> None:
    """`is_edge_list` is for a file whose name says so."""
    headings = [column.heading for column in sample.columns]
    kinds = [sample.columns[n] for n in choice.used]
    rows = [row.fields for row in sample.rows if len(row.fields) >= len(headings)]
    if (
        is_edge_list
        or not rows
        or known_ids(headings)
        or plain(kinds[-1].heading) in VALUE_HEADINGS
    ):
        return
    first, second = ([fields[n] for fields in rows] for n in choice.ids)
    if kinds[0].has_names and not kinds[1].has_names:
        # A name for each row, and then numbers.
        if len(set(first)) == len(first) > 1:
            raise could_be_dense(sample.columns)
    elif all(column.kind == "indices" for column in kinds):
        looks_like_data = is_tabular or "." in first[0]
        if looks_like_data and headings[0] is None and len(rows) == len(kinds):
            raise could_be_dense(sample.columns)
    elif all(column.has_names for column in kinds) and headings[0] is None:
        ids = first + second
        recurs = ids.count(first[0]) + ids.count(second[0]) > 2
        if not recurs and (is_tabular or len(set(ids)) == len(ids)):
            raise FormatError(
                f"line {sample.first_line}: {brief(' '.join(rows[0]), 40)} could be an entry, a "
                f"header or no part of a table; {HOW_TO_CHOOSE}"
            )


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
