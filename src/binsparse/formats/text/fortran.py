"""Arrays of numbers as Fortran writes them: so many to a line, in fields of one width."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from binsparse.blocks.types import Array
from binsparse.errors import FormatError
from binsparse.formats.text import streams
from binsparse.formats.text.body import Grammar, shown
from binsparse.kernels.parsing import NUMBER, parse_entries
from binsparse.runtime.memory import reserve

DESCRIPTOR = re.compile(
    rb"\((?:(?P<scale>[-+]?\d)P,?)?(?P<repeat>[1-9]\d{0,5})?\(?(?:(?P<inner_scale>[-+]?\d)P,?)?"
    rb"(?:(?P<gap>\d{0,2})X,)?(?P<letter>E[SN]|[IEDFG])(?P<width>[1-9]\d?)(?:\.(?P<decimals>\d\d?))?"
    rb"(?:E\d)?\)?\)"
)
#: An exponent of three digits takes the place of its letter.
BARE_EXPONENT = re.compile(rb"(?<=[\d.])(?=[-+]\d)")
NO_EXPONENT = re.compile(rb"^[-+.\d]+$", re.MULTILINE)
NO_POINT = re.compile(rb"^[-+]?0*[1-9]\d*([ed].*)?$", re.MULTILINE | re.IGNORECASE)
LINES_AT_ONCE = 1 << 13


class FieldFormat(NamedTuple):
    per_line: int
    width: int
    #: The digits that are a fraction where a field has no point.
    decimals: int
    #: A field without an exponent was multiplied by this power of ten.
    scale: int


class Cards:
    """The lines that are not blank."""

    def __init__(self, lines: streams.Lines) -> None:
        self._cards = self._read_cards(lines)
        #: The last line that was handed out.
        self.number = 0
        self._array_lines: list[Array] = []
        self._per_line = 1

    def _read_cards(self, lines: streams.Lines) -> Iterator[tuple[int, bytes]]:
        for text, first_line in lines.numbered_from(1):
            yield from (
                card for card in enumerate(text.split(b"\n"), first_line) if card[1].strip()
            )

    def fault(self, cause: str, item: int | None = None) -> FormatError:
        """At the last line, or at that of an item of the last array."""
        if item is None:
            return FormatError(f"line {self.number}: {cause}")
        return FormatError(
            f"line {np.concatenate(self._array_lines)[item // self._per_line]}: {cause}"
        )

    def next(self) -> bytes:
        if (card := next(self._cards, None)) is None:
            raise self.fault("the file ends within a Harwell-Boeing header")
        self.number, line = card
        return line

    def skip(self, count: int, format: FieldFormat) -> None:
        """Passes over an array."""
        for self.number, _ in islice(self._cards, -(-count // format.per_line)):  # noqa: B020
            pass

    def expect_end(self) -> None:
        if card := next(self._cards, None):
            raise FormatError(f"line {card[0]}: there is more than the header declares")

    def format(self, text: bytes) -> FieldFormat:
        if not (found := DESCRIPTOR.fullmatch(b"".join(text.upper().split()))):
            raise self.fault(f"the Fortran format {shown(text)} is not understood")
        gap = 0 if found["gap"] is None else int(found["gap"] or 1)
        per_line, width = int(found["repeat"] or 1), int(found["width"]) + gap
        if found["letter"] == b"I":
            return FieldFormat(per_line, width, 0, 0)
        scale = int(found["scale"] or found["inner_scale"] or 0)
        return FieldFormat(per_line, width, int(found["decimals"] or 0), scale)

    def read(self, count: int, format: FieldFormat, grammar: Grammar, noun: str) -> Array:
        """The next array, which starts on a new line. The grammar has one index or one value."""
        dtype = grammar.dtype or grammar.index_type
        parts, done = [np.empty(0, dtype)], 0
        self._array_lines, self._per_line = [], format.per_line
        while done < count:
            wanted = min(count - done, format.per_line * LINES_AT_ONCE)
            cards = [*islice(self._cards, needed := -(-wanted // format.per_line))]
            self.number = cards[-1][0] if cards else self.number
            if len(cards) < needed:
                raise self.fault(f"the file ends early, within its {noun}s")
            self._array_lines.append(np.array([number for number, _ in cards]))
            reserve(2 * (done + wanted) * dtype.itemsize, f"the {noun}s")
            fields = _fields([line for _, line in cards], wanted, format)
            if (part := _parse(fields, wanted, format, grammar)) is None:
                for item, field in enumerate([*fields[:wanted], b""], done):
                    if _parse([field], 1, format, grammar) is None:
                        raise self.fault(_cause(field, format, grammar, noun), min(item, count - 1))
            assert part is not None
            parts.append(part)
            done += wanted
        return np.concatenate(parts)


def _fields(lines: list[bytes], count: int, format: FieldFormat) -> list[bytes]:
    """Some writers, SciPy among them, keep their fields apart but not to the declared width."""
    if len(words := b" ".join(lines).split()) == count:
        return words
    room = format.per_line * format.width
    reserve(len(lines) * room, "the fields")
    cut: list[bytes] = np.array(lines, f"S{room}").view(f"S{format.width}")[:count].tolist()
    return [field.replace(b" ", b"") for field in cut]


def _parse(fields: list[bytes], count: int, format: FieldFormat, grammar: Grammar) -> Array | None:
    text, array = b"\n".join(fields) + b"\n", np.empty(count, grammar.dtype or grammar.index_type)
    if b"%" in text or b"#" in text:
        return None
    if not grammar.dtype:
        return array if parse_entries(text, [array], None, grammar.limits, 1) else None
    if format.decimals and text.count(b".") < count and NO_POINT.search(text):
        return None
    if format.scale and sum(map(text.upper().count, (b"E", b"D"))) < count:
        text = NO_EXPONENT.sub(rb"\g<0>E%d" % -format.scale, BARE_EXPONENT.sub(b"E", text))
    is_valid = parse_entries(text, [], array, [], 0)
    return (
        array
        if is_valid or parse_entries(BARE_EXPONENT.sub(b"E", text), [], array, [], 0)
        else None
    )


def _cause(field: bytes, format: FieldFormat, grammar: Grammar, noun: str) -> str:
    if not field:
        return f"a {noun} is missing"
    if not NUMBER.fullmatch(field):
        return f"the {noun} {shown(field)} is not a number"
    if not grammar.dtype:
        return f"the {noun} {shown(field)} is not a whole number from 1 to {grammar.limits[0]}"
    if format.decimals and NO_POINT.match(field):
        return (
            f"the {noun} {shown(field)} has no decimal point, so Fortran would divide it by "
            f"10^{format.decimals} and other readers would not"
        )
    return f"the {noun} {shown(field)} is not a 64-bit integer"
