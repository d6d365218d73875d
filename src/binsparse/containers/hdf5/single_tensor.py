"""Reading a file of one uncompressed tensor, as we write it, without the HDF5 library.

The library needs longer to open a small file than all the rest of a load takes. Any byte that is
not as expected here, sound or damaged, leaves the whole file to the library.
"""

from __future__ import annotations

import struct
from collections.abc import Hashable
from typing import Any, NoReturn

import numpy as np

from binsparse.blocks.sources import Source
from binsparse.blocks.types import Array
from binsparse.containers import checksum
from binsparse.containers.base import Dataset, Group, HeaderText
from binsparse.containers.hdf5.datasets import STANDARD_TYPES
from binsparse.containers.hdf5.groups import SIGNATURE
from binsparse.containers.sources import ContiguousSource
from binsparse.errors import OptionError
from binsparse.kernels.lookup3 import lookup3
from binsparse.storage.file_bytes import Bytes

# The names are those of the HDF5 file format specification, version 3.
NIL, DATASPACE, LINK_INFO, DATATYPE, FILL_VALUE, LINK, LAYOUT = 0, 1, 2, 3, 5, 6, 8
GROUP_INFO, ATTRIBUTE, CONTINUATION, ATTRIBUTE_INFO = 10, 12, 16, 21
SHARED_FLAG = 2
UNDEFINED = b"\xff" * 8
#: Version 2, addresses of 8 bytes, no user block and no extension.
SUPERBLOCK = SIGNATURE + b"\x02\x08\x08\x00" + bytes(8) + UNDEFINED
#: Links or attributes that all lie in the object's header, in no tracked order.
COMPACT = b"\x00\x00" + 2 * UNDEFINED
SCALAR, VECTOR, CONTIGUOUS, HARD_LINK = b"\x02\0\0\0", b"\x02\x01\x01\x01", b"\x03\x01", b"\x01\0"
UTF8_STRING = b"\x13\x10\0\0"
#: Version 2 without times or tracked order, and how many bytes then give the size.
HEADER_STARTS = {b"OHDR\x02\0": 1, b"OHDR\x02\x01": 2}
#: The library puts all of our metadata within this much of the start.
HEAD_BYTES = 8192
MOST_BLOCKS = 8
DATATYPES = {bytes(kind.encode()[2:]): dtype for dtype, kind in STANDARD_TYPES.items()}


def _expect(condition: object) -> None:
    if not condition:
        raise ValueError


def _after(prefix: bytes, body: bytes) -> bytes:
    if not body.startswith(prefix):
        raise ValueError
    return body[len(prefix) :]


def _summed(head: bytes, address: int, size: int) -> bytes:
    """A block of metadata, without the checksum that ends it."""
    end = address + size - 4
    block = head[address:end]
    _expect(block and struct.unpack_from("<I", head, end) == (lookup3(block),))
    return block


def _messages(head: bytes, address: int) -> list[tuple[int, bytes]]:
    """The type and body of each message in an object's header."""
    width = HEADER_STARTS[head[address : address + 6]]
    size = int.from_bytes(head[address + 6 : address + 6 + width], "little")
    blocks, messages = [_summed(head, address, 10 + width + size)[6 + width :]], []
    for block in blocks:
        position, end = 0, len(block)
        while position + 4 <= end:
            kind, size, flags = struct.unpack_from("<BHB", block, position)
            position += 4 + size
            if position > end or flags & SHARED_FLAG:
                raise ValueError
            body = block[position - size : position]
            if kind == CONTINUATION:
                _expect(len(blocks) < MOST_BLOCKS)
                blocks.append(_after(b"OCHK", _summed(head, *struct.unpack("<QQ", body))))
            elif kind != NIL and not (kind in (LINK_INFO, ATTRIBUTE_INFO) and body == COMPACT):
                messages.append((kind, body))
    return messages


def _attribute(body: bytes) -> tuple[str, bytes, bytes]:
    """The name, datatype and bytes of a scalar."""
    name_size, type_size = struct.unpack_from("<HH", _after(b"\x03\0", body))
    name, rest = body[9 : 8 + name_size], body[9 + name_size :]
    return name.decode("ascii"), rest[:type_size], _after(SCALAR, rest[type_size:])


class _Array(Dataset):
    def __init__(self, name: str, data: Bytes, head: bytes, address: int) -> None:
        self.name, self.data = name, data
        self.sums: dict[str, int] = {}
        parts = {}
        for kind, body in _messages(head, address):
            if kind == ATTRIBUTE:
                key, datatype, value = _attribute(body)
                _expect(DATATYPES[datatype] == "<u4")
                (self.sums[key],) = struct.unpack("<I", value)
            else:
                parts[kind] = body
        _expect(parts.keys() == {DATASPACE, DATATYPE, FILL_VALUE, LAYOUT})
        self.dtype = self.stored = DATATYPES[parts[DATATYPE]]
        size, _ = struct.unpack("<QQ", _after(VECTOR, parts[DATASPACE]))
        self.offset, self.room = struct.unpack("<QQ", _after(CONTIGUOUS, parts[LAYOUT]))
        _expect(self.room == size * self.stored.itemsize and self.offset + self.room <= data.size)
        self.shape = (size,)

    def attribute(self, key: str) -> Any:
        return np.uint32(self.sums[key]) if key in self.sums else None

    def attribute_names(self) -> list[str]:
        return sorted(self.sums)

    def stored_bytes(self) -> int:
        return int(self.room)

    def stored_checksum(self, key: str) -> int | None:
        return self.sums.get(key)

    def source(self) -> Source:
        source = ContiguousSource(self.name, self.stored, self.shape[0], self.data, self.offset)
        if checksum.ATTRIBUTE in self.sums:
            source.checksum = checksum.Crc32(self.name, self.sums[checksum.ATTRIBUTE])
        return source

    def _read(self) -> Array:
        return np.frombuffer(self.data.read(self.offset, self.room), self.stored)


class _Root(Group):
    kind, names_are_files, name = "hdf5", False, "/"

    def __init__(self, data: Bytes) -> None:
        head = bytes(data.read(0, HEAD_BYTES))
        end, self.address = struct.unpack("<QQ", _after(SUPERBLOCK, _summed(head, 0, 48)))
        _expect(end == data.size)
        self.texts: dict[str, bytes] = {}
        links = {}
        for kind, body in _messages(head, self.address):
            if kind == LINK:
                link = _after(HARD_LINK, body)
                name, address = struct.unpack(f"<x{link[0]}sQ", link)
                links[name.decode("ascii")] = address
            elif kind == ATTRIBUTE:
                key, datatype, value = _attribute(body)
                _expect(datatype == UTF8_STRING + struct.pack("<I", len(value)))
                self.texts[key] = value.partition(b"\0")[0]
            else:
                _expect(kind == GROUP_INFO)
        _expect(self.texts.keys() == {"binsparse"})
        self.arrays = {name: _Array(name, data, head, links[name]) for name in sorted(links)}

    def names(self) -> list[str]:
        return list(self.arrays)

    def get(self, name: str) -> Dataset | None:
        return self.arrays.get(name)

    def header(self, key: str) -> HeaderText | None:
        return HeaderText(self.texts[key], "fixed") if key in self.texts else None

    def attribute(self, key: str) -> Any:
        return self.texts[key].decode(errors="replace") if key in self.texts else None

    def attribute_names(self) -> list[str]:
        return list(self.texts)

    def identity(self) -> Hashable:
        return int(self.address)

    def _refuse(self, *arguments: Any, **options: Any) -> NoReturn:
        raise OptionError("the file is open for reading only")

    set_header = create_group = create_array = create_plain = remove = guard_descriptor = _refuse


def root(data: Bytes) -> Group | None:
    try:
        return _Root(data)
    except (ValueError, LookupError, struct.error, OverflowError):
        return None
