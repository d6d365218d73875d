"""The verbs that read: `load`, `open`, `open_table`, `concat`, `info` and `validate`."""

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
    """Read a tensor, or a nested object, from any kind of file that we know.

    Args:
        source: A path, a URL, a binary file object, or an open h5py or Zarr group.
        group: The group, MATLAB variable or AnnData matrix to read.
        to: "scipy", "numpy", "cupy", "torch", "sparse", "dask" or "tensor".
        keys: Read only these members of a nested object, as a dict.
        format: Convert to this format.
        structure: Of a matrix that stores one triangle, "keep" gives only that, and "general" both.
            By default only a `Tensor` keeps it.
        dtype: Cast the values. Rounding is allowed; overflow is an error.
        index_dtype: The type of pointers and indices, or "smallest".
        device: The GPU, for `to="cupy"` and `to="torch"`.
        mmap: Map uncompressed local arrays copy-on-write instead of reading them.
        check: "structure" skips only the checksums. False trusts the file's indices.
        max_bytes: The most memory to decode into; by default, what the process may use.
        threads: By default one a core, up to 16, and at least 8 for a URL.
        progress: Show a progress bar if standard error is a terminal.
        dialect: Overrides the guess of which implementation wrote the file.
        index_base: What a text's indices count from: by default 0 in a table, and otherwise 1.
        field: Overrides a Matrix Market banner's field, such as with "real".
        symmetry: Overrides a Matrix Market banner's symmetry, such as with "general".
        complex_fields: The real and imaginary fields of a compound type, if unusually named.
        columns: In a table of entries, the column of each axis and then perhaps that of the
            values, by name or by position from 0.
        storage_options: For fsspec, with a URL.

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
    """Open a file as a mapping of groups and lazy tensors, reading nothing yet.

    The keywords from `format` to `compression` are those of `save`, for what is assigned. The
    others are those of `load`, for what is read.

    Args:
        source: As for `load`.
        mode: "r" reads. "w" starts anew and "a" changes what is there; both commit everything
            together when the `with` block ends well, and otherwise nothing.
        check: "structure" skips the checksums. Indices are always checked.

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
    """A table with a row for each entry: CSV, TSV, Parquet or an edge list.

    The table is read now, and held if it fits in `memory`. Otherwise only its shape and names are,
    and it is read again as it is used.

    Args:
        source: A file, or a list or a folder of the parts of one table.
        columns: The column of each axis and then perhaps that of the values, by heading or by
            position from 0.
        square: Whether both axes share one set of ids, as the nodes of a graph do.
        shape: The size of each axis, or None for one that ends at its largest id.
        index_base: 1 for integer ids that count from 1. By default 0, unless the file says.
        ids: "positions" takes every id for an index. "names" numbers the ids as they appear,
            and keeps them as the labels.
        symmetric: Each row is an undirected edge, and gives two entries.
        duplicates: What becomes of rows that have the same ids: "sum", "last" or "error".
        field: "integer" reads the values of a text as int64.
        memory: As for `save`.
        storage_options: For fsspec, with URLs.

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
    """Join tensors along an axis, without reading their arrays.

    The result needs no `with`: it opens its files as it reads them, a few at a time. The sources
    may differ in kind, format and type, and value types promote as NumPy's do. The keywords that
    are not listed here are those of `load`.

    Args:
        sources: Paths, URLs, lazy tensors, and arrays, which must not change while it is in use.
        axis: The one along which they follow each other: by default 0, but 10x matrices need
            it stated.
        group: What to read from each path or URL, as for `load`.
        join: For the other axes. "exact" demands the same names in the same order, "inner" keeps
            those that all have, and "outer" keeps all, in order of first appearance.
        keys: One for each source. They become the categorical annotation `source`.
        name_separator: Each name on the joined axis gets this and its source's key after it.
        storage_options: For fsspec, with URLs.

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
    # As with `load`, the rest of a file is no loss to a program. The command's users are told.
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
    """Given the `axis`, small arrays that are alike become one, since each source has a cost."""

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
    """Describe what `load` would give, without reading the arrays.

    Only files with no header to go by, such as .tns, tables and compressed MATLAB, are read whole.

    Args:
        source: As for `load`, as are the keywords not listed here.
        recursive: List everything in the file or group, whoever wrote it. What cannot be read
            is listed as such.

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
    """List every departure from the specification, including those that `load` forgives.

    Every tensor in the file or group is read through in little memory, checksums included. The
    arguments are those of `load`.

    Returns:
        One line for each problem, naming the file; none for a file that follows the
        specification.

    Examples:
        >>> import binsparse as bsp, scipy.sparse
        >>> bsp.save("eye.bsp.h5", scipy.sparse.eye_array(3, format="csr"))
        >>> bsp.validate("eye.bsp.h5")
        []
    """
    return loading.validate(source, group, ReadOptions.among(locals()))
