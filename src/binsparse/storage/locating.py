"""Choosing the `Place` for a user's path, URL or file object."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from typing import Any

from binsparse.storage import urls
from binsparse.storage.places import FileObjectPlace, LocalPlace, Place


def place_of(source: Any, storage_options: Mapping[str, Any] | None = None) -> Place:
    if isinstance(source, Place):
        return source
    if isinstance(source, str) and re.match(r"(\w+::)*[a-zA-Z][\w+.-]+://", source):
        if source.startswith("file://"):
            return LocalPlace(urls.local_path(source))
        from binsparse.storage import connection, remote

        server = connection.Connection(source, storage_options)
        return (remote.WebPlace if server.is_web else remote.RemotePlace)(server)
    if isinstance(source, str | bytes | os.PathLike):
        return LocalPlace(source)
    if hasattr(source, "read") or hasattr(source, "write"):
        return FileObjectPlace(source)
    raise TypeError(
        f"expected a path, a URL, a file object or an open group, not {type(source).__name__}"
    )
