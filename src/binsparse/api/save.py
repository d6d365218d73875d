"""`save`."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

from numpy.typing import ArrayLike, DTypeLike

from binsparse.api.choices import Compression, Structure
from binsparse.model.layouts import FormatLike
from binsparse.tree import saving
from binsparse.tree.options import SaveOptions
from binsparse.tree.targets import Target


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
    compression: Compression = None,
    attrs: Mapping[str, Any] | None = None,
    labels: Sequence[ArrayLike | None] | None = None,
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
        format: A name such as "CSR", "COO" or "CSF"; levels such as "dense,sparse2:1,2,0"; or
            the specification's `custom` object.
        structure: Store one triangle: "auto" or a name, both verified. "general" stores both.
        iso: True stores one value for all entries, having verified that they are alike.
        dtype: Cast the values. Rounding is allowed; overflow is an error.
        index_dtype: The type of pointers and indices, or "smallest".
        compression: "gzip", which every HDF5 reader takes; "zstd", which loads faster; or None.
        attrs: JSON data to keep beside the descriptor.
        labels: For each axis, its names or None. By default, those that `obj` has.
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
    options = SaveOptions.of(
        format,
        structure,
        iso,
        dtype,
        index_dtype,
        compression,
        attrs,
        compat,
        memory,
        scratch,
        threads=threads,
        progress=progress,
    )
    saving.save(Target.of(target, storage_options), obj, group, options, labels)
