"""How axis labels and annotations are stored: in the group `labels`, next to the tensor."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from binsparse.blocks.types import as_text, pads_cheaply, text_array
from binsparse.errors import ConversionError, brief, decoding
from binsparse.ops.columns import Categorical, Column, Masked, with_missing
from binsparse.ops.labels import Labels, axis_word

LABELS = "labels"
#: The key that marks a dict in the `labels` group as one encoded column.
ENCODING = "encoding"
NAMES_MEMBER = re.compile(r"(row|column|axis_\d{1,2})_names")


def axis_of(key: str | int) -> int | None:
    """Return the axis that a name such as "row_names" refers to, whatever the tensor's rank."""
    if found := re.match(r"(row|column|axis_(\d{1,2}))_", str(key)):
        return int(found[2] or found[1] == "column")
    return None


def parse_member(key: str | int, ndim: int) -> tuple[int, str] | None:
    """Split a name such as "row_names" into `(0, "names")`, or return None if not for this rank."""
    if (axis := axis_of(key)) is None or axis >= ndim:
        return None
    word, _, kind = str(key).partition(f"{axis_word(axis, ndim)}_")
    return None if word else (axis, kind)


def reversed_member(key: str | int, ndim: int) -> str | int:
    """Return the name that a label member gets when the tensor is transposed."""
    found = parse_member(key, ndim)
    return f"{axis_word(ndim - 1 - found[0], ndim)}_{found[1]}" if found else key


def as_members(labels: Labels, ndim: int) -> dict[str, Any]:
    return {
        f"{axis_word(axis, ndim)}_{kind}": items
        for axis, kinds in enumerate(labels)
        for kind, items in kinds.items()
    }


def encode_column(column: Column) -> object:
    """Encode a column as an array, or as a dict with the members that `spec/format.md` defines."""
    parts: dict[str, object]
    if isinstance(column, Categorical):
        categories = encode_column(column.categories)
        parts = {"codes": column.codes, "categories": categories, "ordered": column.ordered}
        return {ENCODING: "categorical", "length": column.shape[0], **parts}
    if isinstance(column, Masked):
        parts = {"values": encode_column(column.values), "mask": column.mask}
        return {ENCODING: "masked", "length": column.shape[0], **parts}
    if column.dtype.kind != "T":
        return column
    if column.ndim > 1 or pads_cheaply(np.strings.str_len(column), width=1):
        return as_text(column)
    try:
        data = "\0".join([*column.tolist(), ""]).encode()
    except UnicodeError as error:
        raise ConversionError(f"the strings are not valid Unicode: {error}") from None
    return {ENCODING: "strings", "length": column.size, "bytes": np.frombuffer(data, np.uint8)}


def decode_column(parts: Mapping[Any, Any]) -> Column:
    with decoding("not a valid column of labels"):
        if (encoding := parts[ENCODING]) == "categorical":
            return Categorical.checked(parts["codes"], parts["categories"], bool(parts["ordered"]))
        if encoding == "masked" and parts["mask"].shape == parts["values"].shape:
            return with_missing(parts["values"], parts["mask"].astype(bool))
        if encoding == "strings":
            return text_array(parts["bytes"].tobytes().decode().split("\0")[:-1])
        raise ValueError(f"the encoding {brief(encoding)} is unknown, or does not fit")
