"""The functions that write: `save`, `writer` and `convert`."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from numpy.typing import ArrayLike, DTypeLike

from binsparse.api.choices import Check, CodecName, Structure
from binsparse.model.layouts import FormatLike
from binsparse.tree import saving
from binsparse.tree.options import ReadOptions, SaveOptions
from binsparse.tree.targets import Target
from binsparse.tree.writer import Writer as Writer
from binsparse.tree.writer import open_writer


def save(
    target: Any,
    obj: Any,
    *,
    group: str | None = None,
    format: FormatLike | None = None,
    structure: Structure = None,
    iso: bool | None = None,
    dtype: DTypeLike | None = None,
    index_dtype: DTypeLike | None = None,
    compression: CodecName = None,
    attrs: Mapping[str, Any] | None = None,
    labels: Sequence[ArrayLike | None] | None = None,
    annotations: Sequence[Any] | None = None,
    compat: str | None = None,
    memory: int | str | None = None,
    scratch: str | os.PathLike[str] | None = None,
    threads: int | None = None,
    progress: bool = False,
    storage_options: Mapping[str, Any] | None = None,
) -> None:
    """Write an array, or nested dicts and lists of arrays. A failed save keeps the old file.

    Args:
        target: A path or URL, whose suffix selects the file type (HDF5 if it is not recognised);
            a binary file object; or an open h5py or Zarr group.
        obj: A SciPy, NumPy, CuPy, torch, pydata/sparse or Dask array; a `Tensor` or a
            `LazyTensor`; or a nested object. It is never modified.
        group: Add or replace this group and keep the rest of the file. This copies the file.
        format: A name such as "CSR", "COO" or "CSF", or levels such as "dense,sparse2", optionally
            with an axis order, as in "CSF:2,0,1"; or the specification's `custom` object.
        structure: Store one triangle. "auto" detects the symmetry, and a name such as "symmetric"
            is verified. "general" stores both triangles.
        iso: True stores one value for all entries, after verifying that they are equal.
        dtype: Cast the values to this type. Rounding is allowed; overflow is an error.
        index_dtype: The type of pointers and indices, or "smallest".
        compression: "packed" (the fastest; HDF5 only), "gzip" (which every HDF5 reader supports),
            "zstd" or None.
        attrs: User attributes (JSON data) to store with the descriptor.
        labels: For each axis, its names or None. By default, the labels of `obj`.
        annotations: For each axis, a mapping of columns, a DataFrame or None. They are merged into
            the annotations of `obj`, and a column set to None is dropped. Unless a DataFrame has a
            default index, it is aligned to the labels by its index, or supplies them if absent.
        compat: "finch" writes a file that Finch.jl can read. A version such as "0.1" declares that
            specification version, and adds no `transpose` key to a custom format.
        memory: The working memory, in bytes or as a string such as "256MB". Larger jobs spill to
            disk. By default, a quarter of what the process may use.
        scratch: The folder to spill to. By default, the target's folder.
        threads: The number of threads. By default one per core, up to 16.
        progress: Show a progress bar if standard error is a terminal.
        storage_options: Options for fsspec, if the target is a URL.

    Examples:
        >>> import binsparse as bsp, scipy.sparse
        >>> A = scipy.sparse.eye_array(3, format="csr")
        >>> bsp.save("run.h5", {"A": A, "seed": 7}, compression="gzip")
        >>> bsp.load("run.h5")["seed"]
        7
    """
    options = SaveOptions.among(locals(), threads=threads, progress=progress)
    saving.save(Target.of(target, storage_options), obj, group, options, labels, annotations)


@contextmanager
def writer(
    target: Any,
    *,
    shape: Sequence[int | None],
    dtype: DTypeLike,
    format: FormatLike | None = None,
    group: str | None = None,
    structure: Structure = None,
    fill_value: Any = None,
    index_dtype: DTypeLike | None = None,
    compression: CodecName = None,
    attrs: Mapping[str, Any] | None = None,
    labels: Sequence[ArrayLike | None] | None = None,
    annotations: Sequence[Any] | None = None,
    compat: str | None = None,
    memory: int | str | None = None,
    scratch: str | os.PathLike[str] | None = None,
    threads: int | None = None,
    progress: bool = False,
    storage_options: Mapping[str, Any] | None = None,
) -> Iterator[Writer]:
    """Write a tensor larger than memory, in blocks. It is saved only if the `with` block succeeds.

    Args:
        target: As for `save`, but it must be a Binsparse container.
        shape: The tensor's shape. The size of the leading stored axis may be None if unknown. With
            `add`, that axis then ends at its last entry or label.
        dtype: The value type. Blocks are cast to it; only floating-point rounding may alter values.
        format: By default CSR for a matrix and COO otherwise.
        group: As for `save`.
        structure: A symmetry such as "symmetric_lower". Supply only the entries of that triangle.
        fill_value: The value of unstored positions, if not zero.
        index_dtype: By default, each array is int32 if that is large enough, and otherwise int64.
            Indices along an axis of size None are int64.
        compression: As for `save`.
        attrs: As for `save`.
        labels: As for `save`, but read when the `with` block ends, so a list may grow until then.
            By default, the labels of the appended blocks.
        annotations: As for `save`. Like `labels`, they are read when the `with` block ends.
        compat: As for `save`.
        memory: As for `save`. It limits the memory that `Writer.add` uses for sorting.
        scratch: As for `save`.
        threads: As for `save`.
        progress: As for `save`. The bar is shown while entries from `add` are sorted.
        storage_options: As for `save`.

    Examples:
        >>> import binsparse as bsp, scipy.sparse
        >>> with bsp.writer("tall.bsp.h5", shape=(None, 4), dtype="float64") as out:
        ...     for _ in range(3):
        ...         out.append(scipy.sparse.eye_array(2, 4))
        >>> bsp.info("tall.bsp.h5").shape
        (6, 4)
    """
    options = SaveOptions.among(locals(), threads=threads, progress=progress)
    yield from open_writer(
        Target.of(target, storage_options), group, shape, fill_value, (labels, annotations), options
    )


def convert(
    source: Any,
    target: Any,
    *,
    group: str | None = None,
    target_group: str | None = None,
    format: FormatLike | None = None,
    structure: Structure = None,
    iso: bool | None = None,
    dtype: DTypeLike | None = None,
    index_dtype: DTypeLike | None = None,
    compression: CodecName = None,
    attrs: Mapping[str, Any] | None = None,
    compat: str | None = None,
    transpose: bool = False,
    check: Check = True,
    max_bytes: int | None = None,
    memory: int | str | None = None,
    scratch: str | os.PathLike[str] | None = None,
    threads: int | None = None,
    progress: bool = False,
    dialect: str | None = None,
    index_base: int | None = None,
    field: str | None = None,
    symmetry: str | None = None,
    complex_fields: Sequence[str] | None = None,
    columns: Sequence[str | int] | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> None:
    """Convert one file to another. Between Binsparse files, every group is copied.

    A large tensor is streamed, and sorted on disk if its order changes. Keywords not listed here
    are as for `load` and `save`.

    Args:
        source: As for `load`.
        target: As for `save`.
        group: The group to read from the source.
        target_group: The group to add or replace in the target.
        structure: By default, a declared symmetry is kept in Matrix Market but expanded in
            Binsparse, since several readers do not support it. "keep" keeps it in both.
        transpose: Reverse the axes and their labels.
        check: "structure" skips the checksums. Indices are always checked.

    Examples:
        >>> import binsparse as bsp, numpy
        >>> numpy.save("eye.npy", numpy.eye(3))
        >>> bsp.convert("eye.npy", "eye.bsp.h5", format="CSC")
        >>> bsp.info("eye.bsp.h5").count
        3
    """
    reading = ReadOptions.among(locals())
    options = SaveOptions.among(locals(), transpose=transpose)
    saving.convert(
        source, group, reading, Target.of(target, storage_options), target_group, options
    )
