"""Sets of positions, held as half-open ranges ("runs")."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from binsparse.runtime.memory import Array


class Runs(NamedTuple):
    starts: Array
    stops: Array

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
        """The start of each run in the concatenation of all runs."""
        lengths = self.lengths
        offsets: Array = np.cumsum(lengths) - lengths
        return offsets

    def places(self) -> Iterator[tuple[int, slice]]:
        """Yield each run's start, and its slice once the runs are laid end to end."""
        for start, offset, length in np.stack(
            [self.starts, self.offsets, self.lengths], 1
        ).tolist():
            yield start, slice(offset, offset + length)

    def positions(self) -> Array:
        positions = np.repeat(self.starts - self.offsets, self.lengths)
        positions += np.arange(positions.size)
        return positions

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
        """Merge like `merged`, for ascending runs that may overlap."""
        filled = self.stops > self.starts
        starts, stops = self.starts[filled], self.stops[filled]
        return Runs(np.maximum(starts, np.append(0, stops[:-1])), stops).merged(gap)

    def within(self, start: int, stop: int) -> Runs:
        """Clip these ascending runs to the range from `start` to `stop`."""
        part = slice(self.stops.searchsorted(start, "right"), self.starts.searchsorted(stop))
        return Runs(np.maximum(self.starts[part], start), np.minimum(self.stops[part], stop))


#: A single range is far faster to work with as a built-in `range`.
Ranges: TypeAlias = Runs | range


def total(ranges: Ranges) -> int:
    return len(ranges) if isinstance(ranges, range) else ranges.total


def scaled(ranges: Ranges, factor: int) -> Ranges:
    if isinstance(ranges, range):
        return range(ranges.start * factor, ranges.stop * factor)
    if not ranges.starts.size:
        return ranges
    return Runs(ranges.starts * factor, ranges.stops * factor).merged()


def as_runs(ranges: Ranges) -> Runs:
    return Runs(*np.array([[ranges.start], [ranges.stop]])) if isinstance(ranges, range) else ranges


def simplified(ranges: Ranges) -> Ranges:
    if isinstance(ranges, range) or ranges.starts.size > 1:
        return ranges
    return range(ranges.starts.item(), ranges.stops.item()) if ranges.starts.size else range(0)


def group_starts(columns: Sequence[Array]) -> Array:
    """Return a mask of the sorted tuples that differ from their predecessor, and of the first."""
    starts = np.zeros(columns[0].size, bool)
    starts[:1] = True
    for column in columns:
        starts[1:] |= column[1:] != column[:-1]
    return starts
