"""Finding where two tensors of one shape differ, without densifying either."""

from __future__ import annotations

import math
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

import binsparse

Array: TypeAlias = NDArray[Any]


class Differences(NamedTuple):
    positions: Array
    left: Array
    right: Array
    #: How many positions differ because neither stores them and the fill values differ.
    unstored: int


def _exactly_equal(left: Array, right: Array) -> Array:
    equal: Array = left == right
    for whole, other in ((left, right), (right, left)):
        if whole.dtype.kind in "iu" and other.dtype.kind in "fc":
            # NumPy compared them as floats, in which large integers are rounded.
            doubtful = equal & (np.abs(other) >= 2.0**53)
            equal[doubtful] = whole[doubtful].astype(object) == other[doubtful].astype(object)
    return equal


def _agree(left: Array, right: Array, rtol: float, atol: float) -> Array:
    if "c" in (left.dtype.kind, right.dtype.kind):
        agree = _agree(left.real, right.real, 0, 0) & _agree(left.imag, right.imag, 0, 0)
    else:
        agree = _exactly_equal(left, right) | (np.isnan(left) & np.isnan(right))
    if rtol or atol:
        wide = np.result_type(left, right, np.float64)
        with np.errstate(invalid="ignore", over="ignore"):
            if left.dtype == right.dtype and left.dtype.kind in "iu":
                gap = (np.maximum(left, right) - np.minimum(left, right)).view(f"u{left.itemsize}")
            else:
                gap = np.abs(left.astype(wide) - right.astype(wide))
            scale = np.maximum(np.abs(left.astype(wide)), np.abs(right.astype(wide)))
            agree |= np.isfinite(gap) & (gap <= atol + rtol * scale)
    return agree


def same_column(left: Array, right: Array) -> bool:
    """Compare annotation columns. Some formats store numbers as text, and missing values as ''."""
    if left.shape != right.shape:
        return False
    if left.dtype.kind in "biufc" and right.dtype.kind in "biufc":
        masks = np.ma.getmaskarray(left), np.ma.getmaskarray(right)
        present = (np.asarray(column)[~masks[0]] for column in (left, right))
        return np.array_equal(*masks) and bool(_agree(next(present), next(present), 0, 0).all())
    texts = (["" if x is None else str(x) for x in c.ravel().tolist()] for c in (left, right))
    return next(texts) == next(texts)


def _union(one: Array, other: Array) -> tuple[Array, Array, Array]:
    """Return the union of two coordinate arrays, and where each one's entries fall in it."""
    both = np.concatenate([one, other], axis=1)
    order = np.lexsort(both[::-1])
    ordered = both[:, order]
    is_first = np.append(True, (ordered[:, 1:] != ordered[:, :-1]).any(axis=0))
    places = np.empty_like(order)
    places[order] = np.cumsum(is_first) - 1
    return ordered[:, is_first], places[: one.shape[1]], places[one.shape[1] :]


def compare(
    one: binsparse.Tensor, other: binsparse.Tensor, rtol: float, atol: float
) -> Differences:
    (positions, left), (other_positions, right) = one.entries(), other.entries()
    fills = np.array([one.fill_value]), np.array([other.fill_value])
    if not np.array_equal(positions, other_positions):
        positions, *places = _union(positions, other_positions)
        spread = [np.repeat(fill, positions.shape[1]) for fill in fills]
        spread[0][places[0]], spread[1][places[1]] = left, right
        left, right = spread
    differs = ~_agree(left, right, rtol, atol)
    unstored = 0 if _agree(*fills, rtol, atol).all() else math.prod(one.shape) - len(left)
    return Differences(positions[:, differs], left[differs], right[differs], unstored)
