"""Converting a tensor to the order and format in which it will be stored.

Only this module chooses between converting in memory, streaming blocks of rows, transposing on
disk and sorting on disk.
"""

from __future__ import annotations

import math
import shutil
import tempfile
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial
from itertools import islice, takewhile

import numpy as np

from binsparse.blocks.types import INT64, DType, cast, widened
from binsparse.containers.headers import plain_attrs
from binsparse.errors import TABLE_IDS_HINT, LimitError
from binsparse.lazy.base import Bounds, Lazy, entries_that_fit, fits_in_memory
from binsparse.lazy.spilling import Columns, DiskSorter, DiskTransposer
from binsparse.lazy.stream import Stream, is_repeated
from binsparse.model.layouts import Layout, symmetry_of
from binsparse.model.level_builder import LevelBuilder, Piece
from binsparse.model.raw_tensor import Header, RawTensor
from binsparse.ops.building import empty
from binsparse.ops.reshaping import (
    reformat,
    require_iso,
    with_index_type,
    with_iso,
    with_value_type,
    without_fill,
)
from binsparse.ops.structure import expand, fold
from binsparse.runtime.call import current
from binsparse.runtime.limits import SIZES
from binsparse.runtime.memory import working_memory
from binsparse.runtime.threads import thread_count
from binsparse.tree.options import SaveOptions

# The target may be on a larger disk than the scratch folder, so reject only absurd sizes.
LEAST_CHECKED_BYTES, MOST_COMPRESSION = 1 << 36, 1000


@contextmanager
def ordered(source: Lazy, options: SaveOptions, whole: str | None = None) -> Iterator[Stream]:
    """Yield the tensor in its stored form. `whole` is a reason to load all of it, if any."""
    header, fits = source.header, _fits(source.header, options)
    whole = "structure= is verified" if options.verifies_structure else whole
    if whole and current().memory and not fits:
        raise LimitError(
            f"{whole} in memory, and the tensor is too large for memory={current().memory:,}; "
            "raise that, or leave it out"
        )
    is_small = fits and max(header.nbytes, _padding_bytes(header, options)) < SIZES.stream_bytes
    if whole or is_small or not header.ndim or stays_in_memory(source, options):
        yield in_one_piece(source, options)
        return
    stored = _stored_header(header, options)
    require_disk(stored, options)
    with ExitStack() as scratch:
        bounds = _row_blocks(source, stored.layout)
        if bounds and len([*islice(bounds(), 2)]) > 1:
            pieces = partial(_by_rows, source, stored.layout, bounds)
        elif bounds or fits:
            yield in_one_piece(source, options)
            return
        else:
            blocks, count = _spilled(source, stored, scratch)
            if stored.layout.ends_sparse:
                stored = replace(stored, count=count, is_counted=True)
            pieces = partial(by_entries, replace(header, layout=stored.layout), blocks)
        yield Stream(stored, lambda: _with_values(pieces(), stored.dtype, bool(options.iso)))


def stays_in_memory(source: Lazy, options: SaveOptions) -> bool:
    """Return whether the tensor is already in memory, and fits any `memory=` that was given."""
    return source.in_memory and (not current().memory or _fits(source.header, options))


def in_one_piece(source: Lazy, options: SaveOptions) -> Stream:
    return Stream.of(prepare(source.load(shared=True), options))


def prepare(raw: RawTensor, options: SaveOptions) -> RawTensor:
    """Convert a validated in-memory tensor to exactly the form that will be written."""
    layout = options.layout(raw)
    if raw.structure and options.structure == "general":
        raw = expand(raw, layout)
    raw = reformat(raw, layout)
    raw = with_value_type(raw, widened(raw.dtype) if options.dtype is None else options.dtype)
    if options.verifies_structure:
        raw = fold(raw, str(options.structure))
    if options.iso is not None:
        raw = with_iso(raw, options.iso)
    raw = options.profile.values(raw)
    if raw.attrs or options.attrs is not None:
        added = {} if options.attrs is None else plain_attrs(options.attrs)
        raw = replace(raw, attrs=plain_attrs(raw.attrs) | added)
    return raw if options.index_dtype is None else with_index_type(raw, options.index_dtype)


def _padding_bytes(header: Header, options: SaveOptions) -> int:
    """Return the size of the largest array that the new layout's dense levels require."""
    layout, positions, most = options.layout(header), 1, 0
    if layout.stores_like(header.layout):
        return 0
    extents = layout.to_stored(header.shape)
    for level in layout.stack:
        most = max(most, 8 * positions)  # Its pointers.
        positions *= math.prod(extents[level.axes])
        positions = min(positions, header.most_entries) if level.sparse else positions
    dtype = header.dtype if options.dtype is None else options.dtype
    return most if layout.ends_sparse else max(most, positions * dtype.itemsize)


def _fits(header: Header, options: SaveOptions) -> bool:
    return fits_in_memory(header) and 2 * _padding_bytes(header, options) <= working_memory()


def _stored_header(header: Header, options: SaveOptions) -> Header:
    """Return the header that `prepare` would produce, by running it on an empty block."""
    layout = options.layout(header)
    shape = layout.to_logical([0, *layout.to_stored(header.shape)[1:]])
    iso = header.iso and (layout.all_dense or not header.layout.all_dense)
    block = with_iso(empty(replace(header, structure=None), layout, shape), iso)
    block = prepare(block, replace(options, index_dtype=None))
    structure = header.structure
    if options.structure == "general" or not (
        layout.ends_sparse and options.profile.has_structures
    ):
        structure = None
    elif structure and block.dtype != header.dtype and symmetry_of(structure) != "symmetric":
        structure = None  # The implied values might not fit the new type.
    is_alike = layout.stores_like(header.layout)
    keeps_count = is_alike or (layout.ends_sparse and not header.layout.all_dense)
    return replace(
        block.header,
        shape=header.shape,
        count=math.prod(header.shape) if layout.all_dense else header.most_entries,
        structure=structure,
        indices=header.indices if is_alike else {},
        is_counted=layout.all_dense or (keeps_count and header.nnz is not None),
    )


def require_disk(header: Header, options: SaveOptions) -> None:
    """Raise now if the dense levels exceed the disk, rather than after hours of writing."""
    layout = header.layout
    dense = sum(level.rank for level in takewhile(lambda level: not level.sparse, layout.levels))
    size = math.prod(header.stored_shape[:dense])
    size *= header.dtype.itemsize if layout.all_dense else INT64.itemsize
    if size < LEAST_CHECKED_BYTES:
        return
    room = shutil.disk_usage(current().scratch or tempfile.gettempdir()).total
    if size > room * (MOST_COMPRESSION if options.compression and layout.all_dense else 1):
        raise LimitError(
            f"format {layout.name} would take {size:,} bytes for this shape, more than the disk "
            f"holds; COO, DCSR and CSF grow only with the entries; {TABLE_IDS_HINT}"
        )


def _row_width(layout: Layout, shape: Sequence[int]) -> int | None:
    """Return the dense positions per row, or None if that number depends on the entries."""
    is_sparse = [level.sparse for level in layout.levels for _ in range(level.rank)]
    if is_sparse != sorted(is_sparse):
        return None
    dense = layout.to_stored(shape)[: is_sparse.count(False)]
    return math.prod(dense[1:]) if dense else 0


def _row_blocks(source: Lazy, layout: Layout) -> Callable[[], Iterator[Bounds]] | None:
    """Return a function that yields ranges of the new leading axis, or None if a sort is needed."""
    header, most = source.header, 4 * SIZES.block_entries
    width = _row_width(layout, header.shape)
    if layout.stores_like(header.layout):
        width = min(width or 0, most)  # The source's blocks already allow for dense levels.
    if width is None or width > most or header.structure:
        return None
    # Each core needs a few chunks of a block to compress, or to fetch from a GPU.
    room = entries_that_fit(header) // 4
    entries = max(min(SIZES.block_entries * (thread_count() // 2), room), SIZES.block_entries)
    cuts = source.cuts(layout.order[0], entries)
    if not cuts or not fits_in_memory(header, cuts.largest):
        return None
    return partial(cuts.bounds, most // width if width else None)


def _by_rows(
    source: Lazy, layout: Layout, bounds: Callable[[], Iterator[Bounds]]
) -> Generator[Piece, None, None]:
    builder = LevelBuilder(
        layout, layout.to_stored(source.header.shape), source.header.fill_or_zero
    )
    with closing(source.blocks(layout.order[0], bounds())) as blocks:
        for block in blocks:
            yield builder.add_rows(reformat(block, layout))


def _spilled(
    source: Lazy, stored: Header, scratch: ExitStack
) -> tuple[Callable[[], Generator[Columns, None, None]], int]:
    """Spill the source to disk. Return a function that yields sorted entries, and their count."""
    header, layout = source.header, stored.layout
    if header.ndim == 2 and header.layout.ends_sparse and not header.structure:
        transposer = scratch.enter_context(closing(DiskTransposer(source, layout.order[0])))
        if cuts := transposer.plan():
            transposer.read_source(cuts)
            return transposer.sorted, transposer.count
    sorter = scratch.enter_context(closing(DiskSorter(header.ndim, header.dtype)))
    for entries in source.entries():
        if header.layout.all_dense and not layout.stores_like(header.layout):
            entries = without_fill(entries, header.fill_or_zero)
        if stored.structure:
            rows, columns = entries.coordinates[:: 1 if stored.structure.endswith("lower") else -1]
            entries = entries.take(rows >= columns)
        sorter.add(layout.to_stored(entries.coordinates), entries.values)
    return sorter.sorted, sorter.count


def by_entries(
    header: Header, blocks: Callable[[], Generator[Columns, None, None]]
) -> Generator[Piece, None, None]:
    """Yield the arrays of `header.layout` in blocks, built from sorted entries."""
    shape = header.stored_shape
    builder = LevelBuilder(header.layout, shape, header.fill_or_zero, SIZES.block_entries)
    with closing(blocks()) as sorted_blocks:
        for *columns, values in sorted_blocks:
            yield from builder.add_entries(columns, values)
    yield from builder.finish()


def _with_values(
    pieces: Generator[Piece, None, None], dtype: DType, is_iso: bool
) -> Generator[Piece, None, None]:
    """Cast the values and, if `is_iso`, verify that they are all equal."""
    first = None
    with closing(pieces):
        for piece in pieces:
            if (values := piece.get("values")) is not None:
                own = cast(values[:1] if is_repeated(values) else values, dtype)
                piece["values"] = (
                    own if own.size == values.size else np.broadcast_to(own, values.size)
                )
                if is_iso and own.size:
                    require_iso(own, first := own[:1].copy() if first is None else first)
            yield piece
