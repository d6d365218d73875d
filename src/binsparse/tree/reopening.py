"""A lazy tensor that reopens its file on demand."""

from __future__ import annotations

import copy
import os
import weakref
from collections import deque
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from binsparse.errors import ConversionError, OptionError, location
from binsparse.lazy.base import Cuts, Lazy
from binsparse.lazy.stored import Parsed, Stored
from binsparse.model.raw_tensor import Entries, RawTensor
from binsparse.ops.keys import Pick
from binsparse.ops.labels import EVERY_AXIS, Labels, LazyColumns, per_axis
from binsparse.ops.loading import check_sizes
from binsparse.runtime.call import Call, current, stepwise
from binsparse.runtime.limits import SIZES
from binsparse.storage.places import LocalPlace
from binsparse.tree.finding import Address, choose, find, labels_and_beside
from binsparse.tree.open_file import OpenFile, replaced
from binsparse.tree.options import ReadOptions
from binsparse.tree.stored import FileGroup, StoredNode, StoredTensor


def _close(file: OpenFile) -> None:
    if file.process == os.getpid():
        file.close()


class _Owner:
    """Closes a file when this object is garbage-collected."""

    def __init__(self, file: OpenFile) -> None:
        weakref.finalize(self, _close, file)


class _Held(NamedTuple):
    node: StoredTensor
    #: Keeps the file open, unless a user closes it.
    owner: object


# No lock, because a fork could copy it while it is held. Deque operations are atomic.
_open: deque[weakref.ref[Reopened]] = deque()
_parsed: deque[weakref.ref[Reopened]] = deque()


class Reopened(Lazy):
    """Reads with its file's options, names the file in errors, and reopens it when needed."""

    def __init__(self, node: StoredTensor, owner: object) -> None:
        """`owner` keeps the node's file open."""
        with node.at():
            self.header = node.lazy.header
            self._is_parsed = node.lazy.in_memory or isinstance(node.lazy, Parsed)
        self.name = location(node.file.name, "/".join(node.path))
        self._address, self._memo = Address.of(node), node.lazy.memo
        self.can_reopen, self.open_axes = self._address is not None, node.lazy.open_axes
        self._held: _Held | None = _Held(node, owner)
        #: The tensor that this one was detached from. Its file is reused while it stays open.
        self._lender: weakref.ref[Reopened] | None = None
        self._process = os.getpid()

    @classmethod
    def at(
        cls,
        source: Any,
        group: str | None,
        options: ReadOptions,
        left_out: dict[object, None] | None = None,
        check: Callable[[Stored], None] | None = None,
    ) -> Reopened:
        """Open the single matrix in a file or group. Add the names of the rest to `left_out`."""
        file = OpenFile.open(source, options)
        with ExitStack() as on_failure, options.call(current()), file.at(()):
            on_failure.callback(file.close)
            chosen = choose(asked := find(file, group), needs_matrix=True)
            assert isinstance(asked, StoredNode) and isinstance(chosen, FileGroup)
            node = chosen.tensor
            assert node
            with node.at():
                lazy = cls(node, _Owner(file))
                if check:
                    check(node.lazy)
                if not lazy._is_parsed:
                    check_sizes(node.lazy.raw)
                if left_out is not None:
                    beside = labels_and_beside(chosen, has_labels=True)[1]
                    left_out |= dict.fromkeys([*asked.passed_over(chosen), *beside])
            on_failure.pop_all()
        return lazy

    def __getstate__(self) -> dict[str, Any]:
        if not self.can_reopen:
            raise ConversionError(
                "only a tensor that was opened for reading by path or URL can be pickled"
            )
        return self.__dict__ | {"_held": None, "_lender": None, "_inherited": None}

    def detached(self) -> Lazy:
        if not self.can_reopen:
            return self
        other = copy.copy(self)
        other._lender = weakref.ref(self) if self._held else self._lender
        return other

    def _hold(self) -> _Held:
        address, held = self._address, self._held
        if address and self._process != os.getpid():
            # A file descriptor survives a fork, but connections and library threads do not.
            self._process, self._inherited, self._lender = os.getpid(), held, None
            if not isinstance(address.place, LocalPlace) or (held and held.node.file.is_closed):
                self._address = address = replace(address, place=address.place.reconnected())
                held = self._held = None
        if held:
            return held
        lender = self._lender() if self._lender else None
        if lender and (held := lender._held) and not held.node.file.is_closed:
            return held
        assert address
        node = address.open()
        node.lazy.memo = self._memo
        held = _Held(node, _Owner(node.file))
        if not current().is_task:
            self._held, is_folder = held, not node.file.opened.data and not self._is_parsed
            for _ in range(len(self.header.arrays) if is_folder else 1):
                self._queue(_open, SIZES.open_files)
        return held

    def _queue(self, tensors: deque[weakref.ref[Reopened]], most: int) -> None:
        """Queue this tensor and release the oldest files beyond `most`, each once it is idle."""
        if not self.can_reopen or not self._held or not isinstance(self._held.owner, _Owner):
            return
        tensors.append(weakref.ref(self))
        with suppress(IndexError):
            while len(tensors) > most:
                if (oldest := tensors.popleft()()) and oldest is not self:
                    oldest._held = None

    def in_use(self, held: _Held | None = None) -> AbstractContextManager[StoredTensor]:
        outer = current()
        tensor, node = outer.reading
        return nullcontext(node) if tensor is self else _Use(self, held or self._hold(), outer)

    def labels(self, axes: Container[int] = EVERY_AXIS) -> Labels:
        wanted = [axis for axis in range(self.header.ndim) if axis in axes]
        with self.in_use() as node:
            labels = per_axis(node.labels(wanted) if wanted else (), self.header.ndim)
        return [
            LazyColumns({kind: partial(self._column, axis, kind) for kind in kinds})
            for axis, kinds in enumerate(labels)
        ]

    def _column(self, axis: int, kind: str) -> Any:
        with self.in_use() as node:
            return node.labels([axis])[axis][kind]

    def select(self, picks: Sequence[Pick]) -> RawTensor:
        with self.in_use() as node:
            return node.lazy.select(picks)

    def load(self, shared: bool = False) -> RawTensor:
        with self.in_use() as node:
            return node.lazy.load(shared)

    @contextmanager
    def in_file(self) -> Iterator[RawTensor | None]:
        with self.in_use() as node, node.lazy.in_file() as raw:
            yield raw

    def entries(self) -> Iterator[Entries]:
        held = self._hold()
        return stepwise(held.node.lazy.entries, partial(self.in_use, held))

    def cuts(self, axis: int, entries: int) -> Cuts | None:
        header = self.header
        if max(header.most_entries, *header.shape) <= min(entries, SIZES.block_entries):
            return Cuts.even(header.shape[axis], header.most_entries, entries)
        if self._is_parsed:  # Each block could need a new parse if the file were evicted.
            return None
        with self.in_use() as node:
            return node.lazy.cuts(axis, entries)

    def shortest_read(self) -> int:
        if self._is_parsed or self.header.count <= SIZES.run_entries:
            return max(self.header.count, SIZES.run_entries)
        with self.in_use() as node:
            return max(node.lazy.shortest_read(), SIZES.remote_run_entries * current().is_remote)


class _Use:
    """Applies the file's options, names it in errors, and checks on exit that it is unchanged."""

    def __init__(self, tensor: Reopened, held: _Held, outer: Call) -> None:
        self.tensor, self.held, self.context = tensor, held, held.node.file.options.call(outer)

    def __enter__(self) -> StoredTensor:
        node, file = self.held.node, self.held.node.file
        file.check_open()
        if node.is_stale:
            with node.at():
                raise OptionError("this tensor has been replaced or deleted")
        call = self.context.__enter__()
        file.add_readers(call)
        file.record_read(call, node.path)
        if not file.opened.data:  # A folder's stamp does not reveal edits inside it.
            with ExitStack() as on_failure:
                on_failure.push(self)
                if node.lazy.header.shape != self.tensor.header.shape:
                    raise replaced(file.name)
                on_failure.pop_all()
        call.reading = self.tensor, node
        return node

    def __exit__(self, kind: Any, error: BaseException | None, trace: Any) -> None:
        tensor, node = self.tensor, self.held.node
        self.context.__exit__(kind, error, trace)
        if tensor._is_parsed and tensor.header.nbytes > SIZES.parsed_bytes:
            tensor._queue(_parsed, 1)
        node.file.check_unchanged()
        if error:
            node.at().__exit__(kind, error, trace)


def release(location: str) -> None:
    """Close our cached handles to a file, since Windows cannot replace an open file."""
    for tensor in filter(None, (reference() for reference in [*_open, *_parsed])):
        if tensor._held and tensor._held.node.file.location == location:
            tensor._held = None
