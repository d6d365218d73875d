"""Opening Zarr stores: formats 2 and 3 are read, and format 3 is written."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, cast

from binsparse.containers.base import Container, Group
from binsparse.containers.headers import KEY
from binsparse.containers.zarr.groups import GROUP_FILES, ZarrGroup, finishing_writes, zarr_module
from binsparse.errors import decoding
from binsparse.runtime import limits
from binsparse.storage.places import LocalPlace, Opened, Place

METADATA_FILES = (*GROUP_FILES, ".zattrs", ".zarray", ".zmetadata")


def _recognises(opened: Opened) -> bool:
    return opened.data is None and any(opened.place.child(name).exists() for name in GROUP_FILES)


def _open_root(zarr: Any, place: Place) -> Any:
    if not isinstance(place, LocalPlace):
        from binsparse.containers.zarr.plugins import RemoteStore

        return zarr.open_group(RemoteStore(cast(Any, place)), mode="r")
    for name in ("zarr.json", ".zattrs"):
        if (path := Path(place.path, name)).exists():
            limits.check_descriptor_size(path.stat().st_size)
    # Consolidated metadata is a copy, which a later writer may have left stale.
    return zarr.open_group(Path(place.path), mode="r", use_consolidated=False)


def _open(opened: Opened, closing: ExitStack) -> Group:
    zarr = zarr_module()
    with decoding("not a valid Zarr group"):
        return ZarrGroup(_open_root(zarr, opened.place))


def adopt(group: Any) -> tuple[Group, str, bool]:
    """A caller's Zarr group, its name for messages, and whether it can be written."""
    mode = "r" if group.read_only else "r+"
    fresh = zarr_module().open_group(
        group.store, path=group.path, mode=mode, use_consolidated=False
    )
    return ZarrGroup(fresh, in_place=True), str(group.store_path), not group.read_only


@contextmanager
def _edit(path: Path, name: str) -> Iterator[Group]:
    zarr_module()  # Its absence must be reported before any clean-up needs it.
    with finishing_writes():
        yield from _editing(path)


def _editing(path: Path) -> Iterator[Group]:
    zarr, is_new = zarr_module(), not path.exists() or not os.listdir(path)
    if is_new:
        yield ZarrGroup(zarr.open_group(path, mode="w", zarr_format=3))
        return
    with decoding("cannot be added to, as it is not a valid Zarr group"):
        consolidated = zarr.open_group(path, mode="r").metadata.consolidated_metadata is not None
        group = zarr.open_group(path, mode="r+", use_consolidated=False)
    yield ZarrGroup(group)
    if consolidated:
        zarr.consolidate_metadata(path)


def _owns_folder(folder: Path) -> bool:
    """A Zarr group without stray files, whose every array lies in a group with our header."""

    def metadata(path: Path) -> bytes:
        return b"".join(
            file.read_bytes() for name in METADATA_FILES if (file := path / name).is_file()
        )

    def is_ours(group: Path) -> bool:
        has_header = f'"{KEY}'.encode() in metadata(group)
        for entry in group.iterdir():
            if entry.is_symlink() or not entry.is_dir():
                fits = entry.name in (*METADATA_FILES, ".DS_Store")
            else:
                is_array = re.search(rb'"node_type":\s*"array"', metadata(entry))
                fits = has_header if is_array or (entry / ".zarray").exists() else is_ours(entry)
            if not fits:
                return False
        return bool(metadata(group))

    return is_ours(folder)


CONTAINER = Container("zarr", (".zarr",), _recognises, _open, _edit, _owns_folder)
