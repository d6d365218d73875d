"""A lazy tensor with its axes reversed."""

from __future__ import annotations

from collections.abc import Container, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager

from binsparse.lazy.base import Cuts, Lazy
from binsparse.model.raw_tensor import Entries, RawTensor
from binsparse.ops.keys import Pick
from binsparse.ops.labels import EVERY_AXIS, Labels
from binsparse.ops.reshaping import transposed


class Transposed(Lazy):
    def __init__(self, base: Lazy) -> None:
        self.base, self.header = base, transposed(base.header)
        self.name, self.can_reopen = base.name, base.can_reopen

    def _other(self, axis: int) -> int:
        return self.header.ndim - 1 - axis

    def labels(self, axes: Container[int] = EVERY_AXIS) -> Labels:
        return self.base.labels([n for n in range(self.header.ndim) if self._other(n) in axes])[
            ::-1
        ]

    def select(self, picks: Sequence[Pick]) -> RawTensor:
        return transposed(self.base.select(picks[::-1]))

    def cuts(self, axis: int, entries: int) -> Cuts | None:
        return self.base.cuts(self._other(axis), entries)

    def entries(self) -> Iterator[Entries]:
        return (Entries(axes[::-1], element) for axes, element in self.base.entries())

    def load(self, shared: bool = False) -> RawTensor:
        return transposed(self.base.load(shared))

    @contextmanager
    def in_file(self) -> Iterator[RawTensor | None]:
        with self.base.in_file() as raw:
            yield raw and transposed(raw)

    def in_use(self) -> AbstractContextManager[object]:
        return self.base.in_use()

    def detached(self) -> Lazy:
        return Transposed(self.base.detached())

    @property
    def in_memory(self) -> bool:
        return self.base.in_memory

    @property
    def best_axis(self) -> int:
        return self._other(self.base.best_axis)

    def shortest_read(self) -> int:
        return self.base.shortest_read()
