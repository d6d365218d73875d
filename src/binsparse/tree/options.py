"""Read and save options, each validated once on entry.

The options that describe the result of a read are in `adapters.request.Request`.
"""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from binsparse.blocks.types import DType, index_type, value_type
from binsparse.containers.base import Compression
from binsparse.errors import OptionError
from binsparse.formats import dialects
from binsparse.formats.base import TableOptions
from binsparse.formats.dialects.profiles import DEFAULT, Profile, profile
from binsparse.model.layouts import FormatLike, Layout, parse_structure, resolve
from binsparse.model.raw_tensor import Header, RawTensor
from binsparse.runtime.call import Call, within
from binsparse.runtime.memory import parse_bytes

READING = (
    *("dialect", "index_base", "field", "symmetry", "complex_fields", "columns"),
    *("storage_options", "check", "max_bytes", "threads", "progress"),
)


def _check_positive(**numbers: Any) -> None:
    for name, value in numbers.items():
        if value is not None and (not isinstance(value, Integral | float) or not float(value) >= 1):
            raise OptionError(f"{name} must be a positive number, not {value!r}")


@dataclass(frozen=True)
class ReadOptions:
    """How to interpret a source, and the resources that reading it may use."""

    dialect: str | None = None
    index_base: int | None = None
    field: str | None = None
    symmetry: str | None = None
    complex_fields: Sequence[str] | None = None
    storage_options: Mapping[str, Any] | None = None
    check: bool | str = True
    max_bytes: int | None = None
    threads: int | None = None
    progress: bool = False
    columns: Sequence[str | int] | None = None
    #: Set when the source is known to be a table.
    table: TableOptions | None = None
    memory: int | None = None

    @classmethod
    def among(cls, arguments: Mapping[str, Any], **others: Any) -> ReadOptions:
        """Build the options from a public function's `locals()`."""
        return cls(**{name: arguments[name] for name in READING if name in arguments}, **others)

    def __post_init__(self) -> None:
        if self.columns is not None and (
            not isinstance(self.columns, list | tuple)
            or not self.columns
            or not all(isinstance(column, str | Integral) for column in self.columns)
        ):
            raise OptionError(f"columns must be a list of names or positions, not {self.columns!r}")
        if self.dialect is not None:
            dialects.named(self.dialect)
        if self.index_base not in (None, 0, 1):
            raise OptionError(f"index_base must be 0 or 1, not {self.index_base!r}")
        names = self.complex_fields
        if names is not None and (isinstance(names, str) or len(names) != 2):
            raise OptionError("complex_fields names the real and the imaginary field, as a pair")
        if self.check not in (True, False, "structure"):
            raise OptionError(f"check must be True, False or 'structure', not {self.check!r}")
        _check_positive(threads=self.threads, max_bytes=self.max_bytes)

    def call(self, outer: Call | None = None) -> AbstractContextManager[Call]:
        """Return the context for a read. Threads, memory and progress of `outer` take priority."""
        call = outer.copy() if outer else Call()
        call.threads, call.max_bytes = (
            call.threads or self.threads,
            self.max_bytes or call.max_bytes,
        )
        call.memory = call.memory or self.memory
        call.checksums, call.reading = bool(self.check) and self.check != "structure", (None, None)
        return within(call, self.progress)


@dataclass(frozen=True)
class SaveOptions:
    """How a tensor is to be stored."""

    format: FormatLike | Layout | None = None
    #: None and "keep" preserve the structure; "general" stores both triangles.
    structure: str | None = None
    iso: bool | None = None
    dtype: DType | None = None
    index_dtype: DTypeLike | None = None
    compression: Compression | None = None
    attrs: Mapping[str, Any] | None = None
    profile: Profile = DEFAULT
    threads: int | None = None
    progress: bool = False
    transpose: bool = False
    memory: int | None = None
    #: The folder to spill to.
    scratch: str | None = None
    #: Set inside a nested object, where dense arrays ignore every option but compression.
    skips_dense: bool = False
    #: Collects `Call.sources` over all the calls that write one target.
    sources: dict[Any, ReadOptions] = dataclasses.field(default_factory=dict, compare=False)

    @classmethod
    def among(cls, arguments: Mapping[str, Any], **others: Any) -> SaveOptions:
        """Build and validate the options from a public function's `locals()`."""
        format, structure, iso, attrs = map(arguments.get, ("format", "structure", "iso", "attrs"))
        dtype, index_dtype = arguments.get("dtype"), arguments.get("index_dtype")
        if structure not in (None, "keep", "general", "auto"):
            parse_structure(structure)
        if iso not in (None, True, False):
            raise OptionError(f"iso must be True, False or None, not {iso!r}")
        if not isinstance(transpose := others.get("transpose", False), Integral | np.bool_ | None):
            raise OptionError(
                f"transpose reverses the axes, so it is True or False, not {transpose!r}; "
                "a format such as 'sparse3:2,0,1' sets the order in which they are stored"
            )
        if index_dtype is not None:
            index_type(index_dtype, 0, "indices")
        _check_positive(threads=others.get("threads"))
        if (memory := arguments.get("memory")) is not None:
            others["memory"] = parse_bytes(memory)
        if (scratch := arguments.get("scratch")) is not None:
            if not isinstance(scratch, str | os.PathLike) or not os.path.isdir(scratch):
                raise OptionError(f"scratch must name a local folder, not {scratch!r}")
            others["scratch"] = os.path.abspath(scratch)
        rules, packing = (
            profile(arguments.get("compat")),
            Compression.parse(arguments["compression"]),
        )
        rules.check_options(structure, iso)
        values = None if dtype is None else value_type(dtype)
        return cls(format, structure, iso, values, index_dtype, packing, attrs, rules, **others)

    def call(self) -> AbstractContextManager[Call]:
        return within(self.resources(), self.progress)

    def resources(self) -> Call:
        return Call(
            self.threads,
            memory=self.memory,
            scratch=self.scratch,
            is_copying=True,
            sources=self.sources,
        )

    @property
    def verifies_structure(self) -> bool:
        """Whether a symmetry must be detected or verified, which needs the whole tensor."""
        return self.structure not in (None, "keep", "general")

    def for_members(self) -> SaveOptions:
        if self.skips_dense:
            return self
        return replace(self, attrs=None, transpose=False, skips_dense=True)

    def suited_to(self, header: Header) -> SaveOptions:
        is_spared = self.skips_dense and header.layout.all_dense
        return SaveOptions(compression=self.compression) if is_spared else self

    def layout(self, tensor: RawTensor | Header) -> Layout:
        format = tensor.layout if self.format is None else self.format
        return self.profile.layout(
            format if isinstance(format, Layout) else resolve(format, tensor.ndim)
        )
