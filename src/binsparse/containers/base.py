"""The interface of every container: groups that hold JSON headers and named arrays."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from binsparse.blocks.checksums import ArraySink, Checksum, ChecksumSink, Verified, verify
from binsparse.blocks.sources import Sink, Source
from binsparse.blocks.types import DType, as_text, disk_type, is_text
from binsparse.containers.headers import CRC_KEY, TABLE_SUFFIX, array_crc
from binsparse.errors import ConversionError, FormatError, OptionError, decoding
from binsparse.kernels.packing import BLOCK
from binsparse.runtime.call import current
from binsparse.runtime.limits import SIZES
from binsparse.runtime.memory import Array, reserve
from binsparse.storage.places import Opened

COMPLEX_FIELDS = (("r", "i"), ("real", "imag"), ("re", "im"))


class HeaderText(NamedTuple):
    data: bytes
    #: How the text was stored, which helps to identify the program that wrote it.
    storage: str = "text"


@dataclass(frozen=True)
class Compression:
    """A codec, named as in `compression=`, and its level."""

    name: str = "gzip"
    level: int = 1

    @classmethod
    def parse(cls, request: str | None) -> Compression | None:
        if request is None:
            return None
        if isinstance(request, str) and request.lower() in ("gzip", "zstd", "packed"):
            return cls(request.lower())
        raise OptionError(f"compression must be 'gzip', 'zstd', 'packed' or None, not {request!r}")

    @property
    def block(self) -> int:
        """The fewest items that can be decoded alone, and so share a checksum."""
        return (
            min(SIZES.hdf5_chunk_items, BLOCK) if self.name == "packed" else SIZES.hdf5_chunk_items
        )

    def refusal(self, target: str) -> ConversionError:
        others = ".bsp.h5 has" if self.name == "packed" else ".bsp.h5 and .zarr have"
        return ConversionError(f"{target} has no {self.name} compression; {others}")


class HasAttributes:
    name: str

    def attribute(self, key: str) -> Any:
        """Return a native attribute (such as an HDF5 one), with text as `str`, or None."""
        return None

    def attribute_names(self) -> list[str]:
        return []


class Dataset(HasAttributes, ABC):
    shape: tuple[int, ...]
    #: As stored, with `object` for strings of any length. None where NumPy has no such type.
    dtype: DType | None
    #: Whether the first axis varies fastest in `source`.
    column_major = False
    #: The group that holds this dataset.
    group: Group | None = None

    @abstractmethod
    def _source(self) -> Source: ...

    def source(self) -> Source:
        """Return the flattened array as a `Source` that verifies its checksum, if it has one."""
        source, stored = self._source(), self.checksum()
        if stored is None:
            return source
        return Verified(
            source, stored, lambda: table._source() if (table := self.table()) else None
        )

    def checksum(self) -> Checksum | None:
        with decoding(f"array {self.name!r} cannot be read"):
            stored = self.stored_checksum(CRC_KEY)
        return None if stored is None else Checksum(stored)

    def table(self) -> Dataset | None:
        """Return the dataset that holds this array's per-block checksums, if any."""
        found = self.group and self.group.get(self.name + TABLE_SUFFIX)
        return found if isinstance(found, Dataset) else None

    @abstractmethod
    def _read(self) -> Array: ...

    def type_name(self) -> str:
        return str(self.dtype)

    def fields(self) -> dict[str, DType]:
        """Return the name and type of each field of a structured array."""
        dtype = self.dtype
        return {} if dtype is None else {name: dtype[name] for name in dtype.names or ()}

    def read_field(self, name: str) -> Array:
        return self.read()[name]

    def stored_bytes(self) -> int | None:
        return None

    def compression(self) -> str | None:
        return None

    def stored_checksum(self, key: str) -> int | None:
        """Return the checksum stored under `key`, one of `CRC_KEYS`, if the array has it."""
        return None

    def _verify(self, array: Array) -> None:
        if (stored := self.stored_checksum(CRC_KEY)) is not None:
            verify(f"array {self.name!r}", array_crc(array), stored)

    def read(self) -> Array:
        """Read and verify the whole array, of any type, with the container's own reader."""
        if self.dtype is None:
            raise FormatError(
                f"array {self.name!r} has a type that NumPy lacks, {self.type_name()}"
            )
        reserve(
            int(np.prod(self.shape, dtype=object)) * self.dtype.itemsize, f"array {self.name!r}"
        )
        with decoding(f"array {self.name!r} cannot be read"):
            array = self._read()
            if current().checksums:
                self._verify(array)
        return array


class Group(HasAttributes, ABC):
    #: The container's name.
    kind: str
    #: Whether member names must also be valid file names on every system.
    names_are_files = True

    @abstractmethod
    def names(self) -> list[str]: ...

    def other_names(self, known: Collection[str | None]) -> list[str]:
        return [name for name in self.names() if name not in known]

    @abstractmethod
    def get(self, name: str) -> Group | Dataset | None:
        """Return the direct member called `name`, or None."""

    @abstractmethod
    def header(self, key: str) -> HeaderText | None: ...

    @abstractmethod
    def identity(self) -> Hashable:
        """Return a key that is equal for any two links to the same group."""

    @abstractmethod
    def set_header(self, key: str, text: str | None) -> None:
        """Store a JSON header, or remove it if `text` is None."""

    @abstractmethod
    def create_group(self, name: str) -> Group: ...

    @abstractmethod
    def _create_array(
        self, name: str, dtype: DType, size: int | None, compression: Compression | None
    ) -> ArraySink: ...

    def create_array(
        self, name: str, dtype: DType, size: int | None, compression: Compression | None
    ) -> Sink:
        """Create a 1-D numeric array with checksums, and return its sink. `size` may be None."""
        stored = disk_type(dtype)
        size = size and size * (dtype.itemsize // stored.itemsize)
        sink = self._create_array(name, stored, size, compression)
        return ChecksumSink(
            sink,
            stored,
            compression.block if compression else None,
            partial(self.create_table, name),
        )

    def create_table(self, array: str, size: int) -> ArraySink:
        return self._create_array(array + TABLE_SUFFIX, np.dtype("uint32"), size, None)

    def remove_array(self, name: str) -> None:
        """Remove an array and its table of checksums."""
        for member in filter(self.has, (name, name + TABLE_SUFFIX)):
            self.remove(member)

    @abstractmethod
    def create_plain(self, name: str, array: Array) -> None:
        """Write a whole array of any shape and type, such as an array of strings."""

    @abstractmethod
    def remove(self, name: str) -> None: ...

    @abstractmethod
    def write_descriptor_checksum(self, text: str) -> None:
        """Store the descriptor's checksum with `values`, unless the container has its own."""

    def filename(self) -> str:
        """Return the local file or folder of a group that the caller opened, or "<none>"."""
        return "<none>"

    def stand_in(self, name: str) -> Group | None:
        """Return an empty group for a listed but missing member, if a valid file may omit it."""
        return None

    def after_changes(self) -> None:
        """Update derived metadata after changes to a group that the caller opened."""

    def has(self, name: str) -> bool:
        return self.get(name) is not None

    def has_array(self, name: str) -> bool:
        return isinstance(self.get(name), Dataset)

    @contextmanager
    def replacing(self, old: Sequence[str], headers: Sequence[str]) -> Iterator[Group]:
        """Yield a group to write into, whose contents replace the `old` members and `headers`."""
        for name in old:
            self.remove(name)
        for key in headers:
            self.set_header(key, None)
        yield self

    def find(self, path: str) -> Group | Dataset | None:
        node: Group | Dataset | None = self
        for name in split_path(path):
            node = node.get(name) if isinstance(node, Group) else None
        return node

    def dataset(self, path: str) -> Dataset:
        if not isinstance(node := self.find(path), Dataset):
            raise FormatError(f"array {path!r} is missing")
        return node


def split_path(path: str | None) -> list[str]:
    if path is not None and not isinstance(path, str):
        raise OptionError(f"a group is named by a string, not {path!r}")
    names = [name for name in (path or "").split("/") if name not in ("", ".")]
    if ".." in names or "\0" in (path or ""):
        raise OptionError(f"{path!r} is not the name of a group")
    return names


def complex_fields(dtype: DType, extra: Sequence[str] | None = None) -> tuple[str, str] | None:
    """Return the real and imaginary field names, if this compound type is a complex number."""
    names = dtype.names or ()
    if len(names) == 2 and all(dtype[name].kind in "iuf" for name in names):
        folded = {name.lower(): name for name in names}
        for real, imaginary in [*([extra] if extra else []), *COMPLEX_FIELDS]:
            if {real.lower(), imaginary.lower()} == set(folded):
                return folded[real.lower()], folded[imaginary.lower()]
    return None


def numpy_type(dataset: Dataset, extra: Sequence[str] | None = None) -> DType | None:
    """Return the type that `read_plain` gives for this dataset."""
    dtype = dataset.dtype
    if dtype is None:
        return None
    if fields := complex_fields(dtype, extra):
        return np.result_type(np.complex64, *(dtype[name] for name in fields))
    return np.dtype(str) if dtype.kind in "OSUT" else dtype.newbyteorder("=")


def read_plain(dataset: Dataset, extra: Sequence[str] | None = None) -> Array:
    """Read a dataset, converting UTF-8 to `str` and (real, imaginary) records to complex."""
    array = dataset.read()
    if fields := complex_fields(array.dtype, extra):
        joined = np.empty(array.shape, numpy_type(dataset, extra))
        joined.real, joined.imag = array[fields[0]], array[fields[1]]
        return joined
    if not is_text(array):
        return array.astype(numpy_type(dataset))
    try:
        return as_text(array)
    except FormatError:
        return array


@dataclass(frozen=True)
class Container:
    """A container format: its name and suffixes, and how to detect, open and edit it."""

    name: str
    suffixes: tuple[str, ...]
    recognises: Callable[[Opened], bool]
    #: Returns the root group, and pushes whatever must be closed later onto the stack.
    open: Callable[[Opened, ExitStack], Group]
    #: Takes a staging path (created if missing) and the final name, and yields the root group.
    edit: Callable[[Path, str], AbstractContextManager[Group]]
    #: For a directory container: whether a folder holds Binsparse data and so may be replaced.
    owns_folder: Callable[[Path], bool] | None = None
