"""Dask arrays, whose blocks lie along the leading stored axis."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from binsparse import adapters
from binsparse.adapters.request import Blocks, Request
from binsparse.errors import ConversionError, require
from binsparse.model.indexing import along_leading_axis
from binsparse.model.loading import read
from binsparse.model.runs import Runs
from binsparse.model.scanning import Scanner
from binsparse.model.stack import Stack
from binsparse.model.types import DType
from binsparse.model.work import Work, thread_count, working

# A task costs Dask about a millisecond, so its blocks are larger than those of a scan.
SCAN_BLOCKS_PER_TASK = 4
MOST_BLOCKS_HELD = 4


def _dask_array() -> Any:
    return require("dask.array", "to='dask'", "'dask[array]'")


def accepts(array: object) -> bool:
    return isinstance(array, _dask_array().Array)


def _block_stack(block: Any, dtype: DType | None) -> Stack:
    adapter = adapters.for_array(block)
    stack = adapter.to_stack(block, dtype) if adapter else None
    if not isinstance(stack, Stack):
        raise ConversionError(f"cannot save a Dask array of {type(block).__name__} blocks")
    return stack


def to_stack(array: Any, dtype: DType | None) -> Stack | Blocks:
    if any(np.isnan(size) for size in array.shape):
        raise ConversionError("the Dask array's shape is unknown; call compute_chunk_sizes() first")
    if array.ndim == 0:
        return _block_stack(array.compute(), dtype)
    # Dask's own `meta` often says NumPy for sparse blocks, so only a real one can tell.
    first = _block_stack(array.blocks[(0,) * array.ndim].compute(), dtype)
    sample = along_leading_axis(Scanner(read(first)), 0, 0)

    def make(axis: int) -> Iterator[Stack]:
        whole_rows = array.rechunk({other: -1 for other in range(array.ndim) if other != axis})
        pending = list(whole_rows.to_delayed().ravel())
        held = min(thread_count(), MOST_BLOCKS_HELD)
        for start in range(0, len(pending), held):
            for block in require("dask", "a Dask array").compute(*pending[start : start + held]):
                yield _block_stack(block, dtype)

    return Blocks(tuple(array.shape), sample, make)


@dataclass(frozen=True)
class _BlockReader:
    """One task. It holds no open file, so that it can travel to a worker."""

    open_stack: Callable[[], AbstractContextManager[Stack]]
    request: Request
    library: str
    start: int
    stop: int
    #: Found once by the client, to spare each worker a pass over the leading indices.
    slots: Runs | None

    def __call__(self) -> Any:
        with working(Work(threads=1)), self.open_stack() as stack:
            block = along_leading_axis(Scanner(stack), self.start, self.stop, self.slots)
            return adapters.named(self.library).from_stack(block, self.request)


def _from_memory(block: Stack, request: Request, library: str) -> Any:
    return adapters.named(library).from_stack(block, request)


def from_stack(stack: Stack, request: Request) -> Any:
    dask_array, layout = _dask_array(), request.layout(stack)
    reopen, request = request.reopen, replace(request, reopen=None, mmap=False)
    if stack.ndim == 0:
        return dask_array.from_array(adapters.named("numpy").from_stack(stack, request))
    # Dask can join SciPy blocks only for matrices, and SciPy has no fill value.
    fits_scipy = layout.all_dense or (stack.ndim == 2 and stack.fill_or_zero == 0)
    library = "scipy" if fits_scipy else "sparse"
    if reopen is None or stack.in_memory:
        stack, reopen = Request(check=request.check).read(stack), None
    scanner = Scanner(stack)
    axis, cuts = stack.layout.order[0], scanner.row_cuts(SCAN_BLOCKS_PER_TASK)
    name = f"binsparse-{uuid.uuid4().hex}"
    graph: dict[Any, Any] = {}
    for number, (start, stop) in enumerate(pairwise(cuts)):
        task: Callable[[], Any]
        if reopen:
            slots = scanner.slots(Runs.span(start, stop)) if scanner.seekable else None
            task = _BlockReader(reopen, request, library, start, stop, slots)
        else:
            task = partial(_from_memory, along_leading_axis(scanner, start, stop), request, library)
        graph[name, *(number if other == axis else 0 for other in range(stack.ndim))] = (task,)
    chunks = [(extent,) for extent in stack.shape]
    chunks[axis] = tuple(np.diff(cuts).tolist())  # type: ignore[assignment]
    meta = _from_memory(along_leading_axis(scanner, 0, 0), request, library)
    return dask_array.Array(graph, name, tuple(chunks), meta=meta)
