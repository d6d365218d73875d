"""`info`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from binsparse.tree import describing
from binsparse.tree.describing import ArrayInfo as ArrayInfo
from binsparse.tree.describing import Info as Info
from binsparse.tree.options import ReadOptions


def info(
    source: Any,
    *,
    group: str | None = None,
    recursive: bool = False,
    dialect: str | None = None,
    index_base: int = 1,
    field: str | None = None,
    symmetry: str | None = None,
    complex_fields: Sequence[str] | None = None,
    columns: Sequence[str | int] | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Info:
    """Describe what `load` would give, without reading the arrays.

    Only files with no header to go by, such as .tns, tables and version 5 MATLAB, are read whole.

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
    return describing.describe(
        source,
        group,
        recursive,
        ReadOptions(
            dialect, index_base, field, symmetry, complex_fields, storage_options, columns=columns
        ),
    )
