"""A place on a web server, which knows no folders and need not list them."""

from __future__ import annotations

import errno
import html
import re
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote, urljoin, urlsplit

from binsparse.errors import NoListingError
from binsparse.storage import urls
from binsparse.storage.remote import FOLDER_SUFFIXES, FileInfo, RemotePlace

#: A folder is known by one of these files in it.
MARKERS = ("zarr.json", "binsparse.json", "binsparse_tree.json", ".zgroup")
FILE_SUFFIXES = (".npy", ".json", ".zgroup", ".zarray", ".zattrs", ".zmetadata")
LINK = re.compile(r"""<a\s[^>]*?href=(["'])(.*?)\1""", re.IGNORECASE)
# What servers say to a request for a folder that they do not list.
REFUSALS = (errno.ENOENT, errno.EACCES, errno.EINVAL)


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
        """As a bucket does that may be read but not listed. A bad signature gets nothing at all."""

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
        # A page that leaves out a file which is there is no listing. Some hide dotted names.
        absent = (name for name in MARKERS if name not in names and not name.startswith("."))
        if names and not any(self.child(name).exists() for name in absent):
            return sorted(names)
        if not self._has_marker():
            cause = "No such folder, or the server does not list it; name a member with group="
            raise FileNotFoundError(errno.ENOENT, cause, self.name)
        cause = "The server does not list this folder; name a member with group="
        raise NoListingError(errno.ENOTSUP, cause, self.name)

    def _linked_names(self) -> set[str]:
        """fsspec's own listing loses links when the URL has a query, and leaves them encoded."""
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

        from binsparse.storage.http import put  # Both are optional, and `Connection` has said so.

        # With a strong validator, the server itself refuses to overwrite another's change.
        etag = old.get("ETag", "") if old else ""
        condition, origin = {"If-Match": etag} if etag.startswith('"') else {}, self.server.origin
        self.server.call(
            self.name, lambda: sync(origin.loop, put, origin, path, self.path, condition)
        )

    def _upload_folder(self, path: Path) -> None:
        # Headers go last, so that a folder that is cut short does not pass for whole.
        files = filter(Path.is_file, path.rglob("*"))
        for file in sorted(files, key=lambda file: (-len(file.parts), file.name in MARKERS)):
            self.child(file.relative_to(path).as_posix())._upload(file)
