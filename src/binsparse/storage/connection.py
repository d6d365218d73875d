"""Calls to fsspec, with locking where needed, retries, and errors that leak no credentials."""

from __future__ import annotations

import errno
import os
import sys
import threading
import time
import weakref
from collections.abc import Callable, Hashable, Mapping
from contextlib import AbstractContextManager, nullcontext
from email.utils import mktime_tz, parsedate_tz
from typing import Any, TypeVar

from binsparse.errors import MissingPackageError, OptionError, require
from binsparse.storage import urls

Result = TypeVar("Result")

RETRY_SECONDS = (0.2, 1.0, 3.0)
#: A server that asks for a longer wait than this is not tried again.
LONGEST_RETRY_AFTER_SECONDS = 300
RETRYABLE_STATUSES = (408, 429, 500, 502, 503, 504)
DROPPED = (errno.ECONNRESET, errno.ECONNABORTED, errno.EPIPE)
STATUS_NUMBERS = {
    401: errno.EACCES,
    403: errno.EACCES,
    404: errno.ENOENT,
    410: errno.ENOENT,
    412: errno.EBUSY,
}
# fsspec's file systems raise these without an errno, and Windows with different ones.
ERROR_NUMBERS = {
    FileNotFoundError: errno.ENOENT,
    FileExistsError: errno.EEXIST,
    PermissionError: errno.EACCES,
    IsADirectoryError: errno.EISDIR,
    NotADirectoryError: errno.ENOTDIR,
    ConnectionResetError: errno.ECONNRESET,
    ConnectionRefusedError: errno.ECONNREFUSED,
}

# Locks by `id` of the file system, which fsspec may share between connections.
_turns: weakref.WeakValueDictionary[int, threading.RLock] = weakref.WeakValueDictionary()


def _diagnosis(error: BaseException) -> tuple[int, str, bool]:
    """Return an errno, a message without credentials, and whether a retry may succeed."""
    if isinstance(status := getattr(error, "status", None), int) and status >= 400:
        number = STATUS_NUMBERS.get(status, errno.EINVAL if status < 500 else errno.EIO)
        cause = urls.scrubbed(f"HTTP {status} {getattr(error, 'message', '')}")
        return number, cause, status in RETRYABLE_STATUSES
    aiohttp = sys.modules.get("aiohttp")
    if aiohttp and isinstance(error, aiohttp.ServerDisconnectedError | aiohttp.ClientPayloadError):
        return errno.ECONNRESET, "The connection was dropped", True
    if isinstance(error, TimeoutError):
        return errno.ETIMEDOUT, "Timed out waiting for the server", False
    error = getattr(error, "os_error", error)  # aiohttp wraps the OSError.
    by_type = (number for kind, number in ERROR_NUMBERS.items() if isinstance(error, kind))
    number = next(by_type, None) or getattr(error, "errno", None) or errno.EIO
    if number == errno.ENOENT:
        return number, os.strerror(number), False
    text = getattr(error, "strerror", None) or f"{type(error).__name__}: {error}"
    return number, urls.scrubbed(text).rstrip(": "), number in DROPPED


def _retry_after(error: BaseException) -> float:
    """Return the seconds that a server asks us to wait, as a number or as a date."""
    value = (getattr(error, "headers", None) or {}).get("Retry-After", "").strip()
    if value.isdecimal():
        return float(value)
    date = parsedate_tz(value)
    return mktime_tz(date) - time.time() if date else 0


class Connection:
    def __init__(self, url: str, options: Mapping[str, Any] | None) -> None:
        self.url, self.options, self.name = url, dict(options or {}), urls.shown(url)
        self.protocol = urls.named_link(url)[0]
        self.is_web = self.protocol in urls.WEB
        self._last_link = url.rpartition("::")[2]
        self._ends_on_web = urls.is_web(self._last_link)
        #: Files that the server sent whole in reply to a range request, by path and version.
        self.downloads: dict[tuple[str, Hashable], bytes] = {}
        self._turn: AbstractContextManager[Any] = nullcontext()
        self.filesystem, self.path = self.call(self.name, self._connect)
        #: The file system without its cache layers, which obscure HTTP errors.
        self.origin = self.filesystem
        while self.is_web and hasattr(self.origin, "fs"):
            self.origin = self.origin.fs
        # Serialise calls: archives have one position, FTP one channel, caches expose partial files.
        if "::" in url or not (self.filesystem.async_impl or self.protocol == "memory"):
            self._turn = _turns.setdefault(id(self.filesystem), threading.RLock())

    def __reduce__(self) -> tuple[Any, ...]:
        return Connection, (self.url, self.options)

    def _fsspec_options(self) -> dict[str, Any]:
        if not self._ends_on_web:
            return self.options
        http = require("binsparse.storage.http", "an HTTP URL", "'fsspec[http]' 'aiohttp>=3.12'")
        options, protocol = dict(self.options), self._last_link.partition("://")[0]
        own = options.pop(protocol, {})  # In a chain, each link's options are under its protocol.
        if "::" in self.url:
            return options | {protocol: http.filesystem_options(self._last_link, own)}
        return dict(http.filesystem_options(self.url, options | own))

    def _connect(self) -> Any:
        url_to_fs = require("fsspec.core", "a URL").url_to_fs
        try:
            options = self._fsspec_options()
            return url_to_fs(urls.for_fsspec(self.url), **options)
        except FileNotFoundError:
            if self._ends_on_web:  # A cache in front of an archive hides the real error.
                own = options[self._last_link.partition("://")[0]]
                filesystem, path = url_to_fs(urls.for_fsspec(self._last_link), **own)
                filesystem.info(path)
            raise
        except (ImportError, ValueError) as error:
            kind = MissingPackageError if isinstance(error, ImportError) else OptionError
            cause = urls.scrubbed(str(error))
        raise kind(f"{self.name}: {cause}")

    def call(self, name: str, request: Callable[[], Result]) -> Result:
        """Run `request`, retrying transient errors. Raise I/O failures as `OSError` on `name`."""
        delays = iter(RETRY_SECONDS)
        while True:
            try:
                with self._turn:
                    return request()
            except (MissingPackageError, OptionError, MemoryError):
                raise
            except Exception as error:
                number, cause, is_transient = _diagnosis(self._unmasked(error))
                asked = _retry_after(self._unmasked(error))
            if asked > LONGEST_RETRY_AFTER_SECONDS:
                cause, is_transient = (
                    f"{cause}; the server asks to wait {asked:,.0f} seconds",
                    False,
                )
            # Raised outside `except`, so the original error and its URL are not in `__context__`.
            if not is_transient or (delay := next(delays, None)) is None:
                raise OSError(number, cause, name)
            time.sleep(max(delay, asked))

    def _unmasked(self, error: BaseException) -> BaseException:
        """Return the real error: fsspec reports any failed HTTP `info` as a missing file."""
        while self._ends_on_web and isinstance(error, FileNotFoundError) and error.__cause__:
            error = error.__cause__
        is_absent_member = isinstance(error, KeyError) and self.protocol in ("tar", "zip")
        return FileNotFoundError() if is_absent_member else error

    def read(self, name: str, path: str, start: int | None = None, end: int | None = None) -> bytes:
        def fetch(filesystem: Any) -> bytes:
            return self.call(name, lambda: bytes(filesystem.cat_file(path, start=start, end=end)))

        try:
            return fetch(self.filesystem)
        except FileNotFoundError:
            if self.origin is self.filesystem:
                raise
        # Caches report any HTTP error as a missing file, and a missing Zarr chunk reads as zeros.
        return fetch(self.origin)
