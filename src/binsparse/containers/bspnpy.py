"""Finch's .bspnpy: a folder with the descriptor in binsparse.json and one .npy file per array."""

from __future__ import annotations

import os
import shutil
import struct
import weakref
import zlib
from collections.abc import Hashable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from binsparse.blocks.checksums import ArraySink, combine
from binsparse.blocks.types import DType
from binsparse.containers import npy
from binsparse.containers.base import Compression, Container, Dataset, Group, HeaderText
from binsparse.containers.headers import DESCRIPTOR_CRC_KEY, KEY, TREE_KEY, json_crc
from binsparse.errors import FormatError
from binsparse.runtime import limits
from binsparse.runtime.memory import Array
from binsparse.storage.file_bytes import Bytes
from binsparse.storage.places import LocalPlace, Opened, Place

HEADER_FILES = (f"{KEY}.json", f"{TREE_KEY}.json")
#: The array's checksum and the descriptor's follow the items, where readers of .npy do not look.
#: A separate checksum file would go stale when another tool overwrites the arrays.
TRAILER, TRAILER_MARK = struct.Struct("<II8s"), b"BSPCRC32"
#: The files that are open in a folder, with their paths.
OpenFiles = weakref.WeakKeyDictionary[Bytes, str]


def check_member_name(name: str) -> None:
    """Raise if a member name could point outside its folder."""
    if name in ("", ".", "..") or any(character in name for character in "/\\\0"):
        raise FormatError(f"{name!r} cannot name a member of a directory container")
    if os.path.splitdrive(name)[0]:
        raise FormatError(f"{name!r} names a drive, not a member of a directory container")


class _ArrayFile(npy.NpyDataset):
    def __init__(self, name: str, data: Bytes, group: Group) -> None:
        self.group = group
        size, crc, self.descriptor_crc = data.size, None, 0
        if (end := data.read(max(size - TRAILER.size, 0), TRAILER.size)).endswith(TRAILER_MARK):
            size -= TRAILER.size
            crc, self.descriptor_crc, _ = TRAILER.unpack(end.rjust(TRAILER.size))
        super().__init__(name, data.stream, size, (data, 0), data.size, crc)
        if self.dtype is not None and 0 < size - self.end <= TRAILER.size:
            raise FormatError(f"array {name!r} is damaged or truncated in its checksum")

    def stored_checksum(self, key: str) -> int | None:
        return self.descriptor_crc or None if key == DESCRIPTOR_CRC_KEY else None


class _ArraySink(npy.NpySink):
    def close(self, crc: int) -> None:
        super().close(crc)
        header = zlib.crc32(npy.header_bytes(self.dtype, self.size))
        _add_trailer(self.path, combine(header, crc, self.size * self.dtype.itemsize))


def _add_trailer(path: Path, crc: int) -> None:
    with path.open("ab") as file:
        file.write(TRAILER.pack(crc, 0, TRAILER_MARK))


class BspnpyGroup(Group):
    kind = "bspnpy"

    def __init__(self, place: Place, files: OpenFiles) -> None:
        self.place, self.files, self.name = place, files, place.basename

    def _open(self, name: str) -> Opened | None:
        if os.path.splitdrive(name)[0]:  # On Windows, a key such as "a:b" is stored escaped.
            return None
        check_member_name(name)
        try:
            opened = self.place.child(name).open()
        except (FileNotFoundError, NotADirectoryError):
            return None
        if opened.data:
            self.files[opened.data] = opened.place.name
        return opened

    def _path(self, name: str) -> Path:
        assert isinstance(self.place, LocalPlace)
        check_member_name(name)
        return Path(self.place.path, name)

    def names(self) -> list[str]:
        visible = [name for name in self.place.names() if not name.startswith(".")]
        stems = dict.fromkeys(name.removesuffix(npy.SUFFIX) for name in visible)
        return [name for name in stems if self.has(name)]

    def _locate(self, name: str) -> Opened | None:
        if (file := self._open(name + npy.SUFFIX)) and file.data:
            return file
        return folder if (folder := self._open(name)) and not folder.data else None

    def has(self, name: str) -> bool:
        return self._locate(name) is not None

    def get(self, name: str) -> Group | Dataset | None:
        if (opened := self._locate(name)) is None:
            return None
        if opened.data:
            return _ArrayFile(name, opened.data, self)
        return BspnpyGroup(opened.place, self.files)

    def identity(self) -> Hashable:
        place = self.place
        return os.path.realpath(place.path) if isinstance(place, LocalPlace) else place.name

    def header(self, key: str) -> HeaderText | None:
        opened = self._open(f"{key}.json")
        if opened is None or opened.data is None:
            return None
        limits.check_descriptor_size(opened.data.size)
        return HeaderText(bytes(opened.data.read(0, opened.data.size)))

    def set_header(self, key: str, text: str | None) -> None:
        path = self._path(f"{key}.json")
        path.unlink(missing_ok=True)
        if text is not None:
            path.write_bytes(text.encode())

    def write_descriptor_checksum(self, text: str) -> None:
        with self._path("values" + npy.SUFFIX).open("r+b") as file:
            file.seek(-TRAILER.size, os.SEEK_END)
            crc, _, mark = TRAILER.unpack(file.read())
            file.seek(-TRAILER.size, os.SEEK_END)
            file.write(TRAILER.pack(crc, json_crc(text), mark))

    def create_group(self, name: str) -> Group:
        self._path(name).mkdir()
        return BspnpyGroup(self.place.child(name), self.files)

    def _create_array(
        self, name: str, dtype: DType, size: int | None, compression: Compression | None
    ) -> ArraySink:
        if compression:
            raise compression.refusal(".bspnpy")
        return _ArraySink(self._path(name + npy.SUFFIX), dtype)

    def create_plain(self, name: str, array: Array) -> None:
        npy.write_plain(path := self._path(name + npy.SUFFIX), array)
        _add_trailer(path, zlib.crc32(path.read_bytes()))

    def remove(self, name: str) -> None:
        path = self._path(name)
        for file, opened in list(self.files.items()):  # Windows removes no file that is open.
            if opened == f"{path}{npy.SUFFIX}" or opened.startswith(f"{path}{os.sep}"):
                file.close()
        if path.is_symlink():
            path.unlink()
        elif path.is_dir():
            shutil.rmtree(path)
        else:
            self._path(name + npy.SUFFIX).unlink()


def _recognises(opened: Opened) -> bool:
    place = opened.place
    return opened.data is None and (
        place.has_suffix(".bspnpy") or any(place.child(name).exists() for name in HEADER_FILES)
    )


def _root(place: Place, closing: ExitStack) -> Group:
    files: OpenFiles = weakref.WeakKeyDictionary()

    def close_all() -> None:
        for file in list(files):
            file.close()

    closing.callback(close_all)
    return BspnpyGroup(place, files)


@contextmanager
def _edit(path: Path, name: str) -> Iterator[Group]:
    path.mkdir(exist_ok=True)
    with ExitStack() as closing:
        yield _root(LocalPlace(path), closing)


def _owns_folder(folder: Path) -> bool:
    names = [name for _, _, files in os.walk(folder) for name in files if name != ".DS_Store"]
    ours = all(name in HEADER_FILES or name.endswith(npy.SUFFIX) for name in names)
    return ours and any(name in HEADER_FILES for name in names)


CONTAINER = Container(
    "bspnpy",
    (".bspnpy",),
    _recognises,
    lambda opened, closing: _root(opened.place, closing),
    _edit,
    _owns_folder,
)
