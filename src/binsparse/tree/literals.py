"""Numbers, strings, Booleans and None as JSON that gives back the same value and type."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from binsparse.blocks.types import is_storable, value_type
from binsparse.errors import brief, decoding


def is_literal(value: object) -> bool:
    if isinstance(value, np.generic):
        return value.dtype.kind in "biufcUS"
    return value is None or isinstance(value, bool | int | float | complex | str | bytes)


def encode(value: Any) -> Any:
    if isinstance(value, np.generic) and value.dtype.kind not in "US":
        if not is_storable(value.dtype) and value.dtype != np.float16:
            value_type(value.dtype)  # A long double means different things on different machines.
        stored = np.asarray(value, value.dtype.newbyteorder("<"))
        return {"numpy": stored.dtype.str, "hex": stored.tobytes().hex()}
    if isinstance(value, complex):
        return {"complex": [value.real.hex(), value.imag.hex()]}
    if isinstance(value, bytes):
        return {"bytes": value.hex()}
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": value.hex()}
    return value


def decode(entry: Any) -> Any:
    if not isinstance(entry, dict):
        return entry
    with decoding(f"the stored value {brief(entry)} is not translated"):
        if "numpy" in entry:
            dtype = np.dtype(entry["numpy"])
            if dtype.kind not in "biufc":
                raise ValueError("it is not a number")
            (number,) = np.frombuffer(bytes.fromhex(entry["hex"]), dtype)
            return number
        if "complex" in entry:
            return complex(*map(float.fromhex, entry["complex"]))
        return bytes.fromhex(entry["bytes"]) if "bytes" in entry else float.fromhex(entry["float"])
