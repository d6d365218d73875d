"""From the rows of any table to a tensor with labels."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import NamedTuple, cast

import numpy as np

from binsparse.blocks.types import INT32, Array, DType
from binsparse.errors import OptionError, brief, note
from binsparse.formats.base import Catalogue, Labels, Probe
from binsparse.formats.text.entries import listed_header, ones, reach, sorted_entries
from binsparse.formats.text.tables.columns import Choice, Coded, Column, Names
from binsparse.lazy.stored import Parse, Parsed, header_of
from binsparse.model.levels import Element
from binsparse.model.raw_tensor import Entries, RawTensor
from binsparse.runtime.call import current
from binsparse.runtime.memory import reserve


class Part(NamedTuple):
    """Some rows: for each axis their indices or names, and their values if there are any."""

    ids: Sequence[Array | Coded]
    values: Array | None


class Table(ABC):
    def __init__(
        self, probe: Probe, columns: Sequence[Column], choice: Choice, dtype: DType | None
    ) -> None:
        if probe.text.symmetry not in (None, "general"):
            raise OptionError("a table is read as it is listed, so symmetry= does not apply")
        self.probe, self.columns, self.choice, self.dtype = probe, columns, choice, dtype
        self.attrs: dict[str, str] = {}
        #: For each axis, whether its ids are names.
        self.named = [columns[n].has_names for n in choice.ids]
        self.named = [any(self.named)] * 2 if choice.is_square else self.named
        #: What the file says of each axis besides its entries: a least size, and its first names.
        self.declared_shape = [0] * len(choice.ids)
        self.declared_names: list[Sequence[str]] = [()] * len(choice.ids)
        self._labels: Labels | None = None

    @abstractmethod
    def parts(self) -> Iterator[Part]: ...

    @abstractmethod
    def nbytes(self) -> int: ...

    def _entries(self) -> Iterator[tuple[list[Array], Array | None]]:
        """At its end, the shape and the labels are known."""
        rank, progress = len(self.named), current().progress
        spaces = [[0, 1]] if self.choice.is_square else [[axis] for axis in range(rank)]
        named = [
            (axes, Names(self.declared_names[axes[0]])) for axes in spaces if self.named[axes[0]]
        ]
        shape = self.declared_shape
        progress.stage("parsing", None)
        for ids, values in self.parts():
            coordinates = cast(list[Array], list(ids))
            for axes, names in named:
                numbered = names.number([cast(Coded, ids[axis]) for axis in axes])
                coordinates[axes[0] : axes[-1] + 1] = numbered
            shape = reach(shape, coordinates)
            progress.advance(coordinates[0].size)
            if coordinates[0].size:
                yield coordinates, values
        self.shape = [max(shape)] * 2 if self.choice.is_square else list(shape)
        self._labels = [{} for _ in shape]
        for axes, names in named:
            array = names.array()
            for axis in axes:
                self.shape[axis], self._labels[axis]["names"] = len(names), array
                # With values, a header that comes again is refused as no number.
                if self.dtype is None and (heading := self.columns[self.choice.ids[axis]].heading):
                    if heading in names:
                        where = self.probe.opened.place.name
                        note(f"{where}: the heading {brief(heading)} comes again, as a name")

    def read(self) -> RawTensor:
        arrays = [[np.empty(0, INT32)] for _ in self.named]
        arrays += [] if self.dtype is None else [[np.empty(0, self.dtype)]]
        size = 0
        for coordinates, values in self._entries():
            for parts, array in zip(arrays, [*coordinates, values], strict=False):
                assert array is not None
                parts.append(array)
                size += array.nbytes
            reserve(2 * size, "the entries")
        joined = [np.concatenate(arrays.pop(0)) for _ in range(len(arrays))]
        element = ones(joined[0].size) if self.dtype is None else Element(joined.pop())
        return sorted_entries(self.shape, joined, element, attrs=self.attrs, base=0)

    def parse(self) -> Parse:
        count = 0
        for coordinates, values in self._entries():
            count += coordinates[0].size
            element = ones(coordinates[0].size) if values is None else Element(values)
            yield Entries(coordinates, element)
        return listed_header(self.shape, count, self.dtype, attrs=self.attrs)

    def labels(self) -> Labels:
        if self._labels is None and any(self.named):
            header_of(self.parse())
        return self._labels or [{} for _ in self.named]

    def unused(self) -> list[str]:
        return [
            f"column {column.heading or n}"
            for n, column in enumerate(self.columns)
            if n not in self.choice.used and column.heading != "" and column.kind != "nothing"
        ]


def catalogue(table: Table) -> Catalogue:
    matrix = Parsed(table.read, table.labels, parse=table.parse, nbytes=table.nbytes)
    return Catalogue({"": matrix}, "", table.unused)
