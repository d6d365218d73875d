"""Literal types for keyword arguments, so that editors can suggest the values."""

from typing import Literal, TypeAlias

from binsparse.adapters import Library as Library

CodecName: TypeAlias = Literal["gzip", "zstd", "packed"] | None
Check: TypeAlias = bool | Literal["structure"]
Mode: TypeAlias = Literal["r", "w", "a"]
Structure: TypeAlias = Literal[
    "auto", "keep", "general",
    "symmetric", "symmetric_lower", "symmetric_upper",
    "hermitian", "hermitian_lower", "hermitian_upper",
    "skew_symmetric", "skew_symmetric_lower", "skew_symmetric_upper",
] | None  # fmt: skip
