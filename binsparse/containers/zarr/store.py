"""The store through which zarr-python reads a folder or a URL."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from binsparse.runtime import limits
from binsparse.storage.places import LocalPlace, Place
from binsparse.storage.remote import RemotePlace


def open_root(zarr: Any, place: Place) -> Any:
    if isinstance(place, RemotePlace):
        from binsparse.containers.zarr.remote_store import RemoteStore  # It imports zarr.

        return zarr.open_group(RemoteStore(place), mode="r")
    assert isinstance(place, LocalPlace)
    for name in ("zarr.json", ".zattrs"):
        if (path := Path(place.path, name)).exists():
            limits.check_descriptor_size(path.stat().st_size)
    # Consolidated metadata is a copy, which a later writer may have left stale.
    return zarr.open_group(Path(place.path), mode="r", use_consolidated=False)
