"""LIBSVM and svmlight text: for each row, its targets and then index:value pairs."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain, islice, pairwise
from typing import NamedTuple

import numpy as np

from binsparse.blocks.types import INT32, INT64, is_text, signed_type, text_array
from binsparse.errors import ConversionError, FormatError, decoding, log_info
from binsparse.formats.base import (
    Contents,
    Foreign,
    Output,
    Probe,
    TextOptions,
    first_index,
    require_zero_fill,
    sole,
)
from binsparse.formats.text import printing, streams
from binsparse.formats.text.body import (
    Grammar,
    entry_bytes,
    grow_shape,
    line_fault,
    records,
    require_exact_in_floats,
    shown,
    sizes,
)
from binsparse.kernels.text import COMMENT, NUMBER, LibsvmRows, parse_pairs, print_entries
from binsparse.lazy.stored import Parse, Parsed, header_of
from binsparse.lazy.stream import Stream
from binsparse.model.layouts import NAMED, Layout
from binsparse.model.levels import Element
from binsparse.model.raw_tensor import Entries, Header, RawTensor
from binsparse.ops.labels import Labels
from binsparse.runtime.call import current
from binsparse.runtime.limits import SIZES
from binsparse.runtime.memory import Array, reserve
from binsparse.runtime.threads import ordered_map
from binsparse.storage.places import Opened

SUFFIXES = streams.with_codecs(".libsvm", ".svmlight", ".svm")
#: Published data sets often have no suffix, so match the text. Rows without pairs may come first.
START = re.compile(
    rb"([-+.\de]+\n)*(\d+ \d+ \d+\n)?[-+.,:\de]+[ \t]+"
    rb"(qid:\d+\s+)?\d+:[-+.\de]+(\s+\d+:|\s*$|\s*\n[-+\d])",
    re.I,
)
#: Scikit-learn writes 0-based indices by default, and may add this comment.
ZERO_BASED = b"# Column indices are zero-based"
#: The target before a row's pairs: the first field, or empty if the row starts with a blank.
HEAD = re.compile(rb"(?m)^(?:[ \t]+(?=(?:qid|\d+):)|[ \t]+$|[ \t]*([^\s#%]+))")
LABEL_LIST = re.compile(rb"\d+(,\d+)+")
SAMPLE_ROWS = 200
# The line length limit is high because one line holds a whole row.
LINE_BYTES = 64 << 20

AS_PAIRS = bytes.maketrans(b" \n", b": ")
#: The targets of a multi-label file.
WRITABLE_LABELS = re.compile(r"([0-9]+(,[0-9]+)*)?")


class _Piece(NamedTuple):
    rows: LibsvmRows
    #: Each row's target as text; None if the kernel parsed all targets as numbers.
    heads: list[bytes] | None


def _first_pair_is_weighted_target(lines: Sequence[bytes]) -> bool | None:
    """Return whether leading fields like 1:0.5 are target:weight, not pairs. None if ambiguous."""
    firsts = set()
    for fields in map(bytes.split, lines):
        first, second, *_ = (field.partition(b":")[0] for field in [*fields[:2], b""])
        if (
            not first.isdigit()
            or second.lower() == b"qid"
            or (second.isdigit() and int(first) >= int(second))
        ):
            return True
        firsts.add(int(first))
    return None if firsts <= {0, 1} else False


def _as_label(target: bytes | float) -> bytes:
    """Return a target as text, spelling a number the same whether or not the kernel parsed it."""
    if isinstance(target, bytes) and not NUMBER.fullmatch(target):
        return target
    return repr(float(target)).removesuffix(".0").encode()


class _Reader:
    def __init__(self, opened: Opened, options: TextOptions) -> None:
        self.opened, lines = opened, streams.Lines(streams.decompressed(opened), LINE_BYTES)
        first = lines.next_record()
        # The Extreme Classification Repository puts the numbers of rows, columns and labels first.
        is_sized = first and len(first.fields) == 3 and all(map(bytes.isdigit, first.fields))
        self.shape = sizes(first)[:2] if first and is_sized else None
        self.first_line = first.number + 1 if first and is_sized else 1
        self.base = 0 if ZERO_BASED in lines.comments else first_index(options, int(not is_sized))
        lines.comments = [line for line in lines.comments if b"Column indices are" not in line]
        self.attrs = lines.attrs()
        texts = (COMMENT.sub(b"", piece.text).split(b"\n") for piece in self._pieces())
        sample = [*islice(filter(bytes.strip, chain.from_iterable(texts)), SAMPLE_ROWS)]
        self.has_queries = bool(sample) and any(map(_is_query, sample[0].split()[:2]))
        self.has_targets, self.has_weights = True, False
        if sample and all(re.match(rb"(?!qid)[^\s:]+:", line) for line in sample):
            if (is_weighted := _first_pair_is_weighted_target(sample)) is None:
                raise FormatError(
                    f"{shown(sample[0].split()[0])} could be a target with its weight, or the "
                    "first pair of a row without a target; in that case, start each line with "
                    "a blank"
                )
            self.has_targets = self.has_weights = is_weighted
        self._is_multi_label = is_sized or any(LABEL_LIST.match(line) for line in sample)
        self._labels: dict[str, Array] | None = None

    def _pieces(self) -> Iterator[streams.TextBlock]:
        lines = streams.Lines(streams.decompressed(self.opened), LINE_BYTES)
        return lines.numbered_from(self.first_line)

    def _pairs(self, text: bytes) -> LibsvmRows | None:
        found = (parse_pairs(text, self.base, self.has_queries, dtype) for dtype in (INT32, INT64))
        return next(filter(None, found), None)

    def _parse(self, piece: streams.TextBlock) -> _Piece:
        """Parse a block. The kernel needs numeric targets, so set others aside and give it 0."""
        if self.has_targets and not self._is_multi_label and (rows := self._pairs(piece.text)):
            return _Piece(rows, None)
        heads: list[bytes] = []

        def stand_in(found: re.Match[bytes]) -> bytes:
            if not found[1] and found.string[found.end()] == ord("\n") and not self._is_multi_label:
                return b""  # A line of blanks is a row only in a multi-label file.
            heads.append(head := (found[1] or b"") if self.has_targets else b"")
            is_valid = (
                not head
                or LABEL_LIST.fullmatch(head)
                or all(map(NUMBER.fullmatch, head.split(b":", self.has_weights)))
            )
            return found[0] if not is_valid else b"0 " if self.has_targets else b"0 " + found[0]

        text = HEAD.sub(stand_in, piece.text)
        if rows := self._pairs(text):
            return _Piece(rows, heads)
        faults = (
            (line.number, self._fault(line.fields)) for line in records(text, piece.first_line)
        )
        raise FormatError("line {}: {}".format(*next(pair for pair in faults if pair[1])))

    def _fault(self, fields: list[bytes]) -> str | None:
        target, *pairs = fields
        if b":" in target and not self.has_weights:
            return f"it starts with {shown(target)}; start a row that has no target with a blank"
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

    def _targets(self, parts: Sequence[Array | list[bytes]]) -> dict[str, Array]:
        """Return the row labels. Targets are text, such as "2,5", if a row has several or none."""
        if all(isinstance(part, np.ndarray) for part in parts):
            return {"targets": np.concatenate([np.empty(0), *parts])}
        heads = [*map(_as_label, chain.from_iterable(parts))]
        if not any(heads):
            return {}
        if self.has_weights:
            pairs = np.array(
                [[*head.split(b":"), b"1"][:2] if head else [b"nan"] * 2 for head in heads]
            )
            with decoding("a target with a weight is one number"):
                return dict(zip(("targets", "weights"), pairs.T.astype(float), strict=True))
        if not self._is_multi_label and any(b"," in head for head in heads):
            self._refuse_blank_rows()
        return {"targets": text_array([head.decode() for head in heads])}

    def _refuse_blank_rows(self) -> None:
        """Reject lines of blanks, skipped earlier, now that label lists show they may be rows."""
        for text, first_line in self._pieces():
            if found := re.search(rb"(?m)^[ \t]+$", text):
                line = first_line + text.count(b"\n", 0, found.start())
                raise FormatError(
                    f"line {line} could be a row without labels or pairs; empty it if it is none, "
                    "and otherwise give it a pair such as 1:0"
                )

    def _parts(self) -> Iterator[LibsvmRows]:
        targets, queries, count = list[Array | list[bytes]](), [np.empty(0, INT64)], 0
        current().progress.stage("parsing", None)
        for rows, heads in ordered_map(self._parse, self._pieces(), backlog=2):
            reserve(32 * (count := count + rows.targets.size), "the targets")
            targets.append(rows.targets if heads is None else heads)
            queries.append(rows.queries)
            current().progress.advance(rows.values.size)
            yield rows
        self._labels = self._targets(targets)
        if self.has_queries:
            self._labels["queries"] = np.concatenate(queries)

    def _shape(self, height: int, width: int) -> tuple[int, int]:
        if self.shape and (height != self.shape[0] or width > self.shape[1]):
            raise FormatError(
                f"line {self.first_line - 1} declares the shape {tuple(self.shape)}, "
                f"but the rows need {(height, width)}"
            )
        return height, self.shape[1] if self.shape else width

    def read(self) -> RawTensor:
        ends, indices, values = [np.zeros(1, INT64)], [np.empty(0, INT32)], [np.empty(0)]
        count = 0
        for rows in self._parts():
            ends.append(rows.ends + count)
            indices.append(rows.indices)
            values.append(rows.values)
            reserve(24 * (count := count + rows.values.size), "the entries")
        columns = np.concatenate(indices)
        shape = self._shape(sum(map(len, ends)) - 1, *grow_shape([0], [columns]))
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
            width, count = grow_shape(width, [rows.indices]), count + rows.values.size
            if rows.values.size:
                lengths = np.diff(rows.ends, prepend=0)
                yield Entries([numbers.repeat(lengths), rows.indices], Element(rows.values))
        dtype = np.dtype("float64")
        return Header(self._shape(height, *width), dtype, NAMED["CSR"], count, attrs=self.attrs)

    def labels(self) -> Labels:
        if self._labels is None:
            header_of(self.parse())
        return [self._labels or {}, {}]


def _is_query(field: bytes) -> bool:
    return field[:4].lower() == b"qid:"


def _recognises(probe: Probe) -> bool:
    if not probe.is_plain_file:
        return False
    if probe.opened.place.has_suffix(*SUFFIXES):
        return True
    # A table's times of day look like pairs.
    is_table = probe.text.columns or probe.opened.place.has_suffix(
        *streams.with_codecs(".csv", ".tsv")
    )
    return not is_table and bool(START.match(streams.first_records(probe.opened)))


def _contents(probe: Probe) -> Contents:
    reader = _Reader(probe.opened, probe.text)
    return sole(
        Parsed(
            reader.read,
            reader.labels,
            parse=reader.parse,
            open_axes=() if reader.shape else (1,),
            nbytes=lambda: 2 * entry_bytes(probe.opened),
        )
    )


def by_rows(layout: Layout) -> Layout:
    return NAMED["COOR"] if layout.ndim == 2 else layout


def _heads(targets: Array, queries: Array | None) -> list[bytes]:
    heads = (
        [one.encode() for one in targets.tolist()]
        if is_text(targets)
        else printing.format_numbers(targets)
    )
    if queries is None:
        return heads
    return [*map(b" qid:".join, zip(heads, printing.format_numbers(queries), strict=True))]


class _Part(NamedTuple):
    """A block in which rows `start:stop` begin. Its first entries may continue the previous row."""

    start: int
    stop: int
    rows: Array
    columns: Array
    values: Array


def _text(targets: Array, queries: Array | None, part: _Part) -> bytes:
    """Format a block. Each row's text starts with the newline that ends the previous row."""
    values = np.require(printing.printable(part.values), None, ["C", "A"])
    text = bytes(print_entries([part.columns.astype(np.int64)], values, base=1))
    # `pairs` shifts the text by one byte, so these offsets point at the blank before each pair.
    starts = np.r_[0, np.flatnonzero(np.frombuffer(text, np.uint8) == ord("\n")) + 1]
    cuts = starts[part.rows.searchsorted(np.arange(part.start, part.stop + 1))].tolist()
    pairs, own = b" " + text.translate(AS_PAIRS), slice(part.start, part.stop)
    heads = _heads(targets[own], None if queries is None else queries[own])
    lines = [head + pairs[a:b] or b" " for head, (a, b) in zip(heads, pairwise(cuts), strict=True)]
    return b"\n".join(lines if part.start == 0 else [pairs[: cuts[0]], *lines])


def _parts(stream: Stream, widths: list[int]) -> Iterator[_Part]:
    """Yield blocks of bounded row and entry counts. Append each input block's width to `widths`."""
    step, start, nothing = SIZES.print_entries, 0, np.empty(0, np.int64)
    for (rows, columns), values in stream.entries():
        require_exact_in_floats(values, "LIBSVM text")
        widths.append(int(columns.max()) + 1)
        while rows.size:
            stop = min(int(rows[:step][-1]) + 1, start + step)
            taken = int(rows[:step].searchsorted(stop))
            yield _Part(start, stop, rows[:taken], columns[:taken], values[:taken])
            start, rows, columns, values = stop, rows[taken:], columns[taken:], values[taken:]
    for first in range(start, height := stream.header.shape[0], step):
        yield _Part(first, min(first + step, height), nothing, nothing, nothing)


def write(stream: Stream, output: Output) -> None:
    header = stream.header
    if header.ndim != 2 or header.dtype.kind == "c" or not header.shape[0]:
        raise ConversionError("LIBSVM text holds only a matrix of real numbers, with a row or more")
    require_zero_fill(header, "LIBSVM text")
    labels = output.labels[0] if output.labels else {}
    kept = {
        kind: labels[kind]
        for kind, types in (("targets", "biuf"), ("queries", "iu"))
        if kind in labels and labels[kind].dtype.kind in types
    }
    lists = labels.get("targets", np.empty(0))
    if is_text(lists) and lists.ndim == 1 and all(map(WRITABLE_LABELS.fullmatch, lists.tolist())):
        kept["targets"] = lists
    printing.warn_of_lost_labels(output, "LIBSVM", [kept, ()])
    if "targets" not in kept:
        log_info(f"{output.name}: the rows have no targets, so each is given 0")
    targets, widths = kept.get("targets", np.broadcast_to(0, header.shape[0])), [0]
    with streams.writing(output) as file:
        text = partial(_text, targets, kept.get("queries"))
        file.writelines(ordered_map(text, _parts(stream, widths)))
        if max(widths) < header.shape[1]:  # Every reader takes the width from the largest index.
            file.write(b" %d:0" % header.shape[1])
            log_info(f"{output.name}: a zero in the last column keeps the shape")
        file.write(b"\n")


FORMAT = Foreign(
    "LIBSVM",
    SUFFIXES,
    _recognises,
    _contents,
    write=write,
    has_labels=True,
    streams_as=by_rows,
)
