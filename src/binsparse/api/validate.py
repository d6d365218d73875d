"""`validate`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from binsparse.tree import validating
from binsparse.tree.options import ReadOptions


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
    options = ReadOptions(
        dialect, storage_options=storage_options, threads=threads, progress=progress
    )
    return validating.validate(source, group, options)
