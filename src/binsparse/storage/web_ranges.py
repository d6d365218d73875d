"""Long stretches of a public web file, received straight into their place.

fsspec copies a response several times, which makes it slower than a fast network. It remains the
way to everything that needs options, a redirection, another try or an error message.
"""

from __future__ import annotations

import http.client
import ssl
from collections.abc import Callable
from functools import partial
from urllib.parse import urlsplit

from binsparse.runtime.caching import cached_property

TIMEOUT_SECONDS = 60


class WebRanges:
    def __init__(self, url: str, size: int) -> None:
        """`url` is where any redirection led."""
        self.url, self.size = urlsplit(url), size
        self.works = self.url.scheme in ("http", "https") and "@" not in self.url.netloc
        self._idle: list[http.client.HTTPConnection] = []

    @cached_property
    def _connect(self) -> Callable[..., http.client.HTTPConnection]:
        if self.url.scheme == "http":
            return http.client.HTTPConnection
        return partial(http.client.HTTPSConnection, context=ssl.create_default_context())

    def read_into(self, offset: int, out: memoryview) -> bool:
        """Whether all went well. After one failure it is not tried again."""
        if not self.works:
            return False
        try:
            connection = self._idle.pop()
        except IndexError:
            connection = self._connect(self.url.netloc, timeout=TIMEOUT_SECONDS)
        span, is_whole = f"{offset}-{offset + out.nbytes - 1}", False
        target = self.url._replace(scheme="", netloc="", fragment="").geturl()
        try:
            connection.request("GET", target, headers={"Range": f"bytes={span}"})
            with connection.getresponse() as response:
                is_whole = (
                    response.status == http.HTTPStatus.PARTIAL_CONTENT
                    and response.getheader("Content-Range") == f"bytes {span}/{self.size}"
                    and response.getheader("Content-Encoding", "identity") == "identity"
                    and response.length == out.nbytes
                    and response.readinto(out) == out.nbytes
                )
        except (OSError, ValueError, http.client.HTTPException):
            pass
        finally:
            if is_whole:
                self._idle.append(connection)
            else:
                self.works = False
                connection.close()
        return is_whole

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()

    __del__ = close
