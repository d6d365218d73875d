"""Zarr stores, groups and arrays. Formats 2 and 3 are read, and format 3 is written.

zarr-python is optional, and works in a thread of its own.
"""

from __future__ import annotations

import json
import operator
import os
import re
import tempfile
from collections.abc import Coroutine, Hashable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from importlib import import_module
from pathlib import Path
from typing import Any, cast

import numpy as np

from binsparse.blocks.checksums import ArraySink, crc32, little_endian, verify
from binsparse.blocks.sources import Source
from binsparse.blocks.types import DType
from binsparse.containers.arrays import ChunkSink, SlabSource
from binsparse.containers.base import Compression, Container, Dataset, Group, HeaderText
from binsparse.containers.bspnpy import check_member_name
from binsparse.containers.headers import CRC_KEY, DESCRIPTOR_CRC_KEY, KEY, array_crc, json_crc
from binsparse.containers.zarr import GROUP_FILES, METADATA_FILES
from binsparse.errors import ConversionError, FormatError, decoding, require
from binsparse.runtime import limits
from binsparse.runtime.caching import cached_property
from binsparse.runtime.call import current
from binsparse.runtime.limits import SIZES
from binsparse.runtime.memory import Array
from binsparse.storage.places import LocalPlace, Opened, Place

WAITER = "binsparse waits for Zarr"

NOT_COMPRESSION = ("bytes", "crc32c", "transpose", "vlen-utf8", "sharding_indexed")


def zarr_module() -> Any:
    return require("zarr", "a Zarr container", "'zarr>=3'")


def _in_its_loop(call: Coroutine[Any, Any, Any]) -> Any:
    """Run a coroutine in Zarr's event loop, for which Zarr has no public function."""
    return import_module("zarr.core.sync").sync(call)


def has_chunk(array: Any, number: int) -> bool:
    chunk = array.store_path / array.metadata.encode_chunk_key((number,))
    return bool(_in_its_loop(chunk.exists()))


@contextmanager
def finishing_writes() -> Iterator[None]:
    """On an error or Ctrl-C, wait for Zarr's pending writes, which would race with clean-up."""

    import asyncio  # Slow to import, and this module is also loaded to look at other files.

    async def wait_for_others() -> None:
        this = asyncio.current_task()
        assert this
        this.set_name(WAITER)
        if others := [task for task in asyncio.all_tasks() if task.get_name() != WAITER]:
            await asyncio.wait(others)

    try:
        yield
    except BaseException:
        _in_its_loop(wait_for_others())
        raise


class ZarrDataset(Dataset):
    def __init__(self, array: Any, name: str, group: Group) -> None:
        self.group = group
        self.array, self.name, self.shape = array, name, tuple(array.shape)
        self.dtype = np.dtype(object) if array.dtype.kind == "T" else array.dtype

    def attribute(self, key: str) -> Any:
        return self.array.attrs.get(key)

    def attribute_names(self) -> list[str]:
        return list(self.array.attrs)

    def stored_checksum(self, key: str) -> int | None:
        return stored if isinstance(stored := self.attribute(key), int) else None

    def _codecs(self) -> list[dict[str, Any]]:
        array = self.array
        return [
            codec.get_config() if hasattr(codec, "get_config") else codec.to_dict()
            for codec in (*array.filters, array.serializer, *array.compressors)
            if codec is not None
        ]

    def compression(self) -> str | None:
        names = [str(codec.get("name", codec.get("id"))) for codec in self._codecs()]
        return "+".join(name for name in names if name not in NOT_COMPRESSION) or None

    def _checked(self) -> Any:
        if "pickle" in str(self._codecs()).lower():
            raise FormatError(f"array {self.name!r} uses a pickle codec, which is never run")
        return self.array

    def _read(self) -> Array:
        return np.asarray(self._checked()[...])

    def _source(self) -> Source:
        array, shape = self._checked(), self.shape
        if array.dtype.kind not in "biufc":
            raise FormatError(f"array {self.name!r} holds {array.dtype}, not numbers")
        try:
            rows = array.chunks[0] if shape else 1
        except NotImplementedError:  # Its chunks differ in size, and Zarr finds them for us.
            rows = 1
        return SlabSource(self.name, array.dtype, shape, rows, self._read_rows)

    def _read_rows(self, rows: slice) -> Array:
        items: Array = self.array[rows if self.shape else ()]
        # A missing chunk reads as zeros, which only a checksum table detects at once. But Zarr's
        # own copies may omit all-zero chunks, so verify the whole array to tell which it is.
        if len(self.shape) == 1 and self.checksum() and current().checksums:
            (chunk,) = self.array.chunks
            for start in range(0, items.size, chunk):
                number = (rows.start + start) // chunk
                if not items[start : start + chunk].any() and not has_chunk(self.array, number):
                    _ = self._is_whole
        return items

    @cached_property
    def _is_whole(self) -> bool:
        (size,), (chunk,), found = self.shape, self.array.chunks, 0
        for start in range(0, size, chunk):
            found = crc32(self.array[start : start + chunk], found)
        verify(f"array {self.name!r}", found, self.stored_checksum(CRC_KEY))
        return True


class ZarrSink(ChunkSink):
    def __init__(self, array: Any) -> None:
        super().__init__(array.dtype, array.chunks[0])
        self.array = array

    def _write(self, items: Array) -> None:
        if self.array.shape[0] < self.written + items.size:
            # Resizing lists every chunk, so it must not happen once for each.
            self.array.resize((2 * (self.written + items.size),))
        # One chunk a call, so that Ctrl-C has little to wait for.
        for start in range(0, items.size, self.chunk):
            part = items[start : start + self.chunk]
            self.array[self.written + start : self.written + start + part.size] = part
            current().progress.advance(part.nbytes)

    def _finish(self, crc: int) -> None:
        if self.array.shape != (self.written,):
            self.array.resize((self.written,))
        self.array.attrs[CRC_KEY] = crc


class ZarrGroup(Group):
    kind = "zarr"

    def __init__(self, group: Any, in_place: bool = False) -> None:
        self.group, self.name, self.in_place = group, group.basename, in_place

    def names(self) -> list[str]:
        if (folder := self._folder()) is not None:
            # Listing through Zarr opens every member, and fails if one has a type it lacks.
            return sorted(
                entry.name
                for entry in os.scandir(folder)
                if any(Path(entry.path, file).exists() for file in (*GROUP_FILES, ".zarray"))
            )
        with decoding("the group cannot be listed"):
            return sorted(self.group.keys())

    def _folder(self) -> Path | None:
        store = self.group.store
        return (
            Path(store.root, self.group.path)
            if isinstance(store, zarr_module().storage.LocalStore)
            else None
        )

    def get(self, name: str) -> Group | Dataset | None:
        check_member_name(name)
        with decoding(f"{name!r} cannot be opened"):
            member = self.group.get(name)
            if isinstance(member, zarr_module().Array):
                return ZarrDataset(member, name, self)
        return None if member is None else ZarrGroup(member, self.in_place)

    def identity(self) -> Hashable:
        folder = self._folder()
        return os.path.realpath(folder) if folder else str(self.group.path)

    def filename(self) -> str:
        return str(self._folder() or super().filename())

    def attribute(self, key: str) -> Any:
        return self.group.attrs.get(key)

    def attribute_names(self) -> list[str]:
        return list(self.group.attrs)

    def header(self, key: str) -> HeaderText | None:
        if (value := self.attribute(key)) is None:
            # No checksum covers the header's name, so look for a name with one corrupt character.
            for name, other in self.group.attrs.items():
                is_near = len(name) == len(key) and sum(map(operator.ne, name, key)) == 1
                if is_near and isinstance(other, dict):
                    raise FormatError(f"the name of attribute {key!r} is damaged: it is {name!r}")
            return None
        with decoding(f"attribute {key!r} cannot be read"):
            return HeaderText((value if isinstance(value, str) else json.dumps(value)).encode())

    def set_header(self, key: str, text: str | None) -> None:
        if text is not None:
            self.group.attrs[key] = json.loads(text)
        elif key in self.group.attrs:
            del self.group.attrs[key]

    def write_descriptor_checksum(self, text: str) -> None:
        self.group["values"].attrs[DESCRIPTOR_CRC_KEY] = json_crc(text)

    def create_group(self, name: str) -> Group:
        check_member_name(name)
        return ZarrGroup(self.group.create_group(name), self.in_place)

    def _compressors(self, compression: Compression | None) -> Any:
        if compression and compression.name == "packed":
            raise compression.refusal("Zarr")
        if self.group.metadata.zarr_format != 3:
            return compression and {"id": compression.name, "level": compression.level}
        codecs = zarr_module().codecs
        from binsparse.containers.zarr.plugins import ReproducibleGzip

        kinds = {"gzip": ReproducibleGzip, "zstd": codecs.ZstdCodec}
        packing = [kinds[compression.name](level=compression.level)] if compression else []
        return [*packing, codecs.Crc32cCodec()]

    def _create_array(
        self, name: str, dtype: DType, size: int | None, compression: Compression | None
    ) -> ArraySink:
        array = self.group.create_array(
            name,
            shape=(size or 0,),
            chunks=(
                SIZES.zarr_chunk_items
                if size is None
                else max(min(size, SIZES.zarr_chunk_items), 1),
            ),
            dtype=dtype,
            compressors=self._compressors(compression),
            config={"write_empty_chunks": True},
        )
        return ZarrSink(array)

    def create_plain(self, name: str, array: Array) -> None:
        check_member_name(name)
        is_text = array.dtype.kind in "OUT"
        if array.dtype.names:  # Zarr stores a record's bytes, but not its byte order.
            array = little_endian(array)
        try:
            stored = self.group.create_array(
                name,
                shape=array.shape,
                dtype=str if is_text else array.dtype,
                compressors=self._compressors(Compression()),
                attributes={CRC_KEY: array_crc(array)},
            )
            # Zarr's string codec takes items in memory order.
            stored[...] = array.astype(object if is_text else array.dtype, order="C")
            if array.dtype.names and self.group[name].dtype != array.dtype:
                raise TypeError(f"it reads {array.dtype} back as another type")
        except (TypeError, ValueError) as error:
            raise ConversionError(f"Zarr cannot hold this array: {error}") from error

    def remove(self, name: str) -> None:
        del self.group[name]

    @contextmanager
    def replacing(self, old: Sequence[str], headers: Sequence[str]) -> Iterator[Group]:
        if not self.in_place or not old:
            with super().replacing(old, headers) as group:
                yield group
            return
        # The old contents stay until the new ones are complete, and Zarr cannot rename.
        with tempfile.TemporaryDirectory(prefix="binsparse-") as folder, finishing_writes():
            draft = zarr_module().open_group(
                folder, mode="w", zarr_format=self.group.metadata.zarr_format
            )
            yield ZarrGroup(draft)
            with super().replacing(old, headers):
                _copy_contents(draft, self.group)

    def after_changes(self) -> None:
        """Refresh any consolidated metadata of this group and its ancestors."""
        zarr, names = zarr_module(), self.group.path.split("/") if self.group.path else []
        for path in ("/".join(names[:depth]) for depth in range(len(names), -1, -1)):
            with suppress(FileNotFoundError):
                group = zarr.open_group(self.group.store, path=path, mode="r+")
                if group.metadata.consolidated_metadata is not None:
                    zarr.consolidate_metadata(self.group.store, path)


def _copy_contents(source: Any, target: Any) -> None:
    for name, member in source.members():
        if isinstance(member, zarr_module().Group):
            _copy_contents(member, target.create_group(name))
            continue
        path, attributes = f"{target.path}/{name}", dict(member.attrs)
        zarr_module().from_array(target.store, name=path, data=member, attributes=attributes)
    target.attrs.update(dict(source.attrs))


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
    """Wrap an open Zarr group as (group, name for messages, is writable)."""
    mode = "r" if group.read_only else "r+"
    fresh = zarr_module().open_group(
        group.store, path=group.path, mode=mode, use_consolidated=False
    )
    return ZarrGroup(fresh, in_place=True), str(group.store_path), not group.read_only


@contextmanager
def _edit(path: Path, name: str) -> Iterator[Group]:
    zarr_module()  # Report a missing zarr package before any clean-up needs it.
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
    """Return whether this is a Zarr group with no stray files and only Binsparse's arrays."""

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
