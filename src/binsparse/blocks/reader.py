"""Reading whole arrays: threads read each block, and check it while it is in cache."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from math import inf
from typing import Any, NamedTuple, Protocol

import numpy as np

from binsparse.blocks.sources import MemorySource, Source
from binsparse.blocks.types import DType, castable_part
from binsparse.errors import FormatError
from binsparse.kernels.arrays import NO_POINTERS, inspect_indices
from binsparse.runtime.caching import cached_property
from binsparse.runtime.call import current
from binsparse.runtime.limits import SIZES
from binsparse.runtime.memory import Array, aligned_empty
from binsparse.runtime.threads import Future, Item, Workers, share_out, thread_count

#: Yields the pointers whose values lie in a half-open range, in one or more blocks.
PointersBetween = Callable[[int, int], Iterator[Array]]

BlockCheck = Callable[[int, Sequence[Array]], None]


def _limit(indices: Array, extent: int) -> int:
    return min(extent, 1 << (8 * indices.itemsize - (indices.dtype.kind == "i")))


def check_bounds(indices: Array, extent: int, name: str, start: int | None = None) -> None:
    """Raise if an index is out of range. `start` is the position of `indices[0]`, if known."""
    if not indices.size:
        return
    # Viewed as unsigned, a negative index is huge, so one pass checks both bounds.
    unsigned = indices.view(f"u{indices.itemsize}")
    limit = _limit(indices, extent)
    if int(unsigned.max()) >= limit:
        offset = int(np.argmax(unsigned >= limit))
        where = "" if start is None else f" at position {start + offset}"
        cause = "negative" if indices[offset] < 0 else f"out of range for an axis of size {extent}"
        raise FormatError(f"array {name!r}: index {indices[offset]}{where} is {cause}")


def pointers_between(pointers: Array, low: int, high: int) -> Array:
    # A Python integer as the key would make NumPy widen the whole array first.
    first, last = pointers.searchsorted(np.array([low, high], pointers.dtype))
    return pointers[first:last]


class PointerCheck:
    """Checks that pointers start at 0, never decrease, and end at the number of indices."""

    def __init__(self, source: Source, count: int) -> None:
        self.source, self.count = source, count
        self.edges: dict[int, tuple[int, int]] = {}
        self.has_empty = False
        self._posts: dict[int, Array] = {}

    def fault(self, cause: str) -> FormatError:
        return FormatError(f"array {self.source.name!r}: {cause}")

    def _fall(self, before: int, after: int, position: int) -> FormatError:
        return self.fault(f"pointers decrease from {before} to {after} at position {position}")

    def __call__(self, start: int, blocks: Sequence[Array]) -> None:
        (block,) = blocks
        first, last = int(block[0]), int(block[-1])
        if start == 0 and first != 0:
            raise self.fault(f"the first pointer is {first}, not 0")
        if (block[1:] <= block[:-1]).any():
            self.has_empty = True
            if (falls := block[1:] < block[:-1]).any():
                offset = int(falls.argmax())
                raise self._fall(block[offset], block[offset + 1], start + offset + 1)
        if start + block.size == self.source.size and last != self.count:
            raise self.fault(f"the last pointer is {last}, but there are {self.count} indices")
        self.edges[start] = first, last
        self._posts[start] = block[:: SIZES.fence_items].copy()

    def finish(self) -> None:
        """Check the boundaries between blocks."""
        for previous, start in pairwise(sorted(self.edges)):
            before, after = self.edges[previous][1], self.edges[start][0]
            self.has_empty |= after == before
            if after < before:
                raise self._fall(before, after, start)

    @cached_property
    def _fences(self) -> tuple[list[int], Array]:
        """The positions and values of the sampled pointers: one in every `SIZES.fence_items`."""
        starts = sorted(self._posts)
        ends = [*starts[1:], self.source.size]
        positions = [
            at for span in zip(starts, ends, strict=True) for at in range(*span, SIZES.fence_items)
        ]
        return [*positions, self.source.size], np.concatenate([self._posts[at] for at in starts])

    def reread(self, low: int, high: int) -> Iterator[Array]:
        """Reread the pointers with values in [low, high), for when the host keeps no copy."""
        positions, values = self._fences
        after, last = values.searchsorted(np.array([low, high], values.dtype)).tolist()
        # Read in blocks, since many empty parents (rows, in CSR) can lie between two indices.
        for first in range(max(after - 1, 0), last, SIZES.fence_items):
            start, stop = positions[first], positions[min(first + SIZES.fence_items, last)]
            yield pointers_between(self.source.read(start, stop), low, high)


class _Edge(NamedTuple):
    first: tuple[int, ...]
    last: tuple[int, ...]
    opens_parent: bool


class IndexCheck:
    """Checks that indices are in range. Only records unsorted ones, as sorting repairs them."""

    def __init__(
        self, sources: Sequence[Source], shape: Sequence[int], pointers: PointersBetween | None
    ) -> None:
        self.sources, self.shape, self.pointers = sources, shape, pointers
        self.edges: dict[int, _Edge] = {}
        self.disorder: list[int] = []

    def __call__(self, start: int, blocks: Sequence[Array]) -> None:
        pieces = iter(self.pointers(start, start + blocks[0].size) if self.pointers else ())
        pointers = next(pieces, NO_POINTERS)
        for piece in pieces:  # Mostly duplicates, from empty parents.
            pointers = np.union1d(pointers, piece)
        found = inspect_indices(blocks, pointers, start)
        for source, extent, block, largest in zip(
            self.sources, self.shape, blocks, found.largest, strict=True
        ):
            if largest >= _limit(block, extent):
                check_bounds(block, extent, source.name, start)
        if found.disorder:
            self.disorder.append(start + found.disorder)
        opens_parent = bool(pointers.size and pointers[0] == start)
        first, last = (tuple(int(block[end]) for block in blocks) for end in (0, -1))
        self.edges[start] = _Edge(first, last, opens_parent)

    def first_disorder(self) -> int | None:
        boundaries = [
            start
            for (_, before), (start, after) in pairwise(sorted(self.edges.items()))
            if not after.opens_parent and after.first <= before.last
        ]
        return min(self.disorder + boundaries, default=None)


class Lane(Protocol):
    """One thread's buffer for reading blocks into one target array."""

    def buffer(self, start: int, stop: int) -> Array:
        """Return host memory, in the stored type, for the next block."""

    def commit(self, start: int, block: Array) -> None:
        """Deliver the block, which has now been checked."""


class Destination(Protocol):
    #: The preferred block size, or 0 to use `SIZES.read_bytes`.
    block_bytes: int

    def allocate(self, size: int, dtype: DType) -> Any: ...

    def lane(self, target: Any, stored: DType, block: int) -> AbstractContextManager[Lane]:
        """Open a `Lane` into `target`. On exit, every committed block has arrived there."""


class _InPlaceLane:
    def __init__(self, target: Array) -> None:
        self.target = target

    def buffer(self, start: int, stop: int) -> Array:
        return self.target[start:stop]

    def commit(self, start: int, block: Array) -> None:
        pass


class _StagedLane:
    def __init__(self, target: Array | None, stored: DType, block: int) -> None:
        self.target, self.staging = target, aligned_empty(block, stored)

    def buffer(self, start: int, stop: int) -> Array:
        return self.staging[: stop - start]

    def commit(self, start: int, block: Array) -> None:
        if self.target is not None:
            with np.errstate(invalid="ignore"):
                self.target[start : start + block.size] = castable_part(block, self.target.dtype)


def same_width(one: DType, other: DType) -> bool:
    """Return whether both are integer types of one size, so in-range values need only a view."""
    return one.kind in "iu" and other.kind in "iu" and one.itemsize == other.itemsize


class _Host:
    block_bytes = 0

    def allocate(self, size: int, dtype: DType) -> Any:
        return aligned_empty(size, dtype)

    def lane(self, target: Any, stored: DType, block: int) -> AbstractContextManager[Lane]:
        if target is not None and (target.dtype == stored or same_width(target.dtype, stored)):
            return nullcontext(_InPlaceLane(target.view(stored)))
        return nullcontext(_StagedLane(target, stored, block))


class _Nowhere(_Host):
    def allocate(self, size: int, dtype: DType) -> Any:
        return None


HOST: Destination = _Host()
#: Discards the data, so that a tensor of any size can be checked in little memory.
NOWHERE: Destination = _Nowhere()


@dataclass
class Reader:
    """How one tensor is read, and what the reading found."""

    destination: Destination = HOST
    check: bool = True
    mmap: bool = False
    index_dtype: DType | None = None
    value_dtype: DType | None = None
    #: If this is a list, errors are collected in it and reading continues.
    problems: list[str] | None = None
    #: Index arrays that are not strictly increasing, each with the first position out of order.
    unordered: dict[str, int] = field(default_factory=dict)
    #: Pointer arrays in which some parent (a row, in CSR) has no entries.
    with_empty_parents: set[str] = field(default_factory=set)
    #: Callbacks, by source, that receive each checked block's start and items.
    taps: Mapping[Source, Callable[[int, Array], None]] = field(default_factory=dict)
    _waiting: list[_Pass] = field(default_factory=list, init=False)

    def attempt(self, step: Callable[[], None]) -> bool:
        """Return whether `step` passed. Its `FormatError` is raised, or collected in `problems`."""
        try:
            step()
        except FormatError as error:
            if self.problems is None:
                raise
            self.problems.append(str(error))
            return False
        return True

    def view(self, source: Source, dtype: DType) -> Array | None:
        """Return the source's own memory if it can serve as the result, or else None."""
        is_at_hand = self.mmap or isinstance(source, MemorySource)
        if not is_at_hand or self.destination not in (HOST, NOWHERE):
            return None
        if dtype != source.dtype and not same_width(dtype, source.dtype):
            return None
        return source.map()

    def read(
        self,
        sources: Sequence[Source],
        dtype: DType | None,
        check: BlockCheck | None,
        with_next: bool = False,
    ) -> list[Any]:
        """Read arrays of equal length in step, so that `check` sees matching blocks.

        `with_next` may defer this read to run with the next call's. Checking indices is CPU-bound
        and reading values is memory-bound, so the two are faster side by side.
        """
        dtypes = [source.dtype if dtype is None else dtype for source in sources]
        views = list(map(self.view, sources, dtypes))
        targets = [
            self.destination.allocate(source.size, wanted) if view is None else view.view(wanted)
            for source, wanted, view in zip(sources, dtypes, views, strict=True)
        ]
        passes, self._waiting = self._waiting, []
        if check or any(view is None for view in views):
            passes.append(_Pass(self, sources, views, targets, check))
            # Errors are collected pass by pass, and a GPU would need twice the buffers.
            may_wait = with_next and self.problems is None and self.destination is HOST
            if may_wait and len(passes[-1].starts) > 1:
                self._waiting = passes
                return targets
        if passes:
            self.attempt(partial(_run, passes))
        return targets


def _interleaved(tasks: Sequence[Item]) -> Sequence[Item]:
    """Reorder tasks so that each thread reads its own range of the arrays sequentially.

    Neighbouring reads at the same time defeat the kernel's read-ahead.
    """
    if len(tasks) < 2:
        return tasks
    part = -(-len(tasks) // thread_count())
    return [task for first in range(part) for task in tasks[first::part]]


def _run(passes: Sequence[_Pass]) -> None:
    def work(tasks: Iterator[tuple[_Pass, int]]) -> None:
        lanes: dict[_Pass, Sequence[Lane | Array]] = {}
        with ExitStack() as closing:
            for one, start in tasks:
                if one not in lanes:
                    lanes[one] = one.open_lanes(closing)
                one.do_task(lanes[one], start)

    if any(one.is_cold for one in passes):
        with closing(Workers()) as background:
            checks = [check for one in passes for check in one.read_through(background)]
            for check in checks:
                check.result()
    elif not current().threads and sum(one.plain_bytes for one in passes) < SIZES.threaded_bytes:
        work((one, start) for one in passes for start in one.starts)
    else:
        share_out(_interleaved([(one, start) for one in passes for start in one.starts]), work)


class _Pass:
    def __init__(
        self,
        reader: Reader,
        sources: Sequence[Source],
        views: Sequence[Array | None],
        targets: Sequence[Any],
        check: BlockCheck | None,
    ) -> None:
        self.destination, self.check = reader.destination, check
        self.taps = [reader.taps.get(source) for source in sources]
        self.sources = sources = [source.for_pass() for source in sources]
        self.views, self.targets = views, targets
        self.size, chunk = sources[0].size, max(source.chunk for source in sources)
        #: The bytes to copy, or infinity if a source needs decoding.
        self.plain_bytes = sum(inf if s.is_encoded else s.size * s.dtype.itemsize for s in sources)
        self.progress = current().progress

        arrays = [*sources, *(target for target in targets if target is not None)]
        widest = max(array.dtype.itemsize for array in arrays)
        # With no result to fill, the cache matters more.
        block = max(SIZES.read_bytes // widest // (2 if self.destination is NOWHERE else 1), 1)
        longest = self.destination.block_bytes or SIZES.request_bytes * current().is_remote
        # Fewer and longer blocks, but still one for each thread.
        block = max(block, min(longest // widest, -(-self.size // thread_count())))
        self.block = block - block % chunk or block
        # No chunk may straddle two tasks, or two threads would inflate it.
        self.task = -(-self.block // chunk) * chunk
        # A disk is fastest when read sequentially, unless the caller set threads or block size.
        self.is_cold = (
            self.size > self.task
            and not current().threads
            and not self.destination.block_bytes
            and sources[0].waits_for_disk()
        )
        if any(source.sequential for source in sources):
            self.task = max(self.size, 1)
        self.starts = range(0, self.size, self.task)

    def open_lanes(self, closing: ExitStack) -> Sequence[Lane | Array]:
        block = min(self.block, self.size)
        return [
            closing.enter_context(self.destination.lane(target, source.dtype, block))
            if view is None
            else view
            for source, view, target in zip(self.sources, self.views, self.targets, strict=True)
        ]

    def read_through(self, background: Workers) -> Iterator[Future[None]]:
        """Read in long sequential blocks, to keep the disk busy, and yield background checks."""
        with ExitStack() as closing:
            lanes, starts = self.open_lanes(closing), self.starts
            targets = [lane.target for lane in lanes if isinstance(lane, _InPlaceLane)]
            if len(targets) < len(lanes):
                for start in starts:
                    self.do_task(lanes, start)
                return

        def check(start: int) -> None:
            for source, target in zip(self.sources, targets, strict=True):
                source.verify(start, target[start : start + self.task])
            self.do_task(targets, start)

        most = max(SIZES.cold_read_bytes // (self.task * targets[0].itemsize), 1)
        while starts:
            # The last reads are short, to leave little unchecked at the end.
            part = starts[: min(most, -(-len(starts) * 2 // 3))]
            for source, target in zip(self.sources, targets, strict=True):
                source.read_unverified(part[0], target[part[0] : part[-1] + self.task])
            yield from (background.submit(partial(check, n)) for n in part)
            starts = starts[len(part) :]

    def do_task(self, lanes: Sequence[Lane | Array], first: int) -> None:
        end = min(first + self.task, self.size)
        for start in range(first, end, self.block):
            self._move(lanes, start, min(start + self.block, end))

    def _move(self, lanes: Sequence[Lane | Array], start: int, stop: int) -> None:
        blocks = []
        for source, lane in zip(self.sources, lanes, strict=True):
            if isinstance(lane, np.ndarray):  # Mapped, or in memory already.
                blocks.append(lane[start:stop])
            else:
                blocks.append(lane.buffer(start, stop))
                source.read_into(start, blocks[-1])
        if self.check:
            self.check(start, blocks)
        for lane, block, source, tap in zip(lanes, blocks, self.sources, self.taps, strict=True):
            if not isinstance(lane, np.ndarray):
                lane.commit(start, block)
            if tap:
                tap(start, block)
            if not isinstance(source, MemorySource):
                self.progress.advance(block.nbytes)
