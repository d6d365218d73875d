"""The names along a tensor's axes, and the other arrays that follow an axis with them."""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence
from functools import cache
from typing import Any, TypeAlias

import numpy as np

from binsparse.blocks.types import Array
from binsparse.errors import ConversionError, NotFoundError, OptionError, brief, listing
from binsparse.runtime import limits

#: For each axis, its arrays by kind, such as "names". It may be empty if there are none.
Labels: TypeAlias = Sequence[dict[str, Array]]
NAMES = "names"
EVERY_AXIS = range(limits.RANK)


class UnknownNameError(NotFoundError, IndexError):
    pass


class LazyLabels(Sequence[dict[str, Array]]):
    """Reads an axis's only if they are asked for."""

    def __init__(self, readers: Sequence[Callable[[], dict[str, Array]]]) -> None:
        self._readers = list(map(cache, readers))

    def __len__(self) -> int:
        return len(self._readers)

    def __getitem__(self, axis: Any) -> Any:
        if isinstance(axis, slice):
            return [read() for read in self._readers[axis]]
        return self._readers[axis]()


def axis_word(axis: int, ndim: int) -> str:
    return ("row", "column")[axis] if ndim == 2 else f"axis_{axis}"


def per_axis(
    labels: Labels, ndim: int, axes: Container[int] = EVERY_AXIS
) -> list[dict[str, Array]]:
    """With an item for each axis, which is empty for those that are not wanted."""
    return [dict(labels[n]) if n < len(labels) and n in axes else {} for n in range(ndim)]


def names_of(labels: Labels, ndim: int) -> tuple[Array | None, ...]:
    """Read-only, since tensors share them."""
    names = [kinds[NAMES].view() if NAMES in kinds else None for kinds in per_axis(labels, ndim)]
    for array in names:
        if array is not None:
            array.flags.writeable = False
    return tuple(names)


def with_names(labels: Labels, given: Labels) -> Labels:
    """What else follows an axis stays with its new names, and goes where there are none."""
    return [new and old | new for old, new in zip(per_axis(labels, len(given)), given, strict=True)]


def misfit(labels: Labels, shape: Sequence[int]) -> str | None:
    for axis, kinds in enumerate(labels):
        for kind, items in kinds.items():
            if items.shape[:1] != tuple(shape[axis : axis + 1]) or (
                kind == NAMES and items.ndim > 1
            ):
                word = axis_word(axis, len(shape))
                return f"there are {items.size} {word} {kind} for shape {tuple(shape)}"
    return None


def _as_names(given: Any) -> Array:
    is_masked = isinstance(given, np.ndarray) and np.any(getattr(given, "mask", False))
    if (
        is_masked
        or isinstance(given, str | bytes | set | frozenset)
        or not hasattr(given, "__len__")
    ):
        raise ConversionError(f"labels need a sequence of names for an axis, not {brief(given)}")
    # NumPy would make text of a missing name among others, and cut a final NUL off.
    names = np.array(given if hasattr(given, "dtype") else np.array(list(given), object))
    if names.dtype.kind in "OT" and names.ndim == 1:
        items = names.tolist()
        if all(isinstance(name, str) and "\0" not in name for name in items):
            return np.array(items, str)
        if all(isinstance(name, int | np.integer) for name in items):
            is_unsigned = min(items) >= 0 and 2**63 <= max(items) < 2**64
            names = np.array(list(map(int, items)), np.uint64 if is_unsigned else None)
    if names.dtype.kind not in "Uiu" or names.ndim != 1:
        raise ConversionError(
            f"labels must be all strings, without NUL, or all integers: {brief(given)}"
        )
    return names


def parse_labels(given: Any, ndim: int) -> Labels:
    """A user's `labels=`, copied."""
    if not isinstance(given, tuple | list) or len(given) != ndim:
        raise OptionError(f"labels must have an item for each of the {ndim} axes: names, or None")
    return [{} if names is None else {NAMES: _as_names(names)} for names in given]


def fitted_labels(given: Any, shape: Sequence[int]) -> Labels:
    labels = parse_labels(given, len(shape))
    if cause := misfit(labels, shape):
        raise ConversionError(f"labels: {cause}")
    return labels


class NameIndex:
    """Finds names by a search, which unlike a dict needs no object for each."""

    def __init__(self, names: Array) -> None:
        self.order = np.argsort(names, kind="stable")
        self.sorted = names[self.order]

    def repeated(self) -> Array:
        repeats: Array = self.sorted[1:][self.sorted[1:] == self.sorted[:-1]]
        return repeats

    def find(self, names: Array) -> Array:
        """The first position of each, or -1."""
        if not self.order.size or (names.dtype.kind == "U") != (self.sorted.dtype.kind == "U"):
            return np.full(names.shape, -1)
        places = np.minimum(self.sorted.searchsorted(names), self.order.size - 1)
        return np.where(self.sorted[places] == names, self.order[places], -1)

    def positions(self, names: Array, word: str) -> Array:
        found = self.find(names)
        if (found < 0).any():
            raise UnknownNameError(f"there is no {word} named {listing(names[found < 0].tolist())}")
        shared = self.sorted.searchsorted(names, "right") - self.sorted.searchsorted(names) > 1
        if shared.any():
            raise UnknownNameError(
                f"more than one {word} is named {listing(names[shared].tolist())}; "
                "index by position"
            )
        return found
