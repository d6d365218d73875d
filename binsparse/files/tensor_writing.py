"""Writing one tensor into a group: whole from memory, or streamed in blocks."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from binsparse.adapters.arrays import checked
from binsparse.adapters.request import Blocks
from binsparse.blocks.writer import ArrayWriter
from binsparse.containers.base import Group
from binsparse.containers.headers import plain_attrs
from binsparse.dialects.profiles import DEFAULT
from binsparse.errors import note
from binsparse.files.appending import Appender
from binsparse.files.options import SaveOptions
from binsparse.files.tensor_header import array_writer, write_header
from binsparse.model.raw_tensor import RawTensor
from binsparse.ops.indexing import along_leading_axis
from binsparse.ops.loading import scan_is_ordered, size_problems
from binsparse.ops.reshaping import reformat, with_index_type, with_iso, with_value_type
from binsparse.ops.scanning import Scanner
from binsparse.ops.structure import expand, fold
from binsparse.runtime.background import background_thread
from binsparse.runtime.call import current, within
from binsparse.runtime.progress import SILENT
from binsparse.runtime.threads import thread_count

# A tensor in a file or on a GPU is copied through memory whole, up to this size.
STREAM_FROM_BYTES = 64 << 20
OVERLAP_FROM_BYTES = 16 << 20


def as_stored(raw: RawTensor, options: SaveOptions) -> RawTensor:
    """A checked tensor with the layout and values that it is to be written with."""
    layout = options.layout(raw)
    if raw.structure and options.structure == "general":
        raw = expand(raw, layout)
    raw = reformat(raw, layout)
    raw = with_value_type(raw, raw.dtype if options.dtype is None else options.dtype)
    if options.structure not in (None, "keep", "general"):
        raw = fold(raw, options.structure)
    if options.iso is not None:
        raw = with_iso(raw, options.iso)
    return options.profile.values(raw)


def _with_attrs(raw: RawTensor, options: SaveOptions) -> RawTensor:
    if not raw.attrs and options.attrs is None:
        return raw
    added = {} if options.attrs is None else plain_attrs(options.attrs)
    return replace(raw, attrs=plain_attrs(raw.attrs) | added)


def prepare(source: RawTensor | Blocks, options: SaveOptions) -> RawTensor:
    """The tensor in memory, exactly as it is to be written."""
    raw = _with_attrs(as_stored(checked(source), options), options)
    if options.index_dtype is not None:
        raw = with_index_type(raw, options.index_dtype)
    if not options.profile.index_headroom:
        return raw
    safe = [
        array.astype(options.profile.index_type(array.dtype, largest), copy=False)
        for array, largest in zip(raw.indices, raw.largest_items().values(), strict=True)
    ]
    return raw.with_arrays(safe)


def write_whole(raw: RawTensor, options: SaveOptions, group: Group) -> None:
    current().progress.stage("writing", raw.nbytes)
    raw.level._write(array_writer(group, options.compression), 0)
    write_header(group, raw, options.profile)


def tensor_writer(
    source: RawTensor | Blocks, options: SaveOptions, may_check_late: bool = False
) -> Callable[[Group], None]:
    """What is in memory is checked now, unless a failure would discard the whole file anyway."""
    sample = source.sample if isinstance(source, Blocks) else source
    if options.profile is not DEFAULT:
        asked, written = replace(options, profile=DEFAULT).layout(sample), options.layout(sample)
        if asked.order != written.order:
            note(
                f"compat: that reader mistakes the order of axes {list(asked.order)}, "
                f"so they are stored in the order {list(written.order)}"
            )
    if isinstance(source, Blocks) or not source.in_memory:
        return partial(_write_later, source, options)
    if (
        may_check_late
        and source.nbytes >= OVERLAP_FROM_BYTES
        and thread_count() > 1
        and options.keeps_arrays(source)
        and not options.compression
        and source.layout.is_compressed  # Nearly always in order already, unlike coordinates.
        and not size_problems(source)
    ):
        return partial(_write_while_checking, source, options)
    return partial(write_whole, prepare(source, options), options)


class _CheckingWriter(ArrayWriter):
    """A file takes one writer at a time, which leaves a core free for the checks."""

    def __init__(self, group: Group, start_check: Callable[[], Future[RawTensor]]) -> None:
        super().__init__(partial(group.create_array, compression=None))
        self._start_check = start_check

    def write_values(self, values: Any, count: int) -> None:
        self.check = self._start_check()  # Any earlier, and the indices' checksums would wait.
        super().write_values(values, count)


def _write_while_checking(source: RawTensor, options: SaveOptions, group: Group) -> None:
    current().progress.stage("writing", source.nbytes)
    with background_thread() as background:
        writer = _CheckingWriter(group, lambda: background.submit(partial(checked, source)))
        source.level._write(writer, 0)
        raw = _with_attrs(writer.check.result(), options)
    if all(map(np.may_share_memory, raw.arrays.values(), source.arrays.values())):
        write_header(group, raw, options.profile)
        return
    for name in source.arrays:  # It had to be sorted.
        group.remove(name)
    write_whole(raw, options, group)


def _write_later(source: RawTensor | Blocks, options: SaveOptions, group: Group) -> None:
    # A structure, or one value for all, can be found and verified only in the whole.
    in_blocks = options.structure in (None, "keep", "general") and not options.iso
    if in_blocks and isinstance(source, Blocks):
        blocks = source.make(options.layout(source.sample).order[0])
        _write_blocks(group, source.sample, source.shape, map(checked, blocks), options, None)
    elif in_blocks and isinstance(source, RawTensor) and (scanner := _streamable(source, options)):
        # Slices cannot verify checksums, and the copy must not give damaged data new ones.
        ordered = scan_is_ordered(source)
        if ordered and options.keeps_arrays(source):
            write_whole(_with_attrs(source, options), options, group)
            return
        spans = pairwise(scanner.row_cuts())
        blocks = (along_leading_axis(scanner, start, stop) for start, stop in spans)
        sample = along_leading_axis(scanner, 0, 0)
        _write_blocks(group, sample, source.shape, blocks, options, source if ordered else None)
    else:
        write_whole(prepare(source, options), options, group)


def _streamable(raw: RawTensor, options: SaveOptions) -> Scanner | None:
    if raw.nbytes < STREAM_FROM_BYTES or raw.structure or not raw.ndim:
        return None
    layout = options.layout(raw)
    keeps_iso = not raw.element.iso or layout.ends_sparse or layout.stores_like(raw.layout)
    if layout.order[0] != raw.layout.order[0] or not keeps_iso:
        return None
    scanner = Scanner(raw)
    return scanner if scanner.seekable else None


def _write_blocks(
    group: Group,
    sample: RawTensor,
    shape: tuple[int, ...],
    blocks: Iterable[RawTensor],
    options: SaveOptions,
    original: RawTensor | None,
) -> None:
    """`original` is a source in perfect order, whose sizes and index types may then be kept."""
    sample = _with_attrs(as_stored(sample, options), options)
    if original and not original.layout.stores_like(sample.layout):
        original = None
    appender = Appender(group, sample, shape, options, original)
    call, axis = current(), sample.layout.order[0]
    call.progress.stage("writing", shape[axis])
    with appender, within(replace(call, progress=SILENT)):
        for block in blocks:
            appender.append(as_stored(reformat(block, sample.layout), options))
            call.progress.advance(block.shape[axis])
        appender.finish()
