"""One pass over a tensor's rows in batches, perhaps shuffled or shared between workers."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from contextlib import closing
from functools import partial
from typing import Any, Self, TypeAlias

import numpy as np

from binsparse.blocks.runs import Runs
from binsparse.blocks.types import signed_type
from binsparse.kernels.arrays import copy_runs
from binsparse.lazy.base import Lazy
from binsparse.model.layouts import DENSE, Layout, LevelKind, coordinate_layout, dense_layout
from binsparse.model.levels import Element
from binsparse.model.raw_tensor import Header, RawTensor
from binsparse.ops.keys import Pick, as_listed
from binsparse.ops.loading import take
from binsparse.ops.reshaping import copied, reformat
from binsparse.runtime.limits import SIZES
from binsparse.runtime.memory import Array, reuse_freed_blocks
from binsparse.runtime.threads import ordered_map

#: The most rows to read at a time, however few entries they have.
MOST_BUFFER_ROWS = 1 << 20
#: Shuffle at least this many row ranges, so that each shard gets rows from all over a small tensor.
FEWEST_RUNS = 256
BLOCKS_IN_ORDER = 4

#: Ascending rows that are read together, and the order in which to yield them.
Buffer: TypeAlias = tuple[Pick, Array]


def _shard(rows: int, size: int, drop_last: bool, index: int, count: int) -> tuple[int, int]:
    """Return a shard's range of the pass. With `drop_last`, all shards have equal length."""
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
    # Make the buffers equal in size, since a short last one would be poorly shuffled.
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
    """Return the layout of a buffer, whose rows can be taken in any order, and of a batch."""
    if header.layout.all_dense:
        return dense_layout(header.ndim), dense_layout(header.ndim)
    rest = [LevelKind(True, header.ndim - 1)] if header.ndim > 1 else []
    layout = Layout((DENSE, *rest)).named()
    return layout, layout if header.ndim == 2 else coordinate_layout(header.ndim)


def _read(source: Lazy, buffer: Buffer) -> tuple[Buffer, RawTensor]:
    part = source.select([buffer[0], *map(range, source.header.shape[1:])])
    return buffer, reformat(part, _by_rows(source.header)[0])


def _split(buffer: RawTensor, order: Array, size: int) -> Iterator[RawTensor]:
    """Yield the buffer's rows in the given order, in batches of `size`."""
    firsts, layout = range(0, order.size, size), buffer.layout
    if not layout.ends_sparse or buffer.element.iso:
        yield from (copied(take(buffer, Runs.of(order[n : n + size]))) for n in firsts)
        return
    # Compute all batches' pointers at once: each small NumPy call yields the GIL to the reader.
    pointers, *arrays = buffer.arrays.values()
    starts, stops = (pointers[order + step].astype(np.int64) for step in (0, 1))
    ends = np.append(0, np.cumsum(stops - starts))
    ends = ends.astype(signed_type(int(ends[-1])))
    for first in firsts:
        part, pointers = slice(first, first + size), ends[first : first + size + 1] - ends[first]
        taken = [np.empty(pointers.item(-1), array.dtype) for array in arrays]
        for array, out in zip(arrays, taken, strict=True):
            copy_runs(array, starts[part], stops[part], out)
        shape, element = (pointers.size - 1, *buffer.shape[1:]), Element(taken.pop())
        yield RawTensor.like(buffer, layout, shape, [pointers, *taken], element)


class Pass:
    """One shard's pass over the rows, shuffled if `seed` is not None."""

    def __init__(
        self, source: Lazy, size: int, seed: int | None, drop_last: bool, shard: tuple[int, int]
    ) -> None:
        self.source, self.size, self.seed, self.shard = source, size, seed, shard
        self.start, self.stop = _shard(source.header.shape[0], size, drop_last, *shard)
        self.count = -(-(self.stop - self.start) // size)

    def _buffers(self, skipped: int) -> Iterator[Buffer]:
        """Yield buffers, omitting the first `skipped` rows. Only the last has a partial batch."""
        source, size = self.source, self.size
        if self.seed is None:
            for rows in _in_order(source, size, self.start + skipped, self.stop):
                yield rows, np.arange(len(rows))
            return
        rng = np.random.default_rng([self.seed, *self.shard])
        for rows in _shuffled(source, size, self.start, self.stop, self.seed):
            order = rng.permutation(len(rows))
            if not skipped:
                yield rows, order
            elif skipped < order.size:
                kept = np.sort(order[skipped:])
                yield as_listed(rows)[kept], kept.searchsorted(order[skipped:])
            skipped = max(skipped - order.size, 0)

    def batches(self, start: int) -> Generator[tuple[Array, RawTensor], None, None]:
        size, layout = self.size, _by_rows(self.source.header)[1]
        plan = self._buffers(start * size)
        reuse_freed_blocks()
        with closing(ordered_map(partial(_read, self.source), plan, 1)) as buffers:
            for (rows, order), buffer in buffers:
                numbers = as_listed(rows)[order]
                for number, batch in enumerate(_split(buffer, order, size)):
                    yield numbers[number * size : (number + 1) * size], reformat(batch, layout)
                del buffer


class Batches:
    """An iterator that knows its length."""

    def __init__(self, batches: Generator[tuple[Array, Any], None, None], count: int) -> None:
        self._batches, self._count = batches, count

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> tuple[Array, Any]:
        return next(self._batches)

    def __len__(self) -> int:
        return self._count

    def close(self) -> None:
        """End the pass early, and stop the thread that reads ahead."""
        self._batches.close()
