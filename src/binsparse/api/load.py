"""`load`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, TypedDict, Unpack, overload

from numpy.typing import DTypeLike, NDArray

from binsparse.adapters import request_for
from binsparse.adapters.tensor import Tensor
from binsparse.api.choices import Check, Library
from binsparse.model.layouts import FormatLike
from binsparse.tree import loading
from binsparse.tree.options import ReadOptions


class _Options(TypedDict, total=False):
    group: str | None
    format: FormatLike | None
    dtype: DTypeLike | None
    index_dtype: DTypeLike | None
    device: Any
    mmap: bool
    check: Check
    max_bytes: int | None
    threads: int | None
    progress: bool
    dialect: str | None
    index_base: int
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
    dtype: DTypeLike | None = None,
    index_dtype: DTypeLike | None = None,
    device: Any = None,
    mmap: bool = False,
    check: Check = True,
    max_bytes: int | None = None,
    threads: int | None = None,
    progress: bool = False,
    dialect: str | None = None,
    index_base: int = 1,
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
        dtype: Cast the values. Rounding is allowed; overflow is an error.
        index_dtype: The type of pointers and indices, or "smallest".
        device: The GPU, for `to="cupy"` and `to="torch"`.
        mmap: Map uncompressed local arrays copy-on-write instead of reading them.
        check: "structure" skips only the checksums. False trusts the file's indices.
        max_bytes: The most memory to decode into; by default, what the process may use.
        threads: By default one a core, up to 16, and at least 8 for a URL.
        progress: Show a progress bar if standard error is a terminal.
        dialect: Overrides the guess of which implementation wrote the file.
        index_base: 0 for a text file whose indices count from 0.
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
    request = request_for(
        to, device, format=format, dtype=dtype, index_dtype=index_dtype, mmap=mmap, check=check
    )
    options = ReadOptions(
        dialect,
        index_base,
        field,
        symmetry,
        complex_fields,
        storage_options,
        check,
        max_bytes,
        threads,
        progress,
        columns,
    )
    return loading.load(source, group, keys, options, request)
