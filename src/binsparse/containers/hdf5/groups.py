"""HDF5 files, NetCDF-4 among them, and their groups, links and headers."""

from __future__ import annotations

import errno
import math
import os
import re
import uuid
from collections.abc import Collection, Hashable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from h5py import h5a, h5d, h5f, h5g, h5l, h5o, h5p, h5r, h5t

from binsparse.blocks.checksums import ArraySink
from binsparse.blocks.types import DType
from binsparse.containers.base import Compression, Container, Dataset, Group, HeaderText
from binsparse.containers.hdf5 import writing
from binsparse.containers.hdf5.datasets import (
    SCALAR,
    Hdf5Dataset,
    attribute_names,
    read_attribute,
    write_checksum,
)
from binsparse.containers.headers import DESCRIPTOR_CRC_KEY, json_crc
from binsparse.errors import BinsparseError, ConversionError, FormatError, brief, decoding
from binsparse.runtime import limits
from binsparse.runtime.memory import Array, reserve
from binsparse.storage.file_bytes import Bytes, Cursor, DescriptorBytes, has_positional_reads
from binsparse.storage.places import LocalPlace, Opened

SIGNATURE = b"\x89HDF\r\n\x1a\n"
MOST_SOFT_LINKS = 16
# In bytes. HDF5 may store a longer attribute separately, where its checksums do not cover it.
LONGEST_CHECKSUMMED_ATTRIBUTE = 3500
LONGEST_SMALL_ATTRIBUTE = (64 << 10) - 128

NETCDF_SUFFIXES = (".nc", ".nc4")
PAGE_BYTES = 4096
ALIGNED_FROM_BYTES = 64 << 10
IN_USE = re.compile(
    r"already open|SWMR|locking.* (flag|match)|unable to lock file, errno = (11|35)\b"
)


class Hdf5Group(Group):
    kind, names_are_files = "hdf5", False

    def __init__(self, identifier: Any, name: str, file: Hdf5File, is_new: bool = False) -> None:
        self.id, self.name, self.file = identifier, name, file
        #: Whether we created the group, so that it has HDF5's newer, checksummed object header.
        self.is_new = is_new

    def names(self) -> list[str]:
        return self.other_names(())

    def other_names(self, known: Collection[str | None]) -> list[str]:
        links: list[bytes] = []
        with decoding("the group cannot be listed"):
            self.id.links.iterate(links.append)
            names = ((link.decode(errors="surrogateescape"), link) for link in links)
            return [
                name
                for name, link in names
                if name not in known and self._hard_type(link) != h5g.TYPE
            ]

    def _hard_type(self, name: bytes) -> int | None:
        """Return the kind of object at a hard link, which is far quicker than opening it."""
        is_hard = self.id.links.get_info(name).type == h5l.TYPE_HARD
        return int(h5g.get_objinfo(self.id, name).type) if is_hard else None

    def has_array(self, name: str) -> bool:
        with decoding(f"{name!r} cannot be looked up"):
            kind = self._hard_type(_encoded(name)) if self.has(name) else h5g.UNKNOWN
        return super().has_array(name) if kind is None else kind == h5g.DATASET

    def has(self, name: str) -> bool:
        with decoding(f"{name!r} cannot be looked up"):
            return bool(self.id.links.exists(_encoded(name)))

    def get(self, name: str) -> Group | Dataset | None:
        with decoding(f"{name!r} cannot be opened"):
            return self._member(_follow(self.id, [_encoded(name)], name), name)

    def _member(self, identifier: Any, name: str) -> Group | Dataset | None:
        if isinstance(identifier, h5d.DatasetID):
            return Hdf5Dataset(identifier, name, self, self.file.data, self.file.user_block)
        is_group = isinstance(identifier, h5g.GroupID)
        return Hdf5Group(identifier, name, self.file) if is_group else None

    def identity(self) -> Hashable:
        with decoding("the group cannot be opened"):
            return int(h5o.get_info(self.id).addr)

    def filename(self) -> str:
        return os.fsdecode(self.file.id.name)

    def attribute(self, key: str) -> Any:
        return read_attribute(self.id, key)

    def attribute_names(self) -> list[str]:
        return attribute_names(self.id)

    def referenced(self, dataset: Dataset, seen: set[Hashable]) -> list[Group | Dataset | None]:
        """Return the objects that a dataset of references points to, or [] if it is in `seen`."""
        assert isinstance(dataset, Hdf5Dataset)
        with decoding(f"the references of {dataset.name!r} cannot be followed"):
            address = h5o.get_info(dataset.id).addr
            if address in seen or dataset.type != h5t.STD_REF_OBJ:
                return []
            seen.add(address)
            reserve(256 * math.prod(dataset.shape), f"array {dataset.name!r}")
            references = np.ravel(dataset.checked()[...])
            return [self._member(h5r.dereference(r, self.id), dataset.name) for r in references]

    def header(self, key: str) -> HeaderText | None:
        with decoding(f"attribute {key!r} cannot be read"):
            if not h5a.exists(self.id, key.encode()):
                return None
            attribute = h5a.open(self.id, key.encode())
            kind, shape = attribute.get_type(), attribute.shape
            if kind.get_class() != h5t.STRING or shape not in ((), (1,)):
                raise FormatError(f"attribute {key!r} is not one string")
            if kind.is_variable_str():
                value = np.empty(shape, h5py.string_dtype())
                attribute.read(value)
                return HeaderText(value.item() or b"", "variable")
            limits.check_descriptor_size(kind.get_size())
            value = np.empty(shape, f"S{kind.get_size()}")
            attribute.read(value, kind)
            return HeaderText(value.item(), "array" if shape else "fixed")

    def write_descriptor_checksum(self, text: str) -> None:
        if not self.is_new or len(text.encode()) > LONGEST_CHECKSUMMED_ATTRIBUTE:
            values = h5d.open(self.id, b"values")
            write_checksum(values, DESCRIPTOR_CRC_KEY, json_crc(text))

    def set_header(self, key: str, text: str | None) -> None:
        # A version 1 object header has no room for a long attribute.
        if text and len(text.encode()) > LONGEST_SMALL_ATTRIBUTE:
            if h5o.get_info(self.id).hdr.version < 2:
                raise ConversionError(
                    "this HDF5 group is of a form that holds under 64 kB of attrs or plain "
                    "values; save into a new group with group=, or create the file with "
                    "libver='v108'"
                )
        if h5a.exists(self.id, key.encode()):
            h5a.delete(self.id, key.encode())
        if text is not None:
            # Older C and C++ readers need a fixed-length string, and C needs its terminator.
            data = np.array(text.encode() + b"\0")
            kind = h5t.C_S1.copy()
            kind.set_size(data.itemsize)
            kind.set_cset(h5t.CSET_UTF8)
            h5a.create(self.id, key.encode(), kind, SCALAR).write(data, kind)

    def create_group(self, name: str) -> Hdf5Group:
        # In a caller's file, only tracking creation order gives the newer object header.
        tracks_order = not self.file.is_staged or self.file.tracks_order()
        group = h5py.Group(self.id).create_group(name, track_order=tracks_order)
        return Hdf5Group(group.id, name, self.file, is_new=True)

    def _create_array(
        self, name: str, dtype: DType, size: int | None, compression: Compression | None
    ) -> ArraySink:
        return writing.create_sink(self.id, name, dtype, size, compression)

    def create_plain(self, name: str, array: Array) -> None:
        writing.write_plain(self.id, name, array)

    def remove(self, name: str) -> None:
        self.id.unlink(_encoded(name))

    @contextmanager
    def replacing(self, old: Sequence[str], headers: Sequence[str]) -> Iterator[Group]:
        if self.file.is_staged:
            # Removing first lets HDF5 reuse the space.
            with super().replacing(old, headers) as group:
                yield group
            return
        # In the caller's own file, the old contents stay until the new ones are complete.
        draft = self.create_group(f".binsparse-{uuid.uuid4().hex}")
        draft.is_new = False  # Its headers will move to this group.
        try:
            yield draft
            for name in draft.names():
                if name not in old and self.has(name):
                    raise ConversionError(f"{name!r} already exists; save into a group of its own")
            texts = {key: header.data if (header := draft.header(key)) else b"" for key in headers}
            # Longest first: if HDF5 cannot hold that header, nothing has changed yet.
            for key in sorted(texts, key=lambda key: -len(texts[key])):
                self.set_header(key, texts[key].decode() or None)
            for name in old:
                self.remove(name)
            for name in draft.names():
                draft.id.links.move(_encoded(name), self.id, _encoded(name))
        finally:
            self.remove(draft.name)


def _encoded(name: str) -> bytes:
    return name.encode(errors="surrogateescape")


def _follow(node: Any, path: list[bytes], name: str) -> Any:
    """Resolve links one by one, since HDF5 would let a soft link lead through an external one."""
    soft_links = 0
    while path:
        step = path.pop(0)
        if not isinstance(node, h5g.GroupID) or not node.links.exists(step):
            return None
        kind = node.links.get_info(step).type
        if kind == h5l.TYPE_HARD:
            node = h5o.open(node, step)
        elif kind != h5l.TYPE_SOFT:
            raise FormatError(f"{name!r} is an external link, which is never followed")
        elif (soft_links := soft_links + 1) > MOST_SOFT_LINKS:
            raise FormatError(f"{name!r} is a cycle of links")
        else:
            target = node.links.get_val(step)
            node = h5g.open(node, b"/") if target.startswith(b"/") else node
            path[:0] = [part for part in target.split(b"/") if part not in (b"", b".")]
    return node


class Hdf5File:
    def __init__(self, identifier: Any, data: Bytes | None, is_staged: bool = False) -> None:
        self.id, self.data, self.is_staged = identifier, data, is_staged
        self.user_block = bool(data and data.read(0, len(SIGNATURE)) != SIGNATURE)

    def root(self, is_new: bool = False) -> Hdf5Group:
        return Hdf5Group(h5g.open(self.id, b"/"), "/", self, is_new)

    def tracks_order(self) -> bool:
        """Return whether the root tracks creation order. NetCDF edits only if all groups do."""
        return bool(h5g.open(self.id, b"/").get_create_plist().get_link_creation_order())


def _signature_offsets(size: int) -> Iterator[int]:
    offset = 512
    while offset < size:
        yield offset
        offset *= 2


def _recognises(opened: Opened) -> bool:
    if opened.head.startswith(SIGNATURE):
        return True
    data = opened.data
    return bool(data) and any(
        opened.file.read(offset, len(SIGNATURE)) == SIGNATURE
        for offset in _signature_offsets(opened.file.size)
    )


def _close(identifier: Any) -> None:
    for member in h5f.get_obj_ids(identifier, h5f.OBJ_LOCAL | ~h5f.OBJ_FILE & h5f.OBJ_ALL):
        while member.valid:
            h5py.h5i.dec_ref(member)
    identifier.close()


@contextmanager
def _in_use(name: str) -> Iterator[None]:
    """Report a file that is open elsewhere as in use, since HDF5's error looks like corruption."""
    try:
        yield
    except OSError as error:
        if not IN_USE.search(str(error)):
            raise
        cause = (
            "In use: it is open for writing, or with other locking, or its writer crashed. "
            "Close it, or pass the open h5py file; h5clear -s repairs a crash"
        )
        raise OSError(errno.EBUSY if error.errno is None else error.errno, cause, name) from error


def _open_to_read(path: bytes) -> Any:
    try:
        return h5f.open(path, h5f.ACC_RDONLY, _READ_ACCESS)
    except OSError as error:
        if isinstance(error, BlockingIOError) or "unable to lock" not in str(error).lower():
            raise
    # HDF5 recognises only one of the errors by which a file system reports that it has no locks.
    return h5f.open(path, h5f.ACC_RDONLY, _without_locks(_read_access()))


def _without_locks(properties: Any) -> Any:
    if hasattr(properties, "set_file_locking"):  # From HDF5 1.10.7 and 1.12.1.
        properties.set_file_locking(False, True)
    return properties


def _open(opened: Opened, closing: ExitStack) -> Group:
    place, data = opened.place, opened.data
    with decoding("not a valid HDF5 file"), _in_use(place.name):
        if isinstance(place, LocalPlace):
            identifier = _open_to_read(os.fsencode(place.path))
            closing.callback(_close, identifier)
            # Use HDF5's own file descriptor, since the path may name a newer file by now.
            # Windows has no positional reads, but neither does it replace a file that is open.
            if has_positional_reads() or identifier.get_intent() != h5f.ACC_RDONLY:
                if data := _raw_access(identifier):
                    closing.callback(data.close)
        else:
            identifier = closing.enter_context(h5py.File(Cursor(opened.file), "r")).id
        return Hdf5File(identifier, data).root()


def _raw_access(identifier: Any) -> Bytes | None:
    """Return direct access to a read-only file. A writable one may have data in HDF5's caches."""
    if has_positional_reads() and identifier.get_intent() == h5f.ACC_RDONLY:
        return DescriptorBytes(identifier.get_vfd_handle())
    return None


def adopt(group: Any) -> tuple[Group, str, bool]:
    """Wrap an open h5py group as (group, name for messages, is writable)."""
    if not group:
        raise FormatError("the h5py file is closed")
    file = group.file
    name = f"{file.filename}:{group.name}" if group.name != "/" else file.filename
    data = _raw_access(file.id) if file.driver == "sec2" else None  # Only sec2 gives an fd.
    root = Hdf5Group(h5g.open(group.id, b"."), group.name, Hdf5File(file.id, data))
    return root, name, file.mode != "r"


def _read_access() -> Any:
    properties = h5p.create(h5p.FILE_ACCESS)
    properties.set_fapl_sec2()  # Whatever HDF5_DRIVER says.
    return properties


def _write_access() -> Any:
    properties = _without_locks(_read_access())  # No one else opens a staged file.
    # 1.8 allows attributes over 64 kB; anything after 1.10 would shut older readers out.
    properties.set_libver_bounds(h5f.LIBVER_V18, h5f.LIBVER_V110)
    properties.set_alignment(ALIGNED_FROM_BYTES, PAGE_BYTES)
    # Buffered data would fail on a full disk only when closed, where errors cannot be raised.
    properties.set_sieve_buf_size(0)
    properties.set_cache(0, 0, 0, 1.0)
    return properties


def _creation(tracks_order: bool) -> Any:
    properties = h5p.create(h5p.FILE_CREATE)
    properties.set_obj_track_times(False)
    if tracks_order:
        properties.set_link_creation_order(h5p.CRT_ORDER_TRACKED | h5p.CRT_ORDER_INDEXED)
        properties.set_attr_creation_order(h5p.CRT_ORDER_TRACKED | h5p.CRT_ORDER_INDEXED)
    return properties


_READ_ACCESS, _WRITE_ACCESS = _read_access(), _write_access()
_CREATION = {flag: _creation(flag) for flag in (False, True)}


@contextmanager
def _system_errors() -> Iterator[None]:
    """Raise a failed write as `OSError`. h5py uses several types, with errno only in the text."""
    try:
        yield
    except (RuntimeError, ValueError, KeyError) as error:
        found = re.search(r"errno = (\d+)", str(error))
        if found is None or isinstance(error, BinsparseError):
            raise
        number = int(found[1]) or errno.EIO
        raise OSError(number, os.strerror(number)) from error


@contextmanager
def _edit(path: Path, name: str) -> Iterator[Group]:
    with _system_errors():
        if existed := path.exists():
            with (
                decoding(f"cannot be added to, as {brief(name)} is not a valid HDF5 file"),
                _in_use(name),
            ):
                identifier = h5f.open(os.fsencode(path), h5f.ACC_RDWR, _WRITE_ACCESS)
        else:
            creation = _CREATION[name.lower().endswith(NETCDF_SUFFIXES)]
            identifier = h5f.create(os.fsencode(path), h5f.ACC_EXCL, creation, _WRITE_ACCESS)
        try:
            yield Hdf5File(identifier, None, is_staged=True).root(is_new=not existed)
            h5f.flush(identifier)
        except BaseException:
            with suppress(Exception):
                _close(identifier)
            raise
        _close(identifier)


CONTAINER = Container(
    "hdf5", (".bsp.h5", ".h5", ".hdf5", *NETCDF_SUFFIXES), _recognises, _open, _edit
)
