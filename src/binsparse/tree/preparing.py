"""Giving a tensor in memory the form in which it is to be stored, and writing it whole."""

from __future__ import annotations

from dataclasses import replace

from binsparse.adapters.arrays import checked
from binsparse.adapters.request import Unsaved
from binsparse.containers.base import Group
from binsparse.containers.headers import plain_attrs
from binsparse.model.raw_tensor import RawTensor
from binsparse.ops.reshaping import reformat, with_index_type, with_iso, with_value_type
from binsparse.ops.structure import expand, fold
from binsparse.runtime.call import current
from binsparse.tree.options import SaveOptions
from binsparse.tree.tensor_header import array_writer, write_header


def as_stored(raw: RawTensor, options: SaveOptions) -> RawTensor:
    """A checked tensor with the layout and values that it is to be written with."""
    layout = options.layout(raw)
    if raw.structure and options.structure == "general":
        raw = expand(raw, layout)
    raw = reformat(raw, layout)
    raw = with_value_type(raw, raw.dtype if options.dtype is None else options.dtype)
    if options.folds:
        raw = fold(raw, str(options.structure))
    if options.iso is not None:
        raw = with_iso(raw, options.iso)
    return options.profile.values(raw)


def with_attrs(raw: RawTensor, options: SaveOptions) -> RawTensor:
    if not raw.attrs and options.attrs is None:
        return raw
    added = {} if options.attrs is None else plain_attrs(options.attrs)
    return replace(raw, attrs=plain_attrs(raw.attrs) | added)


def prepare(source: Unsaved, options: SaveOptions) -> RawTensor:
    """The tensor in memory, exactly as it is to be written."""
    raw = with_attrs(as_stored(checked(source), options), options)
    if options.index_dtype is not None:
        raw = with_index_type(raw, options.index_dtype)
    if not options.profile.index_headroom:
        return raw
    safe = [
        array.astype(options.profile.index_type(array.dtype, largest), copy=False)
        for array, largest in zip(raw.indices, raw.largest_items().values(), strict=True)
    ]
    return raw.with_arrays(safe)


def write_whole(raw: RawTensor, options: SaveOptions, group: Group) -> None:
    current().progress.stage("writing", raw.nbytes)
    raw.level._write(array_writer(group, options.compression), 0)
    write_header(group, raw, options.profile)
