"""Writing a tensor that may outgrow memory: copied, in blocks of rows, or sorted on disk."""

from __future__ import annotations

import math
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import islice

import numpy as np

from binsparse.adapters.arrays import checked
from binsparse.adapters.request import Blocks, Unsaved
from binsparse.blocks.sources import as_source
from binsparse.blocks.types import Array, cast
from binsparse.containers.base import Group
from binsparse.errors import FormatError, LimitError
from binsparse.model.layouts import Layout
from binsparse.model.levels import Element
from binsparse.model.raw_tensor import RawTensor
from binsparse.model.symmetry import symmetry_of
from binsparse.ops.building import empty
from binsparse.ops.loading import scan_is_ordered
from binsparse.ops.reshaping import reformat, with_iso
from binsparse.ops.views import ParsedView, SingleView, View, fits_in_memory, has_room_for
from binsparse.runtime.call import current, silently
from binsparse.runtime.sizes import SIZES
from binsparse.runtime.threads import ordered_map
from binsparse.tree.appending import Appender, MiscountError
from binsparse.tree.disk_sort import DiskSorter, Entries
from binsparse.tree.disk_transpose import DiskTransposer
from binsparse.tree.entry_writing import require_disk, write_entries
from binsparse.tree.options import SaveOptions
from binsparse.tree.preparing import as_stored, prepare, with_attrs, write_whole


def _padding_bytes(outline: RawTensor, options: SaveOptions) -> int:
    """The most that the new layout's dense levels take, however few the entries."""
    layout, positions, most = options.layout(outline), 1, 0
    extents = iter(layout.to_stored(outline.shape))
    for level in layout.levels:
        most = max(most, 8 * positions)  # Its pointers.
        positions *= math.prod(islice(extents, level.rank))
        positions = min(positions, 2 * outline.count) if level.sparse else positions
    dtype = outline.dtype if options.dtype is None else options.dtype
    size = most if layout.ends_sparse else max(most, positions * dtype.itemsize)
    return 0 if layout.stores_like(outline.layout) else size


def _fits(outline: RawTensor, options: SaveOptions) -> bool:
    return fits_in_memory(outline) and has_room_for(_padding_bytes(outline, options))


def must_spill(raw: RawTensor, options: SaveOptions) -> bool:
    """Whether it is too large for a working memory that the user has set."""
    return bool(current().memory) and not _fits(raw, options)


def require_room(outline: RawTensor, options: SaveOptions, purpose: str) -> None:
    if must_spill(outline, options):
        raise LimitError(
            f"{purpose} in memory, and the tensor is too large for memory={current().memory:,}; "
            "raise that, or leave it out"
        )


def is_small(outline: RawTensor, options: SaveOptions) -> bool:
    size = max(outline.nbytes, _padding_bytes(outline, options))
    return not outline.ndim or (size < SIZES.stream_bytes and _fits(outline, options))


def write_streamed(source: Unsaved, options: SaveOptions, group: Group) -> None:
    if isinstance(source, Blocks):
        if options.iso or options.folds:
            write_whole(prepare(source, options), options, group)
            return
        blocks = map(checked, source.make(options.layout(source.sample).order[0]))
        sample = with_attrs(as_stored(source.sample, options), options)
        _write_blocks(Appender(group, sample, source.shape, options), blocks, options)
        return
    with (source if isinstance(source, View) else SingleView(source)).opened() as view:
        outline = view.outline
        if options.folds:
            require_room(outline, options, "structure= is verified")
        if options.folds or is_small(outline, options):
            _write_whole(view, options, group)
        elif spans := _spans(view, options):
            _write_spans(view, spans, options, group)
        elif _fits(outline, options):
            _write_whole(view, options, group)
        else:
            _write_sorted(view, options, group)


def _write_whole(view: View, options: SaveOptions, group: Group) -> None:
    write_whole(
        prepare(view.raw if isinstance(view, SingleView) else view, options), options, group
    )


def _kept_structure(outline: RawTensor, options: SaveOptions) -> str | None:
    """Implied values might not fit another type, so then they are stored too."""
    structure = outline.structure
    if not structure or options.structure == "general" or not options.layout(outline).ends_sparse:
        return None
    if not options.profile.has_structures:
        return None
    is_cast = options.dtype is not None and options.dtype != outline.dtype
    return None if is_cast and symmetry_of(structure) != "symmetric" else structure


def stored_sample(outline: RawTensor, options: SaveOptions) -> RawTensor:
    """A block of no rows, as it is to be stored."""
    layout = options.layout(outline)
    shape = layout.to_logical([0, *layout.to_stored(outline.shape)[1:]])
    iso = outline.element.iso and (layout.all_dense or not outline.layout.all_dense)
    sample = with_iso(empty(replace(outline, structure=None), layout, shape), iso)
    return with_attrs(as_stored(sample, options), options)


def _spans(view: View, options: SaveOptions) -> list[tuple[int, int]]:
    """Of the new leading axis, if it can be written by them with no sorting between."""
    outline = view.outline
    layout, own = options.layout(outline), outline.layout
    # One value for all can be found and verified only among the entries.
    changes_iso = options.iso or (outline.element.iso and not layout.ends_sparse)
    if (changes_iso and not (outline.element.iso and layout.stores_like(own))) or outline.structure:
        return []
    axis, width = layout.order[0], _dense_width(layout, outline.shape)
    if isinstance(view, ParsedView) or not view.streams_along(axis):
        return []
    if layout.stores_like(own) and isinstance(view, SingleView):
        width = 0  # The source's own stretches allow for it.
    if width is None or width > 4 * SIZES.block_entries:
        return []
    require_disk(layout, outline.shape, outline.dtype, options)
    most = 4 * SIZES.block_entries // width if width else outline.shape[axis] or 1
    spans = [
        (first, min(first + most, stop))
        for start, stop, _ in view.stretches(axis)
        for first in range(start, stop, most)
    ]
    return spans or [(0, 0)]


def _dense_width(layout: Layout, shape: Sequence[int]) -> int | None:
    """The positions that a leading index takes, however empty. None if that depends on entries."""
    is_sparse = [level.sparse for level in layout.levels for _ in range(level.rank)]
    if is_sparse != sorted(is_sparse):
        return None
    dense = layout.to_stored(shape)[: is_sparse.count(False)]
    return math.prod(dense[1:]) if dense else 0


def _write_spans(
    view: View, spans: Sequence[tuple[int, int]], options: SaveOptions, group: Group
) -> None:
    outline, original = view.outline, None
    sample = stored_sample(outline, options)
    if isinstance(view, SingleView):
        # Slices cannot verify checksums, and the copy must not give damaged data new ones.
        if scan_is_ordered(outline) and outline.layout.stores_like(sample.layout):
            original = outline
        if original and options.keeps_arrays(original):
            write_whole(with_attrs(original, options), options, group)
            return
        if sample.element.iso:
            value = as_source(outline.element.values, "values").read(0, 1)
            sample = sample.with_arrays(element=Element(cast(value, sample.dtype), count=0))

    def attempt(count: int | None) -> None:
        appender = Appender(group, sample, outline.shape, options, original, count)
        read = partial(view.span, sample.layout.order[0])
        with closing(ordered_map(lambda span: read(*span), spans, 1)) as blocks:
            _write_blocks(appender, blocks, options)

    _expecting(view.known_count, attempt)


def _expecting(count: int | None, attempt: Callable[[int | None], None]) -> None:
    """Arrays of a known size can be contiguous, and repeats that spoil the count are rare."""
    try:
        attempt(count)
        return
    except MiscountError as error:
        count = error.count
    attempt(count)


def _write_blocks(appender: Appender, blocks: Iterable[RawTensor], options: SaveOptions) -> None:
    layout = appender.sample.layout
    with appender, silently() as progress:
        progress.stage("writing", appender.declared)
        for block in blocks:
            appender.append(as_stored(reformat(block, layout), options))
            progress.advance(block.shape[layout.order[0]])
        appender.finish()


def _refuse_repeat(layout: Layout, stored: tuple[int, ...]) -> None:
    raise FormatError(f"duplicate entry; the index {layout.to_logical(stored)} is repeated")


def _write_sorted(view: View, options: SaveOptions, group: Group) -> None:
    outline = view.outline
    layout = options.layout(outline)
    sample = stored_sample(outline, options)
    sample = replace(sample, structure=_kept_structure(outline, options))

    def write(blocks: Callable[[], Generator[Entries, None, None]], total: int) -> None:
        def attempt(count: int | None) -> None:
            with Appender(group, sample, outline.shape, options, count=count) as appender:
                write_entries(appender, blocks(), total, outline.shape[layout.order[0]])

        _expecting(total, attempt)

    if outline.ndim == 2 and outline.layout.ends_sparse and not outline.structure:
        with closing(DiskTransposer(view, layout.order[0])) as transposer:
            if transposer.pays_off:
                transposer.read_source()
                write(transposer.sorted, transposer.count)
                return
    with closing(DiskSorter(outline.ndim, outline.dtype)) as sorter:

        def take(coordinates: Sequence[Array], element: Element) -> None:
            values = element.values.astype(outline.dtype, copy=False)
            sorter.add(layout.to_stored(coordinates), np.broadcast_to(values, element.count))

        may_sum = view.feed(take, not sample.structure, outline.fill_or_zero)
        refuse = None if may_sum else partial(_refuse_repeat, layout)
        write(partial(sorter.sorted, refuse), sorter.count)
