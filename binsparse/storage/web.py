"""A place on a web server, which knows no folders and need not list them."""

from __future__ import annotations

import errno
import html
import json
import re
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urljoin, urlsplit

from binsparse.containers.base import TREE_KEY
from binsparse.model.descriptor import KEY
from binsparse.storage import urls
from binsparse.storage.remote import FOLDER_SUFFIXES, Info, RemotePlace

#: A folder is known by one of these files in it.
MARKERS = ("zarr.json", f"{KEY}.json", f"{TREE_KEY}.json", ".zgroup")
FILE_SUFFIXES = (".npy", ".json", ".zgroup", ".zarray", ".zattrs", ".zmetadata")
LINK = re.compile(r"""<a\s[^>]*?href=(["'])(.*?)\1""", re.IGNORECASE)
# What servers say to a request for a folder that they do not list.
REFUSALS = (errno.ENOENT, errno.EACCES, errno.EINVAL)


class NoListingError(OSError):
    """The folder is there, but the server does not tell what is in it."""


class WebPlace(RemotePlace):
    def _path_of(self, member: str) -> str:
        return urls.web_member(self.server.path, member)

    @property
    def _may_be_folder(self) -> bool:
        if self.member:
            return not self.has_suffix(*FILE_SUFFIXES)
        return self.has_suffix(*FOLDER_SUFFIXES)

    def _info(self) -> Info | None:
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

        return is_refused(f"{KEY}-absent.json") and not all(map(is_refused, MARKERS))

    def _has_marker(self) -> bool:
        return any(self.child(name).exists() for name in MARKERS)

    def _is_folder(self, info: Info | None) -> bool:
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
        tree = self._header(TREE_KEY)
        if isinstance(tree, dict) and tree.get("type") != "group":
            return []  # The header of a dict or a list names all its members.
        cause = "The server does not list this folder"
        if self._header(KEY) is not None:
            warnings.warn(f"{self.name}: {cause}, so only its tensor is seen", stacklevel=2)
            return []
        if not self._has_marker():
            cause = "No such folder, or the server does not list it; name a member with group="
            raise FileNotFoundError(errno.ENOENT, cause, self.name)
        raise NoListingError(errno.ENOTSUP, f"{cause}; name a member with group=", self.name)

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

    def _header(self, key: str) -> Any:
        """One of our headers, from wherever a container keeps it. Its reader reports faults."""
        routes = {"zarr.json": ["attributes", key], ".zattrs": [key], f"{key}.json": []}
        for name, route in routes.items():
            if (file := self.child(name)).exists():
                with suppress(ValueError, LookupError, TypeError, RecursionError):
                    value = json.loads(file.contents())
                    for step in route:
                        value = value[step]
                    return value
        return None

    def _upload_folder(self, path: Path) -> None:
        # Headers go last, so that a folder that is cut short does not pass for whole.
        files = filter(Path.is_file, path.rglob("*"))
        for file in sorted(files, key=lambda file: (-len(file.parts), file.name in MARKERS)):
            self.child(file.relative_to(path).as_posix())._upload(file)
