"""MATLAB version 4 files: a sequence of variables, each five integers, a name and the data.

SciPy's reader would round a fractional index, and overflow at 2^31.
"""

from __future__ import annotations

import re
import struct
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from binsparse.blocks.types import DType, text_array
from binsparse.errors import FormatError, decoding
from binsparse.formats import base
from binsparse.formats.base import Contents, Foreign, Probe, shape_of
from binsparse.formats.matlab import variables
from binsparse.lazy.stored import Stored
from binsparse.model.layouts import NAMED
from binsparse.model.raw_tensor import RawTensor
from binsparse.runtime.memory import Array, reserve
from binsparse.storage.file_bytes import Bytes

HEADER_BYTES, LONGEST_NAME = 20, 256
PRECISIONS = ("f8", "f4", "i4", "i2", "u2", "u1")
DENSE, TEXT, SPARSE = range(3)


class _Variable(NamedTuple):
    name: str
    kind: int
    stored: DType
    #: (parts, columns, rows), with two parts if an imaginary one follows the real one.
    extents: tuple[int, int, int]
    offset: int

    @property
    def nbytes(self) -> int:
        parts, columns, rows = self.extents
        return parts * columns * rows * self.stored.itemsize


def _header(data: Bytes, offset: int) -> _Variable | None:
    """Parse a variable's header, or return None. There is no signature, so check every field.

    The type code's decimal digits give the byte order, precision and matrix type.
    """
    head = bytes(data.read(offset, HEADER_BYTES + LONGEST_NAME))
    for machine, order in enumerate("<>" if len(head) > HEADER_BYTES else ""):
        code, rows, columns, imaginary, length = struct.unpack_from(f"{order}5I", head)
        precision, kind = divmod(code - 1000 * machine, 10)
        name = re.fullmatch(rb"([ -~]+)\0+", head[HEADER_BYTES:][:length])
        if name and precision in range(len(PRECISIONS)) and kind <= SPARSE and imaginary <= 1:
            stored, start = np.dtype(order + PRECISIONS[precision]), offset + HEADER_BYTES + length
            # A complex sparse matrix has a fourth column instead of a second part.
            parts = 1 + (imaginary and kind != SPARSE)
            return _Variable(name[1].decode(), kind, stored, (parts, columns, rows), start)
    return None


def _numbers(data: Bytes, variable: _Variable) -> Array:
    """Read the data as float64, the only type in version 4, whatever the stored precision."""
    reserve(variable.nbytes * (1 + 8 // variable.stored.itemsize), f"variable {variable.name!r}")
    stored = np.frombuffer(data.read(variable.offset, variable.nbytes), variable.stored)
    return stored.astype(np.float64, copy=False).reshape(variable.extents)


def _joined(parts: Array) -> Array:
    return np.ascontiguousarray(parts.T).view(f"{'fc'[len(parts) - 1]}{8 * len(parts)}").ravel()


def _open_dense(data: Bytes, variable: _Variable) -> RawTensor:
    parts, columns, rows = variable.extents
    values = _joined(_numbers(data, variable).reshape(parts, columns * rows))
    return RawTensor.of(NAMED["DMATC"], (rows, columns), [], values)


def _open_sparse(data: Bytes, variable: _Variable) -> RawTensor:
    """Open a table of (row, column, value) entries, whose last entry gives the shape."""
    (table,) = _numbers(data, variable)
    if len(table) not in (3, 4) or not table.size:
        raise FormatError(f"a sparse matrix cannot be a table of the shape {table.T.shape}")
    if not ((table[:2] == np.floor(table[:2])) & (np.abs(table[:2]) <= 2**53)).all():
        raise FormatError("the indices of a sparse matrix are not whole numbers")
    rows, columns = table[:2].astype(np.int64)
    shape, values = shape_of((int(rows[-1]), int(columns[-1]))), _joined(table[2:, :-1])
    indices = [rows[:-1] - 1, columns[:-1] - 1]
    return RawTensor.of(NAMED["COOR"], shape, indices, values, sums_duplicates=True)


def _text(data: Bytes, variable: _Variable) -> Array:
    reserve(64 * variable.extents[2], f"variable {variable.name!r}")
    with decoding(f"variable {variable.name!r} is not text"):
        rows = _numbers(data, variable)[0].T.tolist()
        return text_array(["".join(chr(int(code)) for code in row).rstrip() for row in rows])


def _members(data: Bytes) -> Iterator[tuple[str, base.ProblemPart]]:
    offset = 0
    while offset < data.size:
        if (variable := _header(data, offset)) is None:
            raise FormatError(f"not a valid MATLAB file: no variable starts at byte {offset:,}")
        if (offset := variable.offset + variable.nbytes) > data.size:
            raise FormatError(f"variable {variable.name!r} is truncated")
        if variable.kind == TEXT:
            yield variable.name, partial(_text, data, variable)
        else:
            open_matrix = _open_sparse if variable.kind == SPARSE else _open_dense
            yield variable.name, Stored(partial(open_matrix, data, variable))


def _recognises(probe: Probe) -> bool:
    return probe.is_plain_file and bool(_header(probe.opened.file, 0))


def _contents(probe: Probe) -> Contents:
    return variables.contents(_members(probe.opened.file))


FORMAT = Foreign("MATLAB 4", (), _recognises, _contents)
