"""URL string helpers. fsspec chains links with `::`, as in `zip://a.h5::https://host/all.zip`."""

from __future__ import annotations

import os
import re
import sys
from string import punctuation
from urllib.parse import quote, unquote_to_bytes

WEB = ("http", "https")


def local_path(url: str) -> str:
    path = re.sub(r"^file://(localhost(?=/))?", "", url)
    if sys.platform == "win32":
        path = re.sub(r"^/(?=[a-zA-Z]:)", "", path)
    return os.fsdecode(unquote_to_bytes(os.fsencode(path)))


def for_fsspec(url: str) -> str:
    """Decode `file://` links and percent-encode HTTP links, since fsspec does neither."""
    links = (f"file://{local_path(u)}" if u.startswith("file://") else u for u in url.split("::"))
    return "::".join(percent_encoded(link) if is_web(link) else link for link in links)


def is_web(link: str) -> bool:
    return link.partition("://")[0] in WEB


def percent_encoded(url: str) -> str:
    """Encode only what a request cannot carry, since a signature covers the exact spelling."""
    scheme, _, rest = url.partition("://")
    authority, rest = re.split(r"(?=[/?#]|$)", rest, maxsplit=1)
    user, at, host = authority.rpartition("@")
    rest = quote(re.sub("%(?![0-9a-fA-F]{2})", "%25", rest), punctuation, errors="surrogateescape")
    return f"{scheme}://{user}{at}{host if host.isascii() else host.encode('idna').decode()}{rest}"


def shown(url: str) -> str:
    """Strip credentials and queries for display. Outside HTTP, a bare `?` may be part of a name."""
    url = re.sub(r"(?s)(https?://[^?#]*)[?#].*", r"\1", url)
    return re.sub(r"(?<=://)[^/]*@|\?[\w.-]+=.*?(?=::|$)", "", url)


def scrubbed(message: str) -> str:
    """Put a library's message on one line and redact its URLs, which may come from a redirect."""
    return re.sub(r"(?<=://)[^/\s]*@|(?<=\S)\?\S+", "", " ".join(message.split()))


def named_link(url: str) -> tuple[str, str]:
    """Return the protocol and path of the link that names the file, skipping leading caches."""
    links = (link.partition("://") for link in url.split("::"))
    parts = [(protocol, path) for protocol, marker, path in links if marker]
    return next(((p, path) for p, path in parts if path or not p.endswith("cache")), parts[-1])


def with_member(url: str, member: str) -> str:
    """Return the URL chain with `member` appended to the link that names the folder."""
    link = "://".join(named_link(url))
    return url.replace(link, f"{link.removesuffix('/')}/{member}", 1)


def web_member(url: str, member: str) -> str:
    """Append `member` to the URL's path. Keep the query, which may be a signature."""
    path, mark, query = url.partition("#")[0].partition("?")
    return f"{path.rstrip('/')}/{quote(member, errors='surrogateescape')}{mark}{query}"
