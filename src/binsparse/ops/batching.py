"""One pass over a tensor's rows in batches, perhaps shuffled or shared between workers."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial

import numpy as np

from binsparse.blocks.runs import Runs
from binsparse.blocks.types import Array, signed_type
from binsparse.model.layouts import DENSE, Layout, LevelKind, coordinate_layout, dense_layout
from binsparse.model.levels import Dense, Level, Parent, Sparse
from binsparse.model.raw_tensor import RawTensor
from binsparse.ops.indexing import Pick
from binsparse.ops.reshaping import reformat
from binsparse.ops.views import View, even_stretches
from binsparse.runtime.sizes import SIZES
from binsparse.runtime.threads import ordered_map

#: However few their entries, no more rows than this are read at a time.
MOST_BUFFER_ROWS = 1 << 20
#: However small the tensor, so that each shard gets rows from all over it.
FEWEST_RUNS = 256
BLOCKS_IN_ORDER = 4


def _shard(rows: int, size: int, drop_last: bool, index: int, count: int) -> tuple[int, int]:
    """A span of the pass. With `drop_last`, every shard has as many batches as the others."""
    start, stop = rows * index // count, rows * (index + 1) // count
    return start, start + rows // count // size * size if drop_last else stop


def _in_order(view: View, size: int, start: int, stop: int) -> Iterator[Pick]:
    firsts = [
        first + part.start
        for first, last, entries in view.stretches(0, BLOCKS_IN_ORDER)
        for part in even_stretches(last - first, entries, SIZES.shuffle_entries)
    ]
    cuts = np.clip(firsts, start, stop)
    cuts = np.unique(np.append(start + (cuts - start) // size * size, stop)).tolist()
    return map(range, cuts, cuts[1:])


def _shuffled(view: View, size: int, start: int, stop: int, seed: int) -> Iterator[Pick]:
    rows = view.outline.shape[0]
    cuts = view.runs(max(rows // FEWEST_RUNS, 1))
    order = np.random.default_rng([seed]).permutation(cuts.size - 1)
    runs = Runs(cuts[:-1][order], cuts[1:][order])
    in_pass = Runs(runs.offsets, runs.offsets + runs.lengths)
    most = min(SIZES.shuffle_entries * rows // max(view.outline.count, 1), MOST_BUFFER_ROWS)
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


def _by_rows(outline: RawTensor) -> tuple[Layout, Layout]:
    """A layout in which rows can be taken in any order, and that of a batch."""
    if outline.layout.all_dense:
        return dense_layout(outline.ndim), dense_layout(outline.ndim)
    rest = [LevelKind(True, outline.ndim - 1)] if outline.ndim > 1 else []
    layout = Layout((DENSE, *rest)).named()
    return layout, layout if outline.ndim == 2 else coordinate_layout(outline.ndim)


def _read(view: View, rows: Pick) -> tuple[Pick, RawTensor]:
    part = view.select([rows, *map(range, view.outline.shape[1:])])
    return rows, reformat(part, _by_rows(view.outline)[0])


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
    view: View, size: int, seed: int | None, drop_last: bool, shard: tuple[int, int]
) -> Generator[tuple[Array, RawTensor], None, None]:
    """A seed shuffles."""
    start, stop = _shard(view.outline.shape[0], size, drop_last, *shard)
    plan = (
        _in_order(view, size, start, stop)
        if seed is None
        else _shuffled(view, size, start, stop, seed)
    )
    rng, layout = np.random.default_rng([seed or 0, *shard]), _by_rows(view.outline)[1]
    with closing(ordered_map(partial(_read, view), plan, 1)) as buffers:
        for rows, buffer in buffers:
            order = np.arange(len(rows)) if seed is None else rng.permutation(len(rows))
            numbers = rows.start + order if isinstance(rows, range) else rows[order]
            for first, level in _split(buffer.root, order, size):
                yield numbers[first : first + size], reformat(replace(buffer, level=level), layout)
            del buffer
