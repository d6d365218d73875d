"""Writing a table with a row for each entry."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from binsparse.errors import ConversionError, brief, log_warning
from binsparse.formats.base import Output, require_zero_fill
from binsparse.formats.text import printing, streams
from binsparse.formats.text.tables.columns import escape_formula
from binsparse.kernels.text import print_entries
from binsparse.lazy.stream import Stream
from binsparse.model.raw_tensor import Header
from binsparse.ops.labels import axis_word
from binsparse.runtime.memory import Array

_Blocks = Iterable[tuple[list[Array], Array]]


class IdColumn(NamedTuple):
    word: str
    #: None if the column holds indices instead of names.
    names: list[str] | None

    @property
    def heading(self) -> str:
        return self.word if self.names is None else f"{self.word}_name"


def axes_of(header: Header, output: Output, format: str) -> list[IdColumn]:
    if not header.ndim or header.dtype.kind == "c":
        raise ConversionError(f"{format} cannot hold a scalar or complex values")
    require_zero_fill(header, format)
    axes = []
    for number, labels in enumerate(output.labels or [{}] * header.ndim):
        word = axis_word(number, header.ndim)
        names = [*map(str, labels["names"].tolist())] if "names" in labels else None
        if names and len(set(names)) < len(names):
            log_warning(
                f"{output.name}: some {word} names are repeated, so indices stand in for them"
            )
            names = None
        axes.append(IdColumn(word, names))
    printing.warn_of_lost_labels(output, format, [["names"]] * header.ndim)
    return axes


def listed_entries(stream: Stream) -> _Blocks:
    """Yield the entries to write, omitting the zeros of a dense array."""
    for coordinates, values in stream.entries():
        if stream.header.layout.all_dense:
            coordinates, values = [axis[values != 0] for axis in coordinates], values[values != 0]
        yield coordinates, values


class Coverage:
    """Tracks the extent and name order of each axis that a reader could infer from the entries."""

    def __init__(self, axes: Sequence[IdColumn]) -> None:
        self.axes, self.extents, self.in_order = axes, [0] * len(axes), [True] * len(axes)

    def watch(self, blocks: _Blocks) -> _Blocks:
        for coordinates, values in blocks:
            for n, indices in enumerate(coordinates):
                if self.axes[n].names is not None and self.in_order[n]:
                    farthest = np.maximum.accumulate(np.r_[self.extents[n] - 1, indices])
                    self.in_order[n] = bool((np.diff(farthest) <= 1).all())
                self.extents[n] = max(self.extents[n], int(indices.max(initial=-1)) + 1)
            yield coordinates, values

    def warn_of_losses(self, shape: Sequence[int], output: Output) -> None:
        for axis, extent, size, in_order in zip(
            self.axes, self.extents, shape, self.in_order, strict=True
        ):
            if axis.names is not None and (extent < size or not in_order):
                log_warning(
                    f"{output.name}: a table has no place for the order of the {axis.word} names, "
                    "nor for those without an entry"
                )
            elif extent < size:
                log_warning(
                    f"{output.name}: a table has no place for the shape {tuple(shape)}; its "
                    f"entries reach only {axis.word} {extent - 1}"
                )


def _quoted(name: str) -> bytes:
    if re.search("[\r\n\0\ud800-\udfff]", name):
        raise ConversionError(
            f"the name {brief(name)} has a line end or is not plain text, which CSV and TSV "
            "readers do not agree on; Parquet holds line ends"
        )
    return b'"%b"' % escape_formula(name).replace('"', '""').encode()


def _lines(
    separator: bytes, names: Sequence[Array | None], indices: Sequence[Array], values: Array | None
) -> bytes:
    assert values is not None
    if all(known is None for known in names):
        return bytes(print_entries(indices, values, base=0)).replace(b" ", separator)
    columns = [
        printing.format_numbers(axis) if known is None else known[axis].tolist()
        for axis, known in zip(indices, names, strict=True)
    ]
    rows = zip(*columns, printing.format_numbers(values), strict=True)
    return b"\n".join(map(separator.join, rows)) + b"\n"


def write_text(stream: Stream, output: Output) -> None:
    header = stream.header
    is_tsv = output.name.lower().endswith(streams.with_codecs(".tsv"))
    axes, separator = axes_of(header, output, "TSV" if is_tsv else "CSV"), b"\t" if is_tsv else b","
    names = [None if a.names is None else np.array([*map(_quoted, a.names)], object) for a in axes]
    coverage = Coverage(axes)
    with streams.writing(output) as file:
        file.write(separator.join([*(axis.heading.encode() for axis in axes), b"value\n"]))
        blocks = coverage.watch(listed_entries(stream))
        printing.write_blocks(file, blocks, header.count, partial(_lines, separator, names))
    coverage.warn_of_losses(header.shape, output)
