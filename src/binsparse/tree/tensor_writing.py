"""Writing one tensor into a group, as Binsparse."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from binsparse.blocks.sources import Sink
from binsparse.blocks.types import DType, index_type, signed_type
from binsparse.containers.base import Group
from binsparse.containers.headers import KEY, encode_json
from binsparse.errors import note
from binsparse.formats.dialects.profiles import DEFAULT
from binsparse.lazy.base import Lazy
from binsparse.lazy.stream import Stream, TensorSink
from binsparse.model.descriptor import describe
from binsparse.model.header import Header
from binsparse.tree.options import SaveOptions
from binsparse.tree.ordering import ordered, prepare, stays_in_memory


class BinsparseSink(TensorSink):
    def __init__(self, group: Group, options: SaveOptions) -> None:
        super().__init__()
        self.group, self.options = group, options
        self.demands_iso, self.wants_sizes = bool(options.iso), not options.compression

    def create(self, name: str, dtype: DType, size: int | None) -> Sink:
        is_iso = name == "values" and self.header.iso and size == 1
        return self.group.create_array(
            name, dtype, size, None if is_iso else self.options.compression
        )

    def remove(self, name: str) -> None:
        self.group.remove_array(name)

    def index_type(self, name: str, largest: int) -> DType:
        """That which is asked for, or else that which the source had."""
        own = self.header.indices.get(name)
        if self.options.index_dtype is not None:
            dtype = index_type(self.options.index_dtype, largest, name)
        else:
            dtype = own.dtype.newbyteorder("=") if own else signed_type(largest)
        return self.options.profile.index_type(dtype, largest)

    def finish(self, shape: tuple[int, ...]) -> Header:
        header, profile = super().finish(shape), self.options.profile
        if header.fill is not None:
            sink = self.group.create_array("fill_value", header.dtype, 1, None)
            sink.append(np.ascontiguousarray(header.fill, header.dtype))
            sink.close()
        descriptor = describe(header, profile.version, profile.states_order)
        text = encode_json({KEY: descriptor, **header.attrs})
        self.group.set_header(KEY, text)
        self.group.guard_descriptor(text)
        return header


def tensor_writer(source: Lazy, options: SaveOptions) -> Callable[[Group], object]:
    """What is in memory is checked now, before anything is written."""
    if options.profile is not DEFAULT:
        asked = replace(options, profile=DEFAULT).layout(source.header)
        if asked.order != (written := options.layout(source.header)).order:
            note(
                f"compat: that reader mistakes the order of axes {list(asked.order)}, "
                f"so they are stored in the order {list(written.order)}"
            )
    if stays_in_memory(source, options):
        stream = Stream.of(prepare(source.load(shared=True), options))
        return lambda group: BinsparseSink(group, options).write(stream)
    return partial(_write, source, options)


def _write(source: Lazy, options: SaveOptions, group: Group) -> None:
    with ordered(source, options) as stream:
        BinsparseSink(group, options).write(stream)
