"""Scanning the tags of a version 5 MATLAB file, to locate each matrix's arrays.

SciPy reads the texts, but only from variables validated here: it does not check a tag's type or
size, and a wrong type crashes the interpreter.
"""

from __future__ import annotations

import math
import struct
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple

import numpy as np
from isal import isal_zlib

from binsparse.blocks.types import DType
from binsparse.errors import FormatError, decoding
from binsparse.formats.matlab.variables import LABEL
from binsparse.runtime import limits
from binsparse.runtime.memory import reserve
from binsparse.storage.file_bytes import Bytes

HEADER_BYTES = 128
MATRIX, COMPRESSED = 14, 15
#: The types of tag that hold plain data. The last three are Unicode.
DATA_TAGS = dict(enumerate(["i1", "u1", "i2", "u2", "i4", "u4", "f4"], 1))
DATA_TAGS |= {9: "f8", 12: "i8", 13: "u8", 16: "u1", 17: "u2", 18: "u4"}
CELL, STRUCT, OBJECT, CHAR, SPARSE, FUNCTION, OPAQUE = 1, 2, 3, 4, 5, 16, 17
#: Not a MATLAB class: marks a cell array of labels, whose items are not scanned.
LABEL_CELL = -1
NUMERIC_CLASSES = dict(
    enumerate(["f8", "f8", "f4", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"], 5)
)
COMPLEX_FLAG, LOGICAL_FLAG = 1 << 11, 1 << 9
LONGEST_SMALL_PART = 1 << 24
OCTAVE_LOGICAL = (
    "holds a logical sparse matrix that is marked as dense, as Octave writes it; "
    "save double(A) there instead"
)


class VariablePath(NamedTuple):
    top: str
    #: In MATLAB's own notation.
    name: str
    #: Each step is a 0-based, column-major element index and a field name ("" in a cell).
    steps: tuple[tuple[int, str], ...] = ()

    def down(self, element: int, field: str, count: int) -> VariablePath:
        step = f"({element + 1})" * (count > 1) + f".{field}" if field else f"{{{element + 1}}}"
        return VariablePath(self.top, self.name + step, (*self.steps, (element, field)))


class DataElement(NamedTuple):
    dtype: DType
    #: In bytes, within its top-level variable once that is inflated.
    offset: int
    size: int


@dataclass(frozen=True)
class Variable:
    path: VariablePath
    #: None unless it is a numeric array.
    dtype: DType | None
    #: For text: CHAR, LABEL_CELL, or CELL for another cell array of nothing but text.
    text_class: int | None = None
    #: Why its top-level variable cannot be read.
    fault: str | None = None
    #: The enclosing top-level variable's offset and length, and its size once inflated.
    extent: tuple[int, int] = (0, 0)
    decoded_bytes: int = 0
    is_compressed: bool = False
    shape: tuple[int, ...] = ()
    #: For a numeric array: row indices and column pointers if sparse, then the real and any
    #: imaginary values.
    parts: tuple[DataElement, ...] = ()


class _Element:
    """Reads one top-level element sequentially, inflating on demand."""

    def __init__(self, data: Bytes, start: int, stop: int, order: str, packed: bool) -> None:
        self.data, self.offset, self.stop, self.order = data, start, stop, order
        self.inflater = isal_zlib.decompressobj() if packed else None
        self.position = 0
        self.last_part = DataElement(np.dtype(np.uint8), 0, 0)

    def _some(self, most: int) -> bytes | bytearray:
        if self.inflater and self.inflater.unconsumed_tail:
            return self.inflater.decompress(self.inflater.unconsumed_tail, most)
        raw = self.data.read(
            self.offset, min(1 << 16 if self.inflater else most, self.stop - self.offset)
        )
        self.offset += len(raw)
        part = self.inflater.decompress(raw, most) if self.inflater else raw
        if not raw and not part:
            raise FormatError("a variable is truncated")
        return part

    def read(self, size: int, keep: bool = True) -> bytes:
        if keep and size > LONGEST_SMALL_PART:
            raise FormatError(f"a variable's name, shape or flags claim {size:,} bytes")
        reserve(self.position + size, "a variable")
        self.position += size
        if not keep and not self.inflater and self.offset + size <= self.stop:
            self.offset += size
            return b""
        parts = []
        while size:
            part = self._some(min(size, 1 << 20))
            size -= len(part)
            parts += [part] * keep
        return b"".join(parts)

    def words(self, data: bytes) -> tuple[int, ...]:
        return struct.unpack(f"{self.order}{len(data) // 4}I", data)

    def part(self, keep: bool = True) -> bytes:
        """Read the next plain data element, and record its location in `last_part`."""
        tag = self.read(8)
        (kind, size), start = self.words(tag), self.position
        if kind >> 16:  # Up to four bytes of data fit in the tag.
            kind, size, start = kind & 0xFFFF, min(kind >> 16, 4), start - 4
            data = tag[4 : 4 + size]
        else:
            data = self.read(size, keep)
            self.read(-size % 8, keep=False)
        if kind not in DATA_TAGS:
            raise FormatError(f"a variable holds data of the unknown type {kind}")
        self.last_part = DataElement(np.dtype(self.order + DATA_TAGS[kind]), start, size)
        return data

    def matrix(self, path: VariablePath | None, depth: int) -> Iterator[Variable]:
        """Scan one array and yield its variables. A nested one with no `path` is only validated."""
        limits.check_nesting(depth)
        kind, size = self.words(self.read(8))
        if kind != MATRIX:
            raise FormatError(f"expected a variable, but found data of type {kind}")
        if not size:
            return
        end = self.position + size
        flags = self.words(self.read(16))[2]
        kind = flags & 0xFF
        if kind == OPAQUE:
            name, *_ = (self.part().decode("latin-1") for _ in range(3))
            yield from self.matrix(None, depth + 1)
            if path := path if depth else VariablePath(name, name):
                yield Variable(path, None)
            return
        shape, name = self.words(self.part()), self.part().decode("latin-1")
        if len(shape) < 2:
            raise FormatError(f"variable {name!r} has the shape {shape}")
        path = path if depth else VariablePath(name, name) if name else None
        if kind in NUMERIC_CLASSES:
            parts = []
            for _ in range((3 if kind == SPARSE else 1) + bool(flags & COMPLEX_FLAG)):
                self.part(keep=False)
                parts.append(self.last_part)
            dtype = np.dtype(bool if flags & LOGICAL_FLAG else NUMERIC_CLASSES[kind])
            fault = None
            if flags & LOGICAL_FLAG and kind != SPARSE and end >= self.position + 16:
                fault = OCTAVE_LOGICAL
                self.read(end - self.position, keep=False)
            dtype = np.result_type(dtype, "c8") if flags & COMPLEX_FLAG else dtype
            if path or fault:
                yield Variable(
                    path or VariablePath("", ""), dtype, fault=fault, shape=shape, parts=(*parts,)
                )
        elif kind == CHAR:
            reserve(4 * math.prod(shape), f"the text {name!r}")
            self.part(keep=False)
            if path:
                yield Variable(path, None, CHAR)
        else:
            walk = self._members(kind, math.prod(shape), path, depth)
            members = list(islice(walk, 1))
            is_label = kind == CELL and not depth and LABEL.fullmatch(name)
            if path and is_label and members and members[0].text_class == CHAR:
                # SciPy never parses labels, so skip validating what may be very many names.
                self.position = end
                yield Variable(path, None, LABEL_CELL)
                return
            members += walk
            texts = sum(m.text_class == CHAR and len(m.path.steps) == depth + 1 for m in members)
            is_text = kind == CELL and 0 < texts == math.prod(shape)
            yield from [Variable(path, None, CELL)] if path and is_text else members

    def _members(
        self, kind: int, count: int, path: VariablePath | None, depth: int
    ) -> Iterator[Variable]:
        reserve(8 * count, "a cell or struct array")
        fields = [""]
        if kind in (STRUCT, OBJECT):
            if kind == OBJECT:
                self.part()
            (width,), names = self.words(self.part()), self.part().decode("latin-1")
            fields = [
                names[n * width :][:width].partition("\0")[0] for n in range(len(names) // width)
            ]
        elif kind not in (CELL, FUNCTION):
            raise FormatError(f"a variable has the unknown class {kind}")
        if kind == FUNCTION and path:
            yield Variable(path, None)
            path = None
        for element in range(1 if kind == FUNCTION else count if fields else 0):
            for field in fields:
                yield from self.matrix(path and path.down(element, field, count), depth + 1)


def byte_order(data: Bytes) -> str:
    return "<" if data.read(126, 2) == b"IM" else ">"


def scan_variables(data: Bytes) -> list[Variable]:
    """Validate the file's tags, and return every named variable, cell item and struct field."""
    order = byte_order(data)
    found: list[Variable] = []
    offset = HEADER_BYTES
    with decoding("not a valid MATLAB file"):
        while offset < data.size:
            kind, size = struct.unpack(f"{order}2I", data.read(offset, 8))
            packed, stop = kind == COMPRESSED, offset + 8 + size
            if stop > data.size:
                raise FormatError("a variable is truncated")
            element = _Element(data, offset + 8 * packed, stop, order, packed)
            variables = list(element.matrix(None, 0))
            fault = next((variable.fault for variable in variables if variable.fault), None)
            found += [
                replace(
                    v,
                    fault=fault,
                    extent=(offset, stop - offset),
                    decoded_bytes=element.position,
                    is_compressed=packed,
                )
                for v in variables
                if v.path.name
            ]
            offset = stop
    return found
