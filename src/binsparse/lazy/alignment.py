"""Lining the sources of a join up on an axis that they share, by its names."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from binsparse.blocks.types import INT64, Array, DType
from binsparse.errors import ConversionError, brief, listing, note
from binsparse.ops.labels import NAMES, NameIndex

JOINS = ("exact", "inner", "outer")


class Axis(NamedTuple):
    """As one source has it. Sources with the same labels share one dict."""

    source: str
    size: int
    kinds: dict[str, Array]


class LinedUp(NamedTuple):
    size: int
    kinds: dict[str, Array]
    #: For each source, the place of each of its indices, or -1. None where nothing moves.
    places: list[Array | None]


def _common_type(arrays: Sequence[Array]) -> DType:
    """NumPy would make floats of signed and unsigned integers, and so merge large ids."""
    dtype: DType = np.result_type(*{array.dtype for array in arrays})
    if dtype.kind != "f" or any(array.dtype.kind == "f" for array in arrays):
        return dtype
    if all(int(array.max(initial=0)) < 2**63 for array in arrays):
        return INT64
    if all(array.min(initial=0) >= 0 for array in arrays):
        return np.dtype("uint64")
    raise ConversionError("no integer type holds the labels of all the sources")


def _in_one_type(axes: Sequence[Axis]) -> list[Axis]:
    distinct = {id(axis.kinds): axis.kinds for axis in axes}
    numbered = {
        key: kinds
        for key, kinds in distinct.items()
        if NAMES in kinds and kinds[NAMES].dtype.kind in "iu"
    }
    if numbered:
        dtype = _common_type([kinds[NAMES] for kinds in numbered.values()])
        distinct |= {key: own | {NAMES: own[NAMES].astype(dtype)} for key, own in numbered.items()}
    return [axis._replace(kinds=distinct[id(axis.kinds)]) for axis in axes]


def _difference(first: Axis, other: Axis, word: str) -> str:
    ours, theirs = first.kinds[NAMES], other.kinds[NAMES]
    if ours.size != theirs.size:
        return f"it has {theirs.size:,} {word} names, and {first.source} has {ours.size:,}"
    pairs = enumerate(zip(theirs.tolist(), ours.tolist(), strict=True))
    at, pair = next((at, pair) for at, pair in pairs if pair[0] != pair[1])
    return f"its {word} {at} is named {brief(pair[0])}, and that of {first.source} {brief(pair[1])}"


def _in_place(axes: Sequence[Axis], word: str) -> LinedUp:
    named = [axis for axis in axes if NAMES in axis.kinds]
    for axis in named:
        if not np.array_equal(axis.kinds[NAMES], named[0].kinds[NAMES]):
            raise ConversionError(
                f"{axis.source}: {_difference(named[0], axis, word)}; "
                "join='inner' or 'outer' (--join) lines them up by name"
            )
    for axis in axes:
        if axis.size != axes[0].size:
            raise ConversionError(
                f"{axis.source}: its {word} size is {axis.size:,}, "
                f"and that of {axes[0].source} is {axes[0].size:,}"
            )
    if named and (others := [axis.source for axis in axes if NAMES not in axis.kinds]):
        note(f"{listing(others)}: no {word} names, so those of {named[0].source} are assumed")
    return LinedUp(axes[0].size, (named or axes)[0].kinds, [None] * len(axes))


def _joined_names(distinct: Sequence[Axis], join: str, word: str) -> Array:
    names = distinct[0].kinds[NAMES]
    for axis in distinct:
        index = NameIndex(own := axis.kinds[NAMES])
        if (repeated := index.repeated()).size:
            raise ConversionError(
                f"{axis.source}: repeated {word} names cannot be lined up: "
                f"{listing(np.unique(repeated).tolist())}"
            )
        if own.size and names.size and (own.dtype.kind == "U") != (names.dtype.kind == "U"):
            raise ConversionError(f"{axis.source}: {word} names cannot mix text and numbers")
        if join == "outer":
            names = names if names.size else own
        elif not (names := names[index.find(names) >= 0]).size:
            raise ConversionError(f"{axis.source}: it has no {word} name that all before it have")
    if join == "outer" and names.size:
        names = np.concatenate([axis.kinds[NAMES] for axis in distinct if axis.size])
        return names[np.sort(np.unique(names, return_index=True)[1])]
    return names


def line_up(axes: Sequence[Axis], join: str, word: str) -> LinedUp:
    axes = _in_one_type(axes)
    by_name = join != "exact" and any(NAMES in axis.kinds for axis in axes)
    lined_up = _by_name(axes, join, word) if by_name else _in_place(axes, word)
    distinct = {id(a.kinds): (a.kinds, own) for a, own in zip(axes, lined_up.places, strict=True)}
    overruled = {
        f"{word}_{kind}": None
        for kinds, places in distinct.values()
        for kind, items in kinds.items()
        if kind != NAMES and not _agrees(items, places, lined_up.kinds.get(kind))
    }
    if overruled:
        note(f"sources differ in the labels {listing(overruled)}, so the first one decides")
    return lined_up


def _agrees(items: Array, places: Array | None, joined: Array | None) -> bool:
    if joined is None:
        return False
    if places is not None:
        items, joined = items[places >= 0], joined[places[places >= 0]]
    return np.array_equal(items, joined, equal_nan=items.dtype.kind == joined.dtype.kind == "f")


def _by_name(axes: Sequence[Axis], join: str, word: str) -> LinedUp:
    for axis in axes:
        if NAMES not in axis.kinds:
            raise ConversionError(f"{axis.source}: it has no {word} names to line it up by")
    distinct = list({id(axis.kinds): axis for axis in axes}.values())
    index = NameIndex(names := _joined_names(distinct, join, word))
    places = {id(axis.kinds): index.find(axis.kinds[NAMES]) for axis in distinct}
    # What goes with a name comes from the first source that has the name.
    donors = distinct if join == "outer" else distinct[:1]
    donated = np.concatenate([places[id(axis.kinds)] for axis in donors])
    firsts = NameIndex(donated).find(np.arange(names.size))
    kinds = {
        kind: items[firsts] for kind, items in joined_kinds([a.kinds for a in donors], word).items()
    }
    moves = {
        key: None if own.size == names.size and (own == np.arange(own.size)).all() else own
        for key, own in places.items()
    }
    return LinedUp(names.size, kinds, [moves[id(axis.kinds)] for axis in axes])


def joined_kinds(parts: Sequence[dict[str, Array]], word: str) -> dict[str, Array]:
    """End to end, those that every part has in the same form."""
    joined, lost = {}, []
    parts = [part for part in parts if not part or any(map(len, part.values()))] or parts
    for kind in dict.fromkeys(kind for part in parts for kind in part):
        arrays = [part[kind] for part in parts if kind in part]
        forms = {(array.dtype.kind in "biufc", array.shape[1:]) for array in arrays}
        if len(arrays) == len(parts) and len(forms) == 1:
            joined[kind] = np.concatenate(arrays, dtype=_common_type(arrays), casting="unsafe")
        else:
            lost.append(f"{word}_{kind}")
    if lost:
        note(f"not every source has the labels {listing(lost)} alike, so the join has none")
    return joined
