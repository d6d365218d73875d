"""SciPy's threaded Matrix Market parser and printer, put to use for any lines of numbers."""

from __future__ import annotations

import io
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib import import_module
from itertools import chain
from typing import Any

import numpy as np

from binsparse.blocks.types import Array, signed_type
from binsparse.foreign.text.records import Grammar
from binsparse.runtime.threads import thread_count

FIELDS = {"f": "real", "i": "integer", "u": "unsigned-integer", "c": "complex"}
EXACT_IN_FLOAT = 2**53
#: Stands in for an unknown size. Larger indices take the slower route for any line.
USUAL_EXTENT = 2**31 - 1


_setting_threads = threading.Lock()


@contextmanager
def _our_thread_count() -> Iterator[None]:
    """SciPy reads its one setting as a call starts, and has no public way to give another."""
    module: Any = import_module("scipy.io._fast_matrix_market")
    with _setting_threads:
        before, module.PARALLELISM = module.PARALLELISM, thread_count()
        try:
            yield
        finally:
            module.PARALLELISM = before


class _Feed:
    """A stream that makes its text as SciPy asks for it, while SciPy's threads parse the last.

    It gives a whole piece whatever size is asked for: SciPy asks for a kilobyte at a time but
    takes all that it gets, and if that ever changed it would miss its count of entries.
    """

    def __init__(self, pieces: Iterator[bytes]) -> None:
        self.pieces, self.until_started = pieces, ExitStack()
        self.failure: BaseException | None = None

    def read(self, size: int = -1) -> bytes:
        self.until_started.close()
        try:
            return next(filter(None, self.pieces), b"")
        except BaseException as error:  # It must not unwind through SciPy's C++ and its threads.
            self.failure = error
            return b""


def _mmread(header: str, pieces: Iterable[bytes]) -> Any:
    import scipy.io

    feed = _Feed(chain([f"%%MatrixMarket matrix {header}\n".encode()], pieces))
    try:
        with feed.until_started:
            feed.until_started.enter_context(_our_thread_count())
            parsed = scipy.io.mmread(feed, spmatrix=False)
        if feed.read():  # The text must be read to its end, where a last check may fail.
            parsed = None
    except (ValueError, OverflowError):
        parsed = None
    if feed.failure:
        try:
            raise feed.failure
        finally:
            feed.failure = None  # Break the cycle that would keep the parsed arrays alive.
    return parsed


def parse(pieces: Iterable[bytes], count: int, grammar: Grammar) -> list[Array] | None:
    """`count` screened lines, as an array of 0-based indices for each axis and then the values.

    None leaves it to the careful parser: something is miscounted, out of range or inexact.
    """
    rank = len(grammar.extents)
    # The third index and the value of a 3-D entry can pass for the parts of a complex number.
    as_complex = rank == 3 and grammar.dtype == np.float64
    if grammar.base != 1 or not (rank == 2 or as_complex):
        return _parse_fields(pieces, count, grammar)
    field = "complex" if as_complex else FIELDS[grammar.dtype.kind] if grammar.dtype else "pattern"
    rows, columns = (USUAL_EXTENT if size is None else size for size in grammar.extents[:2])
    if (matrix := _mmread(f"coordinate {field} general\n{rows} {columns} {count}", pieces)) is None:
        return None
    if not as_complex:
        return [*matrix.coords, matrix.data][: 3 if grammar.dtype else 2]
    third = _indices(matrix.data.real, grammar, 2)
    return None if third is None else [*matrix.coords, third, matrix.data.imag.copy()]


def _indices(numbers: Array, grammar: Grammar, axis: int) -> Array | None:
    high = numbers.max(initial=grammar.base)
    if high >= min(grammar.limits[axis] + grammar.base, EXACT_IN_FLOAT):
        return None
    indices = numbers.astype(signed_type(int(high)))
    indices -= grammar.base
    return indices if indices.min(initial=0) >= 0 else None


def _parse_fields(pieces: Iterable[bytes], count: int, grammar: Grammar) -> list[Array] | None:
    """Lines of any width, as one long column of numbers."""
    signs: list[tuple[int, Array]] = []

    def one_field_a_line() -> Iterator[bytes]:
        fields = 0
        for piece in pieces:
            raw = np.frombuffer(b"\n" + piece, np.uint8)
            blank = raw <= ord(" ")
            starts = blank[:-1] > blank[1:]
            if grammar.kind == "f" and b"-" in piece:
                signs.append((fields, raw[1:][starts] == ord("-")))
            fields += int(np.count_nonzero(starts))
            yield (raw - blank * (raw - ord("\n")))[1:].tobytes()

    header = f"array {FIELDS[grammar.kind]} general\n{count * grammar.width} 1"
    if (numbers := _mmread(header, one_field_a_line())) is None:
        return None
    numbers, rank = numbers.ravel(), len(grammar.extents)
    for start, negative in signs:  # SciPy adds each number to a zero, which turns -0.0 into 0.0.
        part = numbers[start : start + negative.size]
        part[negative & (part == 0)] = -0.0
    fields = numbers.reshape(count, grammar.width).T
    columns = []
    for axis in range(rank):
        if (indices := _indices(fields[axis], grammar, axis)) is None:
            return None
        columns.append(indices)
    return columns + grammar.values_from([np.ascontiguousarray(row) for row in fields[rank:]])


def printable(values: Array) -> Array:
    """Values in the type that the text is read back as, so that they come back the same."""
    huge = values.dtype == np.uint64 and values.max(initial=0) > np.iinfo(np.int64).max
    kind = "u" if huge else values.dtype.kind.replace("u", "i").replace("b", "i")
    return values.astype("c16" if kind == "c" else f"{kind}8", copy=False)


def print_lines(array: Any, field: str | None = None) -> bytes:
    """SciPy's shortest exact spelling of a column or a COO matrix, an entry a line."""
    import scipy.io

    text = io.BytesIO()
    with _our_thread_count():
        scipy.io.mmwrite(text, array, field=field or FIELDS[array.dtype.kind], symmetry="general")
    text.seek(0)
    while text.readline().startswith(b"%"):
        pass
    return text.read()


def print_columns(columns: Sequence[Array]) -> bytes:
    fields = [print_lines(column.reshape(-1, 1)).splitlines() for column in columns]
    return b"\n".join([*map(b" ".join, zip(*fields, strict=True)), b""])
