"""`concat`."""

from __future__ import annotations

import operator
import os
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, Literal

from binsparse import adapters
from binsparse.adapters.arrays import whole
from binsparse.adapters.request import Request
from binsparse.adapters.tensor import Tensor
from binsparse.api.lazy_tensor import LazyTensor
from binsparse.errors import OptionError, listing, located, note, shows_remarks
from binsparse.lazy.alignment import JOINS
from binsparse.lazy.base import Lazy
from binsparse.lazy.joined import concatenate
from binsparse.lazy.stored import Stored
from binsparse.tree.options import ReadOptions
from binsparse.tree.reopening import Reopened


def concat(
    sources: Iterable[Any],
    axis: int = 0,
    *,
    group: str | None = None,
    join: Literal["exact", "inner", "outer"] = "exact",
    storage_options: Mapping[str, Any] | None = None,
) -> LazyTensor:
    """Join tensors along an axis, without reading their arrays.

    The result needs no `with`: it opens its files as it reads them, a few at a time. The sources
    may differ in kind, format and type, and value types promote as NumPy's do.

    Args:
        sources: Paths, URLs, lazy tensors and arrays.
        axis: The one along which they follow each other.
        group: What to read from each path or URL, as for `load`.
        join: For the other axes. "exact" demands the same names in the same order, "inner" keeps
            those that all have, and "outer" keeps all, in order of first appearance.
        storage_options: For fsspec, with URLs.

    Examples:
        >>> import binsparse as bsp, scipy.sparse
        >>> A = scipy.sparse.eye_array(2)
        >>> bsp.save("a.bsp.h5", A, labels=(None, ["x", "y"]))
        >>> bsp.save("b.bsp.h5", A, labels=(None, ["y", "z"]))
        >>> X = bsp.concat(["a.bsp.h5", "b.bsp.h5"], join="outer")
        >>> X.shape, X.labels[1].tolist()
        ((4, 3), ['x', 'y', 'z'])
    """
    if isinstance(sources, str | bytes | os.PathLike | Mapping) or hasattr(sources, "dtype"):
        raise OptionError(f"sources must be a list, not one {type(sources).__name__}")
    if join not in JOINS:
        raise OptionError(f"join must be one of {', '.join(JOINS)}, not {join!r}")
    options = ReadOptions(storage_options=storage_options)
    # As with `load`, the rest of a file is no loss to a program. The command's users are told.
    left_out = dict[object, None]() if shows_remarks() else None
    open_file = partial(Reopened.at, group=group, options=options, left_out=left_out)
    lazies = (_lazy(source, number, open_file) for number, source in enumerate(sources))
    joined = concatenate(lazies, operator.index(axis), join)
    if left_out:
        note(f"only matrices and their labels are joined, not {listing(left_out)}", is_loss=False)
    return LazyTensor(joined, Request())


def _lazy(source: Any, number: int, open_file: Callable[[Any], Lazy]) -> Lazy:
    if isinstance(source, LazyTensor):
        return source._lazy
    if not adapters.for_array(source):
        return open_file(source)
    with located(name := f"sources[{number}]"):
        labels = source._all_labels() if isinstance(source, Tensor) else ()
        return Stored.of(whole(source), labels, name)
