"""Writing entries as lines of text."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise, starmap
from typing import IO

import numpy as np

from binsparse.blocks.types import INT32, INT64, DType
from binsparse.errors import listing, log_warning
from binsparse.formats.base import Output
from binsparse.kernels.text import print_entries
from binsparse.model.layouts import Layout, coordinate_layout, dense_layout
from binsparse.ops.labels import axis_word
from binsparse.runtime.call import SILENT, current, within
from binsparse.runtime.limits import SIZES
from binsparse.runtime.memory import Array
from binsparse.runtime.threads import ordered_map

Printer = Callable[[Sequence[Array], Array | None], bytes | memoryview]


def printed_type(values: Array) -> DType:
    """Return the dtype that the printed values are read back as, without loss."""
    huge = values.dtype == np.uint64 and values.max(initial=0) > np.iinfo(np.int64).max
    kind = "u" if huge else values.dtype.kind.replace("u", "i").replace("b", "i")
    return np.dtype("c16" if kind == "c" else f"{kind}8")


def printable(values: Array) -> Array:
    return values.astype(printed_type(values), copy=False)


def format_numbers(numbers: Array) -> list[bytes]:
    return bytes(print_entries([], np.require(printable(numbers), None, ["C", "A"]), 0)).split()


def warn_of_lost_labels(output: Output, format: str, kept: Sequence[Container[str]]) -> None:
    """Warn of labels that the format drops. `kept` has the label keys written for each axis."""
    lost = [
        f"{axis_word(axis, len(kept))} {kind}"
        for axis, kinds in enumerate(output.labels)
        for kind in kinds
        if kind not in kept[axis]
    ]
    if lost:
        log_warning(f"{output.name}: {format} has no place for the labels {listing(lost)}")


def as_listed(layout: Layout) -> Layout:
    """Return the dense or COO layout with the same entry order as `layout`, for printing."""
    listed = dense_layout if layout.all_dense else coordinate_layout
    return replace(listed(layout.ndim), transpose=layout.transpose).named()


def in_axis_order(layout: Layout) -> Layout:
    """Return a layout like `as_listed`, but with the first axis varying slowest."""
    return as_listed(replace(layout, transpose=None))


def write_blocks(
    file: IO[bytes],
    blocks: Iterable[tuple[Sequence[Array], Array | None]],
    count: int,
    printer: Printer = partial(print_entries, base=1),  # noqa: B008
) -> int:
    """Write a line per entry (by default 1-based indices, then any value); return how many.

    `count` is an estimate, used only to report progress.
    """
    progress, total = current().progress, 0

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
            total += size
    return total
