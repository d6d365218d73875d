"""Writing a tensor incrementally, from blocks of rows or batches of entries."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np

from binsparse.adapters.arrays import whole
from binsparse.adapters.tensor import labels_of
from binsparse.blocks.types import INT32, INT64, DType, exactly, index_type, unmasked
from binsparse.containers.base import Group, split_path
from binsparse.containers.headers import plain_attrs
from binsparse.errors import ConversionError, OptionError, located, warn_unsaved
from binsparse.kernels.arrays import inspect_indices
from binsparse.lazy.alignment import Alignment, difference, joined_kinds, shared_kinds
from binsparse.lazy.spilling import DiskSorter
from binsparse.model.layouts import Layout, resolve
from binsparse.model.level_builder import LevelBuilder
from binsparse.model.raw_tensor import Header, RawTensor
from binsparse.ops.building import build, empty
from binsparse.ops.columns import agree
from binsparse.ops.labels import (
    NAMES,
    AxisColumns,
    Labels,
    LazyColumns,
    NameIndex,
    axis_word,
    per_axis,
    read_all,
    require_fit,
    with_given,
)
from binsparse.ops.reshaping import reformat, require_alike
from binsparse.ops.structure import declared_structure, expand, require_triangle
from binsparse.runtime import limits
from binsparse.runtime.call import within
from binsparse.runtime.memory import Array
from binsparse.tree.nodes import Node
from binsparse.tree.options import SaveOptions
from binsparse.tree.ordering import by_entries, require_disk
from binsparse.tree.targets import Target
from binsparse.tree.tree_header import Key
from binsparse.tree.writing import BinsparseSink, label_nodes


class _WriterSink(BinsparseSink):
    """A sink whose leading axis may have an unknown size, which then cannot set the index type."""

    is_open = False

    def index_type(self, name: str, largest: int) -> DType:
        if name != "indices_0" or not self.is_open:
            return super().index_type(name, largest)
        asked = self.options.index_dtype
        return INT64 if asked is None or str(asked) == "smallest" else index_type(asked, 0, name)


class Writer:
    """The object that `binsparse.writer` yields. Call either `append` or `add`, not both."""

    def __init__(
        self,
        group: Group,
        header: Header,
        rows: int | None,
        options: SaveOptions,
        name: str,
        given: Labels,
    ) -> None:
        """`rows` is the size of the leading stored axis, or None if it is not known yet."""
        self._header, self._rows = header, rows
        self._options, self._call, self._where = options, options.resources(), located(name)
        self._builder = LevelBuilder(header.layout, header.stored_shape, header.fill_or_zero)
        self._open_shape = self._shape(rows)
        self._refusal: str | None = None
        #: The label columns of each axis. `_parts` holds the leading axis's, block by block.
        self._labels = [dict(kinds) for kinds in given]
        self._parts: list[tuple[AxisColumns, int]] = []
        self._sorter: DiskSorter | None = None
        self._sink = _WriterSink(group, options)
        self._sink.is_open = rows is None
        is_sized = header.layout.all_dense and rows is not None
        self._sink.start(header, {"values": math.prod(header.shape)} if is_sized else {})

    def _shape(self, rows: Any) -> tuple[Any, ...]:
        return self._header.layout.to_logical([rows, *self._header.stored_shape[1:]])

    def append(self, block: Any) -> None:
        """Append the next rows (columns, for CSC), given as an array of any supported library.

        A `Tensor` keeps its labels and annotations. If it has column names, its columns are aligned
        by name with those of the writer or of earlier blocks. A rejected block leaves the writer
        unchanged.
        """
        with within(self._call.copy()), self._where:
            self._check_usable()
            if self._sorter:
                raise OptionError("append does not mix with add")
            _refuse_triplets(block, self._header.ndim)
            raw = self._fitted(expand(whole(block)))
            labels = labels_of(block, raw.shape)
            raw, labels = self._aligned(raw, labels) if labels else (raw, ())
            self._check(raw)
            self._refusal = "an earlier block could not be written"
            self._sink.append(self._builder.add_rows(raw))
            self._refusal = None
            leading = self._header.layout.order[0]
            kinds, size = labels[leading] if labels else {}, raw.shape[leading]
            if not kinds and self._parts and not self._parts[-1][0]:
                size += self._parts.pop()[1]
            self._parts.append((kinds, size))
            for axis in self._header.layout.order[1:] if labels else ():
                self._labels[axis] = {**labels[axis], **self._labels[axis]}

    def _aligned(self, raw: RawTensor, own: Labels) -> tuple[RawTensor, Labels]:
        labels = per_axis(own, raw.ndim)
        for axis in raw.layout.order[1:]:
            theirs, ours = labels[axis].get(NAMES), self._labels[axis].get(NAMES)
            if theirs is None or ours is None or agree(theirs, ours):
                continue
            index, word = NameIndex(ours), axis_word(axis, raw.ndim)
            places = index.find(theirs)
            if index.repeated().size or (places < 0).any() or np.unique(places).size < places.size:
                raise ConversionError(
                    "a block cannot be aligned by name: "
                    + difference(theirs, ours, "the writer", word)
                )
            coordinates, element = raw.entries()
            coordinates[axis] = places[coordinates[axis]]
            shape = [ours.size if n == axis else size for n, size in enumerate(raw.shape)]
            raw = build(raw, raw.layout, shape, coordinates, element)
            labels[axis] = dict(
                shared_kinds([labels[axis]], Alignment(ours.size, ours, [places]), word)
            )
        return raw, labels

    def _own_labels(self) -> Labels:
        """Return the labels collected so far, joining those of the blocks on the leading axis."""
        labels, leading = list[AxisColumns](self._labels), self._header.layout.order[0]
        parts, sizes = zip(*self._parts or [({}, 0)], strict=True)
        labels[leading] = LazyColumns(joined_kinds(parts, sizes, axis_word(leading, len(labels))))
        return read_all(labels)

    def add(self, coords: Any, values: Any) -> None:
        """Add entries in any order. Duplicates are summed, even across calls.

        Rejected entries leave the writer unchanged. The arrays are copied, so they can be reused.

        Args:
            coords: The indices of `n` entries, with shape `(ndim, n)`.
            values: The `n` values, or one scalar for all the entries.
        """
        with within(self._call.copy()), self._where:
            self._check_usable()
            if self._builder.rows:
                raise OptionError("add does not mix with append")
            header = self._header
            columns, largest, values = _entries(coords, values, self._open_shape, header.dtype)
            self._check_rows(largest[header.layout.order[0]] + 1)
            if header.structure:
                require_triangle(header.structure, columns, values)
            self._sorter = self._sorter or DiskSorter(header.ndim, header.dtype)
            self._refusal = "an earlier add failed"
            self._sorter.add(header.layout.to_stored(columns), values)
            self._refusal = None

    def _check(self, block: RawTensor) -> None:
        """Validate a block before any of it is written."""
        (added, *inner), done = block.stored_shape, self._builder.rows
        if tuple(inner) != self._header.stored_shape[1:]:
            wanted = self._shape("any")
            raise ConversionError(f"a block of shape {block.shape} does not fit shape {wanted}")
        if done + added > (most := limits.EXTENT if self._rows is None else self._rows):
            raise ConversionError(
                f"a block of {added} after {done} overruns the leading size of {most}"
            )
        require_alike(block, self._header)
        self._check_rows(done + added)
        if structure := self._header.structure:
            coordinates, axis = block.coordinates(), block.layout.order[0]
            coordinates[axis] = np.add(coordinates[axis], done, dtype=INT64)
            require_triangle(structure, coordinates, block.element.values)
        for name, array in block.arrays.items() if self._options.index_dtype is not None else ():
            if name.startswith("pointers"):
                before = self._builder.counts[name.replace("pointers_to", "indices")]
                self._sink.index_type(name, before + int(array[-1]))

    def _check_rows(self, rows: int) -> None:
        if self._header.layout.levels[0].sparse:
            dtype = self._sink.index_type("indices_0", max((self._rows or 0) - 1, 0))
            index_type(dtype, rows - 1 + self._options.profile.index_headroom, "indices_0")

    def _finish(self, named_rows: int) -> tuple[int, ...]:
        """Finish writing the tensor, and return its final shape."""
        self._check_usable()
        rows = self._builder.rows
        if sorter := self._sorter:
            sorter.flush()
            rows = self._rows or max(sorter.largest[0] + 1 if sorter.count else 0, named_rows)
        elif self._rows not in (None, rows):
            raise ConversionError(f"the leading size is {self._rows}, but {rows} were appended")
        header = replace(self._header, shape=self._shape(rows))
        self._check_rows(rows)
        require_disk(header, self._options)
        if sorter:
            self._sink.extend(by_entries(header, sorter.sorted), sorter.count)
        else:
            self._sink.append(self._builder.add_rows(empty(header, header.layout, self._shape(0))))
        return self._sink.finish(header.shape).shape

    def _close(self) -> None:
        self._refusal = "the writer is closed"
        self._sink.close()
        if self._sorter:
            self._sorter.close()

    def _check_usable(self) -> None:
        if self._refusal:
            raise OptionError(self._refusal)

    def _fitted(self, raw: RawTensor) -> RawTensor:
        header = self._header
        if raw.ndim != header.ndim:
            raise ConversionError(f"a block has {raw.ndim} axes, not {header.ndim}")
        if raw.layout is header.layout and raw.dtype == header.dtype and raw.fill is header.fill:
            return raw
        values = exactly(raw.element.values, header.dtype)
        # A dense block has no fill value, so use the writer's and drop the entries equal to it.
        fill = header.fill if raw.layout.all_dense else raw.fill
        fill = None if fill is None else exactly(fill, header.dtype)
        return reformat(replace(raw.with_values(values), fill=fill), header.layout)


def _entries(
    coords: Any, values: Any, shape: Sequence[int | None], dtype: DType
) -> tuple[list[Array], Sequence[int], Array]:
    """Validate and copy entries. Return the indices, the maximum on each axis, and the values."""
    try:
        given, numbers = (
            [np.asarray(unmasked(axis)) for axis in coords],
            np.asarray(unmasked(values)),
        )
    except ConversionError:
        raise
    except (TypeError, ValueError) as error:
        raise ConversionError(f"coords and values must be arrays: {error}") from None
    count = given[0].size if given else 0
    if [indices.shape for indices in given] != [(count,)] * len(shape):
        raise ConversionError(f"coords must have the shape ({len(shape)}, n): a row for each axis")
    if numbers.shape not in ((), (count,)) or numbers.dtype.kind not in "biufc":
        raise ConversionError(
            f"{count} entries need as many numbers, not {numbers.dtype} of shape {numbers.shape}"
        )
    for indices in given if count else ():
        if indices.dtype.kind not in "iu":
            raise ConversionError(f"coords must be integers, not {indices.dtype}")
    columns = [indices.astype(INT32 if indices.dtype == INT32 else INT64) for indices in given]
    largest = inspect_indices(columns).largest if count else [-1] * len(shape)
    for axis, size in enumerate(shape):
        # `largest` treats indices as unsigned, so this also catches negative ones.
        limit = min(limits.EXTENT if size is None else size, 1 << 8 * columns[axis].itemsize - 1)
        if largest[axis] >= limit:
            index = least if (least := given[axis].min()) < 0 else given[axis].max()
            raise ConversionError(
                f"index {index} is out of range for axis {axis} of shape {tuple(shape)}"
            )
    numbers = exactly(numbers, dtype)
    return columns, largest, numbers.copy() if numbers.ndim else np.full(count, numbers)


def _refuse_triplets(block: object, ndim: int) -> None:
    """Reject a `(rows, columns, values)` tuple, which would be mistaken for dense rows."""
    if isinstance(block, tuple) and len(block) == ndim + 1:
        indices = (np.array(part, object) for part in block[:-1])
        if all(axis.ndim == 1 and all(isinstance(n, Integral) for n in axis) for axis in indices):
            raise ConversionError(
                "a tuple may be entries or dense rows; pass scipy.sparse.coo_array((values, "
                "(rows, columns)), shape) for the one, or numpy.array(rows) for the other"
            )


def _checked_shape(layout: Layout, shape: Sequence[int | None]) -> tuple[int, ...]:
    """Validate a shape, and return it with 0 in place of None."""
    leading, *inner = layout.to_stored(shape)
    for size in [leading or 0, *inner]:
        if not isinstance(size, Integral) or not 0 <= int(size) <= limits.EXTENT:
            raise OptionError(
                f"shape {tuple(shape)} must be sizes, with None only for axis {layout.order[0]}, "
                "along which this format's blocks are joined"
            )
    limits.check_rank(len(shape))
    return tuple(int(size or 0) for size in shape)


def open_writer(
    target: Target,
    group: str | None,
    shape: Sequence[int | None],
    fill_value: Any,
    given: tuple[Any, Any],
    options: SaveOptions,
) -> Iterator[Writer]:
    """Implement the context manager `binsparse.writer`. `given` is `(labels, annotations)`."""
    target.require_container("a writer")
    # No `located` may span the `yield`: errors in the caller's block are not about this file.
    with located(target.name):
        target.check_profile(options, bool(split_path(group)))
        if not (ndim := len(shape)):
            raise OptionError("a writer needs at least one axis")
        assert not isinstance(options.format, Layout)
        layout = resolve(options.format or ("CSR" if ndim == 2 else "COO"), ndim)
        if options.profile.layout(layout) != layout:
            raise ConversionError("compat: Finch misreads this order of axes")
        dtype = np.dtype(options.dtype)
        fill = (
            None
            if fill_value is None
            else exactly(np.asarray(unmasked(fill_value)).reshape(()), dtype)
        )
        attrs = plain_attrs(options.attrs or {})
        header = Header(_checked_shape(layout, shape), dtype, layout, 0, fill=fill, attrs=attrs)
        if options.structure not in (None, "general"):
            shape = [max(header.shape) if size is None else size for size in shape]
            sized = _checked_shape(layout, shape)
            structure = declared_structure(str(options.structure), sized, dtype, layout)
            header = replace(header, shape=sized, structure=structure)
        sizes = [None if size is None else int(size) for size in shape]
        # Fail now, not after hours of writing. Labels of an axis of unknown size may still grow.
        require_fit(labels := with_given((), ndim, *given), sizes)
    options, beside = target.with_scratch(options), dict[Key, Node]()
    with target.tensor_slot(group, beside) as slot:
        with replace(options, progress=False).call(), located(target.name):
            handle = Writer(slot, header, sizes[layout.order[0]], options, target.name, labels)
        try:
            yield handle
            with options.call(), located(target.name):
                own = handle._own_labels()
                names = [kinds.get(NAMES) for kinds in own]
                if given[0] is not None:  # An axis given None keeps the names from its blocks.
                    names = [
                        old if new is None else new
                        for old, new in zip(names, given[0], strict=True)
                    ]
                labels = with_given(own, ndim, names, given[1])
                lengths = [column.shape[0] for column in labels[layout.order[0]].values()]
                require_fit(labels, handle._finish(max(lengths, default=0)))
                beside |= label_nodes(labels, ndim)
        except GeneratorExit:
            warn_unsaved(target.name)
            raise
        finally:
            handle._close()
