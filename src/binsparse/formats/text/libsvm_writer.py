"""Writing LIBSVM text."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from binsparse.blocks.types import is_text
from binsparse.errors import ConversionError, note
from binsparse.formats.base import Output, require_zero_fill
from binsparse.formats.text import printing, streams
from binsparse.formats.text.entries import require_exact_in_floats
from binsparse.kernels.text import print_entries
from binsparse.lazy.stream import Stream
from binsparse.model.layouts import NAMED, Layout
from binsparse.runtime.limits import SIZES
from binsparse.runtime.memory import Array
from binsparse.runtime.threads import ordered_map

AS_PAIRS = bytes.maketrans(b" \n", b": ")
#: The targets of a multi-label file.
LABEL_LIST = re.compile(r"([0-9]+(,[0-9]+)*)?")


def by_rows(layout: Layout) -> Layout:
    return NAMED["COOR"] if layout.ndim == 2 else layout


def _heads(targets: Array, queries: Array | None) -> list[bytes]:
    heads = (
        [one.encode() for one in targets.tolist()]
        if is_text(targets)
        else printing.spelled(targets)
    )
    if queries is None:
        return heads
    return [*map(b" qid:".join, zip(heads, printing.spelled(queries), strict=True))]


class _Part(NamedTuple):
    """Rows `start` to `stop` begin in it. Its first entries may continue the row before."""

    start: int
    stop: int
    rows: Array
    columns: Array
    values: Array


def _text(targets: Array, queries: Array | None, part: _Part) -> bytes:
    """Each row starts with the line end of the one before."""
    values = np.require(printing.printable(part.values), None, ["C", "A"])
    text = bytes(print_entries([part.columns.astype(np.int64)], values, base=1))
    # With the text moved on by one byte, each pair starts with the blank before it.
    starts = np.r_[0, np.flatnonzero(np.frombuffer(text, np.uint8) == ord("\n")) + 1]
    cuts = starts[part.rows.searchsorted(np.arange(part.start, part.stop + 1))].tolist()
    pairs, own = b" " + text.translate(AS_PAIRS), slice(part.start, part.stop)
    heads = _heads(targets[own], None if queries is None else queries[own])
    lines = [head + pairs[a:b] or b" " for head, (a, b) in zip(heads, pairwise(cuts), strict=True)]
    return b"\n".join(lines if part.start == 0 else [pairs[: cuts[0]], *lines])


def _parts(stream: Stream, widths: list[int]) -> Iterator[_Part]:
    """Each has a bounded number of rows and of entries. `widths` gets that of each block."""
    step, start, nothing = SIZES.print_entries, 0, np.empty(0, np.int64)
    for (rows, columns), values in stream.entries():
        require_exact_in_floats(values, "LIBSVM text")
        widths.append(int(columns.max()) + 1)
        while rows.size:
            stop = min(int(rows[:step][-1]) + 1, start + step)
            taken = int(rows[:step].searchsorted(stop))
            yield _Part(start, stop, rows[:taken], columns[:taken], values[:taken])
            start, rows, columns, values = stop, rows[taken:], columns[taken:], values[taken:]
    for first in range(start, height := stream.header.shape[0], step):
        yield _Part(first, min(first + step, height), nothing, nothing, nothing)


def write(stream: Stream, output: Output) -> None:
    header = stream.header
    if header.ndim != 2 or header.dtype.kind == "c" or not header.shape[0]:
        raise ConversionError("LIBSVM text holds only a matrix of real numbers, with a row or more")
    require_zero_fill(header, "LIBSVM text")
    labels = output.labels[0] if output.labels else {}
    kept = {
        kind: labels[kind]
        for kind, types in (("targets", "biuf"), ("queries", "iu"))
        if kind in labels and labels[kind].dtype.kind in types
    }
    lists = labels.get("targets", np.empty(0))
    if is_text(lists) and lists.ndim == 1 and all(map(LABEL_LIST.fullmatch, lists.tolist())):
        kept["targets"] = lists
    printing.note_lost_labels(output, "LIBSVM", [kept, ()])
    if "targets" not in kept:
        note(f"{output.name}: the rows have no targets, so each is given 0", is_loss=False)
    targets, widths = kept.get("targets", np.broadcast_to(0, header.shape[0])), [0]
    with streams.writing(output) as file:
        text = partial(_text, targets, kept.get("queries"))
        file.writelines(ordered_map(text, _parts(stream, widths)))
        if max(widths) < header.shape[1]:  # Every reader takes the width from the largest index.
            file.write(b" %d:0" % header.shape[1])
            note(f"{output.name}: a zero in the last column keeps the shape", is_loss=False)
        file.write(b"\n")
