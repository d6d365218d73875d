"""The two JSON headers that a group may have, as strict JSON of bounded size."""

from __future__ import annotations

import json
from collections.abc import Mapping
from itertools import chain, count
from typing import Any

import numpy as np

from binsparse.errors import ConversionError, FormatError, LimitError, brief, decoding
from binsparse.runtime import limits

#: The header that holds a tensor's descriptor, under the same key.
KEY = "binsparse"
#: The header that tells how a group's members make up a dict or a list.
TREE_KEY = "binsparse_tree"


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
    """A copy of a user's attributes that is known to be strict JSON."""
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
