"""Text that lists an entry on each line, and does not declare the type of its values."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from binsparse.formats.base import Probe, first_index
from binsparse.formats.text import streams
from binsparse.formats.text.body import Body, Grammar
from binsparse.formats.text.entries import (
    asked_type,
    entry_bytes,
    listed_header,
    reach,
    reaches_inexact,
    refuse_rounded_integers,
    sorted_entries,
)
from binsparse.lazy.stored import Parse, Parsed, Stored
from binsparse.model.levels import Element
from binsparse.model.raw_tensor import Entries, RawTensor
from binsparse.runtime import limits
from binsparse.runtime.memory import Array


class Preamble(NamedTuple):
    #: None for a size or a count that only the entries show.
    extents: tuple[int | None, ...]
    entries: int | None
    first_line: int


class _Reader:
    def __init__(self, probe: Probe, read_header: Callable[[streams.Lines], Preamble]) -> None:
        self.open_stream = partial(streams.decompressed, probe.opened)
        lines, options = streams.Lines(self.open_stream()), probe.text
        extents, count, start = read_header(lines)
        limits.check_rank(len(extents))
        grammar = Grammar(extents, asked_type(options), first_index(options))
        self.body = Body(self.open_stream, start, grammar, count, streams.known_size(probe.opened))
        self.attrs, self.may_round = lines.attrs(), options.field is not None
        self.shape = [extent or 0 for extent in extents]

    def _admit(self, coordinates: list[Array], values: Array) -> None:
        self.shape = reach(self.shape, coordinates)
        if not self.may_round and reaches_inexact(values):
            refuse_rounded_integers(streams.Lines(self.open_stream()), self.body.first_line)
            self.may_round = True

    def read(self) -> RawTensor:
        *coordinates, values = self.body.read()
        self._admit(coordinates, values)
        return sorted_entries(self.shape, coordinates, Element(values), attrs=self.attrs)

    def parse(self) -> Parse:
        count, dtype = 0, self.body.grammar.dtype
        for *coordinates, values in self.body.batches():
            self._admit(coordinates, values)
            count += values.size
            yield Entries(coordinates, Element(values))
        return listed_header(self.shape, count, dtype, attrs=self.attrs)


def matrix(probe: Probe, read_header: Callable[[streams.Lines], Preamble]) -> Stored:
    reader = partial(_Reader, probe, read_header)
    return Parsed(
        lambda: reader().read(),
        parse=lambda: reader().parse(),
        nbytes=lambda: entry_bytes(probe.opened),
    )
