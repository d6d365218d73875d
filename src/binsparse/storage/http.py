"""The HTTP client: fsspec's aiohttp session, set up to follow RFC 9110, and uploads through it."""

from __future__ import annotations

import errno
import re
from collections.abc import AsyncIterator, Mapping
from pathlib import Path
from typing import Any

import aiohttp
from aiohttp import ClientHandlerType, ClientRequest, ClientResponse
from yarl import URL

from binsparse.storage import urls

#: Transfers have no overall timeout, only this limit on how long the server may send nothing.
SILENCE_SECONDS = 60.0
UPLOAD_BYTES = 1 << 20
MOST_REDIRECTIONS = 10
#: 302 and 303 often lead to a login page, whose response says nothing about the upload.
UPLOAD_REDIRECTIONS = (301, 307, 308)


def filesystem_options(url: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """Return the user's options for fsspec's HTTP file system, with our defaults added."""
    options = {"encoded": True, **given}  # Otherwise aiohttp re-encodes a signed query.
    if "get_client" in given:
        return options
    client = dict(given.get("client_kwargs") or {})
    private = [*(given.get("headers") or ()), *(client.get("headers") or ())]
    private += ["Authorization"] * ("auth" in client)
    client |= {"origin": str(URL(url).origin()), "private_headers": private}
    return options | {"get_client": _session, "client_kwargs": client}


def _is_same_server(url: URL, origin: URL) -> bool:
    is_upgrade = (origin.scheme, origin.port, url.scheme, url.port) == ("http", 80, "https", 443)
    return url.origin() == origin or (url.host == origin.host and is_upgrade)


async def _session(origin: str, private_headers: list[str], **options: Any) -> Any:
    async def guard(request: ClientRequest, send: ClientHandlerType) -> ClientResponse:
        """Sanitise each request, redirects included, and check its response."""
        request.url = URL(urls.percent_encoded(str(request.url)), encoded=True)
        if not _is_same_server(request.url, URL(origin)):
            for name in private_headers:
                request.headers.popall(name, None)
        # Ranges count encoded bytes, so a range of a compressed response could not be decoded.
        request.headers["Accept-Encoding"] = "identity"
        response = await send(request)
        if cause := _objection(request, response):
            response.close()
            raise OSError(errno.EIO, cause)
        return response

    options.setdefault("trust_env", True)
    options.setdefault("requote_redirect_url", False)
    options.setdefault("read_bufsize", 4 << 20)
    options.setdefault(
        "timeout", aiohttp.ClientTimeout(sock_connect=SILENCE_SECONDS, sock_read=SILENCE_SECONDS)
    )
    options["middlewares"] = (*options.get("middlewares", ()), guard)
    return aiohttp.ClientSession(**options)


def _objection(request: ClientRequest, response: ClientResponse) -> str | None:
    """Return why a response that fsspec would accept is not the requested data, or None."""
    status, headers = response.status, response.headers
    if 300 <= status < 400 and "Location" not in headers:
        return f"HTTP {status} {response.reason}, with no Location to follow"
    if status != 206:
        return None
    if (encoding := headers.get("Content-Encoding", "identity")) not in ("identity", ""):
        return f"The server sent a range of the file in the encoding {encoding!r}"
    asked = re.match(r"bytes=(\d+)-", request.headers.get("Range", ""))
    sent = headers.get("Content-Range", "")
    if asked and sent and not sent.lower().startswith(f"bytes {asked[1]}-"):
        return f"The server sent the range {sent!r} for {request.headers['Range']!r}"
    return None


async def _contents(path: Path) -> AsyncIterator[bytes]:
    with path.open("rb") as file:
        while data := file.read(UPLOAD_BYTES):
            yield data


async def put(filesystem: Any, path: Path, url: str, condition: Mapping[str, str]) -> None:
    """Upload a file with its length, as presigned links and WebDAV demand."""
    session, target = await filesystem.set_session(), filesystem.encode_url(url)
    own = {**condition, "Content-Length": str(path.stat().st_size)}
    options = filesystem.kwargs | {
        "headers": {**filesystem.kwargs.get("headers", {}), **own},
        "allow_redirects": False,
        "skip_auto_headers": ["Content-Type"],  # A signature may cover it.
    }
    for _ in range(MOST_REDIRECTIONS):
        async with session.put(target, data=_contents(path), **options) as response:
            response.raise_for_status()
            if response.status < 300:
                return
            moved = target.join(URL(response.headers.get("Location", ""), encoded=True))
        if response.status not in UPLOAD_REDIRECTIONS or moved.scheme not in (
            target.scheme,
            "https",
        ):
            break
        if not _is_same_server(moved, target):
            # A user's own `get_client` lacks our middleware, which would remove the headers.
            options |= {"headers": own, "auth": None, "cookies": None}
        elif target.user and not moved.user:
            moved = moved.with_user(target.user).with_password(target.password)
        target = moved
    cause = f"HTTP {response.status} redirects the upload to {urls.shown(str(moved))}"
    raise OSError(errno.EIO, f"{cause}, so nothing was saved")
