"""A group's two JSON headers, and where checksums are stored. See `spec/format.md`."""

from __future__ import annotations

import json
from collections.abc import Mapping
from itertools import chain, count
from typing import Any

import numpy as np
from isal import isal_zlib

from binsparse.blocks.checksums import crc32
from binsparse.blocks.types import ascii_bytes
from binsparse.errors import ConversionError, FormatError, LimitError, brief, decoding
from binsparse.runtime import limits
from binsparse.runtime.memory import Array

#: The header that holds a tensor's descriptor, under the same key.
KEY = "binsparse"
#: The header that tells how a group's members make up a dict or a list.
TREE_KEY = "binsparse_tree"

CRC_KEY = "crc32"
#: Kept with the array `values`, so that a tool which replaces the tensor cannot leave it stale.
DESCRIPTOR_CRC_KEY = "descriptor_crc32"
#: On an array that another tool may append to: how many items its checksum covers.
CRC_ITEMS_KEY = "crc32_items"
#: An array's checksum table is a sibling array, named with this suffix.
TABLE_SUFFIX = "_crc32"
CRC_KEYS = (CRC_KEY, DESCRIPTOR_CRC_KEY, CRC_ITEMS_KEY)


def _plain_json(value: object, depth: int) -> Any:
    limits.check_nesting(depth)
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, Mapping):
        for key in value:
            if not isinstance(key, str):
                raise ConversionError(f"attrs: keys must be strings, not {brief(key)}")
        return {key: _plain_json(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain_json(item, depth + 1) for item in value]
    return value


def plain_attrs(attrs: Mapping[str, Any]) -> dict[str, Any]:
    """Return a copy of a user's attributes as plain Python types, checked to be strict JSON."""
    if not isinstance(attrs, Mapping):
        raise ConversionError(f"attrs must be a mapping, not {type(attrs).__name__}")
    if KEY in attrs:
        raise ConversionError(f"attrs: the key {KEY!r} is reserved for the descriptor")
    plain: dict[str, Any] = _plain_json(attrs, 0)
    if plain:
        encode_json(plain)
    return plain


def encode_json(value: object) -> str:
    try:
        text = json.dumps(value, ensure_ascii=False, allow_nan=False)
        size = len(text.encode())
    except (TypeError, ValueError) as error:
        raise ConversionError(f"attrs and other metadata must be strict JSON: {error}") from error
    limits.check_descriptor_size(size)
    return text


def _check_depth(document: dict[str, Any]) -> None:
    level: list[Any] = [document]
    for depth in count():
        limits.check_nesting(depth)
        items = chain.from_iterable(one.values() if type(one) is dict else one for one in level)
        if not (level := [item for item in items if type(item) in (dict, list)]):
            return


def decode_json(text: str, what: str, departures: list[str]) -> dict[str, Any]:
    def not_json(literal: str) -> str:
        departures.append(f"{what} holds {literal}, which is not JSON")
        return literal

    limits.check_descriptor_size(len(text))
    with decoding(f"{what} is not valid JSON"):
        try:
            document = json.loads(text.strip("\0"), parse_constant=not_json)
        except RecursionError:
            raise LimitError(f"{what} nests deeper than the limit of {limits.NESTING}") from None
    if not isinstance(document, dict):
        raise FormatError(f"{what} must be a JSON object, not {brief(document)}")
    if text.count("{") + text.count("[") > limits.NESTING:
        _check_depth(document)
    return document


def document_crc(document: object) -> int:
    """Return the CRC-32 of a document's canonical JSON, since Zarr reserializes headers."""
    text = json.dumps(document, sort_keys=True, separators=(",", ":"))
    return int(isal_zlib.crc32(text.encode()))


def json_crc(text: str) -> int:
    return document_crc(json.loads(text))


def array_crc(array: Array, running: int = 0) -> int:
    """Return the CRC-32 of any array, independent of how strings and records are stored."""
    if array.dtype.names:
        for name in array.dtype.names:
            running = array_crc(array[name], running)
        return running
    if (padded := ascii_bytes(array)) is not None:
        running = isal_zlib.crc32("".join(f"{size}\0" for size in array.shape).encode(), running)
        ended = np.pad(padded.reshape(array.size, -1), ((0, 0), (0, 1)))
        kept = ended != 0
        kept[:, -1] = True
        array = ended[kept]
    elif array.dtype.kind in "OUT":
        flat, step = array.ravel(), 1 << 16
        parts = (flat[start : start + step].tolist() for start in range(0, flat.size, step))
        for items in chain([[*map(str, array.shape)]], parts):
            running = isal_zlib.crc32("\0".join([*items, ""]).encode(errors="replace"), running)
        return int(running)
    return crc32(array.ravel(), running)
