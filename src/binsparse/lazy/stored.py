"""A tensor whose arrays are in memory or in an open file, or that is parsed from text."""

from __future__ import annotations

from collections.abc import Callable, Container, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self, TypeAlias

import numpy as np

from binsparse.blocks.runs import Ranges, Runs
from binsparse.lazy.base import Cuts, Lazy, has_room_for
from binsparse.lazy.scanning import Scanner, can_pick, pick_columns
from binsparse.lazy.spilling import without_duplicates
from binsparse.model.layouts import coordinate_layout
from binsparse.model.levels import Element
from binsparse.model.raw_tensor import Entries, Header, RawTensor
from binsparse.ops.building import empty
from binsparse.ops.indexing import assemble, between, select, select_entries, shifted
from binsparse.ops.keys import Pick, as_listed
from binsparse.ops.labels import EVERY_AXIS, Labels, per_axis
from binsparse.ops.loading import read, scan_is_ordered
from binsparse.ops.reshaping import copied, stack
from binsparse.ops.structure import expand, expanded
from binsparse.runtime.caching import cached_property
from binsparse.runtime.limits import SIZES
from binsparse.runtime.memory import Array, reserve

#: Yields a text file's stored entries, a few megabytes at a time, and then returns their header.
Parse: TypeAlias = Generator[Entries, None, Header]

#: A strided slice with more rows than this is served by reading its whole range.
MOST_STEPS = 1 << 22
#: A shuffle reads this many chunks at a time, since the chunks at each end are only partly used.
RUN_CHUNKS = 2


def _constant(value: Any) -> Any:
    """Return `value`. A partial of this function can be pickled, unlike a lambda."""
    return value


def _nothing(*_: object) -> None:
    pass


@dataclass(eq=False)
class Stored(Lazy):
    """A tensor in a file or in memory. It is opened on first use, so listing a file is cheap."""

    open: Callable[[], RawTensor]
    read_labels: Callable[[], Labels] = tuple
    #: Side data that a conversion keeps, by name: other tensors, arrays and plain values.
    beside: Callable[[], Mapping[str, object]] = dict
    #: A symmetry that the file declares for a dense matrix, which no Binsparse structure can keep.
    dense_symmetry: Callable[[], str | None] = _nothing
    #: Called with concat's `axis` (None if not given). Raises if the file cannot be joined on it.
    check_join: Callable[[int | None], None] = _nothing
    open_axes: tuple[int, ...] = ()
    name: str = Lazy.name
    #: See `Scanner`.
    memo: dict[str, Array | None] = field(default_factory=dict, init=False)

    @classmethod
    def of(cls, raw: RawTensor, labels: Labels = (), name: str = Lazy.name) -> Self:
        return cls(partial(_constant, raw), partial(_constant, labels), name=name)

    @cached_property
    def raw(self) -> RawTensor:
        return self.open()

    @property
    def header(self) -> Header:  # type: ignore[override]
        return self.raw.header

    @property
    def in_memory(self) -> bool:
        return self.raw.in_memory

    @property
    def is_large_text(self) -> bool:
        return False

    @cached_property
    def _scanner(self) -> Scanner:
        return Scanner(self.raw, self.memo)

    def altered(self, change: Callable[[Any], Any]) -> Self:
        """Return a copy that applies `change` to the opened tensor or its header."""
        return replace(self, open=lambda: change(self.open()))

    def labels(self, axes: Container[int] = EVERY_AXIS) -> Labels:
        return per_axis(self.read_labels(), self.header.ndim, axes)

    def in_file(self) -> AbstractContextManager[RawTensor | None]:
        return nullcontext(None if self._holds_arrays else self.raw)

    def _own(self, part: RawTensor) -> RawTensor:
        """Copy `part` if it may share this tensor's in-memory arrays, since the caller owns it."""
        return copied(part) if self._holds_arrays else part

    @cached_property
    def _holds_arrays(self) -> bool:
        return any(isinstance(array, np.ndarray) for array in self.raw.arrays.values())

    def load(self, shared: bool = False) -> RawTensor:
        return read(self.raw) if shared else self._own(read(self.raw))

    def _can_seek(self, axis: int) -> bool:
        raw = self.raw
        return raw.layout.order[0] == axis and not raw.structure and self._scanner.seekable

    def cuts(self, axis: int, entries: int) -> Cuts | None:
        return self._scanner.cuts(entries) if self._can_seek(axis) else None

    def shortest_read(self) -> int:
        arrays = self.raw.arrays.values()
        if any(getattr(array, "sequential", False) for array in arrays):
            return self.raw.count
        # Use `gap`, not the chunk size: a chunk without filters can be read in part.
        chunk = max(getattr(array, "gap", 0) + 1 for array in arrays)
        return max(SIZES.run_entries, RUN_CHUNKS * chunk)

    def entries(self) -> Iterator[Entries]:
        raw, scanner = self.raw, self._scanner
        # Duplicates can be left for the caller to sum, except Booleans and narrow integers, which
        # add up differently once the caller has widened them.
        adds_up = raw.sums_duplicates and (raw.dtype.kind in "fc" or raw.dtype.itemsize == 8)
        if adds_up or scanner.finds_duplicates or scan_is_ordered(raw):
            return scanner.entries()
        return without_duplicates(raw.header, scanner.entries(), raw.sums_duplicates)

    def select(self, picks: Sequence[Pick]) -> RawTensor:
        raw, shape = self.raw, tuple(map(len, picks))
        if shape == raw.shape:
            return expand(self.load())
        if not all(shape):
            return empty(replace(raw, structure=None), raw.layout, shape)
        axis = raw.layout.order[0]
        rows, is_whole = picks[axis], shape[:axis] + shape[axis + 1 :] == self._row_shape
        if (
            not is_whole
            and 2 * len(rows) > raw.shape[axis]
            and (found := self._pick_columns(picks))
        ):
            return self._assembled([found], picks)
        if not self._can_seek(axis):
            return self._assembled(self._scanner.entries(), picks)
        is_listed = not isinstance(rows, range) or rows.step == 1 or len(rows) <= MOST_STEPS
        if is_listed and (is_whole or len(rows) == 1):
            part = self._scanner.rows(_runs(rows))
            if not is_whole:
                part = select(part, [*picks[:axis], range(1), *picks[axis + 1 :]])
            return self._own(part)
        parts = list(self._select_in_blocks(picks, is_listed))
        return self._own(parts[0]) if len(parts) == 1 else stack(parts[0], parts, axis)

    @cached_property
    def _row_shape(self) -> tuple[int, ...]:
        shape, axis = self.raw.shape, self.best_axis
        return shape[:axis] + shape[axis + 1 :]

    def _select_in_blocks(self, picks: Sequence[Pick], is_listed: bool) -> Iterator[RawTensor]:
        """Select parts of rows in blocks. Unless `is_listed`, the rows between are read too."""
        raw, axis, size = self.raw, self.raw.layout.order[0], 0
        rows, picks = picks[axis], list(picks)
        start, stop = int(rows[0]), int(rows[-1]) + 1
        entries = SIZES.block_entries * ((stop - start) // len(rows) if is_listed else 1)
        cuts = [(start, stop)]
        if raw.count > entries:
            cuts = list(self._scanner.cuts(entries, start, stop).bounds())
        for first, last in cuts:
            if len(own := between(rows, first, last)):
                picks[axis] = range(len(own)) if is_listed else shifted(own, -first)
                part = self._scanner.rows(_runs(own if is_listed else range(first, last)))
                yield (part := select(part, picks))
                reserve(size := size + part.nbytes, "the slice")

    def _pick_columns(self, picks: Sequence[Pick]) -> Entries | None:
        """Scan all rows for a few columns, which is fastest if most rows are wanted."""
        raw = self.raw
        if (
            not can_pick(raw)
            or 2 * len(columns := picks[raw.layout.order[1]]) >= raw.stored_shape[1]
        ):
            return None
        return pick_columns(raw, as_listed(columns))

    def _assembled(self, blocks: Iterable[Entries], picks: Sequence[Pick]) -> RawTensor:
        raw, shape = self.raw, [len(pick) for pick in picks]
        found, size = [], 0
        for block in blocks:
            block = select_entries(block, raw.shape, picks)
            found.append([*block.coordinates, block.values])
            reserve(size := size + sum(column.nbytes for column in found[-1]), "the slice")
        if not found:
            return empty(replace(raw, structure=None), raw.layout, shape)
        *coordinates, values = map(np.concatenate, zip(*found, strict=True))
        result = assemble(raw, shape, Entries(coordinates, Element(values)))
        if result.count != values.size and not raw.sums_duplicates:
            # The duplicates were in different blocks, so went unnoticed. `read` reports one.
            read(RawTensor.of(coordinate_layout(len(shape)), shape, coordinates, values))
        return result


def _runs(rows: Pick) -> Ranges:
    return rows if isinstance(rows, range) and rows.step == 1 else Runs.of(as_listed(rows))


def header_of(parse: Parse) -> Header:
    """Run a parser to its end, and keep none of its entries."""
    try:
        while True:
            next(parse)
    except StopIteration as end:
        header: Header = end.value
        return header


@dataclass(eq=False, kw_only=True)
class Parsed(Stored):
    """A tensor in a text file. `open` parses it whole, and `parse` streams its entries."""

    parse: Callable[[], Parse]
    #: A high estimate of the entries' size in bytes, made without parsing them.
    nbytes: Callable[[], int]
    #: Reads just the header, if the text begins with one.
    read_header: Callable[[], Header] | None = None
    #: Computes the header without keeping entries, if that is faster than `parse`.
    scan: Callable[[], Header] | None = None

    @property
    def in_memory(self) -> bool:
        return "raw" in self.__dict__

    @property
    def is_large_text(self) -> bool:
        return self.nbytes() > SIZES.large_text_bytes

    @property
    def _can_be_held(self) -> bool:
        return self.in_memory or has_room_for(self.nbytes())

    @property
    def header(self) -> Header:  # type: ignore[override]
        return self.raw.header if self.in_memory else self._first_header

    @cached_property
    def _first_header(self) -> Header:
        if self.read_header:
            return self.read_header()
        if self._can_be_held:
            return self.raw.header
        return self.scan() if self.scan else header_of(self.parse())

    def altered(self, change: Callable[[Any], Any]) -> Self:
        def parse() -> Parse:
            header: Header = change((yield from self.parse()))
            return header

        read_header = (own := self.read_header) and (lambda: change(own()))
        return replace(super().altered(change), parse=parse, read_header=read_header, scan=None)

    def _can_seek(self, axis: int) -> bool:
        return self.in_memory and super()._can_seek(axis)

    def shortest_read(self) -> int:
        return self.header.count

    def entries(self) -> Iterator[Entries]:
        if self._can_be_held:
            return super().entries()
        return map(partial(expanded, self.header.structure), self.parse())
