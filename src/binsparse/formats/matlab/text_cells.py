"""A version 5 cell array of strings as a variable of its own. SciPy is slow at long ones."""

from __future__ import annotations

import struct
import zlib
from collections.abc import Iterable, Iterator, Sequence

from binsparse.errors import ConversionError, FormatError
from binsparse.formats.matlab.tags import CELL, CHAR, COMPRESSED, MATRIX, Variable, byte_order
from binsparse.runtime.memory import reserve
from binsparse.storage.file_bytes import Bytes

INT8, INT32, UINT32, UTF8 = 1, 5, 6, 16
#: By the type of a tag. The wide ones also have the file's byte order.
ENCODINGS = {1: "latin-1", 2: "latin-1", 4: "utf-16{}", 16: "utf-8", 17: "utf-16{}", 18: "utf-32{}"}


def _tagged(kind: int, data: bytes) -> bytes:
    if len(data) >= 2**31:
        raise ConversionError("a version 5 MATLAB file cannot hold labels of 2 GB or more")
    return struct.pack("=2I", kind, len(data)) + data + bytes(-len(data) % 8 * (kind != COMPRESSED))


def _array(kind: int, rows: int, columns: int, name: str, contents: Iterable[bytes]) -> bytes:
    head = struct.pack("=8I", UINT32, 8, kind, 0, INT32, 8, rows, columns)
    return _tagged(MATRIX, b"".join([head, _tagged(INT8, name.encode()), *contents]))


def encode(name: str, texts: Sequence[str], compress: bool) -> bytes:
    """A column, in this machine's byte order as SciPy's files are."""
    items = (_array(CHAR, bool(t), len(t), "", [_tagged(UTF8, t.encode())]) for t in texts)
    cell = _array(CELL, len(texts), 1, name, items)
    return _tagged(COMPRESSED, zlib.compress(cell, 1)) if compress else cell


def _parts(data: bytes, order: str) -> Iterator[tuple[int, bytes]]:
    offset, tag = 0, struct.Struct(f"{order}2I")
    while offset < len(data):
        kind, size = tag.unpack_from(data, offset)
        if kind >> 16:  # Up to four bytes share the tag.
            yield kind & 0xFFFF, data[offset + 4 : offset + 4 + (kind >> 16)]
            size = 0
        elif offset + 8 + size > len(data):
            raise FormatError("a variable is truncated")
        else:
            yield kind, data[offset + 8 : offset + 8 + size]
        offset += 8 + size + -size % 8


def decode(file: Bytes, variable: Variable) -> list[str]:
    top, order = variable.path.top, byte_order(file)
    reserve(4 * variable.decoded_bytes, f"variable {top!r}")
    kind, body = next(_parts(bytes(file.read(*variable.extent)), order))
    if kind == COMPRESSED:
        _, body = next(_parts(zlib.decompressobj().decompress(body, variable.decoded_bytes), order))
    texts = []
    for number, (_, item) in enumerate([*_parts(body, order)][3:], 1):
        (_, flags), (_, shape), _, (kind, text), *_ = *_parts(item, order), *[(0, bytes(8))] * 4
        item_class, rows = struct.unpack(f"{order}2I", flags[:4] + shape[:4])
        if item_class & 0xFF != CHAR or rows > 1 or kind not in ENCODINGS:
            raise FormatError(f"variable {top!r}: item {number} is not one line of text")
        texts.append(text.decode(ENCODINGS[kind].format("le" if order == "<" else "be")))
    return texts
