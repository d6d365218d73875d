"""MATLAB files up to version 7. SciPy writes them, and reads text other than labels."""

from __future__ import annotations

import io
import math
import re
import struct
import zlib
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np
from isal import isal_zlib

from binsparse.adapters import scipy as scipy_adapter
from binsparse.adapters.request import Request
from binsparse.blocks.sources import CastSource, DecodedSource, Source, item_at
from binsparse.blocks.types import as_text, text_array
from binsparse.containers.arrays import ContiguousSource
from binsparse.errors import (
    TABLE_IDS_HINT,
    ConversionError,
    FormatError,
    OptionError,
    brief,
    decoding,
    listing,
    log_warning,
)
from binsparse.formats import base
from binsparse.formats.base import Contents, Foreign, Output, Probe, require_zero_fill
from binsparse.formats.matlab import variables
from binsparse.formats.matlab.tags import (
    CELL,
    CHAR,
    COMPRESSED,
    HEADER_BYTES,
    LABEL_CELL,
    MATRIX,
    DataElement,
    Variable,
    byte_order,
    scan_variables,
)
from binsparse.lazy.stored import Stored
from binsparse.lazy.stream import Stream
from binsparse.model.layouts import NAMED, column_major_layout
from binsparse.model.raw_tensor import RawTensor
from binsparse.ops.loading import read
from binsparse.ops.reshaping import dense_array
from binsparse.runtime.memory import Array, reserve
from binsparse.storage.file_bytes import Bytes, MemoryBytes

INT8, INT32, UINT32, UTF8 = 1, 5, 6, 16
#: Keyed by tag type. UTF-16 and UTF-32 take the file's byte order.
ENCODINGS = {1: "latin-1", 2: "latin-1", 4: "utf-16{}", 16: "utf-8", 17: "utf-16{}", 18: "utf-32{}"}

VERSION_5 = (b"\x00\x01IM", b"\x01\x00MI")
NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]{0,62}")
LARGEST_VARIABLE = 2**31 - 1


def _tagged(kind: int, data: bytes) -> bytes:
    if len(data) >= 2**31:
        raise ConversionError("a version 5 MATLAB file cannot hold labels of 2 GB or more")
    return struct.pack("=2I", kind, len(data)) + data + bytes(-len(data) % 8 * (kind != COMPRESSED))


def _array(kind: int, rows: int, columns: int, name: str, contents: Iterable[bytes]) -> bytes:
    head = struct.pack("=8I", UINT32, 8, kind, 0, INT32, 8, rows, columns)
    return _tagged(MATRIX, b"".join([head, _tagged(INT8, name.encode()), *contents]))


def _encode_texts(name: str, texts: Sequence[str], compress: bool) -> bytes:
    """Encode strings as a column cell array, in native byte order to match SciPy's output."""
    items = (_array(CHAR, bool(t), len(t), "", [_tagged(UTF8, t.encode())]) for t in texts)
    cell = _array(CELL, len(texts), 1, name, items)
    return _tagged(COMPRESSED, zlib.compress(cell, 1)) if compress else cell


def _parts(data: bytes, order: str) -> Iterator[tuple[int, bytes]]:
    offset, tag = 0, struct.Struct(f"{order}2I")
    while offset < len(data):
        kind, size = tag.unpack_from(data, offset)
        if kind >> 16:  # Up to four bytes of data fit in the tag.
            yield kind & 0xFFFF, data[offset + 4 : offset + 4 + (kind >> 16)]
            size = 0
        elif offset + 8 + size > len(data):
            raise FormatError("a variable is truncated")
        else:
            yield kind, data[offset + 8 : offset + 8 + size]
        offset += 8 + size + -size % 8


def _decode_texts(whole: Bytes, variable: Variable, order: str) -> list[str]:
    top = variable.path.top
    reserve(4 * variable.decoded_bytes, f"variable {top!r}")
    start = 0 if variable.is_compressed else variable.extent[0]
    _, body = next(_parts(bytes(whole.read(start, variable.decoded_bytes)), order))
    texts = []
    for number, (_, item) in enumerate([*_parts(body, order)][3:], 1):
        (_, flags), (_, shape), _, (kind, text), *_ = *_parts(item, order), *[(0, bytes(8))] * 4
        item_class, rows = struct.unpack(f"{order}2I", flags[:4] + shape[:4])
        if item_class & 0xFF != CHAR or rows > 1 or kind not in ENCODINGS:
            raise FormatError(f"variable {top!r}: item {number} is not one line of text")
        texts.append(text.decode(ENCODINGS[kind].format("le" if order == "<" else "be")))
    return texts


def _numbers(whole: Bytes, variable: Variable) -> RawTensor:
    start = 0 if variable.is_compressed else variable.extent[0]

    def source(name: str, part: DataElement, most: int) -> Source:
        size = min(part.size // part.dtype.itemsize, most)
        return ContiguousSource(name, part.dtype, size, whole, start + part.offset)

    dtype, shape, parts = np.dtype(variable.dtype), variable.shape, list(variable.parts)
    indices, count = [], math.prod(shape)
    if is_sparse := len(parts) > 2:
        if len(shape) != 2:
            raise FormatError(f"a sparse matrix has the shape {shape}")
        rows, pointers = parts.pop(0), source("jc", parts.pop(0), shape[1] + 1)
        count = max(item_at(pointers, pointers.size - 1), 0) if pointers.size else 0
        indices = [pointers, source("ir", rows, count)]
        if dtype.kind == "b" and parts[0].size < count * parts[0].dtype.itemsize:
            parts[0] = parts[0]._replace(dtype=np.dtype("u1"))  # MATLAB tags these as doubles.
    most = count if is_sparse else count + 1
    values = source("pr", parts[0], most)
    if dtype.kind == "c":
        reserve(2 * values.size * dtype.itemsize, "the values")
        joined = values.read(0, values.size).astype(dtype)
        if (imaginary := source("pi", parts[1], most)).size != values.size:
            raise FormatError("the real and imaginary parts differ in length")
        joined.imag = imaginary.read(0, values.size)
        values = DecodedSource(joined, "pr")
    elif values.dtype != dtype:  # MATLAB stores whole-valued doubles as small integers.
        values = CastSource(values, dtype)
    if is_sparse:
        return RawTensor.of(NAMED["CSC"], shape, indices, values, sums_duplicates=True)
    return RawTensor.of(column_major_layout(len(shape)), shape, [], values)


def _check(variable: Variable, is_held: bool) -> None:
    if variable.fault:
        raise FormatError(f"variable {variable.path.top!r} {variable.fault}")
    reserve(variable.decoded_bytes * is_held, f"variable {variable.path.top!r}")


def _inflate(data: Bytes, extent: tuple[int, int], size: int) -> Bytes:
    stream = data.read(extent[0] + 8, extent[1] - 8)
    # Allow extra output, so as to reach the checksum, which some MATLAB streams lack.
    if len(inflated := isal_zlib.decompressobj().decompress(stream, size + 8)) == size + 8:
        raise FormatError("a compressed variable is longer than its tags say")
    return MemoryBytes(inflated)


def _parse(data: Bytes, extent: tuple[int, int]) -> Any:
    """Parse a single variable with SciPy, so that it sees only validated bytes."""
    import scipy.io

    alone = io.BytesIO(data.read(0, HEADER_BYTES) + data.read(*extent))
    return scipy.io.loadmat(alone, spmatrix=False)


class _Loader:
    """Reads variables, caching the last one, since all of its fields are decoded together."""

    def __init__(self, data: Bytes) -> None:
        self.data = data
        self._inflate, self._parse = (
            lru_cache(1)(partial(_inflate, data)),
            lru_cache(1)(partial(_parse, data)),
        )

    def _whole(self, variable: Variable) -> Bytes:
        _check(variable, variable.is_compressed)
        if not variable.is_compressed:
            return self.data
        return self._inflate(variable.extent, variable.decoded_bytes)

    def value(self, variable: Variable) -> Any:
        _check(variable, is_held=True)
        value = self._parse(variable.extent)[variable.path.top]
        for element, field in variable.path.steps:
            value = np.asarray(value).ravel("F")[element]
            value = value[field] if field else value
        return value

    def open(self, variable: Variable) -> RawTensor:
        with decoding(f"variable {variable.path.top!r} cannot be read"):
            raw = _numbers(self._whole(variable), variable)
        return read(raw) if variable.is_compressed else raw

    def text(self, variable: Variable) -> Array:
        with decoding(f"variable {variable.path.top!r} cannot be read"):
            if variable.text_class == LABEL_CELL:
                return text_array(
                    _decode_texts(self._whole(variable), variable, byte_order(self.data))
                )
            items = self.value(variable).ravel("F")
            if variable.text_class == CELL:
                return text_array(["\n".join(item.flat) for item in items])
            return text_array([row.rstrip() for row in items])  # Blanks pad them to one length.

    def part(self, variable: Variable) -> base.ProblemPart | None:
        if variable.text_class:
            return partial(self.text, variable)
        return None if variable.dtype is None else Stored(partial(self.open, variable))


def _contents(probe: Probe) -> Contents:
    loader = _Loader(probe.opened.file)
    return variables.contents((v.path.name, loader.part(v)) for v in scan_variables(loader.data))


def _as_matlab(raw: RawTensor) -> Any:
    if raw.layout.all_dense:
        return dense_array(raw)
    require_zero_fill(raw, "a MATLAB sparse matrix")
    if raw.ndim > 2:
        raise ConversionError(f"MATLAB has no sparse array of {raw.ndim} axes; use format='dense'")
    if max(raw.shape) > LARGEST_VARIABLE:
        raise ConversionError(
            f"a version 5 MATLAB file cannot hold an axis of 2^31 or more; {TABLE_IDS_HINT}"
        )
    array = scipy_adapter.from_raw(raw, Request())
    array = array.reshape((raw.shape[0], 1)) if raw.ndim == 1 else array
    if array.dtype.kind == "b":
        return array.tocsc()
    # MATLAB's sparse matrices hold only doubles and logicals.
    doubles = array.astype(np.result_type(array.dtype, np.float64))
    if array.dtype.kind in "iu" and (np.abs(doubles.data) >= 2.0**53).any():
        raise ConversionError(
            "MATLAB's sparse matrices hold doubles, which would round these integers; "
            "dtype='float64' accepts that"
        )
    return doubles.tocsc()


def _label_cells(matrix: str, output: Output) -> dict[str, list[str]]:
    """Return labels by variable name, except numeric annotations, which would read as matrices."""
    cells, lost = {}, []
    for axis, kinds in enumerate(output.labels):
        word = variables.AXIS_WORDS[axis] if axis < 2 else f"axis{axis}"
        for kind, array in kinds.items():
            name, is_text = f"{matrix}_{word}_{kind}", array.dtype.kind in "OSUT"
            if (
                axis > 1
                or array.ndim > 1
                or not NAME.fullmatch(name)
                or not (is_text or kind == "names")
            ):
                lost.append(f"{word}_{kind}")
                continue
            cells[name] = (as_text(array) if is_text else array.astype(str)).tolist()
            if bad := next((text for text in cells[name] if "\0" in text), None):
                raise ConversionError(f"MATLAB's text cannot hold the NUL in {brief(bad)}")
    if lost:
        log_warning(f"{output.name}: MATLAB has no place for the labels {listing(lost)}")
    return cells


def write(stream: Stream, output: Output) -> None:
    import scipy.io

    names = re.split(r"[./]", (output.group or "A").strip("/"))
    if not all(map(NAME.fullmatch, names)):
        raise OptionError(f"{output.group!r} is not a MATLAB variable name")
    if (raw := stream.whole).nbytes > LARGEST_VARIABLE:
        raise ConversionError("a version 5 MATLAB file cannot hold a variable of 2 GB or more")
    contents, cells = _as_matlab(raw), _label_cells("_".join(names), output)
    for name in reversed(names):
        contents = {name: contents}
    with output.path.open("xb") as file:
        try:
            scipy.io.savemat(
                file,
                contents,
                long_field_names=True,
                do_compression=output.compress,
                oned_as="column",
            )
        except (scipy.io.matlab.MatWriteError, OverflowError) as error:
            raise ConversionError(f"a version 5 MATLAB file cannot hold this: {error}") from error
        for name, texts in cells.items():
            file.write(_encode_texts(name, texts, output.compress))
        file.seek(0)
        file.write(b"MATLAB 5.0 MAT-file".ljust(116))  # SciPy's header has a timestamp.


def _recognises(probe: Probe) -> bool:
    return not probe.root and probe.opened.head[124:128] in VERSION_5


FORMAT = Foreign(
    "MATLAB", (".mat",), _recognises, _contents, write, writes_names=True, has_labels=True
)
