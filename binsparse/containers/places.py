"""Where a file or folder is: on a local disk, behind a file object, or at a URL."""

from __future__ import annotations

import errno
import io
import os
import re
import shutil
import stat
import tempfile
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from binsparse.containers import replacement
from binsparse.containers.access import Bytes, FileObjectBytes, RemoteBytes, open_local
from binsparse.errors import MissingPackageError, OptionError, require

HEAD_BYTES = 1024
FolderGuard = Callable[[Path], bool]


@dataclass
class Opened:
    """A place that exists, with its bytes unless it is a folder."""

    place: Place
    data: Bytes | None
    head: bytes = b""

    @property
    def file(self) -> Bytes:
        assert self.data is not None
        return self.data

    def close(self) -> None:
        if self.data:
            self.data.close()


class Place(ABC):
    #: What errors call it.
    name: str

    @abstractmethod
    def _open(self) -> Bytes | None:
        """None for a folder."""

    @abstractmethod
    def staged(self, keep: bool, owns_folder: FolderGuard | None) -> AbstractContextManager[Path]:
        """A local path to write, which replaces this place if the block ends well.

        With `keep` it starts as a copy of what is there. `owns_folder` is given for a folder.
        """

    def open(self) -> Opened:
        data = self._open()
        return Opened(self, data, bytes(data.read(0, HEAD_BYTES)) if data else b"")

    def child(self, name: str) -> Place:
        raise NotImplementedError

    def names(self) -> list[str]:
        raise NotImplementedError

    def exists(self) -> bool:
        """Whether there is something here that a save would replace."""
        return False

    def reconnected(self) -> Place:
        """The same place, for use after a fork."""
        return self

    def stamp(self) -> Hashable:
        """Changes when the file or folder is replaced."""
        return None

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

    def names(self) -> list[str]:
        return sorted(os.listdir(self.path))

    def exists(self) -> bool:
        return os.path.exists(self.path)

    def stamp(self) -> Hashable:
        return replacement.stamp(self.path)


@contextmanager
def _scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="binsparse-") as folder:
        yield Path(folder, "new")


class FileObjectPlace(Place):
    def __init__(self, file: IO[bytes]) -> None:
        if isinstance(file, io.TextIOBase):
            raise OptionError("a file object must be opened in binary mode")
        name = getattr(file, "name", None)
        self.file, self.name = file, name if isinstance(name, str) and name else "<file object>"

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
        rewrites = self._holds_old_contents(keep)
        with _scratch() as path:
            if rewrites:
                self.file.seek(0)
                with path.open("wb") as copy:
                    shutil.copyfileobj(self.file, copy)
            yield path
            if rewrites:
                self.file.seek(0)
            with path.open("rb") as finished:
                shutil.copyfileobj(finished, self.file)
            # Streams that only go forwards, such as gzip's, have no old end to cut off.
            with suppress(io.UnsupportedOperation):
                if self.file.seekable():
                    self.file.truncate()

    def _holds_old_contents(self, keep: bool) -> bool:
        """Whether there is something to add to. Refuses an object in which a save would be lost."""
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


class RemotePlace(Place):
    # These show an upload only once it is complete. Elsewhere we upload beside it and rename.
    WHOLE_UPLOADS = frozenset(["s3", "gs", "gcs", "abfs", "az", "http", "https", "memory"])

    def __init__(self, url: str, options: Mapping[str, Any] | None) -> None:
        self.url, self.options = url, dict(options or {})
        # Credentials and signatures stay out of error messages.
        self.name = re.sub(r"(?<=://)[^/@]*@", "", url)
        if url.startswith(("http://", "https://")):
            self.name = self.name.partition("?")[0]
        core = require("fsspec.core", "a URL")
        try:
            self.filesystem, self.path = core.url_to_fs(url, **self.options)
        except ImportError as error:
            raise MissingPackageError(f"{self.name}: {error}") from error
        except ValueError as error:
            raise OptionError(f"{self.name}: {error}") from error

    def __reduce__(self) -> tuple[Any, ...]:
        return RemotePlace, (self.url, self.options)

    def reconnected(self) -> Place:
        return RemotePlace(self.url, self.options)

    def _info(self) -> dict[str, Any] | None:
        self.filesystem.invalidate_cache()
        try:
            return dict(self.filesystem.info(self.path))
        except FileNotFoundError:
            return None

    def _open(self) -> Bytes | None:
        info = self._info()
        # A web server knows no folders, so there only the name can tell.
        if self.has_suffix(".zarr", ".bspnpy") and (info or self.url.startswith("http")):
            return None
        if info is None:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), self.name)
        if info["type"] == "directory":
            return None
        if info.get("size") is None:
            return FileObjectBytes(io.BytesIO(self.filesystem.cat_file(self.path)))
        return RemoteBytes(self.filesystem, self.path, info["size"])

    def child(self, name: str) -> Place:
        return RemotePlace(f"{self.url.rstrip('/')}/{name}", self.options)

    def names(self) -> list[str]:
        paths = self.filesystem.ls(self.path, detail=False)
        return sorted(path.rstrip("/").rpartition("/")[2] for path in paths)

    def exists(self) -> bool:
        return self._info() is not None

    def stamp(self) -> Hashable:
        info = self._info()
        keys = ("ETag", "etag", "size", "mtime", "LastModified", "Last-Modified", "created")
        return tuple(str(info.get(key)) for key in keys) if info else None

    @contextmanager
    def staged(self, keep: bool, owns_folder: FolderGuard | None) -> Iterator[Path]:
        before = self.stamp()
        if owns_folder and before:
            cause = "A remote folder cannot be replaced safely; remove it or choose another name"
            raise FileExistsError(errno.EEXIST, cause, self.name)
        with _scratch() as path:
            if keep and before:
                self.filesystem.get_file(self.path, str(path))
            yield path
            if keep and self.stamp() != before:
                raise replacement.changed_meanwhile(self.name)
            if owns_folder:
                self.filesystem.put(str(path), self.path, recursive=True)
            else:
                self._upload(path)

    def _upload(self, path: Path) -> None:
        if self.url.partition("://")[0] in self.WHOLE_UPLOADS:
            self.filesystem.put_file(str(path), self.path)
            return
        beside = f"{self.path}.{uuid.uuid4().hex}.tmp"
        try:
            self.filesystem.put_file(str(path), beside)
            self.filesystem.mv(beside, self.path)
        finally:
            if self.filesystem.exists(beside):
                self.filesystem.rm_file(beside)


def place_of(source: Any, storage_options: Mapping[str, Any] | None = None) -> Place:
    if isinstance(source, Place):
        return source
    if isinstance(source, str) and re.match(r"(\w+::)*[a-zA-Z][\w+.-]+://", source):
        if source.startswith("file://"):
            return LocalPlace(source.removeprefix("file://"))
        return RemotePlace(source, storage_options)
    if isinstance(source, str | bytes | os.PathLike):
        return LocalPlace(source)
    if hasattr(source, "read") or hasattr(source, "write"):
        return FileObjectPlace(source)
    raise TypeError(
        f"expected a path, a URL, a file object or an open group, not {type(source).__name__}"
    )
