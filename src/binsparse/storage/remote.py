"""A file or folder at a URL, read by as few range requests as possible."""

from __future__ import annotations

import errno
import html
import io
import os
import re
import uuid
from bisect import bisect_right
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, Self
from urllib.parse import unquote, urljoin, urlsplit

from binsparse.errors import NoListingError
from binsparse.storage import replacement, urls
from binsparse.storage.connection import Connection
from binsparse.storage.file_bytes import Bytes, FileObjectBytes
from binsparse.storage.places import FolderGuard, Opened, Place, local_location, scratch_path

PAGE = 16 << 10
# Ranges this close share a request, since the gap costs less than a second request.
GAP_BYTES = 32 << 10

FileInfo = dict[str, Any]

FOLDER_SUFFIXES = (".zarr", ".bspnpy", ".10x", "_bc_matrix")
# Uploads are atomic on these protocols. On others, upload to a temporary name and rename.
WHOLE_UPLOADS = frozenset(["s3", "gs", "gcs", "abfs", "az", "memory"])
VERSION_KEYS = ("ETag", "etag", "size", "mtime", "LastModified", "Last-Modified", "created")

#: Files whose presence identifies a folder.
MARKERS = ("zarr.json", "binsparse.json", "binsparse_tree.json", ".zgroup")
FILE_SUFFIXES = (".npy", ".json", ".zgroup", ".zarray", ".zattrs", ".zmetadata")
LINK = re.compile(r"""<a\s[^>]*?href=(["'])(.*?)\1""", re.IGNORECASE)
# The errnos that result when a server will not list a folder.
REFUSALS = (errno.ENOENT, errno.EACCES, errno.EINVAL)


class RemoteBytes(Bytes):
    """Short reads, mostly of metadata, share cached pages."""

    def __init__(self, fetch: Callable[[int, int], bytes], size: int) -> None:
        """`fetch(start, stop)` must return exactly that byte range."""
        self.size, self._fetch = size, fetch
        self._page = lru_cache(256)(lambda start: fetch(start, min(start + PAGE, size)))

    def _read_some(self, offset: int, out: memoryview) -> int:
        if out.nbytes > PAGE:
            data = self._fetch(offset, min(offset + out.nbytes, self.size))
        else:
            skip = offset % PAGE
            data = self._page(offset - skip)[skip : skip + out.nbytes]
        out[: len(data)] = data
        return len(data)

    def prefetched(self, spans: Iterable[tuple[int, int]]) -> Bytes:
        ranges: list[list[int]] = []
        for offset, size in sorted(span for span in spans if sum(span) <= self.size):
            if ranges and offset - ranges[-1][1] <= GAP_BYTES:
                ranges[-1][1] = max(ranges[-1][1], offset + size)
            else:
                ranges.append([offset, offset + size])
        return _Prefetched(self, {start: self.read(start, end - start) for start, end in ranges})


class _Prefetched(Bytes):
    def __init__(self, base: Bytes, ranges: dict[int, bytearray]) -> None:
        self.base, self.size = base, base.size
        self.ranges, self.starts = ranges, sorted(ranges)

    def _read_some(self, offset: int, out: memoryview) -> int:
        if before := bisect_right(self.starts, offset):
            start = self.starts[before - 1]
            if data := memoryview(self.ranges[start])[offset - start :][: out.nbytes]:
                out[: len(data)] = data
                return len(data)
        return self.base._read_some(offset, out)


def _version(info: FileInfo | None) -> Hashable:
    return tuple(str(info.get(key)) for key in VERSION_KEYS) if info else None


class RemotePlace(Place):
    fewest_readers = 8

    def __init__(self, server: Connection, member: str = "") -> None:
        """`member` is a path below the folder that the URL names."""
        self.server, self.member = server, member
        self.name = urls.with_member(server.name, member) if member else server.name
        self.path: str = self._path_of(member) if member else server.path

    def _path_of(self, member: str) -> str:
        folder = self.server.path
        return f"{folder.rstrip('/')}/{member}" if folder else member

    @property
    def basename(self) -> str:
        return urls.named_link(self.name)[1].rstrip("/").rpartition("/")[2]

    def location(self) -> str:
        protocol, path = urls.named_link(self.name)
        if protocol == "file":  # Behind a cache.
            return local_location(urls.local_path(f"file://{path}"))
        return f"{protocol}://{path.rstrip('/')}"

    def reconnected(self) -> Place:
        return type(self)(Connection(self.server.url, self.server.options), self.member)

    def child(self, name: str) -> Self:
        return type(self)(self.server, f"{self.member}/{name}".strip("/"))

    def _ask(self, method: str, *arguments: Any, **options: Any) -> Any:
        request = partial(getattr(self.server.origin, method), *arguments, **options)
        return self.server.call(self.name, request)

    def _info(self) -> FileInfo | None:
        self._ask("invalidate_cache")
        try:
            return dict(self._ask("info", self.path))
        except FileNotFoundError:
            return None

    def _is_folder(self, info: FileInfo | None) -> bool:
        return info is not None and (
            info["type"] == "directory" or self.has_suffix(*FOLDER_SUFFIXES)
        )

    def open_stamped(self) -> tuple[Opened, Hashable]:
        info = self._info()
        return Opened.of(self, self._open_as(info)), _version(info)

    def _open(self) -> Bytes | None:
        return self._open_as(self._info())

    def _open_as(self, info: FileInfo | None) -> Bytes | None:
        if self._is_folder(info):
            return None
        if info is None:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), self.name)
        return self._bytes(info)

    def _bytes(self, info: FileInfo) -> Bytes:
        if info.get("size") is None:
            return FileObjectBytes(io.BytesIO(self.contents()))
        return RemoteBytes(partial(self._fetch, info), info["size"])

    def file(self) -> Bytes:
        """Open this place as a file, so that an access error is never taken to mean a folder."""
        return self._bytes(self._ask("info", self.path))

    def contents(self) -> bytes:
        return self.server.read(self.name, self.path)

    def _fetch(self, info: FileInfo, start: int, stop: int) -> bytes:
        downloads, key = self.server.downloads, (self.path, _version(info))
        if key not in downloads:
            data = self.server.read(self.name, self.path, start, stop)
            if len(data) == stop - start:
                return data
            if len(data) != info["size"]:
                cause = f"Asked for {stop - start:,} bytes and got {len(data):,}"
                raise OSError(errno.EIO, f"{cause}; the file or its cached copy changed", self.name)
            downloads[key] = data  # The server ignores ranges.
        return downloads[key][start:stop]

    def names(self) -> list[str]:
        paths = (path.rstrip("/") for path in self._ask("ls", self.path, detail=False))
        # A bucket may hold an empty object that stands for the folder itself.
        return sorted({path.rpartition("/")[2] for path in paths if path != self.path.rstrip("/")})

    def exists(self) -> bool:
        return self._info() is not None

    def stamp(self) -> Hashable:
        return _version(self._info())

    @contextmanager
    def staged(self, keep: bool, owns_folder: FolderGuard | None) -> Iterator[Path]:
        if owns_folder and self.exists():
            cause = "A remote folder cannot be replaced safely; remove it or choose another name"
            raise FileExistsError(errno.EEXIST, cause, self.name)
        # Skip `info` unless needed, since a signed URL may allow only the upload.
        before = self._info() if keep else None
        with scratch_path() as path:
            if before:
                self._ask("get_file", self.path, str(path))
            yield path
            if owns_folder:
                self._upload_folder(path)
            elif keep:
                self._replace(path, before)
            else:
                self._upload(path)

    def _replace(self, path: Path, old: FileInfo | None) -> None:
        """Upload a changed copy, unless another program has replaced the original."""
        if self.stamp() != _version(old):
            raise replacement.changed_meanwhile(self.name)
        self._upload(path, old)

    def _upload_folder(self, path: Path) -> None:
        self._ask("put", f"{path}/", self.path, recursive=True)

    def _upload(self, path: Path, old: FileInfo | None = None) -> None:
        if self.server.protocol in WHOLE_UPLOADS:
            self._ask("put_file", str(path), self.path)
            return
        beside = f"{self.path}.{uuid.uuid4().hex}.tmp"
        try:
            self._ask("put_file", str(path), beside)
            self._ask("mv", beside, self.path)
        except BaseException:
            with suppress(OSError):
                self._ask("rm_file", beside)
            raise


class WebPlace(RemotePlace):
    def _path_of(self, member: str) -> str:
        return urls.web_member(self.server.path, member)

    @property
    def _may_be_folder(self) -> bool:
        if self.member:
            return not self.has_suffix(*FILE_SUFFIXES)
        return self.has_suffix(*FOLDER_SUFFIXES)

    def _info(self) -> FileInfo | None:
        try:
            return super()._info()
        except OSError as error:
            if self._may_be_folder and error.errno in REFUSALS:
                return None
            if self.member and error.errno == errno.EACCES and self._refuses_what_is_missing():
                return None
            raise

    def _refuses_what_is_missing(self) -> bool:
        """Return whether missing files are denied while others are readable.

        Buckets that allow reads but not listing do this, whereas a bad signature denies all files.
        """

        def is_refused(name: str) -> bool:
            try:
                RemotePlace._info(WebPlace(self.server, name))
            except PermissionError:
                return True
            return False

        return is_refused("binsparse-absent.json") and not all(map(is_refused, MARKERS))

    def _has_marker(self) -> bool:
        return any(self.child(name).exists() for name in MARKERS)

    def _is_folder(self, info: FileInfo | None) -> bool:
        if not self._may_be_folder:
            return False
        is_redirected = info is not None and urlsplit(info.get("url", "")).path.endswith("/")
        return not self.member or is_redirected or self._has_marker()

    def exists(self) -> bool:
        return super().exists() or (self._may_be_folder and self._has_marker())

    def names(self) -> list[str]:
        names = self._linked_names()
        # A page that omits an existing marker is not a listing, though servers may hide dotfiles.
        absent = (name for name in MARKERS if name not in names and not name.startswith("."))
        if names and not any(self.child(name).exists() for name in absent):
            return sorted(names)
        if not self._has_marker():
            cause = "No such folder, or the server does not list it; name a member with group="
            raise FileNotFoundError(errno.ENOENT, cause, self.name)
        cause = "The server does not list this folder; name a member with group="
        raise NoListingError(errno.ENOTSUP, cause, self.name)

    def _linked_names(self) -> set[str]:
        """Parse the index page. fsspec leaves links encoded, and drops some if given a query."""
        url = urls.web_member(self.path, "")
        try:
            page = self._ask("cat_file", url).decode(errors="replace")
        except OSError as error:
            if error.errno not in REFUSALS:
                raise
            return set()
        folder, names = urlsplit(url), set()
        for _, link in LINK.findall(page):
            with suppress(ValueError):
                target = urlsplit(urljoin(url, html.unescape(link)))
                parent, _, name = unquote(target.path).rstrip("/").rpartition("/")
                if (target.hostname, f"{parent}/") == (folder.hostname, unquote(folder.path)):
                    names.add(name)
        return names

    def _upload(self, path: Path, old: FileInfo | None = None) -> None:
        from fsspec.asyn import sync

        from binsparse.storage.http import put  # `Connection` has checked for both dependencies.

        # With a strong ETag, the server itself refuses to overwrite a concurrent change.
        etag = old.get("ETag", "") if old else ""
        condition, origin = {"If-Match": etag} if etag.startswith('"') else {}, self.server.origin
        self.server.call(
            self.name, lambda: sync(origin.loop, put, origin, path, self.path, condition)
        )

    def _upload_folder(self, path: Path) -> None:
        # Headers go last, so that an interrupted upload does not look complete.
        files = filter(Path.is_file, path.rglob("*"))
        for file in sorted(files, key=lambda file: (-len(file.parts), file.name in MARKERS)):
            self.child(file.relative_to(path).as_posix())._upload(file)
