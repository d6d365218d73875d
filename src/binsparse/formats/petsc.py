"""PETSc's binary files: big-endian matrices and vectors, one after another."""

from __future__ import annotations

import math
import struct
from collections import Counter
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np

from binsparse.blocks.reader import Reader
from binsparse.blocks.sources import ComplexSource, DecodedSource, Source
from binsparse.blocks.types import DType, disk_type, signed_type
from binsparse.containers.arrays import ContiguousSource
from binsparse.errors import FormatError, OptionError
from binsparse.formats.base import Contents, Foreign, Probe, main_of
from binsparse.lazy.stored import Stored
from binsparse.model.layouts import NAMED, dense_layout
from binsparse.model.raw_tensor import RawTensor
from binsparse.runtime.memory import reserve
from binsparse.storage.file_bytes import Bytes

#: Maps the class ID that starts each object to our name and the number of sizes that follow.
CLASSES = {1211216: ("matrix", 3), 1211214: ("vector", 1), 1211218: ("indices", 1)}
#: This entry count marks a dense, row-major matrix.
DENSE = -1
#: The scalar type is not stored, so it is inferred from the file's length. Single-precision
#: complex numbers take as much room as doubles, which are the default.
SCALARS = {None: ("f8", "c16", "f4"), "real": ("f8", "f4"), "complex": ("c16", "c8")}


class Object(NamedTuple):
    kind: str
    shape: tuple[int, ...]
    #: None unless it is a sparse matrix.
    count_stored: int | None
    integer: DType
    dtype: DType
    #: Where its arrays start.
    offset: int

    @property
    def end(self) -> int:
        if self.count_stored is None:
            return self.offset + math.prod(self.shape) * self.dtype.itemsize
        integers = (self.shape[0] + self.count_stored) * self.integer.itemsize
        return self.offset + integers + self.count_stored * self.dtype.itemsize


def _integer_code(head: bytes) -> str | None:
    """Return the `struct` code of the class ID, which is 64-bit in some builds, or None."""
    padded = head[:8].ljust(8, b"\0")
    return next(
        (code for code in "iq" if struct.unpack_from(f">{code}", padded)[0] in CLASSES), None
    )


def _objects(data: Bytes, scalar: DType) -> list[Object]:
    found, offset = list[Object](), 0
    while offset < data.size:
        head = bytes(data.read(offset, 32)).ljust(32, b"\xff")
        if not (code := _integer_code(head)):
            raise FormatError(f"no matrix or vector starts at byte {offset:,}")
        integer, (number, *sizes) = np.dtype(code), struct.unpack_from(f">4{code}", head)
        kind, fields = CLASSES[number]
        shape = tuple(sizes[: min(fields, 2)])
        count = sizes[2] if kind == "matrix" and sizes[2] != DENSE else None
        start, dtype = (
            offset + (1 + fields) * integer.itemsize,
            integer if kind == "indices" else scalar,
        )
        found.append(Object(kind, shape, count, integer, dtype, start))
        if min(*shape, count or 0) < 0 or found[-1].end > data.size:
            raise FormatError(f"the {kind} at byte {offset:,} is truncated, or has invalid sizes")
        offset = found[-1].end
    return found


def _open(data: Bytes, found: Object) -> RawTensor:
    def source(name: str, dtype: DType, size: int, offset: int) -> Source:
        part = disk_type(dtype)
        items = ContiguousSource(
            name, part.newbyteorder(">"), size * dtype.itemsize // part.itemsize, data, offset
        )
        return ComplexSource(items) if dtype.kind == "c" else items

    _, shape, count, integer, dtype, offset = found
    if count is None:
        return RawTensor.of(
            dense_layout(len(shape)), shape, [], source("values", dtype, math.prod(shape), offset)
        )
    reserve(16 * shape[0], "the pointers")
    (lengths,) = Reader().read([source("row lengths", integer, shape[0], offset)], None, None)
    if lengths.min(initial=0) < 0 or lengths.max(initial=0) > count or lengths.sum() != count:
        raise FormatError(f"the lengths of the rows do not add up to {count:,}")
    pointers = np.zeros(shape[0] + 1, signed_type(count))
    np.cumsum(lengths, out=pointers[1:])
    indices = source("column indices", integer, count, offset + shape[0] * integer.itemsize)
    values = source("values", dtype, count, found.end - count * dtype.itemsize)
    arrays = [DecodedSource(pointers, "row lengths"), indices]
    return RawTensor.of(NAMED["CSR"], shape, arrays, values, sums_duplicates=True)


def _contents(probe: Probe) -> Contents:
    data, field = probe.opened.file, probe.text.field and str(probe.text.field).lower()
    if field not in SCALARS:
        raise OptionError(f"field must be real or complex for this file, not {field!r}")
    found: list[Object] = []
    for scalar in SCALARS[field]:
        with suppress(FormatError):
            found = found or _objects(data, np.dtype(scalar))
    matrices, seen = {}, Counter[str]()
    for one in found or _objects(data, np.dtype(SCALARS[field][0])):
        seen[one.kind] += 1
        name = one.kind if seen[one.kind] == 1 else f"{one.kind}_{seen[one.kind]}"
        matrices[name] = Stored(partial(_open, data, one))
    if seen["matrix"] != 1:
        return Contents(matrices, main_of(matrices))
    # The vectors after a matrix are its right-hand side, and perhaps a solution.
    others = {name: one for name, one in matrices.items() if name != "matrix"}
    return Contents(matrices, "matrix", beside=others.copy, carried=[*others])


FORMAT = Foreign(
    "PETSc", (".petsc",), lambda probe: bool(_integer_code(probe.opened.head)), _contents
)
