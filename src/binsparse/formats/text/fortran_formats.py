"""Fortran's formats, such as (1P,3(1X,E12.4)): where on each line the fields lie."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

#: A repeat count, and a descriptor, a bracket or a control that moves, scales or does nothing here.
TOKEN = re.compile(
    rb",|(?P<count>[-+]?\d{1,6}|\*)?(?:(?P<letter>E[SN]|[IEDFG])(?P<width>[1-9]\d?)"
    rb"(?:\.(?P<decimals>\d\d?))?(?:E\d)?|(?P<tab>T[LR]?)(?P<column>\d{1,4})|(?P<mark>[()/XP])"
    rb"|BN|S[SP]?|:)"
)
MOST_STEPS = 1 << 16
#: For a group that repeats to the end of the array.
UNLIMITED = 1 << 12


class Field(NamedTuple):
    start: int
    width: int
    #: The digits that are a fraction where it has no point.
    decimals: int
    #: Without an exponent, it was multiplied by this power of ten.
    scale: int


class Format(NamedTuple):
    """The fields on each line that has any."""

    first: list[list[Field]]
    #: Once a format is used up, Fortran starts a new line and repeats it from its last group.
    repeated: list[list[Field]]


def _expanded(tokens: list[re.Match[bytes]]) -> Iterator[re.Match[bytes]]:
    """With each group and descriptor repeated as its count says."""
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
    """Also the scale at the end, which stays in force."""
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


def parse_format(text: bytes) -> Format | None:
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
    return Format(first, repeated) if repeated else None


def formats_in(line: bytes) -> list[bytes]:
    """Each part of a line that is within outermost brackets."""
    found, depth, start = [], 0, 0
    for bracket in re.finditer(rb"[()]", line):
        start = start if depth else bracket.start()
        depth = max(depth + (1 if bracket[0] == b"(" else -1), 0)
        if not depth:
            found.append(line[start : bracket.end()])
    return found
