"""Writing one tensor into a group: from memory, or streamed."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from binsparse.adapters.arrays import checked
from binsparse.adapters.request import Unsaved, outline_of
from binsparse.blocks.writer import ArrayWriter
from binsparse.containers.base import Group
from binsparse.errors import note
from binsparse.formats.dialects.profiles import DEFAULT
from binsparse.model.raw_tensor import RawTensor
from binsparse.ops.loading import size_problems
from binsparse.runtime.background import background_thread
from binsparse.runtime.call import current
from binsparse.runtime.threads import thread_count
from binsparse.tree.options import SaveOptions
from binsparse.tree.preparing import prepare, with_attrs, write_whole
from binsparse.tree.streaming import must_spill, write_streamed
from binsparse.tree.tensor_header import write_header

OVERLAP_FROM_BYTES = 16 << 20


def tensor_writer(
    source: Unsaved, options: SaveOptions, may_check_late: bool = False
) -> Callable[[Group], None]:
    """What is in memory is checked now, unless a failure would discard the whole file anyway."""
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
    if (
        may_check_late
        and source.nbytes >= OVERLAP_FROM_BYTES
        and thread_count() > 1
        and options.keeps_arrays(source)
        and not options.compression
        and source.layout.is_compressed  # Nearly always in order already, unlike coordinates.
        and not size_problems(source)
    ):
        return partial(_write_while_checking, source, options)
    return partial(write_whole, prepare(source, options), options)


class _CheckingWriter(ArrayWriter):
    """A file takes one writer at a time, which leaves a core free for the checks."""

    def __init__(self, group: Group, start_check: Callable[[], Future[RawTensor]]) -> None:
        super().__init__(partial(group.create_array, compression=None))
        self._start_check = start_check

    def write_values(self, values: Any, count: int) -> None:
        self.check = self._start_check()  # Any earlier, and the indices' checksums would wait.
        super().write_values(values, count)


def _write_while_checking(source: RawTensor, options: SaveOptions, group: Group) -> None:
    current().progress.stage("writing", source.nbytes)
    with background_thread() as background:
        writer = _CheckingWriter(group, lambda: background.submit(partial(checked, source)))
        source.level._write(writer, 0)
        raw = with_attrs(writer.check.result(), options)
    if all(map(np.may_share_memory, raw.arrays.values(), source.arrays.values())):
        write_header(group, raw, options.profile)
        return
    for name in source.arrays:  # It had to be sorted.
        group.remove(name)
    write_whole(raw, options, group)
