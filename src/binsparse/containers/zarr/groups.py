"""Zarr groups: their members and headers."""

from __future__ import annotations

import json
import operator
import os
import tempfile
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from binsparse.blocks.checksums import ArraySink, little_endian
from binsparse.blocks.types import DType
from binsparse.containers import checksum
from binsparse.containers.base import Compression, Dataset, Group, HeaderText
from binsparse.containers.bspnpy import check_member_name
from binsparse.containers.zarr.arrays import ZarrDataset, ZarrSink
from binsparse.containers.zarr.library import finishing_writes, zarr_module
from binsparse.errors import ConversionError, FormatError, decoding
from binsparse.runtime.memory import Array
from binsparse.runtime.sizes import SIZES

GROUP_FILES = ("zarr.json", ".zgroup")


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
            # No sum can vouch for the name under which a header is looked up.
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

    def guard_descriptor(self, text: str) -> None:
        self.group["values"].attrs[checksum.DESCRIPTOR_ATTRIBUTE] = checksum.of_json(text)

    def create_group(self, name: str) -> Group:
        check_member_name(name)
        return ZarrGroup(self.group.create_group(name), self.in_place)

    def _compressors(self, compression: Compression | None) -> Any:
        if compression and compression.name == "packed":
            raise compression.refusal("Zarr")
        if self.group.metadata.zarr_format != 3:
            return compression and {"id": compression.name, "level": compression.level}
        codecs = zarr_module().codecs
        from binsparse.containers.zarr.gzip import ReproducibleGzip  # It imports zarr.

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
        if array.dtype.names:  # Zarr keeps a record's bytes, but not their order.
            array = little_endian(array)
        try:
            stored = self.group.create_array(
                name,
                shape=array.shape,
                dtype=str if is_text else array.dtype,
                compressors=self._compressors(Compression()),
                attributes={checksum.ATTRIBUTE: checksum.of_array(array)},
            )
            # Its codec for strings takes them in the order of memory.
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
        """Consolidated metadata is a copy, which must follow the change."""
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
