"""Lines of a number and then index:value pairs, from text to arrays."""

from __future__ import annotations

import re
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from binsparse import kernels
from binsparse.kernels.parsing import COMMENT, count_entries, parse_entries
from binsparse.runtime.memory import Array

PAIRS = rb"((?:\s+\d+:[^\s:]+)*+)\s*"
LINE = re.compile(rb"\s*(\S+)()" + PAIRS)
LINE_WITH_QUERY = re.compile(rb"\s*(\S+)\s+qid:(\S+)" + PAIRS, re.IGNORECASE)


class Rows(NamedTuple):
    targets: Array
    #: Empty where the lines have none.
    queries: Array
    #: For each line, the number of pairs up to its end.
    ends: Array
    indices: Array
    values: Array


def parse_pairs(text: bytes, base: int, has_queries: bool, index_type: DTypeLike) -> Rows | None:
    """None unless every line is sound, and every index fits the type, which is int32 or int64.

    With `has_queries`, each line's second field is `qid:` and an integer.
    """
    count, room = count_entries(text)[1], np.count_nonzero(np.frombuffer(text, "u1") == ord(":"))
    rows = Rows(
        np.empty(count),
        np.empty(count * has_queries, np.int64),
        np.empty(count, np.int64),
        np.empty(room, index_type),
        np.empty(room),
    )
    if not (
        kernels.native.parse_pairs(text, base, *rows) if kernels.native else _fill(text, base, rows)
    ):
        return None
    return _filled_part(rows)


def _filled_part(rows: Rows) -> Rows:
    used = rows.ends[-1] if rows.ends.size else 0
    return rows._replace(indices=rows.indices[:used], values=rows.values[:used])


def _fill(text: bytes, base: int, rows: Rows) -> bool:
    kernels.count_twin_work(len(text))
    pattern = LINE_WITH_QUERY if rows.queries.size else LINE
    lines = filter(bytes.strip, COMMENT.sub(b"", text).split(b"\n"))
    found = [match for match in map(pattern.fullmatch, lines) if match]
    if len(found) != rows.targets.size:
        return False
    targets, queries = (b"".join(match[group] + b"\n" for match in found) for group in (1, 2))
    np.cumsum([match[3].count(b":") for match in found], out=rows.ends)
    pairs = b"\n".join(b"".join(match[3] for match in found).split()).replace(b":", b" ") + b"\n"
    *_, indices, values = _filled_part(rows)
    return (
        parse_entries(targets, [], rows.targets, [], 0)
        and parse_entries(queries, [], rows.queries, [], 0)
        and parse_entries(pairs, [indices], values, [2**63 - 1], base)
    )
