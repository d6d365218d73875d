"""Lining the sources of a join up on an axis that they share, by its names."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from binsparse.blocks.types import Array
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
            names = np.concatenate([names, own[NameIndex(names).find(own) < 0]])
        elif not (names := names[index.find(names) >= 0]).size:
            raise ConversionError(f"{axis.source}: it has no {word} name that all before it have")
    return names


def line_up(axes: Sequence[Axis], join: str, word: str) -> LinedUp:
    if join == "exact" or not any(NAMES in axis.kinds for axis in axes):
        return _in_place(axes, word)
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
        key: None if np.array_equal(own, np.arange(names.size)) else own
        for key, own in places.items()
    }
    return LinedUp(names.size, kinds, [moves[id(axis.kinds)] for axis in axes])


def joined_kinds(parts: Sequence[dict[str, Array]], word: str) -> dict[str, Array]:
    """End to end, those that every part has in the same form."""
    joined, lost = {}, []
    for kind in dict.fromkeys(kind for part in parts for kind in part):
        arrays = [part[kind] for part in parts if kind in part]
        forms = {(array.dtype.kind in "biufc", array.shape[1:]) for array in arrays}
        if len(arrays) == len(parts) and len(forms) == 1:
            joined[kind] = np.concatenate(arrays)
        else:
            lost.append(f"{word}_{kind}")
    if lost:
        note(f"not every source has the labels {listing(lost)} alike, so the join has none")
    return joined
