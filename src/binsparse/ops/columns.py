"""One annotation of an axis: an array, perhaps with categories or with missing values."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Number
from typing import Any, TypeAlias

import numpy as np

from binsparse.blocks.types import INT64, DType, compact_text, is_text, text_array, widened
from binsparse.errors import ConversionError, FormatError, brief
from binsparse.runtime.memory import Array


@dataclass(frozen=True, eq=False)
class Categorical:
    #: Each item's index in `categories`, or -1 if the item is missing.
    codes: Array
    categories: Array
    ordered: bool = False

    @classmethod
    def checked(cls, codes: Array, categories: Array, ordered: bool) -> Categorical:
        """Build a categorical from a file's arrays, and validate its codes."""
        if codes.dtype.kind not in "iu" or codes.ndim != 1 or categories.ndim != 1:
            raise FormatError("its codes or categories are not lists of the right type")
        if codes.size and not -1 <= codes.min() <= codes.max() < categories.size:
            raise FormatError("it has codes without a category")
        return cls(codes.astype(_code_type(categories.size), copy=False), categories, ordered)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.codes.shape

    def __getitem__(self, positions: Any) -> Categorical:
        return Categorical(self.codes[positions], self.categories, self.ordered)


@dataclass(frozen=True, eq=False)
class Masked:
    """Integers, Booleans or strings, with a mask of the missing items. Floats use NaN instead."""

    values: Array
    mask: Array

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    def __getitem__(self, positions: Any) -> Masked:
        return Masked(self.values[positions], self.mask[positions])


Column: TypeAlias = Array | Categorical | Masked


def _code_type(categories: int) -> DType:
    return np.min_scalar_type(-categories - 1)


def with_missing(values: Array, mask: Array) -> Array | Masked:
    """Mark values as missing. `mask` has the shape of `values`, or of just its first axis."""
    if not mask.any():
        return values
    mask = np.broadcast_to(
        mask.reshape(mask.shape + (1,) * (values.ndim - mask.ndim)), values.shape
    )
    if values.dtype.kind in "fc":
        return np.where(mask, np.nan, values)
    return Masked(values, mask.copy())


def decoded(column: Column) -> tuple[Array, Array]:
    """Return a column's values and its mask of missing items. Masked values are arbitrary."""
    if isinstance(column, Masked):
        return column.values, column.mask
    if not isinstance(column, Categorical):
        return column, np.zeros(column.shape, bool)
    known = column.categories
    known = known if known.size else np.zeros(1, known.dtype)
    return known[column.codes], column.codes < 0


def as_numpy(column: Column) -> Array:
    """Decode to a NumPy array. Missing floats are NaN, strings None, and other types masked."""
    values = column if isinstance(column, np.ndarray) else with_missing(*decoded(column))
    if not isinstance(values, Masked):
        return values
    if not is_text(values.values):
        return np.ma.MaskedArray(values.values, values.mask)
    strings = values.values.astype(object)
    strings[values.mask] = None
    return strings


def filled(column: Column) -> Array:
    """Return the values with "" or NaN for missing items, for formats that have no mask."""
    values, mask = decoded(column)
    return np.where(mask, "" if is_text(values) else np.nan, values) if mask.any() else values


def as_pandas(column: Column, pandas: Any) -> Any:
    if isinstance(column, Categorical):
        return pandas.Categorical.from_codes(
            column.codes, column.categories.tolist(), column.ordered
        )
    if is_text(values := as_numpy(column)):
        return values.astype(object)
    if not isinstance(column, Masked):
        return values
    kind = pandas.arrays.BooleanArray if values.dtype == bool else pandas.arrays.IntegerArray
    return kind(column.values, column.mask)


def column_of(given: Any) -> Column:
    """Copy a user's list, NumPy array, or pandas Series or Categorical into a column."""
    if isinstance(given, Categorical | Masked):
        return given
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(given, pandas.Series | pandas.Index):
        given = given.array
    if pandas and isinstance(given, pandas.Categorical):
        categories = np.asarray(column_of(given.categories))
        return Categorical(np.array(given.codes), categories, bool(given.ordered))
    dtype: Any = getattr(given, "dtype", None)
    if hasattr(dtype, "na_value") and dtype.kind in "biuf":
        values = given.to_numpy(dtype.numpy_dtype, na_value=dtype.numpy_dtype.type(0), copy=True)
        return with_missing(values, np.asarray(given.isna()))
    if isinstance(given, np.ma.MaskedArray):
        values, mask = decoded(column_of(given.data))
        return with_missing(values, mask | np.ma.getmaskarray(given))
    if isinstance(given, str | bytes | set | dict) or not hasattr(given, "__len__"):
        raise ConversionError(f"it needs an item for each index, and is {brief(given)}")
    array = np.array(given, None if hasattr(given, "dtype") else object)
    if array.dtype.kind in "OT":
        return _from_objects(array.astype(object), getattr(pandas, "NA", None))
    if array.dtype.kind not in "biufcSU":
        raise ConversionError(f"it holds {array.dtype}; convert that to numbers or strings")
    return compact_text(array) if is_text(array) else array.astype(widened(array.dtype), copy=False)


def _from_objects(array: Array, missing: object) -> Column:
    items = array.ravel().tolist()
    mask = [item is None or item is missing or item is np.nan for item in items]
    if any(isinstance(item, str) for item in items) or all(mask):
        mask = [
            gone or (isinstance(x, float) and x != x) for x, gone in zip(items, mask, strict=True)
        ]
        items = ["" if gone else item for item, gone in zip(items, mask, strict=True)]
        if not all(isinstance(item, str) and "\0" not in item for item in items):
            raise ConversionError("it mixes strings with other things, or has a NUL character")
        values = text_array(items)
    else:
        numbers = [False if gone else item for item, gone in zip(items, mask, strict=True)]
        if not all(isinstance(item, Number | np.bool_) for item in numbers):
            raise ConversionError("it holds neither numbers nor strings; astype(str) makes strings")
        values = np.array(numbers, float if any(item is np.nan for item in items) else None)
        if values.dtype.kind == "O":
            raise ConversionError("it holds numbers for which NumPy has no type")
    return with_missing(values.reshape(array.shape), np.array(mask, bool).reshape(array.shape))


def common_type(arrays: Sequence[Array]) -> DType:
    """Return a common dtype. NumPy promotes int64 and uint64 to float, which merges large ids."""
    dtype: DType = np.result_type(*{array.dtype for array in arrays})
    if dtype.kind != "f":
        return dtype
    if any(array.dtype.kind == "f" for array in arrays):
        if any(a.dtype.kind in "iu" and (np.abs(a.astype(float)) >= 2.0**53).any() for a in arrays):
            raise ConversionError("the sources mix floats with integers too large for a float")
        return dtype
    if all(int(array.max(initial=0)) < 2**63 for array in arrays):
        return INT64
    if all(array.min(initial=0) >= 0 for array in arrays):
        return np.dtype("uint64")
    raise ConversionError("no integer type holds the labels of all the sources")


def concatenated(arrays: Sequence[Array]) -> Array:
    arrays = [array for array in arrays if len(array)] or arrays[:1]
    if len({(is_text(array), array.shape[1:]) for array in arrays}) > 1:
        raise ConversionError("the sources' items differ in shape, or mix text and numbers")
    if not is_text(arrays[0]):
        return np.concatenate(arrays, dtype=common_type(arrays), casting="unsafe")
    padded = max(array.itemsize for array in arrays) * sum(array.size for array in arrays)
    if len({array.dtype.kind for array in arrays}) == 1:
        if padded <= 2 * sum(array.nbytes for array in arrays):
            return np.concatenate(arrays)
    return compact_text(np.concatenate([array.astype("T") for array in arrays]))


def first_appearances(arrays: Sequence[Array]) -> tuple[Array, list[Array]]:
    """Return the distinct items in order of first appearance, and each array's codes into them."""
    # Map each item to the position of its first appearance in the concatenated arrays.
    firsts, positions = dict[object, int](), itertools.count()
    seen = [
        np.fromiter(map(firsts.setdefault, a.tolist(), positions), INT64, a.size) for a in arrays
    ]
    starts = itertools.accumulate(map(len, arrays), initial=0)
    new = [
        array[own == np.arange(start, start + own.size)]
        for array, own, start in zip(arrays, seen, starts, strict=False)
    ]
    ascending = np.fromiter(firsts.values(), INT64, len(firsts))
    return concatenated(new), [ascending.searchsorted(own) for own in seen]


def _as_text(column: Column) -> Column:
    values, mask = decoded(column)
    if is_text(values):
        return column
    texts = [str(item).removesuffix(".0") for item in values.ravel()]
    return with_missing(text_array(texts).reshape(values.shape), mask | (values != values))


def _holds_text(column: Column) -> bool:
    if isinstance(column, Categorical):
        return is_text(column.categories)
    return is_text(column.values if isinstance(column, Masked) else column)


def joined(parts: Sequence[Column | int]) -> Column:
    """Concatenate columns. An integer in `parts` stands for that many missing items.

    Categories are merged by value. If any column holds text, numbers are converted to text.
    """
    # A column whose items are all missing must not affect the result's type.
    typed = [p.shape[0] if isinstance(p, Masked) and p.mask.all() else p for p in parts]
    parts = parts if all(isinstance(part, int) for part in typed) else typed
    if len({_holds_text(p) for p in parts if not isinstance(p, int) and p.shape[0]}) > 1:
        parts = [part if isinstance(part, int) else _as_text(part) for part in parts]
    columns = [part for part in parts if not isinstance(part, int)]
    if any(isinstance(column, Categorical) for column in columns):
        return _joined_categories([p if isinstance(p, int) else as_categorical(p) for p in parts])
    if len(columns) == len(parts) and all(isinstance(part, np.ndarray) for part in parts):
        return concatenated([np.asarray(column) for column in columns])
    like, pairs = decoded(columns[0])[0], []
    for part in parts:
        if isinstance(part, int):
            shape = (part, *like.shape[1:])
            part = Masked(np.zeros(shape, like.dtype), np.ones(shape, bool))
        pairs.append(decoded(part))
    values, masks = zip(*pairs, strict=True)
    return with_missing(concatenated(values), concatenated(masks))


def as_categorical(column: Column) -> Categorical:
    if isinstance(column, Categorical):
        return column
    values, mask = decoded(column)
    if values.ndim > 1:
        raise ConversionError("it has categories in one source, and several axes in another")
    present, codes = ~mask & (values == values), np.full(values.size, -1)
    categories, (codes[present],) = first_appearances([values[present]])
    return Categorical(codes, categories)


def _joined_categories(parts: Sequence[Categorical | int]) -> Categorical:
    columns = [part for part in parts if isinstance(part, Categorical)]
    categories, places = first_appearances([column.categories for column in columns])
    dtype, codes, tables = _code_type(categories.size), [], iter(places)
    for part in parts:
        if isinstance(part, int):
            codes.append(np.full(part, -1, dtype))
        else:
            codes.append(np.append(next(tables), -1).astype(dtype)[part.codes])
    # The result is ordered only if all sources have the same ordered categories.
    ordered = all(c.ordered and c.categories.tolist() == categories.tolist() for c in columns)
    return Categorical(np.concatenate(codes), categories, ordered)


def agree(one: Column, other: Column) -> bool:
    (values, mask), (others, other_mask) = decoded(one), decoded(other)
    if is_text(values) != is_text(others) or not np.array_equal(mask, other_mask):
        return False
    return np.array_equal(values[~mask], others[~mask], equal_nan=not is_text(values))
