"""Writing entries as lines of text."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise, starmap
from typing import IO

import numpy as np

from binsparse.blocks.runs import Runs
from binsparse.blocks.sources import as_source
from binsparse.blocks.types import INT32, INT64, Array, DType, signed_type
from binsparse.errors import listing, note
from binsparse.formats.base import Output
from binsparse.kernels.printing import print_entries
from binsparse.model.layouts import Layout, coordinate_layout, dense_layout
from binsparse.model.raw_tensor import RawTensor
from binsparse.ops.indexing import leading_blocks
from binsparse.ops.labels import axis_word
from binsparse.runtime.call import current, within
from binsparse.runtime.progress import SILENT
from binsparse.runtime.sizes import SIZES
from binsparse.runtime.threads import ordered_map

Printer = Callable[[Sequence[Array], Array | None], bytes | memoryview]


def printed_type(values: Array) -> DType:
    """The type that the text is read back as, in which the values come back the same."""
    huge = values.dtype == np.uint64 and values.max(initial=0) > np.iinfo(np.int64).max
    kind = "u" if huge else values.dtype.kind.replace("u", "i").replace("b", "i")
    return np.dtype("c16" if kind == "c" else f"{kind}8")


def printable(values: Array) -> Array:
    return values.astype(printed_type(values), copy=False)


def spelled(numbers: Array) -> list[bytes]:
    return bytes(print_entries([], np.require(printable(numbers), None, ["C", "A"]), 0)).split()


def note_lost_labels(output: Output, format: str, kept: Sequence[Container[str]]) -> None:
    """`kept` gives the kinds that are written for each axis."""
    lost = [
        f"{axis_word(axis, len(kept))} {kind}"
        for axis, kinds in enumerate(output.labels)
        for kind in kinds
        if kind not in kept[axis]
    ]
    if lost:
        note(f"{output.name}: {format} has no place for the labels {listing(lost)}")


def in_axis_order(layout: Layout) -> Layout:
    """A layout with the same entries, whose first axis varies slowest."""
    if layout.order == tuple(range(layout.ndim)):
        return layout
    return dense_layout(layout.ndim) if layout.all_dense else coordinate_layout(layout.ndim)


def entry_blocks(raw: RawTensor) -> Iterator[tuple[list[Array], Array]]:
    """The coordinates and values of a sorted tensor without a structure, a block at a time."""
    axis = raw.layout.order[0]
    for start, block in leading_blocks(raw):
        coordinates = block.coordinates()
        if start:
            coordinates[axis] = np.add(coordinates[axis], start, dtype=signed_type(raw.shape[axis]))
        yield coordinates, np.broadcast_to(block.element.values, block.count)


def value_blocks(raw: RawTensor) -> Iterator[Array]:
    """The stored values alone, of which an iso tensor has one."""
    source = as_source(raw.element.values, "values")
    for start in range(0, source.size, SIZES.block_entries):
        yield source.gather(Runs.span(start, min(start + SIZES.block_entries, source.size)))


def write_entries(file: IO[bytes], indices: Sequence[Array], values: Array | None) -> None:
    """A line for each entry: its indices, counted from 1, and its value if there are values."""
    write_blocks(file, [(indices, values)], len(indices[0] if values is None else values))


def write_blocks(
    file: IO[bytes],
    blocks: Iterable[tuple[Sequence[Array], Array | None]],
    count: int,
    printer: Printer = partial(print_entries, base=1),  # noqa: B008
) -> None:
    """`write_entries`, for `count` entries in all."""
    progress = current().progress

    def make(indices: Sequence[Array], values: Array | None, part: slice) -> bytes | memoryview:
        index_type = INT32 if all(axis.dtype == INT32 for axis in indices) else INT64
        axes = [np.require(axis[part], index_type, ["C", "A"]) for axis in indices]
        numbers = None if values is None else np.require(printable(values[part]), None, ["C", "A"])
        text = printer(axes, numbers)
        progress.advance(part.stop - part.start)
        return text

    progress.stage("writing", count)
    with within(replace(current(), progress=SILENT)):
        for indices, values in blocks:
            size = len(indices[0] if values is None else values)
            parts = [*starmap(slice, pairwise([*range(0, size, SIZES.print_entries), size]))]
            file.writelines(ordered_map(partial(make, indices, values), parts, backlog=2))
