"""One pass over a tensor's rows in batches, perhaps shuffled or shared between workers."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial

import numpy as np

from binsparse.blocks.runs import Runs
from binsparse.blocks.types import Array, signed_type
from binsparse.lazy.base import Lazy
from binsparse.model.header import Header
from binsparse.model.layouts import DENSE, Layout, LevelKind, coordinate_layout, dense_layout
from binsparse.model.levels import Dense, Level, Parent, Sparse
from binsparse.model.raw_tensor import RawTensor
from binsparse.ops.keys import Pick
from binsparse.ops.reshaping import reformat
from binsparse.runtime.sizes import SIZES
from binsparse.runtime.threads import ordered_map

#: However few their entries, no more rows than this are read at a time.
MOST_BUFFER_ROWS = 1 << 20
#: However small the tensor, so that each shard gets rows from all over it.
FEWEST_RUNS = 256
BLOCKS_IN_ORDER = 4


def _shard(rows: int, size: int, drop_last: bool, index: int, count: int) -> tuple[int, int]:
    """A range of the pass. With `drop_last`, every shard has as many batches as the others."""
    start, stop = rows * index // count, rows * (index + 1) // count
    return start, start + rows // count // size * size if drop_last else stop


def _in_order(source: Lazy, size: int, start: int, stop: int) -> Iterator[Pick]:
    cuts = source.any_cuts(0, BLOCKS_IN_ORDER * SIZES.block_entries)
    rows = max(SIZES.shuffle_entries * source.header.shape[0] // max(int(cuts.before[-1]), 1), 1)
    for _, last in cuts.bounds(min(rows, MOST_BUFFER_ROWS)):
        # Only whole batches are read, except at the end.
        last = stop if last >= stop else last - (last - start) % size
        if last > start:
            yield range(start, start := last)


def _shuffled(source: Lazy, size: int, start: int, stop: int, seed: int) -> Iterator[Pick]:
    rows, count = source.header.shape[0], max(source.header.count, 1)
    step = rows * source.shortest_read() // count if source.cuts(0, count) else rows
    cuts = np.append(np.arange(0, rows, max(min(step, rows // FEWEST_RUNS), 1)), rows)
    order = np.random.default_rng([seed]).permutation(cuts.size - 1)
    runs = Runs(cuts[:-1][order], cuts[1:][order])
    in_pass = Runs(runs.offsets, runs.offsets + runs.lengths)
    most = min(SIZES.shuffle_entries * rows // count, MOST_BUFFER_ROWS)
    # Buffers of one size, since a short last one would mix poorly.
    batches = -(-(stop - start) // size)
    buffers = -(-batches // max(most // size, 1))
    for number in range(buffers):
        first, last = (
            min(start + batches * n // buffers * size, stop) for n in (number, number + 1)
        )
        taken = in_pass.within(first, last)
        shift = (runs.starts - in_pass.starts)[in_pass.stops.searchsorted(taken.starts, "right")]
        yield np.sort(Runs(taken.starts + shift, taken.stops + shift).positions())


def _by_rows(header: Header) -> tuple[Layout, Layout]:
    """A layout in which rows can be taken in any order, and that of a batch."""
    if header.layout.all_dense:
        return dense_layout(header.ndim), dense_layout(header.ndim)
    rest = [LevelKind(True, header.ndim - 1)] if header.ndim > 1 else []
    layout = Layout((DENSE, *rest)).named()
    return layout, layout if header.ndim == 2 else coordinate_layout(header.ndim)


def _read(source: Lazy, rows: Pick) -> tuple[Pick, RawTensor]:
    part = source.select([rows, *map(range, source.header.shape[1:])])
    return rows, reformat(part, _by_rows(source.header)[0])


def _split(root: Parent, order: Array, size: int) -> Iterator[tuple[int, Level]]:
    """The rows in this order, as batches, each with its place in the order."""
    firsts, rows = range(0, order.size, size), root.level
    if not isinstance(rows, Sparse):
        yield from ((n, root._take_slots(Runs.of(order[n : n + size]))) for n in firsts)
        return
    # Worked out for all at once, since each small step of NumPy's hands the GIL to the reader.
    starts, stops = (rows.pointers[order + step].astype(np.int64) for step in (0, 1))
    ends = np.append(0, np.cumsum(stops - starts))
    ends = ends.astype(signed_type(int(ends[-1])))
    for first in firsts:
        runs = Runs(starts[first : first + size], stops[first : first + size])
        pointers = ends[first : first + size + 1] - ends[first]
        yield first, Dense(rows._take_entries(runs, 1, pointers), pointers.size - 1)


def batches(
    source: Lazy, size: int, seed: int | None, drop_last: bool, shard: tuple[int, int]
) -> Generator[tuple[Array, RawTensor], None, None]:
    """A seed shuffles."""
    start, stop = _shard(source.header.shape[0], size, drop_last, *shard)
    plan = (
        _in_order(source, size, start, stop)
        if seed is None
        else _shuffled(source, size, start, stop, seed)
    )
    rng, layout = np.random.default_rng([seed or 0, *shard]), _by_rows(source.header)[1]
    with closing(ordered_map(partial(_read, source), plan, 1)) as buffers:
        for rows, buffer in buffers:
            order = np.arange(len(rows)) if seed is None else rng.permutation(len(rows))
            numbers = rows.start + order if isinstance(rows, range) else rows[order]
            for first, level in _split(buffer.root, order, size):
                yield numbers[first : first + size], reformat(replace(buffer, level=level), layout)
            del buffer
