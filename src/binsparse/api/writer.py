"""`writer`."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from numpy.typing import ArrayLike, DTypeLike

from binsparse.api.choices import Compression
from binsparse.model.layouts import FormatLike
from binsparse.tree.options import SaveOptions
from binsparse.tree.targets import Target
from binsparse.tree.writer import Writer as Writer
from binsparse.tree.writer import writing


@contextmanager
def writer(
    target: Any,
    *,
    shape: Sequence[int | None],
    dtype: DTypeLike,
    format: FormatLike | None = None,
    group: str | None = None,
    fill_value: Any = None,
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
) -> Iterator[Writer]:
    """Write a tensor larger than memory, in parts. It appears when the `with` ends well.

    Args:
        target: As for `save`, but only a Binsparse container.
        shape: The size of the leading stored axis may be None. With `add`, that axis then ends at
            its last entry or name.
        dtype: The values' type. Blocks are cast to it, if that at most rounds floats.
        format: By default CSR for a matrix and COO otherwise.
        group: As for `save`.
        fill_value: The value of unstored positions, if not zero.
        index_dtype: By default int32 for each array that it suffices for, and else int64.
        compression: As for `save`.
        attrs: As for `save`.
        labels: As for `save`. They are read when the `with` ends, so a list may grow until then.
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
    options = SaveOptions.of(
        format,
        None,
        None,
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
    yield from writing(
        Target.of(target, storage_options), group, shape, fill_value, labels, options
    )
