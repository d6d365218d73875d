"""Rows of a table: mapping names to indices, and resolving duplicates."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from importlib import import_module
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from binsparse.blocks.runs import group_starts
from binsparse.blocks.types import DType, signed_type, text_array
from binsparse.errors import FormatError
from binsparse.formats.text.tables.columns import Choice, TableColumn
from binsparse.lazy.spilling import DiskSorter
from binsparse.model.levels import Element
from binsparse.model.raw_tensor import Entries, Header
from binsparse.ops.building import sort_order
from binsparse.runtime.call import current
from binsparse.runtime.memory import Array, reserve
from binsparse.runtime.threads import parallel_map, thread_count

BYTES_FOR_A_NAME = 150
#: Limits memory, since each thread's dictionary may end up holding every name.
MOST_THREADS = 4

#: Formats an entry's indices as the ids that appear in the table, for error messages.
Describe = Callable[[Sequence[int]], str]


def _optional_arrow() -> Any:
    try:
        return import_module("pyarrow")
    except ImportError:
        return None


def _encode_by_arrow(chunks: Sequence[Any]) -> tuple[Array, Any]:
    encoded = _optional_arrow().chunked_array(chunks).dictionary_encode().chunks
    return np.concatenate([one.indices.to_numpy() for one in encoded]), encoded[0].dictionary


def _encode(pieces: Sequence[Any]) -> tuple[Array, Any]:
    """Dictionary-encode the concatenated lists or Arrow arrays. Return (codes, unique strings)."""
    if not (arrow := _optional_arrow()) or not (pieces := [*filter(len, pieces)]):
        numbers: dict[str, int] = {}
        listed = [numbers.setdefault(name, len(numbers)) for name in chain.from_iterable(pieces)]
        return np.array(listed, signed_type(len(numbers))), [*numbers]
    chunks = [arrow.array(one, "string") if isinstance(one, list) else one for one in pieces]
    # Hashing dominates load time, so encode one share per thread, then merge the dictionaries.
    step = -(-len(chunks) // min(thread_count(), MOST_THREADS))
    shares = parallel_map(
        _encode_by_arrow, [chunks[n : n + step] for n in range(0, len(chunks), step)]
    )
    if len(shares) == 1:
        return shares[0]
    merged, names = _encode_by_arrow([own for _, own in shares])
    tables = np.split(merged, np.cumsum([len(own) for _, own in shares[:-1]]))
    codes = [table.take(own) for table, (own, _) in zip(tables[1:], shares[1:], strict=True)]
    return np.concatenate([shares[0][0], *codes]), names


class Names:
    def __init__(self, known: Sequence[str] = ()) -> None:
        self._known: Any = [*dict.fromkeys(known)]

    def __len__(self) -> int:
        return len(self._known)

    def number(self, columns: Sequence[Sequence[Any]]) -> list[Array]:
        """Return indices for columns that share these names, numbering new names in row order.

        Each column is a sequence of blocks. Every call also rehashes all known names.
        """
        before = len(self)
        codes, names = _encode([self._known, *chain.from_iterable(columns)])
        reserve(len(names) * BYTES_FOR_A_NAME, "the names")
        indices = codes[before:].reshape(len(columns), -1)
        if len(columns) > 1 and len(names) > before:  # Renumber from column order to row order.
            first = np.full(len(names), indices.size)
            for number, column in enumerate(indices):
                np.minimum.at(first, column, np.arange(number, indices.size, len(columns)))
            order = np.append(np.arange(before), before + first[before:].argsort())
            places = np.empty(order.size, codes.dtype)
            places[order] = np.arange(order.size)
            indices = places.take(indices)
            names = (
                [names[n] for n in order.tolist()] if isinstance(names, list) else names.take(order)
            )
        self._known = names
        if current().memory and (arrow := _optional_arrow()):
            arrow.default_memory_pool().release_unused()  # Arrow would keep twice what it needs.
        return [*indices]

    def texts(self) -> Sequence[str]:
        known: Sequence[str] = (
            self._known if isinstance(self._known, list) else self._known.to_pylist()
        )
        return known

    def array(self) -> Array:
        return text_array(self.texts())

    def shared_with(self, other: Names) -> str | None:
        """Return a name that is in both sets, or None."""
        codes = _encode([self._known, other._known])[0][len(self) :]
        return self.texts()[codes.min()] if codes.size and codes.min() < len(self) else None


def _keep_last(ordered: Entries, rule: str, describe: Describe) -> Entries:
    is_last = np.roll(group_starts(ordered.coordinates), -1)
    if rule == "error" and not is_last.all():
        index = [int(axis[is_last.argmin()]) for axis in ordered.coordinates]
        raise FormatError(
            f"the ids {describe(index)} are in several rows, and duplicates is 'error'"
        )
    return ordered.take(is_last)


def resolve_duplicates(
    entries: Entries, shape: Sequence[int], rule: str, describe: Describe
) -> Entries:
    return _keep_last(entries.take(sort_order(entries.coordinates, shape)), rule, describe)


def resolve_duplicates_on_disk(
    blocks: Iterable[Entries], header: Header, rule: str, describe: Describe
) -> Iterator[Entries]:
    """As `resolve_duplicates`, but on disk, with the row numbers as an extra axis."""
    with closing(DiskSorter(header.ndim + 1, header.dtype)) as sorter:
        for entries in blocks:
            numbers = np.arange(sorter.count, sorter.count + entries.element.count)
            sorter.add([*entries.coordinates, numbers], entries.values)
        held = None  # A block's last entry may have a duplicate in the next block.
        for block in sorter.sorted():
            columns = [*block[:-2], block[-1]]
            if held:
                columns = [np.append(*pair) for pair in zip(held, columns, strict=True)]
            kept = _keep_last(Entries(columns[:-1], Element(columns[-1])), rule, describe)
            held = [column[-1:] for column in columns]
            if kept.element.count > 1:
                yield kept.take(np.arange(kept.element.count - 1))
        if held:
            yield Entries(held[:-1], Element(held[-1]))


class Rows(NamedTuple):
    """A block of rows: the indices or names for each axis, and the values if there are any."""

    ids: Sequence[Any]
    values: Array | None


@dataclass
class Plan:
    """How to read every file of a table."""

    #: For each axis, whether its ids are names.
    named: list[bool]
    #: None for a table without values.
    dtype: DType | None


class ReplanError(Exception):
    """A later row contradicted the plan. The plan has been updated, and reading must restart."""


@dataclass
class Declared:
    """The metadata that a file declares or implies."""

    #: Whether the file is an edge list. `is_likely_graph` applies only if the ids are integers.
    is_graph: bool | None = None
    is_likely_graph: bool = False
    is_symmetric: bool = False
    index_base: int = 0
    #: For each axis, a minimum size, and the names that come first.
    shape: Sequence[int] = ()
    names: Sequence[Sequence[str]] = ()
    attrs: dict[str, str] = field(default_factory=dict)


class PartReader(ABC):
    """One file of a table."""

    name: str
    columns: Sequence[TableColumn]

    @abstractmethod
    def choose(self) -> tuple[Choice, DType | None, Declared]:
        """Return the id and value columns, the dtype and the metadata. Called on the first file."""

    def axes(self, choice: Choice) -> Declared:
        """Return the axis sizes and names that a file after the first declares."""
        return Declared()

    @abstractmethod
    def rows(self, choice: Choice, plan: Plan) -> Iterator[Rows]: ...

    @abstractmethod
    def nbytes(self) -> int:
        """Return a generous estimate of the size of the file's entries."""
