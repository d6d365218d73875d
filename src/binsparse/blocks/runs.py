"""Sets of positions, held as half-open ranges."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from binsparse.blocks.types import Array


class Runs(NamedTuple):
    starts: Array
    stops: Array

    @classmethod
    def span(cls, start: int, stop: int) -> Runs:
        return cls(np.array([start], np.int64), np.array([stop], np.int64))

    @classmethod
    def of(cls, positions: Array) -> Runs:
        starts = positions.astype(np.int64, copy=False)
        return cls(starts, starts + 1).merged()

    @property
    def lengths(self) -> Array:
        lengths: Array = self.stops - self.starts
        return lengths

    @property
    def total(self) -> int:
        return int(self.lengths.sum())

    @property
    def offsets(self) -> Array:
        """Where each run begins once the runs are laid end to end."""
        lengths = self.lengths
        offsets: Array = np.cumsum(lengths) - lengths
        return offsets

    def positions(self) -> Array:
        positions = np.repeat(self.starts - self.offsets, self.lengths)
        positions += np.arange(positions.size)
        return positions

    def scaled(self, factor: int) -> Runs:
        if not self.starts.size:
            return self
        return Runs(self.starts * factor, self.stops * factor).merged()

    def merged(self, gap: int = 0) -> Runs:
        """Drop empty runs, and join each to the next if that starts within `gap` after it."""
        filled = self.stops > self.starts
        starts, stops = self.starts[filled], self.stops[filled]
        if starts.size < 2:
            return Runs(starts, stops)
        between = starts[1:] - stops[:-1]
        apart = (between > gap) | (between < 0)
        return Runs(starts[np.append(True, apart)], stops[np.append(apart, True)])

    def united(self, gap: int = 0) -> Runs:
        """As `merged`, for ascending ranges that may overlap."""
        filled = self.stops > self.starts
        starts, stops = self.starts[filled], self.stops[filled]
        return Runs(np.maximum(starts, np.append(0, stops[:-1])), stops).merged(gap)

    def within(self, start: int, stop: int) -> Runs:
        """The part of these ascending runs between two positions."""
        part = slice(self.stops.searchsorted(start, "right"), self.starts.searchsorted(stop))
        return Runs(np.maximum(self.starts[part], start), np.minimum(self.stops[part], stop))


def group_starts(columns: Sequence[Array]) -> Array:
    """For sorted tuples, whether each differs from the one before."""
    starts = np.zeros(columns[0].size, bool)
    starts[:1] = True
    for column in columns:
        starts[1:] |= column[1:] != column[:-1]
    return starts
