"""`numpy.savez` archives. Slashes in member names make groups; no name is used as a file path."""

from __future__ import annotations

import io
import itertools
import re
import shutil
import struct
import zipfile
from collections.abc import Hashable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, TypeAlias

import numpy as np

from binsparse.blocks.checksums import ArraySink, verify
from binsparse.blocks.types import DType
from binsparse.containers import npy
from binsparse.containers.base import Compression, Container, Dataset, Group, HeaderText
from binsparse.containers.headers import KEY, TREE_KEY, document_crc
from binsparse.errors import FormatError, decoding, log_warning
from binsparse.runtime import limits
from binsparse.runtime.call import current
from binsparse.runtime.memory import Array
from binsparse.storage.file_bytes import Bytes, open_local
from binsparse.storage.places import Opened

LOCAL_HEADER = struct.Struct("<4s22xHH")
SIGNATURES = (b"PK\x03\x04", b"PK\x05\x06")
HEADER_MEMBERS = (KEY + npy.SUFFIX, TREE_KEY + npy.SUFFIX)
NAMES_COMMENT = re.compile(rb"binsparse: (\d{1,10}) names, crc32 (\d{1,10})")


@dataclass(frozen=True)
class _Spooled:
    """A new member's temporary file. Arrays may grow together, but a zip writes one at a time."""

    path: Path
    compression: Compression | None = None


Tree: TypeAlias = dict[str, "Tree | zipfile.ZipInfo | _Spooled"]


def _open_zip(data: Bytes) -> zipfile.ZipFile:
    try:
        return zipfile.ZipFile(data.stream())
    except zipfile.BadZipFile as error:  # zipfile also raises this for an I/O error.
        if isinstance(hidden := error.__context__, OSError) and hidden.errno:
            raise hidden from None
        raise


def _names_checksum(archive: zipfile.ZipFile, count: int) -> int:
    """Return the CRC-32 of the member names, since a zip's directory has no checksum.

    Other tools may add members after the `count` that we wrote.
    """
    return document_crc(archive.namelist()[:count])


class _Archive:
    def __init__(self, data: Bytes | None, closing: ExitStack, spool: Path | None = None) -> None:
        self.data, self.spool, self.numbers = data, spool, itertools.count()
        self.tree: Tree = {}
        self.may_lack_empty_groups = False
        if data is None:
            return
        with decoding("not a valid zip archive"):
            self.zip = closing.enter_context(_open_zip(data))
        self.may_lack_empty_groups = not self.zip.comment
        if current().checksums and (found := NAMES_COMMENT.fullmatch(self.zip.comment)):
            verify("the list of members", _names_checksum(self.zip, int(found[1])), int(found[2]))
        for info in self.zip.infolist():
            *folders, name = info.filename.split("/")
            limits.check_nesting(len(folders))
            node = self.tree
            for folder in folders:
                if not isinstance(child := node.setdefault(folder, {}), dict):
                    raise FormatError(f"{folder!r} is both a member and a folder of the archive")
                node = child
            if name:
                node[name] = info

    def open(self, member: zipfile.ZipInfo | _Spooled) -> IO[bytes]:
        return member.path.open("rb") if isinstance(member, _Spooled) else self.zip.open(member)

    def dataset(self, name: str, member: zipfile.ZipInfo | _Spooled) -> Dataset:
        if isinstance(member, _Spooled):
            return npy.NpyDataset.from_bytes(name, open_local(member.path))
        assert self.data
        raw, stream = None, partial(self.open, member)
        if member.compress_type == zipfile.ZIP_STORED:
            with decoding(f"array {name!r} has a bad zip header"):
                self.open(member).close()  # Checks the local name against the directory's.
                header = self.data.read(member.header_offset, LOCAL_HEADER.size)
                _, *lengths = LOCAL_HEADER.unpack(header)
            raw = self.data, member.header_offset + LOCAL_HEADER.size + sum(lengths)
            stream = partial(self.data.stream, raw[1])
        return npy.NpyDataset(name, stream, member.file_size, raw, member.compress_size, member.CRC)

    def write(self, archive: zipfile.ZipFile, tree: Tree, prefix: str) -> None:
        for name, member in tree.items():
            if isinstance(member, dict):
                if not member:
                    archive.writestr(zipfile.ZipInfo(f"{prefix}{name}/"), b"")
                self.write(archive, member, f"{prefix}{name}/")
                continue
            packed = member.compression if isinstance(member, _Spooled) else member.compress_type
            archive.compression = zipfile.ZIP_DEFLATED if packed else zipfile.ZIP_STORED
            with (
                self.open(member) as old,
                archive.open(prefix + name, "w", force_zip64=True) as new,
            ):
                shutil.copyfileobj(old, new, 1 << 20)


class NpzGroup(Group):
    kind = "npz"

    def __init__(self, archive: _Archive, tree: Tree, name: str) -> None:
        self.archive, self.tree, self.name = archive, tree, name

    def names(self) -> list[str]:
        return [
            name if isinstance(member, dict) else name.removesuffix(npy.SUFFIX)
            for name, member in self.tree.items()
            if isinstance(member, dict)
            or (name.endswith(npy.SUFFIX) and name not in HEADER_MEMBERS)
        ]

    def get(self, name: str) -> Group | Dataset | None:
        if isinstance(folder := self.tree.get(name), dict):
            return NpzGroup(self.archive, folder, name)
        return None if name + npy.SUFFIX in HEADER_MEMBERS else self._dataset(name)

    def stand_in(self, name: str) -> Group | None:
        if not self.archive.may_lack_empty_groups:
            return None
        log_warning(f"member {name!r} is not in the archive; release 0.1.0 left empty groups out")
        return self.create_group(name)

    def _dataset(self, name: str) -> Dataset | None:
        member = self.tree.get(name + npy.SUFFIX)
        if member is None or isinstance(member, dict):
            return None
        dataset = self.archive.dataset(name, member)
        dataset.group = self
        return dataset

    def identity(self) -> Hashable:
        return id(self.tree)

    def header(self, key: str) -> HeaderText | None:
        if (dataset := self._dataset(key)) is None:
            return None
        dtype = dataset.dtype
        if dtype is None or dtype.kind not in "US" or dataset.shape not in ((), (1,)):
            raise FormatError(f"member {key!r} is not one string")
        limits.check_descriptor_size(dtype.itemsize // (4 if dtype.kind == "U" else 1))
        with decoding(f"member {key!r} is not text"):
            text = dataset.read().item()
            return HeaderText(text.encode(errors="replace") if isinstance(text, str) else text)

    def _spool(self, name: str, compression: Compression | None = None) -> Path:
        assert self.archive.spool
        path = self.archive.spool / str(next(self.archive.numbers))
        self.tree[name + npy.SUFFIX] = _Spooled(path, compression)
        return path

    def set_header(self, key: str, text: str | None) -> None:
        self.tree.pop(key + npy.SUFFIX, None)
        if text is not None:
            self.create_plain(key, np.array(text))

    def write_descriptor_checksum(self, text: str) -> None:
        pass  # The descriptor is a member, so the zip already has its CRC.

    def create_group(self, name: str) -> Group:
        folder: Tree = {}
        self.tree[name] = folder
        return NpzGroup(self.archive, folder, name)

    def _create_array(
        self, name: str, dtype: DType, size: int | None, compression: Compression | None
    ) -> ArraySink:
        if compression and compression.name != "gzip":
            raise compression.refusal("an npz")
        return npy.NpySink(self._spool(name, compression), dtype)

    def create_plain(self, name: str, array: Array) -> None:
        npy.write_plain(self._spool(name), array)

    def remove(self, name: str) -> None:
        del self.tree[name if isinstance(self.tree.get(name), dict) else name + npy.SUFFIX]


def _open(opened: Opened, closing: ExitStack) -> Group:
    archive = _Archive(opened.data, closing)
    return NpzGroup(archive, archive.tree, "/")


@contextmanager
def _edit(path: Path, name: str) -> Iterator[Group]:
    spool = path.with_name("members")
    spool.mkdir()
    with ExitStack() as closing:
        old = None
        if path.exists():
            old = open_local(path.rename(spool / "archive"))
            closing.callback(old.close)
        archive = _Archive(old, closing, spool)
        yield NpzGroup(archive, archive.tree, "/")
        with zipfile.ZipFile(path, "x", compresslevel=1) as new:
            try:
                archive.write(new, archive.tree, "")
                count = len(new.namelist())
                new.comment = b"binsparse: %d names, crc32 %d" % (
                    count,
                    _names_checksum(new, count),
                )
            except (zipfile.BadZipFile, io.UnsupportedOperation) as error:
                raise FormatError(f"a member of the old archive is damaged: {error}") from error


CONTAINER = Container(
    "npz", (".bsp.npz",), lambda opened: opened.head.startswith(SIGNATURES), _open, _edit
)
