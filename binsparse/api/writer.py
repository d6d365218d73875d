"""`writer`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from binsparse.api.save import check_profile
from binsparse.blocks.types import DType, exactly, value_type
from binsparse.containers.base import Compression, split_path
from binsparse.containers.headers import plain_attrs
from binsparse.dialects.profiles import profile
from binsparse.errors import ConversionError, OptionError, located, warn_unsaved
from binsparse.files.appending import Appender
from binsparse.files.arrays import whole
from binsparse.files.editing import Target
from binsparse.files.options import running
from binsparse.files.tensor_writing import SaveOptions
from binsparse.model.formats import FormatLike, Layout, coordinate_layout, resolve
from binsparse.model.levels import Element
from binsparse.model.raw_tensor import RawTensor
from binsparse.ops.building import build
from binsparse.ops.reshaping import reformat
from binsparse.ops.structure import expand
from binsparse.runtime import limits


class Writer:
    """What `binsparse.writer` gives to its `with` block."""

    def __init__(self, appender: Appender, name: str, threads: int | None) -> None:
        self._appender, self._name, self._threads = appender, name, threads
        self._refusal: str | None = None

    def append(self, block: Any) -> None:
        """Add the next rows (columns, for CSC), as an array of any supported library.

        A block that is refused leaves the writer as it was.
        """
        with running(self._threads, None), located(self._name):
            self._check_usable()
            _refuse_triplets(block, self._appender.sample.ndim)
            raw = self._fitted(expand(whole(block)))
            self._appender.check(raw)
            self._refusal = "an earlier block could not be written"
            self._appender.append(raw)
            self._refusal = None

    def _check_usable(self) -> None:
        if self._refusal:
            raise OptionError(self._refusal)

    def _fitted(self, raw: RawTensor) -> RawTensor:
        sample = self._appender.sample
        if raw.ndim != sample.ndim:
            raise ConversionError(f"a block has {raw.ndim} axes, not {sample.ndim}")
        values = raw.element._with(exactly(raw.element.values, sample.dtype))
        # A dense block has no fill of its own, so it sheds what equals the writer's.
        fill = sample.fill if raw.layout.all_dense else raw.fill
        fill = None if fill is None else exactly(fill, sample.dtype)
        return reformat(replace(raw.with_arrays(element=values), fill=fill), sample.layout)


def _refuse_triplets(block: object, ndim: int) -> None:
    """Indices and values side by side would otherwise pass for a few dense rows."""
    if isinstance(block, tuple) and len(block) == ndim + 1:
        if all(hasattr(part, "__len__") for part in block):
            raise ConversionError(
                "a tuple may be entries or dense rows; pass scipy.sparse.coo_array((values, "
                "(rows, columns)), shape) for the one, or numpy.array(rows) for the other"
            )


def _sample(layout: Layout, shape: Sequence[int | None], dtype: DType, **header: Any) -> RawTensor:
    """A block of no rows."""
    leading, *inner = layout.to_stored(shape)
    for size in [leading or 0, *inner]:
        if not isinstance(size, Integral) or not 0 <= int(size) <= limits.EXTENT:
            raise OptionError(
                f"shape {tuple(shape)} must be sizes, with None only for axis {layout.order[0]}, "
                "along which this format's blocks are joined"
            )
    sizes = layout.to_logical([0, *(int(size or 0) for size in inner)])
    coordinates, values = [np.empty(0, np.int64)] * len(sizes), Element(np.empty(0, dtype))
    listed = RawTensor.of(coordinate_layout(len(sizes)), sizes, coordinates, values, **header)
    return build(listed, layout, sizes, coordinates, values)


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
    compression: str | None = None,
    attrs: Mapping[str, Any] | None = None,
    compat: str | None = None,
    threads: int | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Iterator[Writer]:
    """Write a tensor larger than memory, block by block. It appears when the `with` ends well.

    Args:
        target: As for `save`, but only a Binsparse container.
        shape: The size of the leading stored axis may be None.
        dtype: The values' type. Blocks are cast to it, if that at most rounds floats.
        format: By default CSR for a matrix and COO otherwise.
        group: As for `save`.
        fill_value: The value of unstored positions, if not zero.
        index_dtype: By default int32 for each array that it suffices for, and else int64.
        compression: As for `save`.
        attrs: As for `save`.
        compat: As for `save`.
        threads: As for `save`.
        storage_options: As for `save`.

    Examples:
        >>> import binsparse as bsp, scipy.sparse
        >>> with bsp.writer("tall.bsp.h5", shape=(None, 4), dtype="float64") as out:
        ...     for _ in range(3):
        ...         out.append(scipy.sparse.eye_array(2, 4))
        >>> bsp.info("tall.bsp.h5").shape
        (6, 4)
    """
    destination = Target.of(target, storage_options)
    destination.require_container("a writer")
    # No `located` may span the `yield`: errors in the caller's block are not about this file.
    with running(threads, None), located(destination.name):
        packing, rules = Compression.parse(compression), profile(compat)
        options = SaveOptions(index_dtype=index_dtype, compression=packing, profile=rules)
        check_profile(destination, options, bool(split_path(group)))
        if not (ndim := len(shape)):
            raise OptionError("a writer needs at least one axis")
        layout = resolve(format or ("CSR" if ndim == 2 else "COO"), ndim)
        if rules.layout(layout) != layout:
            raise ConversionError(f"compat={compat!r}: its reader mistakes this order of axes")
        dtype = value_type(dtype)
        fill = None if fill_value is None else exactly(np.asarray(fill_value).reshape(()), dtype)
        sample = _sample(layout, shape, dtype, fill=fill, attrs=plain_attrs(attrs or {}))
        sizes = [None if size is None else int(size) for size in shape]
    with destination.tensor_slot(group) as slot:
        with located(destination.name):
            appender = Appender(slot, sample, sizes, index_dtype, packing, rules)
        with appender:
            handle = Writer(appender, destination.name, threads)
            try:
                yield handle
                with running(threads, None), located(destination.name):
                    handle._check_usable()
                    appender.finish()
            except GeneratorExit:
                warn_unsaved(destination.name)
                raise
            finally:
                handle._refusal = "the writer is closed"
