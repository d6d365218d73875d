"""`save`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from numpy.typing import DTypeLike

from binsparse.adapters.request import Blocks
from binsparse.containers.base import Compression, split_path
from binsparse.dialects.profiles import Profile, profile
from binsparse.errors import ConversionError, listing, located, note
from binsparse.files.arrays import raw_of
from binsparse.files.editing import Target
from binsparse.files.objects import is_nested, plan, plan_array
from binsparse.files.options import running
from binsparse.files.tensor_writing import SaveOptions, prepare
from binsparse.foreign.base import Output
from binsparse.model.formats import FormatLike
from binsparse.model.raw_tensor import RawTensor


def save(
    target: Any,
    obj: Any,
    *,
    group: str | None = None,
    format: FormatLike | None = None,
    structure: str | None = None,
    iso: bool | None = None,
    dtype: DTypeLike | None = None,
    index_dtype: DTypeLike | None = None,
    compression: str | None = None,
    attrs: Mapping[str, Any] | None = None,
    compat: str | None = None,
    threads: int | None = None,
    progress: bool = False,
    storage_options: Mapping[str, Any] | None = None,
) -> None:
    """Write an array, or nested dicts and lists of them. A failed save leaves the old file.

    Args:
        target: A path or URL, whose suffix picks the kind of file (HDF5 if it names no other);
            a binary file object; or an open h5py or Zarr group.
        obj: An array of SciPy, NumPy, CuPy, torch, pydata/sparse or Dask; a `Tensor`; or a
            nested object. It is never changed.
        group: Add or replace this group and keep the rest of the file, which is copied for that.
        format: A name such as "CSR", "COO" or "CSF"; levels such as "dense,sparse2:1,2,0"; or
            the specification's `custom` object.
        structure: Store one triangle: "auto" or a name, both verified. "general" stores both.
        iso: True stores one value for all entries, having verified that they are alike.
        dtype: Cast the values. Rounding is allowed; overflow is an error.
        index_dtype: The type of pointers and indices, or "smallest".
        compression: "gzip" or None.
        attrs: JSON data to keep beside the descriptor.
        compat: "finch" writes what Finch.jl's reader demands. A version, such as "0.1",
            states that version, and adds no `transpose` to a custom format.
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
    destination = Target.of(target, storage_options)
    with running(threads, None, progress), located(destination.name, group or ""):
        packing = Compression.parse(compression)
        options = SaveOptions(
            format, structure, iso, dtype, index_dtype, packing, attrs, profile(compat)
        )
        if destination.format:
            if is_nested(obj) or (source := raw_of(obj, dtype)) is None:
                raise destination.needs_container(f"a {type(obj).__name__}")
            write_foreign(destination, source, group, options)
            return
        in_group = bool(split_path(group))
        check_profile(destination, options, is_nested(obj) or in_group)
        if is_nested(obj) or in_group:
            planned = plan(obj, options)
        else:
            planned = plan_array(obj, options, is_leaf=False, is_staged=not destination.group)
        with destination.committing(group) as write:
            write(planned)


def check_profile(target: Target, options: SaveOptions, in_group: bool) -> None:
    inside = bool(target.group and target.group.name.strip("/"))
    options.profile.check_target(target.name, target.kind, in_group or inside)


def write_foreign(
    target: Target, source: RawTensor | Blocks, group: str | None, options: SaveOptions
) -> None:
    format, place = target.format, target.place
    assert format and format.write and place
    if type(options.profile) is not Profile:
        raise target.needs_container("compat=")
    if split_path(group) and not format.writes_names:
        raise target.needs_container("group=")
    if lost := [key for key in options.attrs or () if key != "comment" or not format.has_comments]:
        raise target.needs_container(f"attrs {listing(lost)}")
    sample = source.sample if isinstance(source, Blocks) else source
    dense_structure = None
    if options.layout(sample).all_dense and options.structure not in (None, "keep", "general"):
        dense_structure, options = options.structure, replace(options, structure=None)
    if format.writes_names and group and place.exists():
        raise ConversionError(
            f"group= keeps the rest of a file, but a variable cannot be added to a {format.name} "
            "file; remove the file or choose another name"
        )
    raw = prepare(source, options)
    with place.staged(False, None) as path:
        format.write(
            raw, Output(path, target.name, group, bool(options.compression), dense_structure)
        )
    if lost := [key for key in raw.attrs if key != "comment" or not format.has_comments]:
        note(f"{target.name}: {format.name} has no place for the attrs {listing(lost)}")
