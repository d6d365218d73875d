"""Opening and creating HDF5 files, NetCDF-4 among them."""

from __future__ import annotations

import errno
import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import h5py
from h5py import h5f, h5g, h5p

from binsparse.containers.base import Container, Group
from binsparse.containers.hdf5.groups import SIGNATURE, Hdf5File, Hdf5Group
from binsparse.errors import BinsparseError, FormatError, brief, decoding
from binsparse.storage.file_bytes import Bytes, Cursor, DescriptorBytes, has_positional_reads
from binsparse.storage.places import LocalPlace, Opened

NETCDF_SUFFIXES = (".nc", ".nc4")
PAGE_BYTES = 4096
ALIGNED_FROM_BYTES = 64 << 10
IN_USE = re.compile(
    r"already open|SWMR|locking.* (flag|match)|unable to lock file, errno = (11|35)\b"
)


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
    """HDF5 reports a valid file that is open elsewhere much as it does a damaged one."""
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
    # HDF5 knows only one of the ways in which a file system says that it has no locks.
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
            # HDF5's own descriptor: the path may name a newer file by now.
            # Windows has no positional reads, but neither does it replace a file that is open.
            if has_positional_reads() or identifier.get_intent() != h5f.ACC_RDONLY:
                if data := _raw_access(identifier):
                    closing.callback(data.close)
        else:
            identifier = closing.enter_context(h5py.File(Cursor(opened.file), "r")).id
        return Hdf5File(identifier, data).root()


def _raw_access(identifier: Any) -> Bytes | None:
    """A file that is open for writing may have data that only HDF5's caches hold."""
    if has_positional_reads() and identifier.get_intent() == h5f.ACC_RDONLY:
        return DescriptorBytes(identifier.get_vfd_handle())
    return None


def adopt(group: Any) -> tuple[Group, str, bool]:
    """A caller's h5py group, its name for messages, and whether it can be written."""
    if not group:
        raise FormatError("the h5py file is closed")
    file = group.file
    name = f"{file.filename}:{group.name}" if group.name != "/" else file.filename
    data = _raw_access(file.id) if file.driver == "sec2" else None  # Others have no descriptor.
    root = Hdf5Group(h5g.open(group.id, b"."), group.name, Hdf5File(file.id, data))
    return root, name, file.mode != "r"


def _read_access() -> Any:
    properties = h5p.create(h5p.FILE_ACCESS)
    properties.set_fapl_sec2()  # Whatever HDF5_DRIVER says.
    return properties


def _write_access() -> Any:
    properties = _without_locks(_read_access())  # A draft is ours alone.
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
    """h5py reports a failed write under several types, with the number only in the text."""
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
