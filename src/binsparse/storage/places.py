"""Where a file or folder is: on a local disk, behind a file object, or at a URL."""

from __future__ import annotations

import errno
import io
import os
import re
import shutil
import stat
import sys
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from binsparse.errors import OptionError
from binsparse.storage import replacement
from binsparse.storage.file_bytes import Bytes, FileObjectBytes, open_local

HEAD_BYTES = 1024
COMPRESSING_FILES = {"gzip": "GzipFile", "bz2": "BZ2File", "lzma": "LZMAFile"}
FolderGuard = Callable[[Path], bool]


def local_location(path: str) -> str:
    """Return a canonical path, case-folded on macOS and Windows, which ignore case by default."""
    real = os.path.realpath(path)
    return real.casefold() if sys.platform in ("darwin", "win32") else real


def natural_order(key: object) -> list[tuple[str, int, str]]:
    """Return a sort key that compares runs of digits numerically, however long they are."""
    parts = re.findall(r"(\D*)0*(\d*)", str(key))
    return [(text, len(digits), digits) for text, digits in parts]


@dataclass
class Opened:
    """A place that exists, with its bytes unless it is a folder."""

    place: Place
    data: Bytes | None
    head: bytes = b""

    @classmethod
    def of(cls, place: Place, data: Bytes | None) -> Opened:
        return cls(place, data, bytes(data.read(0, HEAD_BYTES)) if data else b"")

    @property
    def file(self) -> Bytes:
        assert self.data is not None
        return self.data

    def close(self) -> None:
        if self.data:
            self.data.close()


class Place(ABC):
    #: The name shown in errors.
    name: str
    #: The threads needed to hide read latency, regardless of the number of cores.
    fewest_readers = 1

    @abstractmethod
    def _open(self) -> Bytes | None:
        """Open the file, or return None for a folder."""

    @abstractmethod
    def staged(self, keep: bool, owns_folder: FolderGuard | None) -> AbstractContextManager[Path]:
        """Yield a local path to write, which replaces this place unless the block raises.

        With `keep`, it starts as a copy of the old contents. `owns_folder`, given only when writing
        a folder, says whether an existing folder may be replaced.
        """

    def open(self) -> Opened:
        return Opened.of(self, self._open())

    def open_stamped(self) -> tuple[Opened, Hashable]:
        """Open this place, and also return a stamp that is no newer than the opened contents."""
        stamp = self.stamp()
        return self.open(), stamp

    def child(self, name: str) -> Place:
        raise NotImplementedError

    def names(self) -> list[str]:
        raise NotImplementedError

    def parent(self) -> Place | None:
        """Return the parent folder if it is cheap to list, or else None."""
        return None

    def exists(self) -> bool:
        """Return whether a save would replace something here."""
        return False

    def reconnected(self) -> Place:
        """Return this place with a fresh connection, for use after a fork."""
        return self

    def stamp(self) -> Hashable:
        """Return a value that changes when the file or folder is replaced."""
        return None

    def location(self) -> str:
        """Return a canonical name, equal for all spellings of the same file or folder."""
        return local_location(self.name)

    @property
    def basename(self) -> str:
        return re.split(r"[/\\]", self.name.rstrip("/\\"))[-1]

    def has_suffix(self, *suffixes: str) -> bool:
        return self.basename.lower().endswith(suffixes)


class LocalPlace(Place):
    def __init__(self, path: str | bytes | os.PathLike[Any], name: str | None = None) -> None:
        given = os.fsdecode(path)
        self.name = name or given
        # Absolute, so that a handle outlives a change of working directory.
        self.path = given if os.path.isabs(given) else os.path.join(os.getcwd(), given)
        if not given:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), given)

    def _open(self) -> Bytes | None:
        try:
            mode = os.stat(self.path).st_mode
        except OSError as error:
            error.filename = self.name
            raise
        if stat.S_ISDIR(mode):
            return None
        if not stat.S_ISREG(mode):
            raise OSError(errno.ESPIPE, "Not a regular file; save it to disk first", self.name)
        return open_local(self.path)

    def staged(self, keep: bool, owns_folder: FolderGuard | None) -> AbstractContextManager[Path]:
        return replacement.staged(self.path, self.name, keep, owns_folder)

    def child(self, name: str) -> Place:
        return LocalPlace(os.path.join(self.path, name), os.path.join(self.name, name))

    def parent(self) -> Place | None:
        return LocalPlace(os.path.dirname(self.path), os.path.dirname(self.name) or os.curdir)

    def names(self) -> list[str]:
        return sorted(os.listdir(self.path))

    def exists(self) -> bool:
        return os.path.exists(self.path)

    def stamp(self) -> Hashable:
        return replacement.stamp(self.path)

    def location(self) -> str:
        return local_location(self.path)


class PlaceList(Place):
    """Several files presented as a folder, with members named "0", "1" and so on."""

    def __init__(self, places: Sequence[Place]) -> None:
        self.places = places
        self.name = places[0].name + (f" and {len(places) - 1:,} more" if places[1:] else "")

    def _open(self) -> None:
        return None

    def staged(self, keep: bool, owns_folder: FolderGuard | None) -> AbstractContextManager[Path]:
        raise OptionError("cannot save to a list of files")

    def names(self) -> list[str]:
        return [*map(str, range(len(self.places)))]

    def child(self, name: str) -> Place:
        return self.places[int(name)]

    def reconnected(self) -> Place:
        return PlaceList([place.reconnected() for place in self.places])

    def stamp(self) -> Hashable:
        return tuple(place.stamp() for place in self.places)


@contextmanager
def scratch_path() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="binsparse-") as folder:
        yield Path(folder, "new")


def _compresses(file: IO[bytes]) -> bool:
    kinds = (getattr(sys.modules.get(name), kind, ()) for name, kind in COMPRESSING_FILES.items())
    return isinstance(getattr(file, "raw", file), tuple(kinds)) and file.writable()


class FileObjectPlace(Place):
    def __init__(self, file: IO[bytes]) -> None:
        if isinstance(file, io.TextIOBase):
            raise OptionError("a file object must be opened in binary mode")
        self.file, self.compresses = file, _compresses(file)
        name = getattr(file, "name", None)
        if self.compresses:
            # Before Python 3.13, bz2's and lzma's objects do not tell their file's name.
            name = name or getattr(getattr(file, "_fp", None), "name", None)
            # The object compresses for us, so keeping the suffix would compress the data twice.
            name = isinstance(name, str) and re.sub(r"(?i)\.(gz|bz2|xz|lzma)$", "", name)
        self.name = name if isinstance(name, str) and name else "<file object>"

    def location(self) -> str:
        return f"<{id(self.file)}>" if self.name.startswith("<") else super().location()

    def _open(self) -> Bytes | None:
        file = self.file if self.file.seekable() else io.BytesIO(self.file.read())
        data = FileObjectBytes(file)
        if not data.size and data.start:
            # Just written, and not rewound.
            file.seek(0)
            data = FileObjectBytes(file)
        return data

    @contextmanager
    def staged(self, keep: bool, owns_folder: FolderGuard | None) -> Iterator[Path]:
        if owns_folder:
            raise OptionError("a directory container cannot be written to a file object")
        rewrites = self._holds_old_contents(keep and not self.compresses)
        with scratch_path() as path:
            if rewrites:
                self.file.seek(0)
                with path.open("wb") as copy:
                    shutil.copyfileobj(self.file, copy)
            yield path
            if rewrites:
                self.file.seek(0)
            with path.open("rb") as finished:
                shutil.copyfileobj(finished, self.file)
            # Forward-only streams, such as gzip's, have nothing to truncate.
            with suppress(io.UnsupportedOperation):
                if self.file.seekable():
                    self.file.truncate()

    def _holds_old_contents(self, keep: bool) -> bool:
        """Return whether there are contents to add to. Raise if the object cannot take the save."""
        file = self.file
        if not file.writable():
            raise OptionError("the file object is not open for writing")
        if not file.seekable():
            return False
        if not keep and file.tell():
            raise OptionError(
                "the file object is not at its start; rewind it to replace its contents"
            )
        if not keep or not file.seek(0, os.SEEK_END):
            return False
        if not file.readable() or "a" in str(getattr(file, "mode", "")):
            raise OptionError("to add to a file object, open it in mode 'r+b'")
        return True
