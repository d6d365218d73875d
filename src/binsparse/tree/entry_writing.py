"""Writing sorted entries as the arrays of any layout, wherever their blocks happen to end."""

from __future__ import annotations

import math
import shutil
import tempfile
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from itertools import takewhile

import numpy as np

from binsparse.blocks.runs import group_starts
from binsparse.blocks.types import INT64, Array, DType, cast, same_bits, signed_type
from binsparse.errors import ConversionError, LimitError
from binsparse.model.layouts import Layout
from binsparse.model.levels import Element
from binsparse.runtime.call import current, silently
from binsparse.runtime.sizes import SIZES
from binsparse.tree.appending import Appender
from binsparse.tree.disk_sort import Entries
from binsparse.tree.options import SaveOptions

# The target need not lie on the scratch folder's disk, so only the absurd is refused.
LEAST_CHECKED_BYTES, MOST_COMPRESSION = 1 << 36, 1000


def require_disk(layout: Layout, shape: Sequence[int], dtype: DType, options: SaveOptions) -> None:
    """A dense level over a huge axis would take hours to fill the disk."""
    dense = sum(level.rank for level in takewhile(lambda level: not level.sparse, layout.levels))
    size = math.prod(layout.to_stored(shape)[:dense])
    size *= dtype.itemsize if layout.all_dense else INT64.itemsize
    if size < LEAST_CHECKED_BYTES:
        return
    room = shutil.disk_usage(current().scratch or tempfile.gettempdir()).total
    if size > room * (MOST_COMPRESSION if options.compression and layout.all_dense else 1):
        raise LimitError(
            f"format {layout.name} would take {size:,} bytes for this shape, more than the disk "
            "holds; COO, DCSR and CSF grow only with the entries"
        )


def write_entries(
    appender: Appender, blocks: Generator[Entries, None, None], count: int, rows: int
) -> None:
    """Write about `count` sorted, distinct entries under a leading axis of `rows`, and finish."""
    appender.check_rows(rows)
    shape, layout = [rows, *appender.inner], appender.sample.layout
    require_disk(layout, layout.to_logical(shape), appender.sample.dtype, appender.options)
    levels = _Levels(appender, shape)
    with silently() as progress, closing(blocks):
        progress.stage("writing", count)
        for *columns, values in blocks:
            levels.append(columns, cast(values, appender.sample.dtype))
            progress.advance(values.size)
        levels.finish()
        appender.rows = rows
        appender.finish()


def _steps(start: int, stop: int) -> Iterator[tuple[int, int]]:
    step = SIZES.block_entries
    return ((first, min(first + step, stop)) for first in range(start, stop, step))


class _Levels:
    def __init__(self, appender: Appender, shape: Sequence[int]) -> None:
        self.appender, self.shape, self.counts = appender, shape, appender.counts
        self.levels, depth = [], 0
        for kind in appender.sample.layout.levels:
            self.levels.append((kind.sparse, range(depth, depth := depth + kind.rank)))
        self.last: list[int] = []

    def append(self, columns: Sequence[Array], values: Array) -> None:
        """Distinct entries, which follow those before them."""
        positions: Array | None = None  # Of each entry, in the levels so far.
        for is_sparse, axes in self.levels:
            if is_sparse:
                positions = self._append_sparse(columns, axes, positions)
                continue
            for axis in axes:
                above = 0 if positions is None else positions.astype(INT64) * self.shape[axis]
                positions = columns[axis] if positions is None else above + columns[axis]
        self.last = [int(column[-1]) for column in columns]
        if positions is None:
            self._write_values(values)
        else:
            self._write_padded(positions, values, int(positions[-1]) + 1)

    def _append_sparse(
        self, columns: Sequence[Array], axes: range, owners: Array | None
    ) -> Array | None:
        """Gives the entries' positions in this level, unless it is the last."""
        own, positions = [columns[axis] for axis in axes], None
        if axes.stop < len(self.shape):  # Entries that agree this far share one position.
            starts = group_starts(columns[: axes.stop])
            starts[0] = self.last[: axes.stop] != [column[0] for column in columns[: axes.stop]]
            positions = np.cumsum(starts) + (self.counts[f"indices_{axes.start}"] - 1)
            own = [column[starts] for column in own]
            owners = None if owners is None else owners[starts]
        if owners is not None and owners.size:
            self._write_pointers(axes.start, owners, int(owners[-1]) + 1)
        for axis, column in zip(axes, own, strict=True):
            self.appender.write_indices(f"indices_{axis}", column, axis)
        return positions

    def _write_pointers(self, depth: int, owners: Array, stop: int) -> None:
        """Up to a position, given the owners of the indices that are about to be written."""
        name = f"pointers_to_{depth}"
        dtype = np.promote_types(owners.dtype, signed_type(stop))
        for first, last in _steps(self.counts[name], stop):
            pointers = owners.searchsorted(np.arange(first - 1, last, dtype=dtype))
            self.appender.write_pointers(name, pointers)

    def _write_padded(self, positions: Array, values: Array, stop: int) -> None:
        for first, last in _steps(self.counts["values"], stop):
            padded = np.full(last - first, self.appender.sample.fill_or_zero)
            part = slice(*positions.searchsorted([first, last]))
            padded[positions[part].astype(INT64) - first] = values[part]
            self._write_values(padded)

    def _write_values(self, values: Array) -> None:
        appender = self.appender
        if appender.sample.element.iso:
            if not self.counts["values"]:
                first = Element(values[:1].copy(), count=0)
                appender.sample = appender.sample.with_arrays(element=first)
            if not (agree := same_bits(values, value := appender.sample.element.values)).all():
                if appender.options.iso:
                    raise ConversionError(
                        "iso needs one value throughout, "
                        f"but there are {value[0]} and {values[agree.argmin()]}"
                    )
                appender.spell_out_values()  # Repeats in a pattern have been summed.
        appender.write_values(values, values.size)

    def finish(self) -> None:
        nothing, positions = np.empty(0, INT64), 1
        for is_sparse, axes in self.levels:
            if not is_sparse:
                positions *= math.prod(self.shape[axis] for axis in axes)
                continue
            if axes.start:
                self._write_pointers(axes.start, nothing, positions + 1)
            positions = self.counts[f"indices_{axes.start}"]
        self._write_padded(nothing, np.empty(0, self.appender.sample.dtype), positions)
