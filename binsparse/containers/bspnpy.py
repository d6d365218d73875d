"""Finch's .bspnpy: a folder with the descriptor in binsparse.json and a .npy file an array."""

from __future__ import annotations

import os
import shutil
import weakref
from collections.abc import Hashable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from binsparse.containers import npy
from binsparse.containers.access import Bytes
from binsparse.containers.base import TREE_KEY, Compression, Container, Dataset, Group, HeaderText
from binsparse.containers.places import LocalPlace, Opened, Place
from binsparse.errors import ConversionError, FormatError
from binsparse.model import limits
from binsparse.model.descriptor import KEY
from binsparse.model.sources import Sink
from binsparse.model.types import Array, DType

HEADER_FILES = (f"{KEY}.json", f"{TREE_KEY}.json")


def check_member_name(name: str) -> None:
    """A name from a file or a user must stay inside its folder, on any system."""
    if name in ("", ".", "..") or any(character in name for character in "/\\\0"):
        raise FormatError(f"{name!r} cannot name a member of a directory container")
    if os.path.splitdrive(name)[0]:
        raise FormatError(f"{name!r} names a drive, not a member of a directory container")


class BspnpyGroup(Group):
    kind = "bspnpy"

    def __init__(self, place: Place, files: weakref.WeakSet[Bytes]) -> None:
        self.place, self.files, self.name = place, files, place.basename

    def _open(self, name: str) -> Opened | None:
        check_member_name(name)
        try:
            opened = self.place.child(name).open()
        except (FileNotFoundError, NotADirectoryError):
            return None
        if opened.data:
            self.files.add(opened.data)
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
            return npy.NpyDataset.from_bytes(name, opened.data)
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

    def create_group(self, name: str) -> Group:
        self._path(name).mkdir()
        return BspnpyGroup(self.place.child(name), self.files)

    def create_array(
        self, name: str, dtype: DType, size: int | None, compression: Compression | None
    ) -> Sink:
        if compression:
            raise ConversionError(".bspnpy has no compression; use .bsp.h5, .bsp.npz or .zarr")
        return npy.NpySink(self._path(name + npy.SUFFIX), dtype)

    def create_plain(self, name: str, array: Array) -> None:
        npy.write_plain(self._path(name + npy.SUFFIX), array)

    def remove(self, name: str) -> None:
        path = self._path(name)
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
    files: weakref.WeakSet[Bytes] = weakref.WeakSet()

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
