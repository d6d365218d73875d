"""The level that stores no indices."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from binsparse.blocks.reader import Reader
from binsparse.blocks.runs import Runs
from binsparse.blocks.types import Array, signed_type
from binsparse.model.levels.base import Level, Parent, extents_of


class Dense(Parent):
    """Each position has every index of the next axes, in row-major order.

    Args:
        level: The child.
        shape: The size of this level's axis, or of each of its axes.
    """

    _is_sparse = False

    def __init__(self, level: Level, shape: int | Sequence[int]) -> None:
        self.level, self.shape = level, extents_of(shape)

    def _arrays(self, depth: int) -> dict[str, Any]:
        return self.level._arrays(depth + len(self.shape))

    def _size_problems(self, positions: int, depth: int) -> Iterator[str]:
        return self.level._size_problems(positions * math.prod(self.shape), depth + len(self.shape))

    def _read(self, reader: Reader, depth: int) -> Level:
        return Dense(self.level._read(reader, depth + len(self.shape)), self.shape)

    def _take(self, runs: Runs, depth: int) -> Level:
        below = runs.scaled(math.prod(self.shape))
        return Dense(self.level._take(below, depth + len(self.shape)), self.shape)

    def _slots(self) -> tuple[int, int]:
        return self.shape[0], math.prod(self.shape[1:])

    def _leading(self) -> None:
        return None

    def _take_slots(self, slots: Runs) -> Parent:
        child = self.level._take(slots.scaled(self._slots()[1]), len(self.shape))
        return Dense(child, (slots.total, *self.shape[1:]))

    def _renumbered(self, rows: Runs) -> Parent:
        return self

    def _enumerate(self, prefix: list[Array], positions: int) -> list[Array]:
        for extent in self.shape:
            axis = np.tile(np.arange(extent, dtype=signed_type(extent)), positions)
            prefix = [*(np.repeat(column, extent) for column in prefix), axis]
            positions *= extent
        return self.level._enumerate(prefix, positions)

    def _values_before(self, positions: Array) -> Array:
        return self.level._values_before(positions * math.prod(self.shape))

    def _summary(self) -> str:
        return self._title()

    def __reduce__(self) -> tuple[Any, ...]:
        return Dense, (self.level, self.shape)
