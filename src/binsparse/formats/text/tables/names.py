"""Numbering the ids that are names, in order of first appearance."""

from __future__ import annotations

from collections.abc import Sequence
from importlib import import_module
from itertools import chain
from typing import Any

import numpy as np

from binsparse.blocks.types import signed_type, text_array
from binsparse.runtime.call import current
from binsparse.runtime.memory import Array, reserve
from binsparse.runtime.threads import parallel_map, thread_count

BYTES_FOR_A_NAME = 150
#: Each may come to hold every name.
MOST_THREADS = 4


def _optional_arrow() -> Any:
    try:
        return import_module("pyarrow")
    except ImportError:
        return None


def _encode_by_arrow(chunks: Sequence[Any]) -> tuple[Array, Any]:
    encoded = _optional_arrow().chunked_array(chunks).dictionary_encode().chunks
    return np.concatenate([one.indices.to_numpy() for one in encoded]), encoded[0].dictionary


def _encode(pieces: Sequence[Any]) -> tuple[Array, Any]:
    """Codes for the strings end to end, and the distinct ones. A piece is a list, or pyarrow's."""
    if not (arrow := _optional_arrow()) or not (pieces := [*filter(len, pieces)]):
        numbers: dict[str, int] = {}
        listed = [numbers.setdefault(name, len(numbers)) for name in chain.from_iterable(pieces)]
        return np.array(listed, signed_type(len(numbers))), [*numbers]
    chunks = [arrow.array(one, "string") if isinstance(one, list) else one for one in pieces]
    # Hashing takes most of a load's time, so each thread numbers a share, and these are merged.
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
        """The indices for columns that share these names, and are read line by line.

        Each column comes in pieces. A call takes time for the names that are known, too.
        """
        before = len(self)
        codes, names = _encode([self._known, *chain.from_iterable(columns)])
        reserve(len(names) * BYTES_FOR_A_NAME, "the names")
        indices = codes[before:].reshape(len(columns), -1)
        if len(columns) > 1 and len(names) > before:  # They were numbered column by column.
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
            arrow.default_memory_pool().release_unused()  # It would keep twice what it needs.
        return [*indices]

    def texts(self) -> Sequence[str]:
        known: Sequence[str] = (
            self._known if isinstance(self._known, list) else self._known.to_pylist()
        )
        return known

    def array(self) -> Array:
        return text_array(self.texts())

    def shared_with(self, other: Names) -> str | None:
        """A name that both have."""
        codes = _encode([self._known, other._known])[0][len(self) :]
        return self.texts()[codes.min()] if codes.size and codes.min() < len(self) else None
