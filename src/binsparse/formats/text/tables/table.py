"""Building a labelled tensor from the rows of a table's files."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from binsparse.blocks.types import INT32
from binsparse.errors import ConversionError, FormatError, OptionError, brief, listing, log_warning
from binsparse.formats.base import Contents, TableOptions, TextOptions, first_index, sole
from binsparse.formats.text.body import listed_header, ones, sorted_entries
from binsparse.formats.text.tables.columns import Choice, position
from binsparse.formats.text.tables.rows import (
    Declared,
    Names,
    PartReader,
    Plan,
    ReplanError,
    Rows,
    resolve_duplicates,
    resolve_duplicates_on_disk,
)
from binsparse.lazy.stored import Parse, Parsed
from binsparse.model.layouts import Layout, coordinate_layout, layout_for_entries
from binsparse.model.levels import Element
from binsparse.model.raw_tensor import Entries, Header, RawTensor
from binsparse.ops.labels import Labels, axis_word
from binsparse.ops.structure import expand, expanded
from binsparse.runtime.call import current
from binsparse.runtime.memory import Array, reserve, working_memory

Result = TypeVar("Result")

#: A generous estimate of a row's memory while its names wait to be mapped to indices.
BYTES_FOR_A_ROW = 1000


#: Opens a file, given the wanted columns and whether a header is likely. Errors raised inside the
#: context name the file.
Opener = Callable[[Sequence[str | int] | None, bool], AbstractContextManager[PartReader]]


class Table:
    def __init__(
        self, files: Sequence[Opener], text: TextOptions, nbytes: int | None = None
    ) -> None:
        """Choose the columns from the first file. `nbytes` estimates the size of several files."""
        if text.symmetry not in (None, "general"):
            raise OptionError(
                "symmetry= is not for tables; open_table has symmetric= (--symmetric)"
            )
        self.files, self.text, self.options = files, text, text.table or TableOptions()
        with files[0](text.columns, True) as first:
            self.choice, dtype, self.declared = first.choose()
            self.name, self.columns, self.nbytes = (
                first.name,
                first.columns,
                nbytes or first.nbytes(),
            )
        options, declared, rank = self.options, self.declared, len(self.choice.ids)
        named = [self.columns[n].has_names for n in self.choice.ids]
        self.plan = Plan(named if options.ids == "auto" else [options.ids == "names"] * rank, dtype)
        self.is_symmetric = options.symmetric or (
            declared.is_symmetric and options.square is not False
        )
        answers = (
            self.is_symmetric or None,
            options.square,
            self.choice.is_square,
            declared.is_graph,
        )
        self._is_square = next((answer for answer in answers if answer is not None), None)
        if (options.square or options.symmetric) and rank != 2:
            raise OptionError(f"a table with {rank} columns of ids is not square")
        if options.shape is not None and len(options.shape) != rank:
            raise OptionError(f"the shape {options.shape} does not suit {rank} columns of ids")
        self._header: Header | None = None
        self._labels: list[dict[str, Array]] = [{} for _ in named]

    @property
    def is_square(self) -> bool:
        if self._is_square is None:
            return self.declared.is_likely_graph and not any(self.plan.named)
        return bool(self._is_square)

    def _like_first(self, reader: PartReader) -> Choice:
        """Find the chosen columns in a later file, which may reorder them or omit the header."""
        headings, own = (
            [column.heading for column in one] for one in (self.columns, reader.columns)
        )
        used: Sequence[int | None] = self.choice.used
        if headings != own and None not in (headings[0], own[0]):
            used = [position(headings[n] or n, own) for n in self.choice.used]
        if None in (headings[0], own[0]):
            differs = len(own) != len(headings) or own[0] is not None
        else:
            differs = not self.text.columns and sum(map(bool, own)) > sum(map(bool, headings))
        if None in used or differs:
            first = (
                listing(filter(None, headings))
                if any(headings)
                else f"{len(headings)}, without a header"
            )
            raise FormatError(f"its columns are not those of {self.name}, which has {first}")
        found = [n for n in used if n is not None]
        rank = len(self.choice.ids)
        return Choice(found[:rank], found[rank] if found[rank:] else None, self.choice.is_square)

    def _rows(self, later: list[Declared]) -> Generator[Rows, None, None]:
        wanted = [self.columns[n].heading or n for n in self.choice.used]
        is_headed = self.columns[0].heading is not None
        for number, open_file in enumerate(self.files):
            arguments = (wanted, is_headed) if number else (self.text.columns, True)
            with open_file(*arguments) as reader:
                choice = self._like_first(reader) if number else self.choice
                if number and (own := reader.axes(choice)).shape and own not in later[-1:]:
                    later.append(own)
                yield from (rows for rows in reader.rows(choice, self.plan) if len(rows.ids[0]))

    def _numbered(
        self, spaces: Sequence[tuple[list[int], Names]], later: list[Declared]
    ) -> Iterator[Rows]:
        """Yield rows with names mapped to indices, in big batches as each rehashes all names."""

        def number(batch: Sequence[Rows]) -> Rows:
            columns: list[Any] = [*zip(*(rows.ids for rows in batch), strict=True)]
            found = [names.number([columns[n] for n in axes]) for axes, names in spaces]
            columns = [
                own if is_named else np.concatenate(own)
                for own, is_named in zip(columns, self.plan.named, strict=True)
            ]
            for (axes, _), indices in zip(spaces, found, strict=True):
                columns[axes[0] : axes[-1] + 1] = indices
            values = [rows.values for rows in batch if rows.values is not None]
            return Rows(columns, np.concatenate(values) if values else None)

        batch, count = list[Rows](), 0
        with closing(self._rows(later)) as pieces:
            for rows in pieces:
                batch.append(rows)
                reserve(32 * (count := count + len(rows.ids[0])), "the entries")
                most = max(
                    [working_memory() // BYTES_FOR_A_ROW, *(len(names) for _, names in spaces)]
                )
                if not spaces or count >= most:
                    yield number(batch) if spaces else rows
                    batch, count = [], 0
        if batch:
            yield number(batch)

    def _entries(self) -> Iterator[Entries]:
        """Yield the entries in file order, mirrored into the lower triangle if symmetric.

        Sets the header and the labels once exhausted.
        """
        plan, declared, rank, count = self.plan, self.declared, len(self.plan.named), 0
        plan.named = [any(plan.named)] * 2 if self.is_square else plan.named
        known = declared.names or [()] * rank
        groups = [[0, 1]] if self.is_square else [[axis] for axis in range(rank)]
        spaces = [(axes, Names(known[axes[0]])) for axes in groups if plan.named[axes[0]]]
        shape, progress = list(declared.shape or [0] * rank), current().progress
        progress.stage("parsing", None)
        later: list[Declared] = []
        for ids, values in self._numbered(spaces, later):
            coordinates = [
                own if is_named else self._from_zero(own)
                for own, is_named in zip(ids, plan.named, strict=True)
            ]
            shape = [
                max(size, int(own.max()) + 1) for size, own in zip(shape, coordinates, strict=True)
            ]
            if self.is_symmetric:
                coordinates = [np.maximum(*coordinates), np.minimum(*coordinates)]
            progress.advance(size := coordinates[0].size)
            count += size
            yield Entries(coordinates, ones(size) if values is None else Element(values))
        shape = [*map(max, zip(shape, *(own.shape for own in later), strict=True))]
        for axes, names in spaces:
            if listed := [[*own.names[n]] for own in later for n in axes if own.names[n]]:
                names.number([listed])
            array = names.array()
            for axis in axes:
                shape[axis], self._labels[axis] = len(names), {"names": array}
                # With a value column, a repeated header line already fails as a non-number.
                heading = self.columns[self.choice.ids[axis]].heading
                if plan.dtype is None and heading and (array == heading).any():
                    log_warning(
                        f"{self.name}: {brief(heading)} is also an id; is the header repeated?"
                    )
        if self._is_square is None and len(spaces) == 2:
            if (name := spaces[0][1].shared_with(spaces[1][1])) is not None:
                raise FormatError(
                    f"both columns of ids have the name {brief(name)}; tell open_table whether "
                    "they are the nodes of one graph, with square=True (--square) or square=False "
                    "(--no-square)"
                )
        structure = "symmetric_lower" if self.is_symmetric else None
        self._header = listed_header(
            self._shape(shape), count, plan.dtype, structure=structure, attrs=declared.attrs
        )

    def _from_zero(self, ids: Array) -> Array:
        if not first_index(self.text, self.declared.index_base):
            return ids
        if not ids.all():
            raise FormatError(
                "there is an id 0, but the ids count from 1; if they count from 0, pass "
                "index_base=0 (--index-base 0)"
            )
        return ids - 1

    def _shape(self, reached: Sequence[int]) -> Sequence[int]:
        given = self.options.shape or [None] * len(reached)
        if self.is_square:
            if len(sizes := {*given} - {None}) > 1:
                raise OptionError(
                    f"the shape {given} is not square, as this table is; pass square=False "
                    "(--no-square)"
                )
            reached, given = [max(reached)] * 2, [*(sizes or [None])] * 2
        for axis, (size, least) in enumerate(zip(given, reached, strict=True)):
            if size is not None and (size < least or (self.plan.named[axis] and size > least)):
                what = "names" if self.plan.named[axis] else "indices"
                raise FormatError(
                    f"the ids need {least:,} {axis_word(axis, len(given))} {what}, and shape= "
                    f"(--shape) gives {size:,}"
                )
        return [
            least if size is None else int(size) for size, least in zip(given, reached, strict=True)
        ]

    def _planned(self, attempt: Callable[[], Result]) -> Result:
        while True:
            try:
                return attempt()
            except ReplanError:
                continue

    def _listed(self) -> Header:
        """Return the header before duplicates are resolved. This may take a pass over the files."""
        if self._header is None:
            self._planned(lambda: all(self._entries()))
        assert self._header
        return self._header

    def _layout(self, header: Header) -> Layout:
        """Return a layout that is fast to slice for `open_table`, or COO for `load`."""
        return (
            layout_for_entries(header.shape, header.count)
            if self.text.table
            else coordinate_layout(header.ndim)
        )

    def header(self) -> Header:
        header = self._listed()
        is_counted = self.options.duplicates != "last" and not (
            self.text.table and header.structure
        )
        if self.text.table:
            header = replace(header, count=header.most_entries, structure=None)
        return replace(header, layout=self._layout(header), is_counted=is_counted)

    def _describe(self, index: Sequence[int]) -> str:
        base = first_index(self.text, self.declared.index_base)
        ids = (
            kinds["names"][n : n + 1].tolist()[0] if kinds else n + base
            for kinds, n in zip(self._labels, index, strict=True)
        )
        return ", ".join(map(brief, ids))

    def _gathered(self) -> list[Array]:
        def joined(pieces: Sequence[Array]) -> Array:
            return pieces[1] if len(pieces) == 2 else np.concatenate(pieces)

        dtype, size = self.plan.dtype, 0
        columns = [[np.empty(0, INT32)] for _ in self.plan.named] + [[np.empty(0, dtype)]] * (
            dtype is not None
        )
        for coordinates, element in self._entries():
            for pieces, array in zip(columns, [*coordinates, element.values], strict=False):
                pieces.append(array)
                size += array.nbytes
            reserve(2 * size, "the entries")
        return [joined(columns.pop(0)) for _ in range(len(columns))]

    def read(self) -> RawTensor:
        columns, header = self._planned(self._gathered), self._listed()
        element = ones(header.count) if header.iso else Element(columns.pop())
        if (duplicates := self.options.duplicates) != "sum":
            columns, element = resolve_duplicates(
                Entries(columns, element), header.shape, duplicates, self._describe
            )
        extras = {"attrs": header.attrs, "structure": header.structure}
        layout = self._layout(header)
        raw = sorted_entries(header.shape, columns, element, self._describe, layout, **extras)
        return expand(raw) if self.text.table else raw

    def parse(self) -> Parse:
        header, entries = self._listed(), self._entries()
        if (duplicates := self.options.duplicates) != "sum":
            entries = resolve_duplicates_on_disk(entries, header, duplicates, self._describe)
        yield from map(partial(expanded, header.structure if self.text.table else None), entries)
        return self.header()

    def labels(self) -> Labels:
        self._listed()
        return self._labels

    def check_join(self, axis: int | None) -> None:
        if self.declared.shape or self.options.shape:
            return
        if not self.labels()[(axis or 0) % len(self._labels)]:
            raise ConversionError(
                "its ids are integers, which concat would shift. For the parts of one table, use "
                "open_table (--one-table); to stack them, give each to open_table with its "
                "shape= (--shape)"
            )

    def unused(self) -> list[str]:
        return [
            f"column {column.heading or n}"
            for n, column in enumerate(self.columns)
            if n not in self.choice.used and column.heading != "" and column.kind != "nothing"
        ]

    def contents(self) -> Contents:
        is_sized = self.declared.shape or self.options.shape
        matrix = Parsed(
            self.read,
            self.labels,
            parse=self.parse,
            scan=self.header,
            nbytes=lambda: self.nbytes,
            check_join=self.check_join,
            open_axes=() if is_sized else tuple(range(len(self._labels))),
        )
        return sole(matrix, self.unused)


def of_one_file(reader: PartReader, text: TextOptions) -> Contents:
    return Table([lambda *_: nullcontext(reader)], text).contents()
