"""LIBSVM and svmlight text: for each row, a target and then index:value pairs."""

from __future__ import annotations

import re
from collections.abc import Iterator

import numpy as np

from binsparse.blocks.types import INT32, INT64, Array, signed_type
from binsparse.errors import FormatError
from binsparse.formats.base import (
    Catalogue,
    Foreign,
    Labels,
    Probe,
    TextOptions,
)
from binsparse.formats.text import streams
from binsparse.formats.text.body import Grammar, line_fault, records, shown
from binsparse.formats.text.entries import entry_bytes, reach
from binsparse.formats.text.libsvm_writer import by_rows, write
from binsparse.kernels.parsing import NUMBER, Rows, parse_pairs
from binsparse.lazy.stored import Parse, Parsed, header_of
from binsparse.model.header import Header
from binsparse.model.layouts import NAMED
from binsparse.model.levels import Element
from binsparse.model.raw_tensor import Entries, RawTensor
from binsparse.runtime.call import current
from binsparse.runtime.memory import reserve
from binsparse.runtime.threads import ordered_map
from binsparse.storage.places import Opened

SUFFIXES = streams.with_codecs(".libsvm", ".svmlight", ".svm")
#: Published sets often have no suffix. Rows without a pair may come first.
START = re.compile(
    rb"([-+.\de]+\n)*[-+.,\de]+[ \t]+(qid:\d+\s+)?\d+:[-+.\de]+(\s+\d+:|\s*$|\s*\n[-+\d])", re.I
)
#: Scikit-learn counts from 0 unless told otherwise, and may say so.
ZERO_BASED = b"# Column indices are zero-based"
# A whole row is one line.
LINE_BYTES = 64 << 20


class _Reader:
    def __init__(self, opened: Opened, options: TextOptions) -> None:
        self.opened, lines = opened, streams.Lines(streams.decompressed(opened), LINE_BYTES)
        first = lines.next_record()
        self.base = 0 if ZERO_BASED in lines.comments else options.index_base
        lines.comments = [line for line in lines.comments if b"Column indices are" not in line]
        self.attrs = lines.attrs()
        self.has_queries = bool(first and any(map(_is_query, first.fields[1:2])))
        self._labels: dict[str, Array] | None = None

    def _parse(self, piece: streams.Piece) -> Rows:
        for index_type in (INT32, INT64):
            if rows := parse_pairs(piece.text, self.base, self.has_queries, index_type):
                return rows
        faults = ((line.number, self._fault(line.fields)) for line in records(*piece))
        raise FormatError("line {}: {}".format(*next(pair for pair in faults if pair[1])))

    def _fault(self, fields: list[bytes]) -> str | None:
        target, *pairs = fields
        if re.fullmatch(rb"\d+(,\d+)+", target):
            return f"{shown(target)} is several targets or has a decimal comma; neither is read"
        if b":" in target:
            return "it has no target, as in a multi-label file; those are not read"
        if not NUMBER.fullmatch(target):
            return f"the target {shown(target)} is not a number"
        if any(map(_is_query, pairs[:1])) != self.has_queries:
            return "either every row has a qid or none does"
        if self.has_queries and line_fault([query := pairs.pop(0)[4:]], Grammar((), INT64)):
            return f"the qid {shown(query)} is not a 64-bit integer"
        grammar = Grammar((None,), np.dtype("float64"), self.base)
        for pair in pairs:
            if not re.fullmatch(rb"\d+:[^:]+", pair):
                return f"{shown(pair)} is not a pair such as 3:0.5"
            if fault := line_fault(pair.split(b":"), grammar):
                return fault
        return None

    def _parts(self) -> Iterator[Rows]:
        targets, queries, count = [np.empty(0)], [np.empty(0, INT64)], 0
        pieces = streams.Lines(streams.decompressed(self.opened), LINE_BYTES).numbered_from(1)
        current().progress.stage("parsing", None)
        for rows in ordered_map(self._parse, pieces, backlog=2):
            reserve(32 * (count := count + rows.targets.size), "the targets")
            targets.append(rows.targets)
            queries.append(rows.queries)
            current().progress.advance(rows.values.size)
            yield rows
        self._labels = {"targets": np.concatenate(targets)}
        if self.has_queries:
            self._labels["queries"] = np.concatenate(queries)

    def read(self) -> RawTensor:
        ends, indices, values = [np.zeros(1, INT64)], [np.empty(0, INT32)], [np.empty(0)]
        count = 0
        for rows in self._parts():
            ends.append(rows.ends + count)
            indices.append(rows.indices)
            values.append(rows.values)
            reserve(24 * (count := count + rows.values.size), "the entries")
        columns = np.concatenate(indices)
        shape = [sum(map(len, ends)) - 1, *reach([0], [columns])]
        dtype = signed_type(max(count, *shape))
        arrays = [np.concatenate(ends, dtype=dtype), columns.astype(dtype, copy=False)]
        return RawTensor.of(
            NAMED["CSR"],
            shape,
            arrays,
            np.concatenate(values),
            attrs=self.attrs,
            sums_duplicates=True,
        )

    def parse(self) -> Parse:
        height, width, count = 0, [0], 0
        for rows in self._parts():
            numbers = np.arange(height, height := height + rows.ends.size)
            width, count = reach(width, [rows.indices]), count + rows.values.size
            if rows.values.size:
                lengths = np.diff(rows.ends, prepend=0)
                yield Entries([numbers.repeat(lengths), rows.indices], Element(rows.values))
        dtype = np.dtype("float64")
        return Header((height, *width), dtype, NAMED["CSR"], count, attrs=self.attrs)

    def labels(self) -> Labels:
        if self._labels is None:
            header_of(self.parse())
        return [self._labels or {}, {}]


def _is_query(field: bytes) -> bool:
    return field[:4].lower() == b"qid:"


def _recognises(probe: Probe) -> bool:
    if probe.root or not probe.opened.data:
        return False
    if probe.opened.place.has_suffix(*SUFFIXES):
        return True
    # A table's times of day look like pairs.
    is_table = probe.text.columns or probe.opened.place.has_suffix(
        *streams.with_codecs(".csv", ".tsv")
    )
    return not is_table and bool(START.match(streams.first_records(probe.opened)))


def _catalogue(probe: Probe) -> Catalogue:
    reader = _Reader(probe.opened, probe.text)
    return Catalogue.single(
        Parsed(
            reader.read,
            reader.labels,
            parse=reader.parse,
            nbytes=lambda: 2 * entry_bytes(probe.opened),
        )
    )


FORMAT = Foreign(
    "LIBSVM",
    SUFFIXES,
    _recognises,
    _catalogue,
    write_stream=write,
    has_labels=True,
    streams_as=by_rows,
)
