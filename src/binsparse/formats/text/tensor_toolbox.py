"""The text of the Tensor Toolbox's `export_data`, for MATLAB or Python."""

from __future__ import annotations

import re

from binsparse.errors import FormatError
from binsparse.formats.base import Contents, Foreign, Probe, sole
from binsparse.formats.text import listed_tensor, streams
from binsparse.formats.text.entries import sizes

START = re.compile(
    rb"(?:[^\d\n].*\n){0,4}?((?:sp|k|t|sum|sym|symk)?tensor|matrix)\s*\n\s*\d+\s*\n", re.I
)


def _numbers(lines: streams.Lines, count: int, what: str) -> list[int]:
    line = lines.next_record()
    if line is None or len(line.fields) != count:
        raise FormatError(f"line {lines.number}: expected {what}")
    return sizes(line)


def _read_header(lines: streams.Lines) -> listed_tensor.Preamble:
    while (line := lines.next_record()) and [*map(bytes.lower, line.fields)] != [b"sptensor"]:
        pass
    (rank,) = _numbers(lines, 1, "the number of axes")
    shape = _numbers(lines, rank, f"the sizes of {rank} axes")
    (count,) = _numbers(lines, 1, "the number of entries")
    return listed_tensor.Preamble(tuple(shape), count, lines.number + 1)


def _kind(probe: Probe) -> str | None:
    found = None if probe.root else START.match(streams.first_records(probe.opened))
    return found[1].decode().lower() if found else None


def _contents(probe: Probe) -> Contents:
    if (kind := _kind(probe)) != "sptensor":
        raise FormatError(f"this is a Tensor Toolbox {kind}; only an sptensor is read")
    return sole(listed_tensor.matrix(probe, _read_header))


FORMAT = Foreign("Tensor Toolbox", (), lambda probe: bool(_kind(probe)), _contents)
