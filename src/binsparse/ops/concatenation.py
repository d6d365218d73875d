"""Tensors joined along an axis, each of which is read only when a part of it is needed."""

from __future__ import annotations

import math
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

import numpy as np

from binsparse.blocks.sources import Unread
from binsparse.blocks.types import Array, DType, same_bits, signed_type, value_type
from binsparse.errors import ConversionError, LimitError, OptionError, located
from binsparse.model.layouts import NAMED, Layout, coordinate_layout, dense_layout
from binsparse.model.levels import Element
from binsparse.model.raw_tensor import RawTensor
from binsparse.ops.building import build, empty
from binsparse.ops.indexing import Key, Pick, as_listed, index_by_selecting
from binsparse.ops.labels import EVERY_AXIS, Labels, axis_word
from binsparse.ops.lining_up import Axis, LinedUp, joined_kinds, line_up
from binsparse.ops.reshaping import reformat, transposed
from binsparse.ops.stacking import stack
from binsparse.ops.structure import select
from binsparse.ops.views import Stretch, TakeEntries, View, even_stretches, spaced
from binsparse.runtime import limits
from binsparse.runtime.call import current, silently
from binsparse.runtime.sizes import SIZES


@dataclass(frozen=True)
class Member:
    view: View
    #: Where it begins on the joined axis.
    start: int
    #: For each axis, the place of each of its indices or -1; or None where nothing moves.
    places: tuple[Array | None, ...]


def _moved(
    coordinates: Sequence[Array], element: Element, places: Sequence[Array | None]
) -> tuple[list[Array], Element]:
    moved = list(coordinates)
    for axis, table in enumerate(places):
        if table is not None:
            moved[axis] = table.astype(signed_type(int(table.max(initial=0))))[moved[axis]]
            if not (kept := moved[axis] >= 0).all():
                moved, element = [column[kept] for column in moved], select(element, kept)
    return moved, element


def _moved_in_rows(part: RawTensor, places: Array, shape: Sequence[int]) -> RawTensor:
    """The shortcut for a compressed matrix whose rows stay where they are."""
    dtype, (pointers, indices) = signed_type(max(part.count, *shape)), part.indices
    indices, values = places.astype(dtype).take(indices.astype(np.intp)), part.values()
    if (places < 0).any():
        kept = np.flatnonzero(indices >= 0)
        pointers, indices, values = kept.searchsorted(pointers), indices[kept], values[kept]
    pointers = pointers.astype(dtype)
    if (np.diff(places[places >= 0]) < 0).any():
        import scipy.sparse

        matrix = scipy.sparse.csr_array((values, indices, pointers), part.layout.to_stored(shape))
        matrix.sort_indices()
        indices, values = matrix.indices.astype(dtype, copy=False), matrix.data
    return RawTensor.of(part.layout, shape, [pointers, indices], values, fill=part.fill)


def _promoted(values: Array, dtype: DType) -> Array:
    promoted = values.astype(dtype, copy=False)
    if values.dtype.kind in "iu" and dtype.kind in "fc" and values.itemsize == 8:
        doubtful = np.abs(promoted) >= 2.0**53
        for own, other in zip(values[doubtful].tolist(), promoted[doubtful].tolist(), strict=True):
            if own != other:
                raise ConversionError(f"the sources' common type, {dtype}, would round {own}")
    return promoted


class JoinedView(View):
    name = "a concat"

    def __init__(
        self, members: Sequence[Member], axis: int, outline: RawTensor, shared_labels: Labels
    ) -> None:
        self.members, self.axis, self.outline = members, axis, outline
        self.shared_labels = shared_labels
        self._starts = np.array([member.start for member in members])
        self.can_reopen = all(member.view.can_reopen for member in members)

    @property
    def known_count(self) -> int | None:
        is_known = all(
            member.view.known_count is not None
            and all(table is None or (table >= 0).all() for table in member.places)
            for member in self.members
        )
        return super().known_count if is_known else None

    def labels(self, axes: Container[int] = EVERY_AXIS) -> Labels:
        labels, axis = list(self.shared_labels), self.axis
        if axis in axes:
            views = [member.view for member in self.members]
            views = [view for view in views if view.outline.shape[axis]] or views
            parts = [view.labels([axis])[axis] for view in views]
            labels[axis] = joined_kinds(parts, axis_word(axis, self.outline.ndim))
        return labels

    def transposed(self) -> JoinedView:
        members = [Member(m.view.transposed(), m.start, m.places[::-1]) for m in self.members]
        axis = self.outline.ndim - 1 - self.axis
        return JoinedView(members, axis, transposed(self.outline), self.shared_labels[::-1])

    def only(self, member: Member) -> JoinedView:
        """Enough of it to read this member's span, and light to send to another process."""
        return JoinedView([member], self.axis, self.outline, ())

    def _reaching(self, start: int, stop: int) -> Sequence[Member]:
        first, last = self._starts.searchsorted([start, max(stop - 1, start)], "right")
        return self.members[max(first - 1, 0) : last]

    def _shares(self, pick: Pick) -> Iterator[tuple[Member, Pick]]:
        """The members that hold some of these indices of the joined axis, and their own numbers."""
        for member in self._reaching(pick[0], pick[-1] + 1) if len(pick) else ():
            start, stop = member.start, member.start + member.view.outline.shape[self.axis]
            if isinstance(pick, range):
                first, last = (max(-(-(end - pick.start) // pick.step), 0) for end in (start, stop))
                own: Pick = (part := pick[first:last]) and range(
                    part[0] - start, part[-1] - start + 1, part.step
                )
            else:
                own = pick[slice(*pick.searchsorted([start, stop]))] - start
            if len(own):
                yield member, own

    def _part(self, member: Member, wanted: list[Pick]) -> RawTensor:
        shape, outline = [len(pick) for pick in wanted], self.outline
        tables: list[Array | None] = [None] * len(shape)
        for axis, places in enumerate(member.places):
            if places is not None:
                among = np.full(outline.shape[axis] + 1, -1)  # The last is for place -1.
                among[as_listed(wanted[axis])] = np.arange(shape[axis])
                table = among[places]
                needed = np.flatnonzero(table >= 0)
                # Picking pays only if it leaves most behind.
                is_few = 8 * needed.size < places.size
                wanted[axis] = needed if is_few else range(places.size)
                tables[axis] = table[needed] if is_few else table
        part = member.view.select(wanted)
        with located(member.view.name):
            values = part.element._with(_promoted(part.element.values, outline.dtype))
        part = replace(part.with_arrays(element=values), fill=outline.fill)
        if all(table is None for table in tables):
            return part
        if part.layout.all_dense:
            part = reformat(part, outline.layout)
        major, *minor = part.layout.to_stored(tables)
        if part.layout.is_compressed and major is None and minor[0] is not None:
            return _moved_in_rows(part, minor[0], shape)
        return build(
            outline, outline.layout, shape, *_moved(part.coordinates(), part.element, tables)
        )

    def select(self, wanted: Sequence[Pick]) -> RawTensor:
        axis, outline = self.axis, self.outline
        parts = [
            self._part(member, [*wanted[:axis], own, *wanted[axis + 1 :]])
            for member, own in self._shares(wanted[axis])
        ]
        if not parts:
            return empty(outline, outline.layout, [len(pick) for pick in wanted])
        return stack(outline, parts, axis)

    def index(self, key: Key) -> RawTensor:
        return index_by_selecting(self.select, key)

    def stretches(self, axis: int, blocks_merged: int = 1) -> list[Stretch]:
        outline = self.outline
        if axis != self.axis:
            # Each stretch takes a reading of every member, so many call for longer ones.
            blocks = max(blocks_merged, min(len(self.members) // 16, 16))
            entries = blocks * SIZES.block_entries
            return even_stretches(outline.shape[axis], outline.count, entries)
        stretches = [
            Stretch(member.start + start, member.start + stop, entries)
            for member in self.members
            for start, stop, entries in member.view.stretches(axis, blocks_merged)
            if start < stop
        ]
        return stretches or [Stretch(0, 0, 0)]

    def streams_along(self, axis: int) -> bool:
        # Places that a dense source lacks are filled in, which its own stretches do not count.
        pads = self.outline.layout.all_dense and any(
            t is not None for m in self.members for t in m.places
        )
        return (
            axis == self.axis
            and not pads
            and all(member.view.streams_along(axis) for member in self.members)
        )

    def runs(self, longest: int) -> Array:
        if self.axis != 0:
            if self.members[0].places[0] is None and self.outline.layout.order[0] == 0:
                return self.members[0].view.runs(longest)
            return spaced(self.outline.shape[0], longest)
        cuts = [member.view.runs(longest) + member.start for member in self.members]
        return np.unique(np.concatenate(cuts))

    def feed(self, take: TakeEntries, expands: bool = True, sheds: Array | None = None) -> bool:
        outline, progress, may_sum = self.outline, current().progress, True
        sheds = sheds if outline.layout.all_dense else outline.fill_or_zero
        progress.stage("reading", outline.count)
        for member in self.members:

            def pass_on(
                coordinates: Sequence[Array], element: Element, member: Member = member
            ) -> None:
                progress.advance(element.count)
                moved, element = _moved(coordinates, element, member.places)
                dtype = signed_type(outline.shape[self.axis])
                moved[self.axis] = moved[self.axis].astype(dtype) + member.start
                with located(member.view.name):
                    element = element._with(_promoted(element.values, outline.dtype))
                take(moved, element)

            with silently():
                may_sum &= member.view.feed(pass_on, True, sheds)
        return may_sum


def _common_fill(views: Sequence[View], dtype: DType) -> Array | None:
    """A dense source stores every position, so it needs none."""
    sparse = [view for view in views if not view.outline.layout.all_dense] or views[:1]
    first = sparse[0].outline.fill_or_zero.astype(dtype)
    for view in sparse:
        with located(view.name):
            fill = _promoted(view.outline.fill_or_zero.reshape(1), dtype)[0]
            if not (fill == first or same_bits(np.asarray(fill), first)):
                raise ConversionError(
                    f"its fill value is {fill}, and that of {sparse[0].name} is {first}"
                )
    return None if sparse[0].outline.fill is None else first


def _layout(outlines: Sequence[RawTensor], axis: int) -> Layout:
    """Led by the joined axis, unless every source is a compressed matrix that the other leads."""
    ndim, first = outlines[0].ndim, outlines[0].layout
    if first.is_compressed and all(raw.layout.stores_like(first) for raw in outlines):
        return first.named()
    order = (axis, *(other for other in range(ndim) if other != axis))
    if all(raw.layout.all_dense for raw in outlines):
        return replace(dense_layout(ndim), transpose=order).named()
    return replace(NAMED["CSR"] if ndim == 2 else coordinate_layout(ndim), transpose=order).named()


def _outline(views: Sequence[View], axis: int, shape: Sequence[int]) -> RawTensor:
    outlines = [view.outline for view in views]
    layout, dtype = (
        _layout(outlines, axis),
        value_type(np.result_type(*{raw.dtype for raw in outlines})),
    )
    count = sum(raw.count * (2 if raw.structure else 1) for raw in outlines)
    count = math.prod(shape) if layout.all_dense else count
    if layout.is_compressed and layout.to_stored(shape)[0] > max(16 * count, 1 << 26):
        layout = replace(NAMED["COOR"], transpose=layout.order).named()  # Pointers would dwarf it.
    indices = [
        Unread(
            name,
            signed_type(max(count, *shape)),
            count if "indices" in name else layout.to_stored(shape)[0] + 1,
        )
        for name in layout.index_arrays()
    ]
    attrs = {
        key: value
        for key, value in outlines[0].attrs.items()
        if all(key in raw.attrs and raw.attrs[key] == value for raw in outlines)
    }
    values = Unread("values", dtype, count)
    return RawTensor.of(
        layout, shape, indices, values, fill=_common_fill(views, dtype), attrs=attrs
    )


def concatenate(sources: Iterator[View], axis: int, join: str) -> JoinedView:
    """Each source is looked at once, as it comes, so that its file need not stay open."""
    views: list[View] = []
    seen: dict[tuple[object, ...], dict[str, Array]] = {}
    axes: list[list[Axis]] = []
    for view in sources:
        raw = view.outline
        with located(view.name):
            if views and raw.ndim != len(axes):
                raise ConversionError(
                    f"it has {raw.ndim} axes, and {views[0].name} has {len(axes)}"
                )
            if not -raw.ndim <= axis < raw.ndim:
                raise ConversionError(f"it has {raw.ndim} axes, so none is number {axis}")
        axis, axes = axis % raw.ndim, axes or [[] for _ in raw.shape]
        for number, kinds in enumerate(view.labels(set(range(raw.ndim)) - {axis})):
            kinds = {} if number == axis else kinds
            key = tuple((kind, items.dtype, items.tobytes()) for kind, items in kinds.items())
            axes[number].append(Axis(view.name, raw.shape[number], seen.setdefault(key, kinds)))
        views.append(view.detached())
    if not views:
        raise OptionError("concat needs at least one source")
    *starts, extent = accumulate((own.size for own in axes[axis]), initial=0)
    if extent > limits.EXTENT:
        raise LimitError(
            f"the joined axis would have {extent:,} indices, over the limit of 2^63 - 1"
        )
    lined_up = [
        LinedUp(extent, {}, [None] * len(views))
        if number == axis
        else line_up(own, join, axis_word(number, len(axes)))
        for number, own in enumerate(axes)
    ]
    places = zip(*(one.places for one in lined_up), strict=True)
    members = list(map(Member, views, starts, places))
    outline = _outline(views, axis, [one.size for one in lined_up])
    return JoinedView(members, axis, outline, [one.kinds for one in lined_up])
