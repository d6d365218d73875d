"""The functions that read: `load`, `open`, `open_table`, `concat`, `info` and `validate`."""

from __future__ import annotations

import operator
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import groupby, starmap
from typing import Any, Literal, TypedDict, Unpack, overload

from numpy.typing import DTypeLike, NDArray

from binsparse import adapters
from binsparse.adapters import Library, request_for
from binsparse.adapters.arrays import whole
from binsparse.adapters.request import Request
from binsparse.adapters.tensor import Tensor
from binsparse.api.choices import Check, CodecName, Mode, Structure
from binsparse.api.handles import File
from binsparse.api.lazy_tensor import LazyTensor
from binsparse.errors import OptionError, listing, located, log_info, logs_info
from binsparse.formats.base import TableOptions
from binsparse.lazy.alignment import JOINS
from binsparse.lazy.base import Lazy
from binsparse.lazy.joined import Keys, concatenate
from binsparse.lazy.stored import Stored
from binsparse.model.layouts import FormatLike
from binsparse.ops.labels import as_names
from binsparse.ops.reshaping import stack
from binsparse.runtime.limits import SIZES
from binsparse.runtime.memory import parse_bytes
from binsparse.storage.locating import place_of
from binsparse.storage.places import PlaceList
from binsparse.tree import describing, loading
from binsparse.tree.describing import ArrayInfo as ArrayInfo
from binsparse.tree.describing import Info as Info
from binsparse.tree.options import ReadOptions, SaveOptions
from binsparse.tree.reopening import Reopened


class _Options(TypedDict, total=False):
    group: str | None
    format: FormatLike | None
    structure: Literal["keep", "general"] | None
    dtype: DTypeLike | None
    index_dtype: DTypeLike | None
    device: Any
    mmap: bool
    check: Check
    max_bytes: int | None
    threads: int | None
    progress: bool
    dialect: str | None
    index_base: int | None
    field: str | None
    symmetry: str | None
    complex_fields: Sequence[str] | None
    columns: Sequence[str | int] | None
    storage_options: Mapping[str, Any] | None


@overload
def load(source: Any, *, to: Literal["tensor"], **options: Unpack[_Options]) -> Tensor: ...
@overload
def load(source: Any, *, to: Literal["numpy"], **options: Unpack[_Options]) -> NDArray[Any]: ...
@overload
def load(
    source: Any,
    *,
    to: Library = ...,
    keys: Iterable[str | int] | None = ...,
    **options: Unpack[_Options],
) -> Any: ...
def load(
    source: Any,
    *,
    group: str | None = None,
    to: Library = "scipy",
    keys: Iterable[str | int] | None = None,
    format: FormatLike | None = None,
    structure: Literal["keep", "general"] | None = None,
    dtype: DTypeLike | None = None,
    index_dtype: DTypeLike | None = None,
    device: Any = None,
    mmap: bool = False,
    check: Check = True,
    max_bytes: int | None = None,
    threads: int | None = None,
    progress: bool = False,
    dialect: str | None = None,
    index_base: int | None = None,
    field: str | None = None,
    symmetry: str | None = None,
    complex_fields: Sequence[str] | None = None,
    columns: Sequence[str | int] | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Any:
    """Read a tensor or a nested object from a file in any supported format.

    Args:
        source: A path, a URL, a binary file object, or an open h5py or Zarr group.
        group: The group, MATLAB variable or AnnData matrix to read.
        to: The result's type: "scipy", "numpy", "cupy", "torch", "sparse", "dask" or "tensor".
        keys: Read only these members of a nested object, and return them as a dict.
        format: Convert to this format.
        structure: For a matrix stored as one triangle, "keep" returns that triangle and "general"
            returns both. The default is "keep" for `to="tensor"`, and otherwise "general".
        dtype: Cast the values to this type. Rounding is allowed; overflow is an error.
        index_dtype: The type of pointers and indices, or "smallest".
        device: The GPU, for `to="cupy"` and `to="torch"`.
        mmap: Memory-map uncompressed local arrays (copy-on-write) instead of reading them.
        check: True verifies checksums and indices, "structure" only indices, and False neither.
        max_bytes: The memory limit for decoded data. By default, what the process may use.
        threads: The number of threads. By default one per core, up to 16, and at least 8 for a URL.
        progress: Show a progress bar if standard error is a terminal.
        dialect: The Binsparse implementation that wrote the file. By default it is detected.
        index_base: Whether a text file counts from 0 or 1. By default 0 for tables, otherwise 1.
        field: Override the field in a Matrix Market banner, for example with "real".
        symmetry: Override the symmetry in a Matrix Market banner, for example with "general".
        complex_fields: The real and imaginary field names of a compound type, if nonstandard.
        columns: For a table of entries, the index column of each axis, optionally followed by the
            value column. Give names or 0-based positions.
        storage_options: Options for fsspec, if the source is a URL.

    Examples:
        >>> import binsparse as bsp, scipy.sparse
        >>> bsp.save("eye.bsp.h5", scipy.sparse.eye_array(3, format="csr"))
        >>> bsp.load("eye.bsp.h5").format
        'csr'
    """
    if structure not in (None, "keep", "general"):
        raise OptionError(f"structure must be 'keep', 'general' or None here, not {structure!r}")
    request = request_for(
        to,
        device,
        format=format,
        structure=structure,
        dtype=dtype,
        index_dtype=index_dtype,
        mmap=mmap,
        check=check,
    )
    return loading.load(source, group, keys, ReadOptions.among(locals()), request)


def open(
    source: Any,
    mode: Mode = "r",
    *,
    to: Library = "scipy",
    device: Any = None,
    format: FormatLike | None = None,
    structure: Structure = None,
    iso: bool | None = None,
    dtype: DTypeLike | None = None,
    index_dtype: DTypeLike | None = None,
    compression: CodecName = None,
    check: Check = True,
    max_bytes: int | None = None,
    threads: int | None = None,
    dialect: str | None = None,
    index_base: int | None = None,
    field: str | None = None,
    symmetry: str | None = None,
    complex_fields: Sequence[str] | None = None,
    columns: Sequence[str | int] | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> File:
    """Open a file as a mapping of groups and lazy tensors, without reading the arrays.

    The keywords from `format` to `compression` are as for `save`, and apply to assigned values.
    The others are as for `load`, and apply to reads.

    Args:
        source: As for `load`.
        mode: "r" reads, "w" creates or overwrites the file, and "a" edits it. Changes are committed
            together on `close` or at the end of the `with` block, and discarded if it raises.

    Examples:
        >>> import binsparse as bsp, scipy.sparse
        >>> with bsp.open("run.h5", "w") as f:
        ...     f["X"] = scipy.sparse.eye_array(1000, format="csr")
        >>> with bsp.open("run.h5") as f:
        ...     f["X"][10:20].shape
        (10, 1000)
    """
    reading = ReadOptions.among(locals())
    options = SaveOptions.among(locals())
    return File._open(
        source, mode, reading, request_for(to, device, check=check or "structure"), options
    )


def open_table(
    source: Any,
    *,
    columns: Sequence[str | int] | None = None,
    square: bool | None = None,
    shape: Sequence[int | None] | None = None,
    index_base: int | None = None,
    ids: Literal["auto", "positions", "names"] = "auto",
    symmetric: bool = False,
    duplicates: Literal["sum", "last", "error"] = "sum",
    field: str | None = None,
    memory: int | str | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> LazyTensor:
    """Open a table with one row per entry (CSV, TSV, Parquet or an edge list) as a lazy tensor.

    The table is read immediately, and kept if it fits in `memory`. Otherwise only its shape and
    names are kept, and it is read again on each use.

    Args:
        source: A file, or a list or folder of files that together form one table.
        columns: The index column of each axis, optionally followed by the value column. Give
            names or 0-based positions.
        square: Whether both axes share one set of ids, as the nodes of a graph do.
        shape: The size of each axis. An axis given as None ends at its largest id.
        index_base: Whether integer ids count from 0 or 1. By default 0, unless the file says 1.
        ids: "positions" uses each id as an index. "names" numbers the ids in order of first
            appearance, and keeps them as the labels.
        symmetric: Treat each row as an undirected edge, which gives two entries.
        duplicates: How to handle rows with the same ids: "sum", "last" or "error".
        field: "integer" reads the values of a text file as int64.
        memory: As for `save`.
        storage_options: Options for fsspec, if the sources are URLs.

    Examples:
        >>> import binsparse as bsp, pathlib
        >>> _ = pathlib.Path("stars.txt").write_text("71 5 2\\n9 5 3\\n71 5 4\\n")
        >>> X = bsp.open_table("stars.txt", columns=[0, 1, 2], ids="names", duplicates="last")
        >>> X[...].toarray(), X.labels[0].tolist()
        (array([[4.],
               [3.]]), ['71', '9'])
    """
    if hasattr(source, "columns"):
        raise OptionError("open_table reads files; write this table as Parquet, and name the file")
    if shape is not None and not isinstance(shape, Iterable):
        raise OptionError(f"shape must have a size or None for each axis, not {shape!r}")
    table = TableOptions(
        square, None if shape is None else tuple(shape), ids, symmetric, duplicates
    )
    options = ReadOptions.among(
        locals(),
        table=table,
        memory=None if memory is None else parse_bytes(memory),
    )
    if (
        isinstance(source, Iterable)
        and not isinstance(source, str | bytes)
        and not hasattr(source, "read")
    ):
        if not (places := [place_of(part, storage_options) for part in source]):
            raise OptionError("open_table needs at least one file")
        source = PlaceList(places) if places[1:] else places[0]
    return LazyTensor(Reopened.at(source, None, options), Request())


def concat(
    sources: Iterable[Any],
    axis: int | None = None,
    *,
    group: str | None = None,
    join: Literal["exact", "inner", "outer"] = "exact",
    keys: Sequence[str | int] | None = None,
    name_separator: str | None = None,
    dialect: str | None = None,
    index_base: int | None = None,
    field: str | None = None,
    symmetry: str | None = None,
    complex_fields: Sequence[str] | None = None,
    columns: Sequence[str | int] | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> LazyTensor:
    """Concatenate tensors along an axis, without reading their arrays.

    The result needs no `with` block: it opens its files on demand, a few at a time. The sources
    may differ in file type, format and dtype; dtypes are promoted as in NumPy. Keywords not listed
    here are as for `load`.

    Args:
        sources: Paths, URLs, lazy tensors or arrays. Do not modify them while using the result.
        axis: The axis to concatenate along. By default 0, but it is required for 10x and Loom
            matrices.
        group: The group to read from each path or URL, as for `load`.
        join: How to align the other axes. "exact" requires the same names in the same order,
            "inner" keeps the shared names, and "outer" keeps all, in order of first appearance.
        keys: One key per source. They become the categorical annotation `source`.
        name_separator: Append this and the source's key to each name on the concatenated axis.
        storage_options: Options for fsspec, if the sources are URLs.

    Examples:
        >>> import binsparse as bsp, scipy.sparse
        >>> A = scipy.sparse.eye_array(2)
        >>> bsp.save("a.bsp.h5", A, labels=(None, ["x", "y"]))
        >>> bsp.save("b.bsp.h5", A, labels=(None, ["y", "z"]))
        >>> X = bsp.concat(["a.bsp.h5", "b.bsp.h5"], join="outer")
        >>> X.shape, X.labels[1].tolist()
        ((4, 3), ['x', 'y', 'z'])
    """
    if isinstance(sources, str | bytes | os.PathLike | Mapping) or hasattr(sources, "dtype"):
        raise OptionError(f"sources must be a list, not one {type(sources).__name__}")
    if join not in JOINS:
        raise OptionError(f"join must be one of {', '.join(JOINS)}, not {join!r}")
    options = ReadOptions.among(locals())
    # Like `load`, ignore the rest of each file. It is listed only at INFO level, for the CLI.
    left_out = dict[object, None]() if logs_info() else None
    sources, stated = list(sources), None if axis is None else operator.index(axis)
    check = (lambda source: source.check_join(stated)) if sources[1:] else None
    open_file = partial(Reopened.at, group=group, options=options, left_out=left_out, check=check)
    axis = stated or 0
    lazies = _lazies(sources, open_file, axis if keys is None else None)
    if name_separator is not None and (keys is None or not isinstance(name_separator, str)):
        raise OptionError("name_separator is a string, and goes with keys=")
    named = None if keys is None else Keys(as_names(keys, "keys"), name_separator)
    joined = concatenate(lazies, axis, join, named)
    if left_out:
        log_info(f"only matrices and their annotations are joined, not {listing(left_out)}")
    return LazyTensor(joined, Request())


def _lazies(
    sources: Iterable[Any], open_file: Callable[[Any], Lazy], axis: int | None
) -> Iterator[Lazy]:
    """Yield lazy sources. Given `axis`, stack runs of small, similar arrays to save overhead."""

    def adapted(number: int, source: Any) -> tuple[object, Any]:
        if isinstance(source, LazyTensor):
            return number, source._lazy
        if not adapters.for_array(source):
            return number, open_file(source)
        with located(name := f"sources[{number}]"):
            raw = whole(source)
            if isinstance(source, Tensor):
                return number, Stored.of(raw, source._all_labels(), name)
        if raw.count <= SIZES.counting_sort_entries and raw.layout.is_compressed:
            if axis is not None and raw.layout.order[0] in (axis, axis + 2):
                return (raw.layout.name, raw.dtype, raw.stored_shape[1], id(raw.fill)), (name, raw)
        return number, Stored.of(raw, name=name)

    for kind, group in groupby(starmap(adapted, enumerate(sources)), operator.itemgetter(0)):
        if isinstance(kind, int):
            yield next(group)[1]
        else:
            names, parts = zip(*(pair for _, pair in group), strict=True)
            yield Stored.of(stack(parts[0], parts, parts[0].layout.order[0]), name=names[0])


def info(
    source: Any,
    *,
    group: str | None = None,
    recursive: bool = False,
    dialect: str | None = None,
    index_base: int | None = None,
    field: str | None = None,
    symmetry: str | None = None,
    complex_fields: Sequence[str] | None = None,
    columns: Sequence[str | int] | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Info:
    """Describe what `load` would return, without reading the arrays.

    Only files without a usable header, such as .tns, tables and compressed MATLAB, are read whole.

    Args:
        source: As for `load`, as are the keywords not listed here.
        recursive: List everything in the file or group, whichever tool wrote it. Members that
            cannot be read get the kind "unreadable".

    Examples:
        >>> import binsparse as bsp, scipy.sparse
        >>> bsp.save("eye.bsp.h5", scipy.sparse.eye_array(3, format="csc"))
        >>> found = bsp.info("eye.bsp.h5")
        >>> found.shape, found.format, found.count
        ((3, 3), 'CSC', 3)
    """
    return describing.describe(source, group, recursive, ReadOptions.among(locals()))


def validate(
    source: Any,
    *,
    group: str | None = None,
    dialect: str | None = None,
    threads: int | None = None,
    progress: bool = False,
    storage_options: Mapping[str, Any] | None = None,
) -> list[str]:
    """List every violation of the specification, including those that `load` tolerates.

    Every tensor in the file or group is read in full, using little memory, and its checksums are
    verified. The arguments are as for `load`.

    Returns:
        One message per problem, each naming the file. The list is empty if the file is valid.

    Examples:
        >>> import binsparse as bsp, scipy.sparse
        >>> bsp.save("eye.bsp.h5", scipy.sparse.eye_array(3, format="csr"))
        >>> bsp.validate("eye.bsp.h5")
        []
    """
    return loading.validate(source, group, ReadOptions.among(locals()))
