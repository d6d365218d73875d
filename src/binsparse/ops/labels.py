"""The names and annotations of a tensor's axes."""

from __future__ import annotations

import re
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from functools import cache, partial
from typing import Any, TypeAlias

import numpy as np

from binsparse.blocks.types import is_text, text_array
from binsparse.errors import (
    ConversionError,
    FormatError,
    NotFoundError,
    OptionError,
    brief,
    listing,
    log_warning,
    require,
)
from binsparse.ops.columns import Column, agree, as_numpy, as_pandas, column_of
from binsparse.runtime import limits
from binsparse.runtime.memory import Array

#: One axis's columns by key, or "kind": "names" for its names, and one key per annotation.
AxisColumns: TypeAlias = Mapping[str, Any]
#: The columns of each axis. The sequence may be empty if no axis has any.
Labels: TypeAlias = Sequence[AxisColumns]
NAMES = "names"
EVERY_AXIS = range(limits.RANK)


class UnknownNameError(NotFoundError, IndexError):
    pass


class LazyColumns(Mapping[str, Any]):
    """Reads a column on every access, with no cache. The "names" column may read as None."""

    def __init__(self, readers: Mapping[str, Callable[[], Column | None]]) -> None:
        self.readers = readers

    @classmethod
    def of(cls, kinds: AxisColumns, change: Callable[[str, Column], Column]) -> LazyColumns:
        def read(kind: str) -> Column | None:
            return None if (column := kinds[kind]) is None else change(kind, column)

        return cls({kind: partial(read, kind) for kind in kinds})

    def __getitem__(self, kind: str) -> Column | None:
        return self.readers[kind]()

    def __contains__(self, kind: object) -> bool:
        return kind in self.readers

    def __iter__(self) -> Iterator[str]:
        return iter(self.readers)

    def __len__(self) -> int:
        return len(self.readers)


class LazyLabels(Sequence[AxisColumns]):
    """Lists an axis's columns only if they are asked for."""

    def __init__(self, readers: Sequence[Callable[[], AxisColumns]]) -> None:
        self._readers = list(map(cache, readers))

    def __len__(self) -> int:
        return len(self._readers)

    def __getitem__(self, axis: Any) -> Any:
        if isinstance(axis, slice):
            return [read() for read in self._readers[axis]]
        return self._readers[axis]()


def cached(kinds: AxisColumns) -> LazyColumns:
    return LazyColumns({kind: cache(partial(kinds.__getitem__, kind)) for kind in kinds})


def picked(kinds: AxisColumns, pick: range | Array) -> LazyColumns:
    def take(_: str, column: Column) -> Column:
        return column[
            np.arange(pick.start, pick.stop, pick.step) if isinstance(pick, range) else pick
        ]

    return LazyColumns.of(kinds, take)


def read_all(labels: Labels, tolerates_damage: bool = False) -> list[dict[str, Any]]:
    """Read every column. Skip, with a warning, any that raises `ConversionError`.

    With `tolerates_damage`, corrupt columns are skipped in the same way.
    """
    found: list[dict[str, Any]] = [{} for _ in labels]
    for axis, kinds in enumerate(labels):
        for kind in kinds:
            try:
                if (column := kinds[kind]) is not None:
                    found[axis][kind] = column
            except (ConversionError, FormatError) as error:
                if isinstance(error, FormatError) and not tolerates_damage:
                    raise
                log_warning(
                    f"{error}, so the labels {axis_word(axis, len(labels))}_{kind} are left out"
                )
    return found


def kind_of(annotation: str) -> str:
    """Return an annotation's key in `AxisColumns`. "names" gets an underscore, to avoid a clash."""
    return annotation + "_" * bool(re.fullmatch(f"{NAMES}_*", annotation))


def annotation_of(kind: str) -> str:
    return kind[:-1] if re.fullmatch(f"{NAMES}_+", kind) else kind


class AxisTable(Mapping[str, Array]):
    """The annotations of an axis: a read-only mapping from a column's name to a NumPy array.

    A column is read on access. It has the axis's length, and may have further axes. A categorical
    column is returned as its values. A missing value is NaN among floats, None among strings, and
    masked otherwise.
    """

    def __init__(self, kinds: AxisColumns, size: int) -> None:
        self._kinds, self._size = kinds, size

    def __getitem__(self, name: str) -> Array:
        if name not in self:
            raise NotFoundError(f"there is no annotation {name!r}; there is {listing(self)}")
        return _read_only(as_numpy(self._kinds[kind_of(name)]))

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and kind_of(name) in self._kinds

    def __iter__(self) -> Iterator[str]:
        return (annotation_of(kind) for kind in self._kinds if kind != NAMES)

    def __len__(self) -> int:
        return len(self._kinds) - (NAMES in self._kinds)

    # Comparing by content, as a mapping does, would read every column.
    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def to_pandas(self) -> Any:
        """Return the 1-D columns as a DataFrame indexed by the labels. Categoricals are kept."""
        pandas, names = require("pandas", "to_pandas"), self._kinds.get(NAMES)
        columns = ((name, self._kinds[kind_of(name)]) for name in self)
        data = {name: as_pandas(one, pandas) for name, one in columns if len(one.shape) == 1}
        index = range(self._size) if names is None else as_pandas(names, pandas)
        return pandas.DataFrame(data, index)

    def __repr__(self) -> str:
        return f"<annotations of {self._size:,} indices: {listing(self)}>"


def _read_only(array: Array) -> Array:
    """Return a read-only view, since tensors share their labels."""
    view = array.view()
    view.flags.writeable = False
    return view


def axis_word(axis: int, ndim: int) -> str:
    return ("row", "column")[axis] if ndim == 2 else f"axis_{axis}"


def per_axis(labels: Labels, ndim: int, axes: Container[int] = EVERY_AXIS) -> list[AxisColumns]:
    """Return exactly `ndim` mappings of columns. Axes not in `axes` get an empty one."""
    return [labels[n] if n < len(labels) and n in axes else {} for n in range(ndim)]


def names_of(labels: Labels, ndim: int) -> tuple[Array | None, ...]:
    names = (kinds.get(NAMES) for kinds in per_axis(labels, ndim))
    return tuple(None if array is None else _read_only(array) for array in names)


def length_mismatch(kind: str, column: Column, axis: int, shape: Sequence[int]) -> str | None:
    if column.shape[:1] == tuple(shape[axis : axis + 1]) and (
        kind != NAMES or not column.shape[1:]
    ):
        return None
    count = np.prod(column.shape, dtype=int) if kind == NAMES else [*column.shape, 0][0]
    what = kind if kind == NAMES else f"items of {annotation_of(kind)!r}"
    return f"there are {count} {axis_word(axis, len(shape))} {what} for shape {tuple(shape)}"


def as_names(given: Any, what: str = "labels") -> Array:
    is_masked = isinstance(given, np.ndarray) and np.any(getattr(given, "mask", False))
    if (
        is_masked
        or isinstance(given, str | bytes | set | frozenset)
        or not hasattr(given, "__len__")
    ):
        raise ConversionError(f"{what} need a sequence of names for an axis, not {brief(given)}")
    # Use objects, or NumPy would turn a missing name into text and strip a trailing NUL.
    names = np.array(given if hasattr(given, "dtype") else np.array(list(given), object))
    if names.dtype.kind in "OT" and names.ndim == 1:
        items = names.tolist()
        if all(isinstance(name, str) and "\0" not in name for name in items):
            return text_array(items)
        if all(isinstance(name, int | np.integer) for name in items):
            is_unsigned = min(items) >= 0 and 2**63 <= max(items) < 2**64
            names = np.array(list(map(int, items)), np.uint64 if is_unsigned else None)
    if names.dtype.kind not in "Uiu" or names.ndim != 1:
        raise ConversionError(
            f"{what} must be all strings, without NUL, or all integers: {brief(given)}"
        )
    return names


def _per_axis_argument(given: Any, ndim: int, keyword: str, item: str) -> Sequence[Any]:
    if not isinstance(given, tuple | list) or len(given) != ndim:
        raise OptionError(
            f"{keyword} must have an item for each of the {ndim} axes: {item}, or None"
        )
    return given


def index_of(table: Any) -> Any:
    """Return the index of a DataFrame or Series, or None if it is the default range."""
    index: Any = getattr(table, "index", None) if hasattr(table, "iloc") else None
    return None if getattr(index, "step", 0) == 1 and not index.start else index


def by_index(table: Any, names: Array | None) -> Any:
    """Reorder a DataFrame or Series to match an axis's names, if it is indexed by names."""
    if names is None or (index := index_of(table)) is None:
        return table
    own = as_names(index, "the names of an index")
    if is_text(own) != is_text(names) or agree(own, names):
        return table
    lookup = NameIndex(own)
    if ((places := lookup.find(names)) < 0).any():
        cause = f"lacks the names {listing(names[places < 0].tolist())}"
    elif lookup.repeated().size:
        cause = "has other names, or another order, and repeats some"
    else:
        return table.iloc[places]
    raise ConversionError(f"a pandas index {cause}; reset_index(drop=True) matches by position")


def _as_annotations(given: Any, names: Array | None) -> dict[str, Column | None]:
    if isinstance(given, AxisTable):
        return {kind: one for kind, one in given._kinds.items() if kind != NAMES}
    if not isinstance(given, Mapping) and not hasattr(given, "columns"):
        raise OptionError(f"annotations need a mapping or a DataFrame, not {brief(given)}")
    kinds: dict[str, Column | None] = {}
    is_frame = not isinstance(given, Mapping)
    for name, items in by_index(given, names).items():
        if not isinstance(name, str) or not name or kind_of(name) in kinds:
            raise ConversionError(f"annotations need distinct strings as names, not {brief(name)}")
        try:
            items = items if is_frame else by_index(items, names)
            kinds[kind_of(name)] = None if items is None else column_of(items)
        except ConversionError as error:
            raise ConversionError(f"annotation {name!r}: {error}") from None
    return kinds


def with_given(own: Labels, ndim: int, labels: Any, annotations: Any) -> list[dict[str, Any]]:
    """Return a tensor's columns, overridden by copies of a user's `labels=` and `annotations=`."""
    found = [dict(kinds) for kinds in per_axis(own, ndim)]
    if labels is not None:
        for kinds, names in zip(
            found, _per_axis_argument(labels, ndim, "labels", "names"), strict=True
        ):
            kinds[NAMES] = None if names is None else as_names(names)
    if annotations is not None:
        tables = _per_axis_argument(annotations, ndim, "annotations", "a mapping or a DataFrame")
        for kinds, table in zip(found, tables, strict=True):
            kinds |= {} if table is None else _as_annotations(table, kinds.get(NAMES))
            if kinds.get(NAMES) is None and (index := index_of(table)) is not None:
                kinds[NAMES] = as_names(index)
    return [{kind: one for kind, one in kinds.items() if one is not None} for kinds in found]


def require_fit(labels: Labels, shape: Sequence[int | None]) -> None:
    """Raise unless a user's columns match the shape. A size of None allows any length."""
    for axis, kinds in enumerate(labels):
        for kind, column in kinds.items() if shape[axis] is not None else ():
            if cause := length_mismatch(kind, column, axis, [size or 0 for size in shape]):
                raise ConversionError(f"{'labels' if kind == NAMES else 'annotations'}: {cause}")


class NameIndex:
    """Finds names by binary search, which unlike a dict needs no Python object per name."""

    def __init__(self, names: Array) -> None:
        # NumPy's `searchsorted` handles `StringDType` poorly.
        names = names.astype(object) if names.dtype.kind == "T" else names
        self.order = np.argsort(names, kind="stable")
        self.sorted = names[self.order]

    def repeated(self) -> Array:
        repeats: Array = self.sorted[1:][self.sorted[1:] == self.sorted[:-1]]
        return repeats

    def find(self, names: Array) -> Array:
        """Return the first position of each name, or -1 if it is absent."""
        if not self.order.size or is_text(names) != is_text(self.sorted):
            return np.full(names.shape, -1)
        names = names.astype(object) if names.dtype.kind == "T" else names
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
