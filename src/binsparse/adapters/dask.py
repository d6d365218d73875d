"""Dask arrays, chunked along the leading stored axis."""

from __future__ import annotations

import copy
import math
import uuid
from collections.abc import Callable, Container, Generator, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from binsparse import adapters
from binsparse.adapters.arrays import checked
from binsparse.adapters.request import Request
from binsparse.blocks.types import DType
from binsparse.errors import ConversionError, require
from binsparse.lazy.base import Bounds, Cuts, Lazy, fits_in_memory
from binsparse.lazy.stored import Stored
from binsparse.model.raw_tensor import RawTensor
from binsparse.ops.building import empty
from binsparse.ops.indexing import select, shifted
from binsparse.ops.keys import Pick
from binsparse.ops.labels import EVERY_AXIS, Labels
from binsparse.ops.loading import read
from binsparse.ops.reshaping import require_alike, stack
from binsparse.ops.structure import expand
from binsparse.runtime.call import Call, current, holds_h5py_lock, wait_for_h5py, within
from binsparse.runtime.limits import SIZES
from binsparse.runtime.threads import thread_count

# A task costs Dask about a millisecond, so its blocks are larger than those of a scan.
SCAN_BLOCKS_PER_TASK = 4
MOST_BLOCKS_HELD = 4
# A save reruns a task for up to this many batches; beyond that, it keeps the result in memory.
MOST_RUNS = 2


def _dask_array() -> Any:
    return require("dask.array", "to='dask'", "'dask[array]'")


def accepts(array: object) -> bool:
    return isinstance(array, _dask_array().Array)


def _block_tensor(block: Any, dtype: DType | None) -> RawTensor:
    adapter = adapters.for_array(block)
    raw = adapter.to_raw(block, dtype) if adapter else None
    if not isinstance(raw, RawTensor):
        raise ConversionError(f"cannot save a Dask array of {type(block).__name__} blocks")
    return checked(raw) if raw.in_memory else read(raw)


def _shared_keys(graph: dict[Any, Any], batches: list[list[Any]]) -> list[Any]:
    """Return the tasks that too many batches would rerun, such as the maximum in `X / X.max()`."""
    core = require("dask.core", "a Dask array")
    needs = {key: core.get_dependencies(graph, key) for key in graph}
    wanted_by: dict[Any, set[int]] = {key: set() for key in graph}
    for number, keys in enumerate(batches):
        for key in keys:
            wanted_by[key].add(number)
    shared = []
    for key in reversed(core.toposort(graph, dependencies=needs)):
        if len(wanted_by[key]) > MOST_RUNS:
            shared.append(key)
            wanted_by[key] = {-1}  # It runs once, ahead of the batches.
        for needed in needs[key]:
            wanted_by[needed] |= wanted_by[key]
    return shared


def _scheduling() -> dict[str, Any]:
    if holds_h5py_lock():  # Worker threads would deadlock on the caller's h5py lock.
        return {"scheduler": "synchronous"}
    return {"num_workers": threads} if (threads := current().threads) else {}


def _computed_in_turn(blocks: list[Any]) -> Iterator[Any]:
    dask, held = require("dask", "a Dask array"), min(thread_count(), MOST_BLOCKS_HELD)
    delayed, cull = import_module("dask.delayed").Delayed, import_module("dask.optimization").cull
    graph = dict(blocks[0].__dask_graph__())
    batches = [[b.key for b in blocks[at : at + held]] for at in range(0, len(blocks), held)]
    limit = _scheduling()

    def run(verb: Callable[..., Any], keys: list[Any]) -> Any:
        needed = cull(graph, keys)[0]
        return verb(*(delayed(key, needed) for key in keys), optimize_graph=False, **limit)

    if shared := _shared_keys(graph, batches):
        for kept in run(dask.persist, shared):
            graph.update(kept.__dask_graph__())
    for keys in batches:
        yield from run(dask.compute, keys)


class Computed(Lazy):
    """A Dask array, whose blocks are computed as they are needed."""

    name = "a Dask array"

    def __init__(self, array: Any, dtype: DType | None) -> None:
        self.array, self._dtype = array, dtype
        # Dask's `meta` often says NumPy for sparse blocks, so compute a block to find out.
        first = _block_tensor(array.blocks[(0,) * array.ndim].compute(**_scheduling()), dtype)
        self.header = replace(
            first.header,
            shape=tuple(array.shape),
            count=math.prod(array.shape),
            indices={},
            is_counted=first.layout.all_dense,
        )

    def labels(self, axes: Container[int] = EVERY_AXIS) -> Labels:
        return [{} for _ in self.header.shape]

    def cuts(self, axis: int, entries: int) -> Cuts:
        """Return the Dask chunk boundaries, which the user has chosen to fit in memory."""
        positions = np.cumsum([0, *(filter(None, self.array.chunks[axis]))], dtype=np.int64)
        positions = positions if positions.size > 1 else positions.repeat(2)
        return Cuts(positions, np.zeros_like(positions))

    def blocks(self, axis: int, bounds: Iterable[Bounds]) -> Generator[RawTensor, None, None]:
        lengths = tuple(stop - start for start, stop in bounds)
        rows = self.array.rechunk({n: lengths if n == axis else -1 for n in range(self.array.ndim)})
        for block in _computed_in_turn(list(rows.to_delayed().ravel())):
            raw = _block_tensor(block, self._dtype)
            require_alike(raw, self.header)
            yield raw

    def select(self, picks: Sequence[Pick]) -> RawTensor:
        header, axis = self.header, self.best_axis
        if not all(map(len, picks)):
            return empty(header, header.layout, [len(pick) for pick in picks])
        box = tuple(slice(int(pick[0]), int(pick[-1]) + 1) for pick in picks)
        part = copy.copy(self)
        part.array = self.array[box]
        blocks = list(part.blocks(axis, part.cuts(axis, 0).bounds()))
        own = [shifted(pick, -int(pick[0])) for pick in picks]
        return select(stack(header, blocks, axis), own)


def to_raw(array: Any, dtype: DType | None) -> RawTensor | Lazy:
    if any(np.isnan(size) for size in array.shape):
        raise ConversionError("the Dask array's shape is unknown; call compute_chunk_sizes() first")
    if array.ndim == 0:
        return _block_tensor(array.compute(**_scheduling()), dtype)
    return Computed(array, dtype)


def _read_block(axis: int, bounds: Bounds, request: Request, in_visit: bool, source: Lazy) -> Any:
    if in_visit:
        wait_for_h5py()
    with within(Call(threads=1, is_task=True)):
        return adapters.deliver(source.block(axis, *bounds), request)


def _loaded(source: Lazy) -> Lazy:
    with within(replace(current(), is_task=True)):
        return Stored.of(expand(source.load(shared=True)))


def from_lazy(source: Lazy, request: Request) -> Any:
    """Return a Dask array in which each task opens the files that hold its block."""
    header, axis = source.header, source.best_axis if source.header.ndim else 0
    if header.ndim == 0:
        return _dask_array().from_array(
            adapters.deliver(source.load(), replace(request, to="numpy"))
        )
    # Dask can join SciPy blocks only for matrices, and SciPy has no fill value.
    fits_scipy = request.layout(header).all_dense or (header.ndim == 2 and header.fill_or_zero == 0)
    request = replace(request, to="scipy" if fits_scipy else "sparse", mmap=False, is_checked=True)
    entries, name = SCAN_BLOCKS_PER_TASK * SIZES.block_entries, f"binsparse-{uuid.uuid4().hex}"
    # One task holds the source, so that a large concatenation is sent to each worker once.
    hold = partial(copy.copy, source.detached())
    if source.in_memory or not source.can_reopen:
        hold = partial(copy.copy, source := _loaded(source))
    if not (cuts := source.cuts(axis, entries)) and fits_in_memory(header):
        hold = partial(_loaded, source.detached())  # Otherwise each block would read everything.
        cuts = Cuts.even(header.shape[axis], header.most_entries, entries)
    cuts = cuts or source.any_cuts(axis, entries)
    graph: dict[Any, Any] = {f"source-{name}": (hold,)}
    for number, bounds in enumerate(cuts.bounds()):
        key = name, *(number if other == axis else 0 for other in range(header.ndim))
        read_block = partial(_read_block, axis, bounds, request, holds_h5py_lock())
        graph[key] = (read_block, f"source-{name}")
    chunks = [(size,) for size in header.shape]
    chunks[axis] = tuple(np.diff(cuts.positions).tolist())
    meta = adapters.deliver(source.block(axis, 0, 0), request)
    return _dask_array().Array(graph, name, tuple(chunks), meta=meta)


def from_raw(raw: RawTensor, request: Request) -> Any:
    return from_lazy(Stored.of(read(raw)), request)
