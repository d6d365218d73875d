"""The verbs that write: `save`, `writer` and `convert`."""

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
from binsparse.tree.writer import writing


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
    """Write an array, or nested dicts and lists of them. A failed save leaves the old file.

    Args:
        target: A path or URL, whose suffix picks the kind of file (HDF5 if it names no other);
            a binary file object; or an open h5py or Zarr group.
        obj: An array of SciPy, NumPy, CuPy, torch, pydata/sparse or Dask; a `Tensor` or a
            `LazyTensor`; or a nested object. It is never changed.
        group: Add or replace this group and keep the rest of the file, which is copied for that.
        format: A name such as "CSR", "COO" or "CSF", or levels such as "dense,sparse2", perhaps
            with an order of axes, as in "CSF:2,0,1"; or the specification's `custom` object.
        structure: Store one triangle: "auto" or a name, both verified. "general" stores both.
        iso: True stores one value for all entries, having verified that they are alike.
        dtype: Cast the values. Rounding is allowed; overflow is an error.
        index_dtype: The type of pointers and indices, or "smallest".
        compression: "packed", the quickest, in HDF5 only; "gzip", which every HDF5 reader takes;
            "zstd"; or None.
        attrs: JSON data to keep beside the descriptor.
        labels: For each axis, its names or None. By default, those that `obj` has.
        annotations: For each axis a mapping of columns, a DataFrame or None. They join those that
            `obj` has, and a column that is None is dropped. A DataFrame's index, unless it is a
            plain range, gives the labels if there are none, and else is lined up with them.
        compat: "finch" writes what Finch.jl's reader demands. A version, such as "0.1",
            states that version, and adds no `transpose` to a custom format.
        memory: The working memory, in bytes or such as "256MB". Beyond it, work spills to disk.
            By default, a quarter of what the process may use.
        scratch: The folder to spill to. By default, the target's.
        threads: By default one a core, up to 16.
        progress: Show a progress bar if standard error is a terminal.
        storage_options: For fsspec, with a URL.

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
    """Write a tensor larger than memory, in parts. It appears when the `with` ends well.

    Args:
        target: As for `save`, but only a Binsparse container.
        shape: The size of the leading stored axis may be None. With `add`, that axis then ends at
            its last entry or name.
        dtype: The values' type. Blocks are cast to it, if that at most rounds floats.
        format: By default CSR for a matrix and COO otherwise.
        group: As for `save`.
        structure: Such as "symmetric_lower", says that what is added is that one triangle.
        fill_value: The value of unstored positions, if not zero.
        index_dtype: By default int32 for each array that it suffices for, and else int64.
        compression: As for `save`.
        attrs: As for `save`.
        labels: As for `save`. They are read when the `with` ends, so a list may grow until then.
            By default, those that the blocks have.
        annotations: As for `save`, and as for `labels`.
        compat: As for `save`.
        memory: As for `save`. `Writer.add` sorts within it.
        scratch: As for `save`.
        threads: As for `save`.
        progress: As for `save`, while added entries are sorted.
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
    yield from writing(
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
    """Convert one file to another. Between Binsparse files, every group is carried over.

    A large tensor is streamed, and sorted on disk if its order changes. The keywords that are
    not listed here are those of `load` and `save`.

    Args:
        source: As for `load`.
        target: As for `save`.
        group: What to read from the source.
        target_group: The group to add or replace in the target.
        structure: A declared symmetry is expanded on the way to Binsparse, since several readers
            cannot take one, and kept on the way to Matrix Market. "keep" keeps it always.
        transpose: Reverse the axes, and the labels with them.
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
