"""The text of URLs. fsspec chains several with `::`, as in `zip://a.h5::https://host/all.zip`."""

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
    """fsspec takes a `file://` link for a plain path, and sends a web link as it is."""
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
    """Without credentials and queries. Off the web, a `?` alone may be part of a name."""
    url = re.sub(r"(?s)(https?://[^?#]*)[?#].*", r"\1", url)
    return re.sub(r"(?<=://)[^/]*@|\?[\w.-]+=.*?(?=::|$)", "", url)


def scrubbed(message: str) -> str:
    """Another library's message, on one line. It may quote a URL that we were redirected to."""
    return re.sub(r"(?<=://)[^/\s]*@|(?<=\S)\?\S+", "", " ".join(message.split()))


def named_link(url: str) -> tuple[str, str]:
    """The protocol and path of the link that names the file. Those before it are caches."""
    links = (link.partition("://") for link in url.split("::"))
    parts = [(protocol, path) for protocol, marker, path in links if marker]
    return next(((p, path) for p, path in parts if path or not p.endswith("cache")), parts[-1])


def with_member(url: str, member: str) -> str:
    """A chain, with the path of a member added to the link that names the folder."""
    link = "://".join(named_link(url))
    return url.replace(link, f"{link.removesuffix('/')}/{member}", 1)


def web_member(url: str, member: str) -> str:
    """The query goes with every request, as it may be a signature."""
    path, mark, query = url.partition("#")[0].partition("?")
    return f"{path.rstrip('/')}/{quote(member, errors='surrogateescape')}{mark}{query}"
