"""Keeping the last of the rows that have the same ids, or refusing them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing

import numpy as np

from binsparse.blocks.runs import group_starts
from binsparse.errors import FormatError
from binsparse.lazy.spilling import DiskSorter
from binsparse.model.levels import Element
from binsparse.model.raw_tensor import Entries, Header
from binsparse.ops.building import sort_order

#: Gives the ids of an entry, as the table has them.
Describe = Callable[[Sequence[int]], str]


def _lasts(ordered: Entries, rule: str, describe: Describe) -> Entries:
    is_last = np.roll(group_starts(ordered.coordinates), -1)
    if rule == "error" and not is_last.all():
        index = [int(axis[is_last.argmin()]) for axis in ordered.coordinates]
        raise FormatError(
            f"the ids {describe(index)} are in several rows, and duplicates is 'error'"
        )
    return ordered.take(is_last)


def without_sums(entries: Entries, shape: Sequence[int], rule: str, describe: Describe) -> Entries:
    return _lasts(entries.take(sort_order(entries.coordinates, shape)), rule, describe)


def sorted_without_sums(
    blocks: Iterable[Entries], header: Header, rule: str, describe: Describe
) -> Iterator[Entries]:
    """The same on disk, where each row's number serves as one more axis."""
    with closing(DiskSorter(header.ndim + 1, header.dtype)) as sorter:
        for entries in blocks:
            numbers = np.arange(sorter.count, sorter.count + entries.element.count)
            sorter.add([*entries.coordinates, numbers], entries.values)
        held = None  # A block's last entry may come again in the next.
        for block in sorter.sorted():
            columns = [*block[:-2], block[-1]]
            if held:
                columns = [np.append(*pair) for pair in zip(held, columns, strict=True)]
            kept = _lasts(Entries(columns[:-1], Element(columns[-1])), rule, describe)
            held = [column[-1:] for column in columns]
            if kept.element.count > 1:
                yield kept.take(np.arange(kept.element.count - 1))
        if held:
            yield Entries(held[:-1], Element(held[-1]))
