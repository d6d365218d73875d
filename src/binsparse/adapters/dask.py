"""Dask arrays, whose blocks lie along the leading stored axis."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from itertools import pairwise
from typing import Any

import numpy as np

from binsparse import adapters
from binsparse.adapters.request import Blocks, Request
from binsparse.blocks.runs import Runs
from binsparse.blocks.types import DType
from binsparse.errors import ConversionError, require
from binsparse.model.raw_tensor import RawTensor
from binsparse.ops.concatenation import JoinedView
from binsparse.ops.indexing import along_leading_axis
from binsparse.ops.loading import read
from binsparse.ops.scanning import Scanner
from binsparse.runtime.call import Call, current, within
from binsparse.runtime.threads import thread_count

# A task costs Dask about a millisecond, so its blocks are larger than those of a scan.
SCAN_BLOCKS_PER_TASK = 4
MOST_BLOCKS_HELD = 4
# A save runs a task for this many batches of blocks, rather than keep its result in memory.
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
    return raw


def _shared_keys(graph: dict[Any, Any], batches: list[list[Any]]) -> list[Any]:
    """The tasks that several batches would each run again, such as the maximum in `X / X.max()`."""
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


def _computed_in_turn(blocks: list[Any]) -> Iterator[Any]:
    dask, held = require("dask", "a Dask array"), min(thread_count(), MOST_BLOCKS_HELD)
    delayed, cull = import_module("dask.delayed").Delayed, import_module("dask.optimization").cull
    graph = dict(blocks[0].__dask_graph__())
    batches = [[b.key for b in blocks[at : at + held]] for at in range(0, len(blocks), held)]
    limit = {"num_workers": threads} if (threads := current().threads) else {}

    def run(verb: Callable[..., Any], keys: list[Any]) -> Any:
        needed = cull(graph, keys)[0]
        return verb(*(delayed(key, needed) for key in keys), optimize_graph=False, **limit)

    if shared := _shared_keys(graph, batches):
        for kept in run(dask.persist, shared):
            graph.update(kept.__dask_graph__())
    for keys in batches:
        yield from run(dask.compute, keys)


def to_raw(array: Any, dtype: DType | None) -> RawTensor | Blocks:
    if any(np.isnan(size) for size in array.shape):
        raise ConversionError("the Dask array's shape is unknown; call compute_chunk_sizes() first")
    if array.ndim == 0:
        return _block_tensor(array.compute(), dtype)
    # Dask's own `meta` often says NumPy for sparse blocks, so only a real one can tell.
    first = _block_tensor(array.blocks[(0,) * array.ndim].compute(), dtype)
    sample = along_leading_axis(Scanner(read(first)), 0, 0)

    def make(axis: int) -> Iterator[RawTensor]:
        whole_rows = array.rechunk({other: -1 for other in range(array.ndim) if other != axis})
        for block in _computed_in_turn(list(whole_rows.to_delayed().ravel())):
            yield _block_tensor(block, dtype)

    return Blocks(tuple(array.shape), sample, make)


@dataclass(frozen=True)
class _BlockReader:
    """One task. It holds no open file, so that it can travel to a worker."""

    open_raw: Callable[[], AbstractContextManager[RawTensor]]
    request: Request
    start: int
    stop: int
    #: Found once by the client, to spare each worker a pass over the leading indices.
    slots: Runs | None

    def __call__(self, *verified: None) -> Any:
        with within(Call(threads=1, is_copying=not self.start)), self.open_raw() as raw:
            block = along_leading_axis(Scanner(raw), self.start, self.stop, self.slots)
            return adapters.deliver(block, self.request)


def _for_blocks(raw: RawTensor, request: Request) -> Request:
    """Dask can join SciPy blocks only for matrices, and SciPy has no fill value."""
    fits_scipy = request.layout(raw).all_dense or (raw.ndim == 2 and raw.fill_or_zero == 0)
    return replace(request, to="scipy" if fits_scipy else "sparse")


def _array(
    name: str,
    graph: dict[Any, Any],
    tasks: Sequence[Any],
    shape: Sequence[int],
    axis: int,
    cuts: Sequence[int],
    meta: Any,
) -> Any:
    """With a task for each block between the cuts of one axis."""
    for number, task in enumerate(tasks):
        graph[name, *(number if other == axis else 0 for other in range(len(shape)))] = task
    chunks = [
        tuple(np.diff(cuts).tolist()) if n == axis else (size,) for n, size in enumerate(shape)
    ]
    return _dask_array().Array(graph, name, tuple(chunks), meta=meta)


def from_raw(raw: RawTensor, request: Request) -> Any:
    dask_array = _dask_array()
    reopen, request = request.reopen, replace(request, reopen=None, mmap=False)
    if raw.ndim == 0:
        return dask_array.from_array(adapters.named("numpy").from_raw(raw, request))
    request = _for_blocks(raw, request)
    if reopen is None or raw.in_memory:
        raw, reopen = Request(check=request.check).read(raw), None
    scanner = Scanner(raw)
    axis, cuts = raw.layout.order[0], scanner.row_cuts(SCAN_BLOCKS_PER_TASK)
    name = f"binsparse-{uuid.uuid4().hex}"
    graph: dict[Any, Any] = {}
    tasks = []
    for start, stop in pairwise(cuts):
        task: Callable[[], Any]
        if reopen:
            slots = scanner.slots(Runs.span(start, stop)) if scanner.seekable else None
            task = _BlockReader(reopen, request, start, stop, slots)
        else:
            task = partial(adapters.deliver, along_leading_axis(scanner, start, stop), request)
        tasks.append((task,))
    meta = adapters.deliver(along_leading_axis(scanner, 0, 0), request)
    return _array(name, graph, tasks, raw.shape, axis, cuts, meta)


def _read_span(view: JoinedView, start: int, stop: int, request: Request, *verified: None) -> Any:
    with within(Call(threads=1, is_copying=start == view.members[0].start)):
        return adapters.deliver(view.span(view.axis, start, stop), request)


def from_join(view: JoinedView, request: Request) -> Any:
    """Each task opens the one source that its block lies in."""
    outline, axis = view.outline, view.axis
    request = replace(_for_blocks(outline, request), is_checked=True)
    name, tasks, cuts = f"binsparse-{uuid.uuid4().hex}", [], [0]
    for member in view.members:
        part = view.only(member)
        stretches = [
            one for one in part.stretches(axis, SCAN_BLOCKS_PER_TASK) if one.start < one.stop
        ]
        for start, stop, _ in stretches:
            tasks.append((partial(_read_span, part, start, stop, request),))
            cuts.append(stop)
    if not tasks:
        return from_raw(view.whole(), request)
    meta = adapters.deliver(view.span(axis, 0, 0), request)
    return _array(name, {}, tasks, outline.shape, axis, cuts, meta)
