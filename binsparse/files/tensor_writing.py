"""Writing one tensor into a group: whole from memory, or streamed in blocks."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from binsparse.adapters.request import Blocks
from binsparse.blocks.types import index_type, is_storable, value_type
from binsparse.blocks.writer import ArrayWriter
from binsparse.containers.base import Compression, Group
from binsparse.containers.headers import plain_attrs
from binsparse.dialects.profiles import DEFAULT, Profile
from binsparse.errors import OptionError, note
from binsparse.files.appending import (
    Appender,
    array_writer,
    write_header,
)
from binsparse.files.arrays import checked
from binsparse.model.formats import FormatLike, Layout, resolve
from binsparse.model.raw_tensor import RawTensor
from binsparse.model.symmetry import parse_structure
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


@dataclass(frozen=True)
class SaveOptions:
    format: FormatLike | None = None
    #: None and "keep" leave it as it is, "general" stores both triangles.
    structure: str | None = None
    iso: bool | None = None
    dtype: DTypeLike | None = None
    index_dtype: DTypeLike | None = None
    compression: Compression | None = None
    attrs: Mapping[str, Any] | None = None
    profile: Profile = DEFAULT

    def __post_init__(self) -> None:
        if self.structure not in (None, "keep", "general", "auto"):
            parse_structure(self.structure)
        if self.iso not in (None, True, False):
            raise OptionError(f"iso must be True, False or None, not {self.iso!r}")
        if self.dtype is not None:
            value_type(self.dtype)
        if self.index_dtype is not None:
            index_type(self.index_dtype, 0, "indices")
        self.profile.check_options(self.structure, self.iso)

    def keeps_arrays(self, raw: RawTensor) -> bool:
        """Whether the arrays, if they are in order, are to be written just as they are."""
        return (
            self.dtype is None
            and self.index_dtype is None
            and self.iso in (None, raw.element.iso)
            and self.structure in (None, "keep", "general")
            and not raw.structure
            and type(self.profile) is Profile
            and self.layout(raw) == raw.layout
            and is_storable(raw.dtype)
        )

    def for_leaf(self, layout: Layout) -> SaveOptions:
        """In a nested object, the options that reshape a tensor are for the sparse ones."""
        if layout.all_dense:
            return SaveOptions(compression=self.compression)
        return replace(self, attrs=None)

    def layout(self, raw: RawTensor) -> Layout:
        layout = raw.layout if self.format is None else resolve(self.format, raw.ndim)
        return self.profile.layout(layout)


def reshape(raw: RawTensor, options: SaveOptions) -> RawTensor:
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
    raw = _with_attrs(reshape(checked(source), options), options)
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


def plan_tensor(source: RawTensor | Blocks, options: SaveOptions) -> Callable[[Group], None]:
    """What is in memory is checked now, before anything is written. The rest waits its turn."""
    sample = source.sample if isinstance(source, Blocks) else source
    asked, written = replace(options, profile=Profile()).layout(sample), options.layout(sample)
    if asked.order != written.order:
        note(
            f"compat: that reader mistakes the order of axes {list(asked.order)}, "
            f"so they are stored in the order {list(written.order)}"
        )
    if isinstance(source, RawTensor) and source.in_memory:
        return partial(write_whole, prepare(source, options), options)
    return partial(_write_later, source, options)


def plan_staged_tensor(source: RawTensor | Blocks, options: SaveOptions) -> Callable[[Group], None]:
    """As `plan_tensor`, for a file that is discarded on failure, so that checks may come late."""
    if (
        isinstance(source, RawTensor)
        and source.nbytes >= OVERLAP_FROM_BYTES
        and thread_count() > 1
        and options.keeps_arrays(source)
        and not options.compression
        and source.layout.is_compressed  # Nearly always in order already, unlike coordinates.
        and source.in_memory
        and not size_problems(source)
    ):
        return partial(_write_while_checking, source, options)
    return plan_tensor(source, options)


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
    sample = _with_attrs(reshape(sample, options), options)
    if original and not original.layout.stores_like(sample.layout):
        original = None
    appender = Appender(
        group, sample, shape, options.index_dtype, options.compression, options.profile, original
    )
    work, axis = current(), sample.layout.order[0]
    work.progress.stage("writing", shape[axis])
    with appender, within(replace(work, progress=SILENT)):
        for block in blocks:
            appender.append(reshape(reformat(block, sample.layout), options))
            work.progress.advance(block.shape[axis])
        appender.finish()
