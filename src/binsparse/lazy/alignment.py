"""The names and annotations of a join: aligned on a shared axis, concatenated on the joined one."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from binsparse.blocks.types import is_text
from binsparse.errors import ConversionError, brief, listing, log_warning
from binsparse.ops import columns
from binsparse.ops.columns import Column
from binsparse.ops.labels import NAMES, AxisColumns, LazyColumns
from binsparse.runtime.memory import Array, reserve

JOINS = ("exact", "inner", "outer")


class SourceAxis(NamedTuple):
    """One axis of one source. Sources with equal names share the same `names` array."""

    source: str
    size: int
    names: Array | None
    #: Whether the size was inferred from the largest index, so that the axis may be extended.
    is_open: bool = False


class Alignment(NamedTuple):
    size: int
    names: Array | None
    #: Per source: each index's position in the result (-1 if dropped), or None if nothing moves.
    places: list[Array | None]


def align(axes: Sequence[SourceAxis], join: str, word: str) -> Alignment:
    named = {
        id(axis.names): (axis.source, axis.names) for axis in axes[::-1] if axis.names is not None
    }
    if not named or (
        any(axis.names is None for axis in axes)
        and all(_is_numbering(n) for _, n in named.values())
    ):
        return _by_position(axes, join, word)
    for axis in axes:
        if axis.names is None:
            raise ConversionError(
                f"{axis.source}: it has no {word} names to align it by, and other sources have; "
                "give it some with labels="
            )
    distinct = {id(axis.names): named[id(axis.names)] for axis in axes}
    if numbered := [own for _, own in distinct.values() if own.dtype.kind in "iu"]:
        dtype = columns.common_type(numbered)
        distinct = {
            k: (s, own if is_text(own) else own.astype(dtype)) for k, (s, own) in distinct.items()
        }
    names, moves = _joined_names([*distinct.values()], join, word)
    places = dict(zip(distinct, moves, strict=True))
    return Alignment(names.size, names, [places[id(axis.names)] for axis in axes])


def _by_position(axes: Sequence[SourceAxis], join: str, word: str) -> Alignment:
    size = max(axis.size for axis in axes)
    can_grow = all(axis.is_open for axis in axes if axis.size < size)
    for axis in () if can_grow and join == "outer" else axes:
        if axis.size != axes[0].size:
            raise ConversionError(
                f"{axis.source}: its {word} size is {axis.size:,}, "
                f"and that of {axes[0].source} is {axes[0].size:,}"
                + "; join='outer' (--join outer) takes the largest"
                * can_grow
            )
    shorter = max((axis.size for axis in axes if axis.size < size), default=0)
    reserve(8 * shorter, f"the {word}s of the join")
    places = np.arange(shorter)
    return Alignment(size, None, [None if one.size == size else places[: one.size] for one in axes])


def _is_numbering(names: Array) -> bool:
    """Return whether the names are "0", "1" and so on, AnnData's default for unnamed rows."""
    return is_text(names) and names.tolist() == [*map(str, range(names.size))]


def difference(theirs: Array, ours: Array, owner: str, word: str) -> str:
    if ours.size != theirs.size:
        return f"it has {theirs.size:,} {word} names, and {owner} has {ours.size:,}"
    pairs = enumerate(zip(theirs.tolist(), ours.tolist(), strict=True))
    at, pair = next((at, pair) for at, pair in pairs if pair[0] != pair[1])
    return f"its {word} {at} is named {brief(pair[0])}, and that of {owner} {brief(pair[1])}"


def _joined_names(
    distinct: Sequence[tuple[str, Array]], join: str, word: str
) -> tuple[Array, list[Array | None]]:
    """Return the join's names, and each source's positions in them (`Alignment.places`)."""
    first, names = distinct[0]
    for source, own in distinct:
        if join == "exact" and not columns.agree(own, names):
            raise ConversionError(
                f"{source}: {difference(own, names, first, word)}; "
                "join='inner' or 'outer' (--join) aligns them by name"
            )
        if own.size and names.size and is_text(own) != is_text(names):
            raise ConversionError(f"{source}: {word} names cannot mix text and numbers")
        names = names if names.size else own
    if join == "exact":
        return names, [None] * len(distinct)
    names, places = columns.first_appearances([own for _, own in distinct])
    is_kept = np.ones(names.size, bool)
    for (source, _), own in zip(distinct, places, strict=True):
        counts = np.bincount(own, minlength=names.size)
        if (repeated := names[counts > 1]).size:
            raise ConversionError(
                f"{source}: duplicate {word} names cannot be aligned: "
                f"{listing(sorted(repeated.tolist()))}"
            )
        if join == "inner" and not (is_kept := is_kept & (counts > 0)).any():
            raise ConversionError(
                f"{source}: it has no {word} name in common with the sources before it"
            )
    names, table = names[is_kept], np.where(is_kept, np.cumsum(is_kept) - 1, -1)
    moved, unmoved = (table[own] for own in places), np.arange(names.size)
    return names, [None if np.array_equal(own, unmoved) else own for own in moved]


def _all_kinds(parts: Sequence[AxisColumns]) -> list[str]:
    return [*dict.fromkeys(kind for part in parts for kind in part if kind != NAMES)]


def shared_kinds(parts: Sequence[AxisColumns], axis: Alignment, word: str) -> LazyColumns:
    """Merge the sources' labels on a shared axis.

    Each item comes from the first source that has both that index and that column.
    """

    def kept(column: Column, places: Array | None) -> tuple[Column, Array]:
        """Return the items of a source's column that the join keeps, and their new positions."""
        if places is None:
            return column, np.arange(axis.size)
        return column[own := np.flatnonzero(places >= 0)], places[own]

    def read(kind: str) -> Column:
        sources = [pair for pair in zip(parts, axis.places, strict=True) if kind in pair[0]]
        # `origins` maps each index into the concatenated `donors`, whose item 0 is a missing value.
        donors: list[Column | int] = [1]
        origins, size = np.zeros(axis.size, np.int64), 1
        for column, places in (kept(part[kind], own) for part, own in sources):
            new = np.flatnonzero(origins[places] == 0)
            if new.size or len(donors) == 1:
                donors.append(column[new])
                origins[places[new]] = np.arange(size, size := size + new.size)
            if size > axis.size:
                break
        is_complete = int(size > axis.size)
        result = columns.joined(donors[is_complete:])[origins - is_complete]
        later = (kept(part[kind], own) for part, own in sources[1:])
        if not all(columns.agree(result[places], column) for column, places in later):
            log_warning(f"sources differ in the labels '{word}_{kind}', so the first one decides")
        return result

    names: dict[str, Any] = {} if axis.names is None else {NAMES: lambda: axis.names}
    return LazyColumns({**names, **{kind: partial(read, kind) for kind in _all_kinds(parts)}})


def joined_kinds(parts: Sequence[AxisColumns], sizes: Sequence[int], word: str) -> dict[str, Any]:
    """Return a function per column that concatenates it across the sources.

    A source that lacks an annotation contributes missing values.
    """
    filled = [pair for pair in zip(parts, sizes, strict=True) if pair[1]]
    pairs = filled or [*zip(parts, sizes, strict=True)]

    def read(kind: str) -> Column:
        return columns.joined([part.get(kind, size) for part, size in pairs])

    def read_names() -> Array | None:
        names = [part.get(NAMES) for part, _ in pairs]
        found = [own for own in names if own is not None]
        if len(found) == len(names) and len(set(map(is_text, found))) == 1:
            return columns.concatenated(found)
        if found:
            log_warning(
                f"the sources' {word} names are missing or mix text and integers, so none are kept"
            )
        return None

    readers = {NAMES: read_names} if any(NAMES in part for part, _ in pairs) else {}
    return readers | {kind: partial(read, kind) for kind in _all_kinds([p for p, _ in pairs])}
