"""Writing one tensor into a group: from memory, or streamed."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from binsparse.adapters.request import Unsaved, outline_of
from binsparse.containers.base import Group
from binsparse.errors import note
from binsparse.formats.dialects.profiles import DEFAULT
from binsparse.model.raw_tensor import RawTensor
from binsparse.tree.options import SaveOptions
from binsparse.tree.preparing import prepare, write_whole
from binsparse.tree.streaming import must_spill, write_streamed


def tensor_writer(source: Unsaved, options: SaveOptions) -> Callable[[Group], None]:
    """What is in memory is checked now."""
    sample = outline_of(source)
    if options.profile is not DEFAULT:
        asked, written = replace(options, profile=DEFAULT).layout(sample), options.layout(sample)
        if asked.order != written.order:
            note(
                f"compat: that reader mistakes the order of axes {list(asked.order)}, "
                f"so they are stored in the order {list(written.order)}"
            )
    if not isinstance(source, RawTensor) or not source.in_memory or must_spill(source, options):
        return partial(write_streamed, source, options)
    return partial(write_whole, prepare(source, options), options)
