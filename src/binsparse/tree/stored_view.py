"""A tensor in a file, which is opened whenever a part of it is needed."""

from __future__ import annotations

import os
import weakref
from collections import deque
from collections.abc import Container, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from typing import Any, NamedTuple

from binsparse.blocks.types import Array
from binsparse.errors import ConversionError, OptionError, location
from binsparse.formats.base import widened
from binsparse.model.raw_tensor import RawTensor
from binsparse.ops.indexing import Key, Pick
from binsparse.ops.labels import EVERY_AXIS, Labels, per_axis
from binsparse.ops.loading import check_sizes
from binsparse.ops.reshaping import transposed
from binsparse.ops.views import (
    SingleView,
    Stretch,
    TakeEntries,
    View,
    fits_in_memory,
    spaced,
    unsought_stretches,
    without_arrays,
)
from binsparse.runtime.call import current
from binsparse.runtime.sizes import SIZES
from binsparse.storage.places import LocalPlace
from binsparse.tree.finding import Address, choose, find
from binsparse.tree.open_file import OpenFile, replaced
from binsparse.tree.options import ReadOptions
from binsparse.tree.side_data import labels_and_beside, passed_over
from binsparse.tree.stored import ForeignTensor, StoredTensor


def _close(file: OpenFile) -> None:
    if file.process == os.getpid():
        file.close()


class _Owner:
    """Closes a file once nobody holds this."""

    def __init__(self, file: OpenFile) -> None:
        weakref.finalize(self, _close, file)


class _Held(NamedTuple):
    node: StoredTensor
    #: Keeps the file open, unless a user closes it.
    owner: object


# No lock guards these, since a fork could copy it held. A deque's own operations are atomic.
_open: deque[weakref.ref[_Handle]] = deque()
_parsed: deque[weakref.ref[_Handle]] = deque()


class _Handle:
    """The way to a node, which a view shares with its transpose."""

    def __init__(self, address: Address | None, held: _Held | None = None) -> None:
        self.address, self._held, self._process = address, held, os.getpid()

    def __reduce__(self) -> tuple[Any, ...]:
        if self.address is None:
            raise ConversionError(
                "only a tensor that was opened for reading by path or URL can be pickled"
            )
        return _Handle, (self.address,)

    def hold(self) -> _Held:
        held = self._held
        if self.address and self._process != os.getpid():
            # A descriptor survives a fork, but a connection or a library's thread does not.
            self._process, self._inherited, place = os.getpid(), held, self.address.place
            if not isinstance(place, LocalPlace) or (held and held.node.file.is_closed):
                self.address = replace(self.address, place=place.reconnected())
                held = self._held = None
        if held is None:
            assert self.address
            node = self.address.open()
            held = self._held = _Held(node, _Owner(node.file))
            is_folder = not node.file.opened.data and not isinstance(node, ForeignTensor)
            for _ in range(len(node.raw.arrays) if is_folder else 1):
                self.queue(_open, SIZES.open_files)
        return held

    def queue(self, handles: deque[weakref.ref[_Handle]], most: int) -> None:
        """Let go of the files that have waited longest. One in use closes after that use."""
        if not self.address or not self._held or not isinstance(self._held.owner, _Owner):
            return
        handles.append(weakref.ref(self))
        with suppress(IndexError):
            while len(handles) > most:
                if (oldest := handles.popleft()()) and oldest is not self:
                    oldest._held = None


def release(location: str) -> None:
    """Close a file where we opened it unasked, since Windows does not replace an open one."""
    for handle in filter(None, (reference() for reference in [*_open, *_parsed])):
        if handle._held and handle._held.node.file.location == location:
            handle._held = None


class StoredView(View):
    def __init__(
        self, handle: _Handle, name: str, outline: RawTensor, is_parsed: bool, is_transposed: bool
    ) -> None:
        self._handle, self.name, self.outline = handle, name, outline
        self._is_parsed, self._is_transposed = is_parsed, is_transposed
        self.can_reopen = handle.address is not None

    @classmethod
    def of(cls, node: StoredTensor, owner: object, outline: RawTensor) -> StoredView:
        is_text = isinstance(node, ForeignTensor) and bool(
            node.matrix.stream or node.matrix.outline
        )
        handle = _Handle(Address.of(node), _Held(node, owner))
        name = location(node.file.name, "/".join(node.path))
        return cls(handle, name, without_arrays(outline), is_text or outline.in_memory, False)

    @classmethod
    def at(
        cls,
        source: Any,
        group: str | None,
        options: ReadOptions,
        left_out: dict[object, None] | None,
    ) -> StoredView:
        """The one matrix that a file or its group stands for. All else there joins `left_out`."""
        file = OpenFile.open(source, options)
        with ExitStack() as on_failure, file.at(()):
            on_failure.callback(file.close)
            chosen = choose(asked := find(file, group), needs_matrix=True)
            node = chosen.tensor
            assert isinstance(node, StoredTensor)
            with node.at():
                check_sizes(node.outline)
                view = cls.of(node, _Owner(file), widened(node.outline))
                if left_out is not None:
                    beside = labels_and_beside(chosen, node.outline.ndim, has_labels=True)[1]
                    left_out |= dict.fromkeys([*passed_over(asked, chosen), *beside])
            on_failure.pop_all()
        return view

    def _with(self, handle: _Handle, outline: RawTensor, is_transposed: bool) -> StoredView:
        return StoredView(handle, self.name, outline, self._is_parsed, is_transposed)

    def transposed(self) -> StoredView:
        return self._with(self._handle, transposed(self.outline), not self._is_transposed)

    def detached(self) -> StoredView:
        if not self.can_reopen:
            return self
        return self._with(_Handle(self._handle.address), self.outline, self._is_transposed)

    @contextmanager
    def node(self) -> Iterator[StoredTensor]:
        outer, held = current(), self._handle.hold()
        node, file = held.node, held.node.file
        file.check_open()
        with file.options.call(outer) as call, node.at():
            if node.is_stale:
                raise OptionError("this tensor has been replaced or deleted")
            file.add_readers(call)
            file.record_read(call, node.path)
            try:
                yield node
            finally:
                if node.parsed_bytes > SIZES.parsed_bytes:
                    self._handle.queue(_parsed, 1)
                file.check_unchanged()

    @contextmanager
    def opened(self) -> Iterator[SingleView]:
        with self.node() as node:
            view = node.view(self._is_transposed)
            if view.outline.shape != self.outline.shape:  # No stamp shows an edit inside a folder.
                raise replaced(node.file.name)
            yield view

    @contextmanager
    def raw(self) -> Iterator[RawTensor]:
        """From an opening of its own, which ends with the block."""
        with self.detached().opened() as view:
            yield view.raw

    def labels(self, axes: Container[int] = EVERY_AXIS) -> Labels:
        ndim, step = self.outline.ndim, -1 if self._is_transposed else 1
        stored = [own for axis, own in enumerate(range(ndim)[::step]) if axis in axes]
        with self.node() as node:
            return per_axis(node.labels(stored) if stored else (), ndim)[::step]

    def whole(self) -> RawTensor:
        with self.opened() as view:
            return view.whole()

    def select(self, wanted: Sequence[Pick]) -> RawTensor:
        with self.opened() as view:
            return view.select(wanted)

    def index(self, key: Key) -> RawTensor:
        with self.opened() as view:
            return view.index(key)

    def feed(self, take: TakeEntries, expands: bool = True, sheds: Array | None = None) -> bool:
        with self.opened() as view:
            return view.feed(take, expands, sheds)

    @property
    def _is_small(self) -> bool:
        return max(self.outline.count, *self.outline.shape) <= SIZES.block_entries

    def stretches(self, axis: int, blocks_merged: int = 1) -> list[Stretch]:
        if self._is_small:
            return [Stretch(0, self.outline.shape[axis], self.outline.count)]
        if self._is_parsed:
            return unsought_stretches(self.outline, axis, blocks_merged)
        with self.opened() as view:
            return view.stretches(axis, blocks_merged)

    def streams_along(self, axis: int) -> bool:
        if self._is_small or self._is_parsed:
            return self._is_small or fits_in_memory(self.outline)
        with self.opened() as view:
            return view.streams_along(axis)

    def runs(self, longest: int) -> Array:
        if self._is_parsed:
            return spaced(self.outline.shape[0], longest)
        with self.node() as node:
            is_remote = node.file.opened.place.fewest_readers > 1
            return node.view(self._is_transposed).runs(
                longest, SIZES.remote_run_entries * is_remote
            )
