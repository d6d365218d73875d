"""`convert`."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

from numpy.typing import DTypeLike

from binsparse.api.choices import Check, Compression, Structure
from binsparse.model.layouts import FormatLike
from binsparse.tree import converting
from binsparse.tree.options import ReadOptions, SaveOptions
from binsparse.tree.targets import Target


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
    compression: Compression = None,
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
    index_base: int = 1,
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
    reading = ReadOptions(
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
        transpose=transpose,
    )
    converting.convert(
        source, group, reading, Target.of(target, storage_options), target_group, options
    )
