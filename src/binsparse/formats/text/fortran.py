"""Arrays as Fortran writes them: in fields of fixed widths, by formats such as (1P,3(1X,E12.4))."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import chain, cycle, islice
from typing import NamedTuple

import numpy as np

from binsparse.errors import FormatError
from binsparse.formats.text import streams
from binsparse.formats.text.body import Grammar, shown
from binsparse.kernels.text import NUMBER, parse_entries
from binsparse.runtime.memory import Array, reserve

#: An optional repeat count, then a data descriptor, a bracket, or a position, scale or no-op code.
TOKEN = re.compile(
    rb",|(?P<count>[-+]?\d{1,6}|\*)?(?:(?P<letter>E[SN]|[IEDFG])(?P<width>[1-9]\d?)"
    rb"(?:\.(?P<decimals>\d\d?))?(?:E\d)?|(?P<tab>T[LR]?)(?P<column>\d{1,4})|(?P<mark>[()/XP])"
    rb"|BN|S[SP]?|:)"
)
MOST_STEPS = 1 << 16
#: The repeat count used for `*`, which repeats a group to the end of the array.
UNLIMITED = 1 << 12

#: Fortran drops the E before a three-digit exponent, as in 1.5-100.
BARE_EXPONENT = re.compile(rb"(?<=[\d.])(?=[-+]\d)")
NO_EXPONENT = re.compile(rb"^[-+.\d]+$", re.MULTILINE)
NO_POINT = re.compile(rb"^[-+]?0*[1-9]\d*([ed].*)?$", re.MULTILINE | re.IGNORECASE)
LINES_AT_ONCE = 1 << 13


class Field(NamedTuple):
    start: int
    width: int
    #: The number of implied decimal places if the field has no decimal point.
    decimals: int
    #: The P scale factor: a value written without an exponent was multiplied by 10**scale.
    scale: int


class FortranFormat(NamedTuple):
    """The fields of each line of a format. Lines without fields are omitted."""

    first: list[list[Field]]
    #: Once a format is used up, Fortran starts a new line and repeats it from its last group.
    repeated: list[list[Field]]


def _expanded(tokens: list[re.Match[bytes]]) -> Iterator[re.Match[bytes]]:
    """Return the tokens with every repeat count of a group or descriptor expanded."""
    stack: list[tuple[list[re.Match[bytes]], int]] = [([], 1)]
    for token in tokens:
        count = UNLIMITED if token["count"] == b"*" else int(token["count"] or 1)
        if token["mark"] == b"(":
            stack.append(([], count))
            continue
        items, count = (
            stack.pop() if token["mark"] == b")" else ([token], count if token["letter"] else 1)
        )
        if not stack or len(stack[-1][0]) + len(items) * count > MOST_STEPS:
            raise ValueError
        stack[-1][0].extend(items * count)
    ((items, _),) = stack
    return iter(items)


def _lines(tokens: list[re.Match[bytes]], scale: int) -> tuple[list[list[Field]], int]:
    """Return the fields of each line, and the final scale factor, which stays in force."""
    lines, position = [list[Field]()], 0
    for token in _expanded(tokens):
        if token["letter"]:
            width, is_real = int(token["width"]), token["letter"] != b"I"
            lines[-1].append(
                Field(position, width, int(token["decimals"] or 0) * is_real, scale * is_real)
            )
            position += width
        elif token["tab"]:
            column = int(token["column"])
            position = max(
                {b"T": column - 1, b"TL": position - column, b"TR": position + column}[
                    token["tab"]
                ],
                0,
            )
        elif token["mark"] == b"X":
            position += max(int(token["count"] or 1), 0)
        elif token["mark"] == b"P":
            scale = int(token["count"])
        elif token["mark"] == b"/":
            lines, position = [*lines, []], 0
    return [line for line in lines if line], scale


def parse_format(text: bytes) -> FortranFormat | None:
    text = b"".join(text.upper().split())[1:-1]
    tokens = [*islice(TOKEN.finditer(text), MOST_STEPS)]
    if b"".join(token[0] for token in tokens) != text:
        return None
    depth, last_group = 0, 0
    for number, token in enumerate(tokens):
        last_group = number if token["mark"] == b"(" and not depth else last_group
        depth += (token["mark"] == b"(") - (token["mark"] == b")")
    try:
        first, scale = _lines(tokens, 0)
        repeated, _ = _lines(tokens[last_group:], scale)
    except (ValueError, TypeError):
        return None
    return FortranFormat(first, repeated) if repeated else None


def formats_in(line: bytes) -> list[bytes]:
    """Return each outermost parenthesised group in the line."""
    found, depth, start = [], 0, 0
    for bracket in re.finditer(rb"[()]", line):
        start = start if depth else bracket.start()
        depth = max(depth + (1 if bracket[0] == b"(" else -1), 0)
        if not depth:
            found.append(line[start : bracket.end()])
    return found


class _Batch(NamedTuple):
    #: The numbered lines, and the fields on each line.
    cards: list[tuple[int, bytes]]
    layouts: list[list[Field]]


class Cards:
    """Reads the non-blank lines ("cards") of a file, singly or as arrays."""

    def __init__(self, lines: streams.Lines) -> None:
        self._cards = self._read_cards(lines)
        #: The number of the last line read.
        self.number = 0
        #: For the last pointer array read: its line numbers, and the pointer count on each line.
        self._places: list[Array] = []

    def _read_cards(self, lines: streams.Lines) -> Iterator[tuple[int, bytes]]:
        for text, first_line in lines.numbered_from(1):
            yield from (
                card for card in enumerate(text.split(b"\n"), first_line) if card[1].strip()
            )

    def fault(self, cause: str, item: int | None = None) -> FormatError:
        """Return an error at the last line read, or at the line of pointer number `item`."""
        number = self.number if item is None else np.repeat(*np.hstack(self._places))[item]
        return FormatError(f"line {number}: {cause}")

    def next(self) -> bytes:
        if (card := next(self._cards, None)) is None:
            raise self.fault("the file ends within a Harwell-Boeing header")
        self.number, line = card
        return line

    def skip(self, count: int, format: FortranFormat) -> None:
        """Skip an array of `count` items."""
        for _ in self._batches(count, format, "value"):
            pass

    def expect_end(self) -> None:
        if card := next(self._cards, None):
            raise FormatError(f"line {card[0]}: there is more than the header declares")

    def format(self, text: bytes) -> FortranFormat:
        if not (format := parse_format(text)):
            raise self.fault(f"the Fortran format {shown(text)} is not understood")
        return format

    def _batches(self, count: int, format: FortranFormat, noun: str) -> Iterator[_Batch]:
        layouts = chain(format.first, cycle(format.repeated))
        while count:
            own = [*islice(layouts, LINES_AT_ONCE)]
            ends = np.cumsum([*map(len, own)])
            own = own[: ends.searchsorted(count) + 1]
            cards = [*islice(self._cards, len(own))]
            self.number = cards[-1][0] if cards else self.number
            if len(cards) < len(own):
                raise self.fault(f"the file ends early, within its {noun}s")
            excess = max(int(ends[len(own) - 1]) - count, 0)
            own[-1] = own[-1][: len(own[-1]) - excess]
            count -= int(ends[len(own) - 1]) - excess
            yield _Batch(cards, own)

    def parts(
        self, count: int, format: FortranFormat, grammar: Grammar, noun: str
    ) -> Iterator[Array]:
        """Yield the next array in blocks, from a new line. `grammar` has one index or one value."""
        self._places = []
        kinds = {field[2:] for line in chain(*format) for field in line}
        for cards, layouts in self._batches(count, format, noun):
            if noun == "pointer":  # Pointers are validated later, so record their lines.
                self._places.append(
                    np.array([[number for number, _ in cards], [*map(len, layouts)]])
                )
            size = sum(map(len, layouts))
            # Some writers, such as SciPy, separate fields with blanks but ignore the widths.
            if len(texts := b" ".join(line for _, line in cards).split()) != size:
                texts = [
                    line[start : start + width].replace(b" ", b"")
                    for (_, line), fields in zip(cards, layouts, strict=True)
                    for start, width, _, _ in fields
                ]
            part = _parse(texts, layouts[0][0], grammar) if len(kinds) == 1 else None
            if part is None:
                places = (
                    (number, field)
                    for (number, _), own in zip(cards, layouts, strict=True)
                    for field in own
                )
                part = np.concatenate(
                    [
                        _item(text, *place, grammar, noun)
                        for text, place in zip(texts, places, strict=True)
                    ]
                )
            yield part

    def read(self, count: int, format: FortranFormat, grammar: Grammar, noun: str) -> Array:
        parts, size = [np.empty(0, grammar.dtype or grammar.index_type)], 0
        for part in self.parts(count, format, grammar, noun):
            reserve(2 * (size := size + part.nbytes), f"the {noun}s")
            parts.append(part)
        return np.concatenate(parts)


def _item(text: bytes, line: int, field: Field, grammar: Grammar, noun: str) -> Array:
    if (item := _parse([text], field, grammar)) is None:
        raise FormatError(f"line {line}: {_cause(text, field, grammar, noun)}")
    return item


def _parse(fields: list[bytes], format: Field, grammar: Grammar) -> Array | None:
    text, count = b"\n".join(fields) + b"\n", len(fields)
    array = np.empty(count, grammar.dtype or grammar.index_type)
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


def _cause(field: bytes, format: Field, grammar: Grammar, noun: str) -> str:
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
