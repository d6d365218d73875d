"""The last level, which holds the values."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from functools import partial
from typing import Any

from binsparse.blocks.reader import Reader
from binsparse.blocks.runs import Runs
from binsparse.blocks.sources import as_source
from binsparse.blocks.types import Array, check_cast
from binsparse.model.levels.base import Level, as_array, preview


class Element(Level):
    """The values: position `p` is `values[p]`.

    Args:
        values: One value for each position.
        count: Makes the level iso: `values` holds one value, which `count` positions share.
    """

    shape = ()

    def __init__(self, values: Any, *, count: int | None = None) -> None:
        self.values = as_array(values, float)
        self._iso_count = None if count is None else operator.index(count)

    @property
    def iso(self) -> bool:
        """Whether one stored value stands for every entry."""
        return self._iso_count is not None

    @property
    def count(self) -> int:
        """The number of entries."""
        return int(self.values.size) if self._iso_count is None else self._iso_count

    def _with(self, values: Any) -> Element:
        return Element(values, count=self._iso_count)

    def _arrays(self, depth: int) -> dict[str, Any]:
        return {"values": self.values}

    def _size_problems(self, positions: int, depth: int) -> Iterator[str]:
        name = as_source(self.values, "values").name
        if self.iso and self.values.size != 1:
            yield f"array {name!r} is iso, so it needs 1 value, but it has {self.values.size}"
        if self.count != positions:
            yield f"array {name!r} stands for {self.count} values, but the layout has {positions}"

    def _read(self, reader: Reader, depth: int) -> Level:
        source, dtype = as_source(self.values, "values"), reader.value_dtype
        if dtype is None or dtype == source.dtype:
            return self._with(*reader.read([source], None, None))
        return self._with(*reader.read([source], dtype, lambda _, got: check_cast(got[0], dtype)))

    def _take(self, runs: Runs, depth: int) -> Level:
        source = as_source(self.values, "values")
        if self.iso:
            return Element(source.gather(Runs.span(0, 1)), count=runs.total)
        return Element(source.gather(runs))

    def _enumerate(self, prefix: list[Array], positions: int) -> list[Array]:
        return prefix

    def _values_before(self, positions: Array) -> Array:
        return positions

    def _summary(self) -> str:
        return f"Element {'iso ' if self.iso else ''}{self.values.dtype} {preview(self.values)}"

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(Element, count=self._iso_count), (self.values,)
