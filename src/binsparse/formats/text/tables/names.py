"""Numbering the names on an axis in the order in which they first appear."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from itertools import accumulate, chain
from typing import Any, NamedTuple

import numpy as np

from binsparse.blocks.types import Array, signed_type
from binsparse.runtime.memory import reserve

#: A spreadsheet takes this for a formula, unless an apostrophe comes first.
FORMULA = r"'*(\s*[-=+@]|[\t\r])"
BYTES_FOR_A_NAME = 150


def guarded(name: str) -> str:
    return "'" + name if re.match(FORMULA, name) else name


def unguarded(name: str) -> str:
    return name[1:] if name.startswith("'") and re.match(FORMULA, name) else name


class Coded(NamedTuple):
    """A stretch of one column. The names may repeat, and some may be unused."""

    codes: Array
    names: Sequence[str]

    @classmethod
    def of_arrow(cls, strings: Any) -> Coded:
        encoded = strings.dictionary_encode()
        return cls(encoded.indices.to_numpy(), encoded.dictionary.to_pylist())


class Names:
    def __init__(self, known: Iterable[str] = ()) -> None:
        self._numbers = {name: number for number, name in enumerate(dict.fromkeys(known))}

    def __len__(self) -> int:
        return len(self._numbers)

    def __contains__(self, name: str) -> bool:
        return name in self._numbers

    def number(self, columns: Sequence[Coded]) -> list[Array]:
        """The indices for columns that share these names, and are read line by line."""
        names, numbers = [*chain.from_iterable(column.names for column in columns)], self._numbers
        starts = accumulate((len(column.names) for column in columns), initial=0)
        codes = [column.codes + np.int64(at) for column, at in zip(columns, starts, strict=False)]
        in_turn = np.stack(codes, axis=1).ravel()
        first = np.full(len(names), in_turn.size)
        np.minimum.at(first, in_turn, np.arange(in_turn.size))
        order = first.argsort()[: np.count_nonzero(first < in_turn.size)]
        indices = np.empty(len(names), signed_type(len(numbers) + len(names)))
        indices[order] = [numbers.setdefault(names[n], len(numbers)) for n in order.tolist()]
        reserve(len(numbers) * BYTES_FOR_A_NAME, "the names")
        return [indices[column] for column in codes]

    def array(self) -> Array:
        reserve(4 * len(self) * max(map(len, self._numbers), default=0), "the names")
        return np.array([*self._numbers], str)
