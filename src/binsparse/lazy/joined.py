"""Tensors joined along an axis, each of which is read only when a part of it is needed."""

from __future__ import annotations

import math
from collections.abc import Container, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from binsparse.blocks.types import DType, compact_text, same_bits, signed_type, value_type, widened
from binsparse.errors import ConversionError, LimitError, OptionError, located, log_warning
from binsparse.lazy.alignment import Alignment, SourceAxis, align, joined_kinds, shared_kinds
from binsparse.lazy.base import Bounds, Cuts, Lazy, fits_in_memory
from binsparse.model.layouts import NAMED, Layout, coordinate_layout, dense_layout
from binsparse.model.levels import with_values
from binsparse.model.raw_tensor import Entries, Header, RawTensor
from binsparse.ops.building import build, empty
from binsparse.ops.columns import Categorical, Column, first_appearances
from binsparse.ops.indexing import between, locate, move_columns, shifted
from binsparse.ops.keys import Pick
from binsparse.ops.labels import (
    EVERY_AXIS,
    NAMES,
    AxisColumns,
    Labels,
    LazyColumns,
    axis_word,
    per_axis,
)
from binsparse.ops.reshaping import reformat, stack, without_fill
from binsparse.ops.structure import expand
from binsparse.runtime import limits
from binsparse.runtime.call import current, silently, stepwise
from binsparse.runtime.limits import SIZES
from binsparse.runtime.memory import Array
from binsparse.runtime.threads import ordered_map, parallel_map, thread_count

#: The annotation that says which source each index of the joined axis came from.
SOURCE = "source"
MOST_MOVING_THREADS = 4


class Keys(NamedTuple):
    #: One key per source.
    keys: Array
    name_separator: str | None


def _with_suffix(kinds: AxisColumns, key: object, separator: str) -> AxisColumns:
    def change(kind: str, column: Column) -> Column:
        if kind != NAMES:
            return column
        return compact_text(np.strings.add(np.asarray(column).astype("T"), f"{separator}{key}"))

    return LazyColumns.of(kinds, change)


@dataclass(frozen=True)
class JoinedSource:
    source: Lazy
    #: The source's offset on the joined axis.
    start: int
    #: Per axis: each index's position in the join (-1 if dropped), or None if nothing moves.
    places: tuple[Array | None, ...]

    def has_gaps(self, shape: Sequence[int]) -> bool:
        """Return whether the join has indices on a shared axis that this source lacks."""
        tables = zip(self.places, shape, strict=True)
        return any(own is not None and np.count_nonzero(own >= 0) < n for own, n in tables)


def _moved(entries: Entries, places: Sequence[Array | None]) -> Entries:
    for axis, table in enumerate(places):
        if table is not None:
            moved = list(entries.coordinates)
            moved[axis] = table.astype(signed_type(int(table.max(initial=0))))[moved[axis]]
            entries = Entries(moved, entries.element)
            entries = entries if (kept := moved[axis] >= 0).all() else entries.take(kept)
    return entries


def _promoted(values: Array, dtype: DType) -> Array:
    promoted = values.astype(dtype, copy=False)
    if values.dtype.kind in "iu" and dtype.kind in "fc" and values.itemsize == 8:
        doubtful = np.abs(promoted) >= 2.0**53
        for own, other in zip(values[doubtful].tolist(), promoted[doubtful].tolist(), strict=True):
            if own != other:
                raise ConversionError(f"the sources' common type, {dtype}, would round {own}")
    return promoted


class Joined(Lazy):
    name = "a concat"

    def __init__(
        self,
        members: Sequence[JoinedSource],
        axis: int,
        header: Header,
        alignments: Sequence[Alignment],
        keys: Keys | None,
    ) -> None:
        self.members, self.axis, self.header = members, axis, header
        self.alignments, self.keys = alignments, keys
        self._starts = np.array([member.start for member in members])
        self.can_reopen = all(member.source.can_reopen for member in members)

    @property
    def best_axis(self) -> int:
        return self.axis

    def shortest_read(self) -> int:
        longest = max(member.source.shortest_read() for member in self.members)
        return longest if self.axis == 0 else longest * len(self.members)

    def labels(self, axes: Container[int] = EVERY_AXIS) -> Labels:
        ndim = self.header.ndim
        wanted = [axis for axis in range(ndim) if axis in axes]
        found, labels = [m.source.labels(wanted) for m in self.members], per_axis((), ndim)
        for axis in wanted:
            parts, word = [own[axis] for own in found], axis_word(axis, ndim)
            if axis == self.axis:
                labels[axis] = self._end_to_end(parts, word)
            else:
                labels[axis] = shared_kinds(parts, self.alignments[axis], word)
        return labels

    def _end_to_end(self, parts: Sequence[AxisColumns], word: str) -> AxisColumns:
        sizes = [member.source.header.shape[self.axis] for member in self.members]
        if not self.keys:
            return LazyColumns(joined_kinds(parts, sizes, word))
        keys, separator = self.keys
        if separator is not None:
            parts = [
                _with_suffix(*pair, separator) for pair in zip(parts, keys.tolist(), strict=True)
            ]
        categories, (codes,) = first_appearances([keys])
        source = Categorical.checked(codes, categories, False)
        readers = joined_kinds(parts, sizes, word)
        if SOURCE in readers:
            log_warning(f"keys= replaces the sources' own annotation {SOURCE!r}")
        return LazyColumns(readers | {SOURCE: lambda: source[np.arange(keys.size).repeat(sizes)]})

    def _shares(self, pick: Pick) -> Iterator[tuple[JoinedSource, Pick]]:
        """Yield each member that holds part of a joined-axis pick, with its local indices."""
        first, last = self._starts.searchsorted([pick[0], pick[-1]], "right")
        for member in self.members[first - 1 : last]:
            stop = member.start + member.source.header.shape[self.axis]
            if len(own := between(pick, member.start, stop)):
                yield member, shifted(own, -member.start)

    def _part(self, member: JoinedSource, picks: list[Pick], shared: bool) -> RawTensor:
        """Read a member's part of a selection. `shared` means that the caller will copy it."""
        shape, header = [len(pick) for pick in picks], self.header
        tables: list[Array | None] = [None] * len(shape)
        for axis, places in enumerate(member.places):
            if places is not None:
                is_wanted, table = locate(places.clip(0), picks[axis])
                table = np.where(is_wanted & (places >= 0), table, -1)
                needed = np.flatnonzero(table >= 0)
                # Selecting pays off only if it drops most indices, or avoids reading other rows.
                is_few = 8 * needed.size < places.size or axis == member.source.best_axis
                picks[axis] = needed if is_few else range(places.size)
                tables[axis] = table[needed] if is_few else table
        source = member.source
        is_whole = shared and tuple(map(len, picks)) == source.header.shape
        part = expand(source.load(shared=True)) if is_whole else source.select(picks)
        with located(member.source.name):
            values = _promoted(part.element.values, header.dtype)
        part = replace(part.with_values(values), fill=header.fill)
        if all(table is None for table in tables):
            return part
        if part.layout.all_dense:
            part = reformat(part, header.layout)
        major, *minor = part.layout.to_stored(tables)
        if part.layout.is_compressed and major is None and minor[0] is not None:
            return move_columns(part, minor[0], shape)
        return build(header, header.layout, shape, *_moved(part.entries(), tables))

    def select(self, picks: Sequence[Pick]) -> RawTensor:
        axis, header = self.axis, self.header
        if not len(picks[axis]):
            return empty(header, header.layout, [len(pick) for pick in picks])
        shares = [*self._shares(picks[axis])]

        def read(share: tuple[JoinedSource, Pick]) -> RawTensor:
            own = [*picks[:axis], share[1], *picks[axis + 1 :]]
            return self._part(share[0], own, shared=len(shares) > 1)

        entries = header.count * len(picks[axis]) // header.shape[axis]
        is_large = entries > SIZES.sort_items * len(shares)
        parts = parallel_map(read, shares) if is_large else [*map(read, shares)]
        return stack(header, parts, axis)

    def blocks(self, axis: int, bounds: Iterable[Bounds]) -> Generator[RawTensor, None, None]:
        """Read blocks ahead, in parallel if indices are remapped: that is slower than writing."""
        moves = any(own is not None for member in self.members for own in member.places)
        threads = min(thread_count(), MOST_MOVING_THREADS) if moves else 1
        return ordered_map(lambda pair: self.block(axis, *pair), bounds, threads)

    def cuts(self, axis: int, entries: int) -> Cuts | None:
        header = self.header
        if header.layout.all_dense and axis == self.axis == header.layout.order[0]:
            if all(self._cuts_of(member, axis, entries) for member in self.members):
                return Cuts.even(header.shape[axis], header.count, entries)
        if axis != self.axis:
            return self._cuts_across(axis, entries)
        positions, before = [np.zeros(1, np.int64)], [np.zeros(1, np.int64)]
        for member in self.members:
            if not (cuts := self._cuts_of(member, axis, entries)):
                return None
            if cuts.positions[-1]:
                positions.append(cuts.positions[1:] + member.start)
                before.append(cuts.before[1:] + before[-1][-1])
        if len(positions) == 1:
            return Cuts.even(0, 0, entries)
        return Cuts(np.concatenate(positions), np.concatenate(before))

    def _cuts_of(self, member: JoinedSource, axis: int, entries: int) -> Cuts | None:
        """Return a member's cuts. A source that cannot be split may still fit in one block."""
        source = member.source
        return (source.any_cuts if fits_in_memory(source.header) else source.cuts)(axis, entries)

    def _cuts_across(self, axis: int, entries: int) -> Cuts | None:
        # Each block reads from every source, so use larger blocks when there are many sources.
        entries *= min(-(-len(self.members) // 16), 16)
        found = []
        for member in self.members:
            cuts = member.source.cuts(axis, max(entries // len(self.members), 1))
            if not cuts or member.places[axis] is not None:
                return None
            found.append(cuts)
        even = Cuts.even(self.header.shape[axis], self.header.count, entries)
        if self.header.layout.all_dense or not even.positions[-1]:
            return even
        positions = np.unique(np.concatenate([cuts.positions for cuts in (even, *found)]))
        before = sum(np.interp(positions, *cuts) for cuts in found)
        return Cuts(positions, np.ceil(before).astype(np.int64)).merged(entries)

    def entries(self) -> Iterator[Entries]:
        header, progress = self.header, current().progress
        if header.layout.all_dense and any(m.has_gaps(header.shape) for m in self.members):
            yield from super().entries()
            return
        progress.stage("reading", header.count)
        dtype = signed_type(header.shape[self.axis])
        for member in self.members:
            source = member.source
            for entries in stepwise(source.entries, silently):
                progress.advance(entries.element.count)
                with located(source.name):
                    element = with_values(
                        entries.element, _promoted(entries.element.values, header.dtype)
                    )
                entries = Entries(list(entries.coordinates), element)
                if source.header.layout.all_dense and not header.layout.all_dense:
                    entries = without_fill(entries, header.fill_or_zero)
                axes = (entries := _moved(entries, member.places)).coordinates
                axes[self.axis] = np.add(axes[self.axis], member.start, dtype=dtype)
                yield entries


def _common_fill(
    members: Sequence[JoinedSource], shape: Sequence[int], dtype: DType
) -> Array | None:
    """Return the sources' common fill value. A dense source counts only if it has gaps."""
    sources = [
        member.source
        for member in members
        if not member.source.header.layout.all_dense or member.has_gaps(shape)
    ] or [members[0].source]
    first = sources[0].header.fill_or_zero.astype(dtype)
    for source in sources:
        with located(source.name):
            fill = _promoted(source.header.fill_or_zero.reshape(1), dtype)[0]
            if not (fill == first or same_bits(np.asarray(fill), first)):
                raise ConversionError(
                    f"its fill value is {fill}, and that of {sources[0].name} is {first}"
                )
    return None if sources[0].header.fill is None else first


def _layout(headers: Sequence[Header], axis: int) -> Layout:
    """Choose a layout with the joined axis first, unless all sources are CSR or all are CSC."""
    ndim, first = headers[0].ndim, headers[0].layout
    if first.is_compressed and all(one.layout.stores_like(first) for one in headers):
        return first.named()
    order = (axis, *(other for other in range(ndim) if other != axis))
    if all(one.layout.all_dense for one in headers):
        return replace(dense_layout(ndim), transpose=order).named()
    return replace(NAMED["CSR"] if ndim == 2 else coordinate_layout(ndim), transpose=order).named()


def _header(members: Sequence[JoinedSource], axis: int, shape: Sequence[int]) -> Header:
    headers = [member.source.header for member in members]
    layout = _layout(headers, axis)
    dtype = value_type(np.result_type(*{widened(one.dtype) for one in headers}))
    count = math.prod(shape) if layout.all_dense else sum(one.most_entries for one in headers)
    if layout.is_compressed and layout.to_stored(shape)[0] > max(16 * count, 1 << 26):
        layout = replace(NAMED["COOR"], transpose=layout.order).named()  # Too many pointers.
    attrs = {
        key: value
        for key, value in headers[0].attrs.items()
        if all(key in one.attrs and one.attrs[key] == value for one in headers)
    }
    is_counted = layout.all_dense or (
        all(one.nnz is not None and not one.layout.all_dense for one in headers)
        and all(own is None or (own >= 0).all() for member in members for own in member.places)
    )
    fill = _common_fill(members, shape, dtype)
    return Header(tuple(shape), dtype, layout, count, fill=fill, attrs=attrs, is_counted=is_counted)


def concatenate(given: Iterator[Lazy], axis: int, join: str, keys: Keys | None) -> Joined:
    """Join sources lazily. Each is inspected once, in turn, so its file need not stay open."""
    sources: list[Lazy] = []
    seen: dict[object, Array] = {}
    axes: list[list[SourceAxis]] = []
    for source in given:
        header = source.header
        with located(source.name):
            if sources and header.ndim != len(axes):
                raise ConversionError(
                    f"it has {header.ndim} axes, and {sources[0].name} has {len(axes)}"
                )
            if not -header.ndim <= axis < header.ndim:
                raise ConversionError(f"it has {header.ndim} axes, so none is number {axis}")
        axis, axes = axis % header.ndim, axes or [[] for _ in header.shape]
        needs_names = bool(keys and keys.name_separator is not None and header.shape[axis])
        labels = source.labels({*range(header.ndim)} - (set() if needs_names else {axis}))
        if needs_names and NAMES not in labels[axis]:
            word = axis_word(axis, header.ndim)
            raise ConversionError(f"{source.name}: it has no {word} names for name_separator=")
        for number, kinds in enumerate(labels):
            if (names := None if number == axis else kinds.get(NAMES)) is not None:
                content = tuple(names.tolist()) if names.dtype.kind == "T" else names.tobytes()
                names = seen.setdefault((names.dtype, content), names)
            axes[number].append(
                SourceAxis(source.name, header.shape[number], names, number in source.open_axes)
            )
        sources.append(source.detached())
    if not sources:
        raise OptionError("concat needs at least one source")
    if keys and keys.keys.size != len(sources):
        raise OptionError(f"there are {keys.keys.size} keys for {len(sources)} sources")
    *starts, extent = accumulate((own.size for own in axes[axis]), initial=0)
    if extent > limits.EXTENT:
        raise LimitError(
            f"the joined axis would have {extent:,} indices, over the limit of 2^63 - 1"
        )
    alignments = [
        Alignment(extent, None, [None] * len(sources))
        if number == axis
        else align(own, join, axis_word(number, len(axes)))
        for number, own in enumerate(axes)
    ]
    places = zip(*(one.places for one in alignments), strict=True)
    members = list(map(JoinedSource, sources, starts, places))
    header = _header(members, axis, [one.size for one in alignments])
    return Joined(members, axis, header, alignments, keys)
