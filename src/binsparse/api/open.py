"""`open`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from numpy.typing import DTypeLike

from binsparse.adapters import request_for
from binsparse.api.choices import Check, Compression, Library, Mode, Structure
from binsparse.api.handles import File
from binsparse.model.layouts import FormatLike
from binsparse.tree.options import ReadOptions, SaveOptions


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
    compression: Compression = None,
    check: Check = True,
    max_bytes: int | None = None,
    threads: int | None = None,
    dialect: str | None = None,
    index_base: int = 1,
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
        columns=columns,
    )
    options = SaveOptions.of(format, structure, iso, dtype, index_dtype, compression)
    return File._open(
        source, mode, reading, request_for(to, device, check=check or "structure"), options
    )
