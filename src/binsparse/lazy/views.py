"""A selection or the transpose of another lazy tensor."""

from __future__ import annotations

import copy
import math
from collections.abc import Container, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager

import numpy as np

from binsparse.lazy.base import Cuts, Lazy
from binsparse.model.layouts import coordinate_layout
from binsparse.model.raw_tensor import Entries, Header, RawTensor
from binsparse.ops.indexing import (
    Matcher,
    between,
    distinct,
    is_identity,
    places_in,
    reorder,
    select_entries,
)
from binsparse.ops.keys import Pick, as_listed
from binsparse.ops.labels import EVERY_AXIS, Labels, picked
from binsparse.ops.reshaping import reformat, transposed
from binsparse.runtime.limits import SIZES


def _composed(outer: Pick, inner: Pick) -> Pick:
    """Return `outer[inner]`, for an ascending `inner`."""
    if isinstance(inner, range):
        return outer[inner.start : inner.stop : inner.step]
    return outer.start + outer.step * inner if isinstance(outer, range) else outer[inner]


def _most_repeats(pick: Pick) -> int:
    if isinstance(pick, range) or not pick.size:
        return 1
    return int(np.unique(pick, return_counts=True)[1].max())


def _ascends(pick: Pick) -> bool:
    return pick.step > 0 if isinstance(pick, range) else bool((pick[1:] >= pick[:-1]).all())


class View(Lazy):
    """Reads through another lazy tensor, and so shares its file."""

    def __init__(self, base: Lazy) -> None:
        self.base, self.name, self.can_reopen = base, base.name, base.can_reopen

    def in_use(self) -> AbstractContextManager[object]:
        return self.base.in_use()

    def detached(self) -> Lazy:
        view = copy.copy(self)
        view.base = self.base.detached()
        return view

    def shortest_read(self) -> int:
        return self.base.shortest_read()


class Selection(View):
    """A view of some indices of each axis, as with `np.ix_`. They may be unsorted or repeated."""

    def __init__(self, base: Lazy, picks: Sequence[Pick]) -> None:
        super().__init__(base)
        self.picks = picks
        own, shape = base.header, tuple(map(len, picks))
        layout, count = own.layout, math.prod(shape)
        if not layout.all_dense:
            layout = layout if layout.ends_sparse else coordinate_layout(own.ndim)
            count = min(count, own.most_entries * math.prod(map(_most_repeats, picks)))
        self.header = Header(
            shape,
            own.dtype,
            layout,
            count,
            fill=own.fill,
            attrs=own.attrs,
            is_counted=layout.all_dense,
        )

    def labels(self, axes: Container[int] = EVERY_AXIS) -> Labels:
        return list(map(picked, self.base.labels(axes), self.picks))

    def select(self, picks: Sequence[Pick]) -> RawTensor:
        asked = list(map(_composed, self.picks, picks))
        wanted = list(map(distinct, asked))
        part = reorder(self.base.select(wanted), list(map(places_in, wanted, asked)))
        return reformat(part, self.header.layout)

    def cuts(self, axis: int, entries: int) -> Cuts | None:
        pick = self.picks[axis]
        if not _ascends(pick) or not (cuts := self.base.cuts(axis, entries)):
            return None
        if not len(pick):
            return Cuts.even(0, 0, entries)
        rows = np.array([len(between(pick, *bounds)) for bounds in cuts.bounds()])
        counts = np.ceil(np.diff(cuts.before) * (rows / np.diff(cuts.positions))).astype(np.int64)
        positions, before = (np.append(0, np.cumsum(each[rows > 0])) for each in (rows, counts))
        return Cuts(positions, before).merged(entries)

    def entries(self) -> Iterator[Entries]:
        wanted = list(map(distinct, self.picks))
        ascending, places = Selection(self.base, wanted), map(places_in, wanted, self.picks)
        if ascending.cuts(self.best_axis, SIZES.block_entries):  # Other rows are never read.
            blocks = Lazy.entries(ascending)
        else:
            shape = self.base.header.shape
            blocks = (select_entries(block, shape, wanted) for block in self.base.entries())
        matchers = {
            axis: Matcher([as_listed(own)], [len(wanted[axis])])
            for axis, own in enumerate(places)
            if not is_identity(own, len(wanted[axis]))
        }
        for entries in blocks:
            for axis, matcher in matchers.items():
                entries = matcher.moved(entries, axis)
            yield entries

    @property
    def best_axis(self) -> int:
        return self.base.best_axis


class Transposed(View):
    """A tensor with its axes reversed."""

    def __init__(self, base: Lazy) -> None:
        super().__init__(base)
        self.header = transposed(base.header)

    def _other(self, axis: int) -> int:
        return self.header.ndim - 1 - axis

    def labels(self, axes: Container[int] = EVERY_AXIS) -> Labels:
        return self.base.labels([n for n in range(self.header.ndim) if self._other(n) in axes])[
            ::-1
        ]

    def select(self, picks: Sequence[Pick]) -> RawTensor:
        return transposed(self.base.select(picks[::-1]))

    def cuts(self, axis: int, entries: int) -> Cuts | None:
        return self.base.cuts(self._other(axis), entries)

    def entries(self) -> Iterator[Entries]:
        return (Entries(axes[::-1], element) for axes, element in self.base.entries())

    def load(self, shared: bool = False) -> RawTensor:
        return transposed(self.base.load(shared))

    @contextmanager
    def in_file(self) -> Iterator[RawTensor | None]:
        with self.base.in_file() as raw:
            yield raw and transposed(raw)

    @property
    def in_memory(self) -> bool:
        return self.base.in_memory

    @property
    def best_axis(self) -> int:
        return self._other(self.base.best_axis)
