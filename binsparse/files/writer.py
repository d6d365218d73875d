"""Writing a tensor that a user hands over block by block."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np

from binsparse.adapters.arrays import whole
from binsparse.blocks.types import DType, exactly
from binsparse.containers.base import split_path
from binsparse.containers.headers import plain_attrs
from binsparse.errors import ConversionError, OptionError, located, warn_unsaved
from binsparse.files.appending import Appender
from binsparse.files.options import SaveOptions
from binsparse.files.targets import Target
from binsparse.model.formats import Layout, coordinate_layout, resolve
from binsparse.model.levels import Element
from binsparse.model.raw_tensor import RawTensor
from binsparse.ops.building import build
from binsparse.ops.reshaping import reformat
from binsparse.ops.structure import expand
from binsparse.runtime import limits


class Writer:
    """What `binsparse.writer` gives to its `with` block."""

    def __init__(self, appender: Appender, name: str) -> None:
        self._appender, self._name = appender, name
        self._refusal: str | None = None

    def append(self, block: Any) -> None:
        """Add the next rows (columns, for CSC), as an array of any supported library.

        A block that is refused leaves the writer as it was.
        """
        with self._appender.options.call(), located(self._name):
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
        indices = (np.array(part, object) for part in block[:-1])
        if all(axis.ndim == 1 and all(isinstance(n, Integral) for n in axis) for axis in indices):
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


def writing(
    target: Target,
    group: str | None,
    shape: Sequence[int | None],
    fill_value: Any,
    options: SaveOptions,
) -> Iterator[Writer]:
    """Yields once, as the body of a context manager does."""
    target.require_container("a writer")
    # No `located` may span the `yield`: errors in the caller's block are not about this file.
    with located(target.name):
        target.check_profile(options, bool(split_path(group)))
        if not (ndim := len(shape)):
            raise OptionError("a writer needs at least one axis")
        layout = resolve(options.format or ("CSR" if ndim == 2 else "COO"), ndim)
        if options.profile.layout(layout) != layout:
            raise ConversionError("compat: that reader mistakes this order of axes")
        dtype = np.dtype(options.dtype)
        fill = None if fill_value is None else exactly(np.asarray(fill_value).reshape(()), dtype)
        sample = _sample(layout, shape, dtype, fill=fill, attrs=plain_attrs(options.attrs or {}))
        sizes = [None if size is None else int(size) for size in shape]
    with target.tensor_slot(group) as slot:
        with located(target.name):
            appender = Appender(slot, sample, sizes, options)
        with appender:
            handle = Writer(appender, target.name)
            try:
                yield handle
                with options.call(), located(target.name):
                    handle._check_usable()
                    appender.finish()
            except GeneratorExit:
                warn_unsaved(target.name)
                raise
            finally:
                handle._refusal = "the writer is closed"
