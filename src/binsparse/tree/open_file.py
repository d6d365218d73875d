"""An open source file, with caches of its tensors and tree headers."""

from __future__ import annotations

import errno
import os
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable
from contextlib import ExitStack
from typing import Any, Self, TypeAlias, TypeVar, cast

from binsparse import containers, formats
from binsparse.containers.base import Group
from binsparse.errors import BinsparseError, OptionError, located
from binsparse.formats.base import Contents, Probe
from binsparse.runtime.caching import cached_property
from binsparse.runtime.call import Call
from binsparse.runtime.threads import thread_count
from binsparse.storage.locating import place_of
from binsparse.storage.places import FileObjectPlace, LocalPlace, Opened, Place, local_location
from binsparse.storage.replacement import is_same_file
from binsparse.tree.nodes import Node
from binsparse.tree.options import ReadOptions
from binsparse.tree.tree_header import TreeHeader

NodePath: TypeAlias = tuple[str, ...]
Found = TypeVar("Found")

# Enough that a loop over `f["X"][i]` parses each header once, without using up file descriptors.
TENSORS_KEPT = 64


class ReplacedError(OSError):
    """Another program replaced the source while it was being read."""


class OpenFile:
    def __init__(
        self,
        opened: Opened,
        name: str,
        root: Group | None,
        options: ReadOptions,
        closing: ExitStack,
    ) -> None:
        self.opened, self.name, self.options, self.root = opened, name, options, root
        self.kind = root.kind if root else ""
        self.closing, self.is_closed, self.process = closing, False, os.getpid()
        #: Where to reopen the file, and a stamp from opening it that detects later changes.
        self.place: Place | None = None
        self.stamp: Hashable = None
        self._source: Place | None = None
        self.trees: dict[NodePath, TreeHeader] = {}
        self._recent: OrderedDict[NodePath, Any] = OrderedDict()
        self._in_use: weakref.WeakSet[Any] = weakref.WeakSet()
        self._lock = threading.Lock()

    @classmethod
    def of_group(cls, root: Group, name: str, options: ReadOptions) -> OpenFile:
        return cls(Opened(LocalPlace(os.curdir), None), name, root, options, ExitStack())

    @classmethod
    def open(cls, source: Any, options: ReadOptions) -> OpenFile:
        if adopted := containers.adopt(source):
            return cls.of_group(*adopted[:2], options)
        place = place_of(source, options.storage_options)
        with ExitStack() as closing, located(place.name):
            opened, stamp = place.open_stamped()
            closing.callback(opened.close)
            opened = opened if options.table else formats.unwrapped(opened, closing)
            container = None if options.table else containers.recognise(opened)
            root = container.open(opened, closing) if container else None
            file = cls(opened, place.name, root, options, closing.pop_all())
        file._source = place
        if not any(isinstance(one, FileObjectPlace) for one in getattr(place, "places", [place])):
            file.place, file.stamp = place, stamp
        return file

    def close(self) -> None:
        self.is_closed = True
        # Nodes refer back to the file, and the cycle would keep their arrays alive.
        self._recent.clear()
        self.trees.clear()
        self.__dict__.pop("foreign", None)
        self.closing.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        try:
            if not self.is_closed and isinstance(error, BinsparseError | OSError | None):
                self.check_unchanged()
        finally:
            self.close()

    def flush(self) -> None:
        for path, tree in self.trees.items():
            with self.at(path):
                tree.flush()

    def at(self, path: NodePath) -> located:
        return located(self.name, "/".join(path))

    def add_readers(self, call: Call) -> None:
        """Use enough threads to hide a server's latency, unless the caller set `threads`."""
        call.is_remote = (readers := self.opened.place.fewest_readers) > 1
        if not call.threads and call.is_remote:
            call.threads = max(thread_count(), readers)

    def record_read(self, call: Call, path: NodePath) -> None:
        """Record what a save reads, so that it can refuse to overwrite its source and lose data."""
        call.sources[self.location, path] = self.options

    @cached_property
    def location(self) -> str:
        if self._source:
            return self._source.location()
        return local_location(self.root.filename() if self.root else self.name)

    def check_open(self) -> None:
        if self.is_closed:
            raise OptionError(f"{self.name} is closed")

    def check_unchanged(self) -> None:
        """Raise if the source changed. Replacing an open local file is harmless; editing is not."""
        if not (place := self.place) or (stamp := place.stamp()) == self.stamp:
            return
        is_held = isinstance(place, LocalPlace) and self.opened.data
        if not is_held or is_same_file(stamp, self.stamp):
            raise replaced(self.name)

    def tensor_at(self, path: NodePath, find: Callable[[], Found]) -> Found:
        with self._lock:
            if path in self._recent:
                self._recent.move_to_end(path)
                return cast(Found, self._recent[path])
        node = find()
        with self._lock:
            self._recent[path] = node
            if node:
                self._in_use.add(node)
            if len(self._recent) > TENSORS_KEPT:
                self._recent.popitem(last=False)
        return node

    def track(self, node: object) -> None:
        """Track a node that a user holds, so that it can be marked stale if it is replaced."""
        with self._lock:
            self._in_use.add(node)

    def forget(self, path: NodePath, below: bool = True, keeps_group: bool = False) -> None:
        """Drop the cached state of a member that is being replaced, and mark its nodes stale."""

        def affected(other: NodePath) -> bool:
            return other[: len(path)] == path if below else other == path

        for node in self._in_use:
            # A group's handle stays valid when only its contents are replaced.
            survives = node.path == path and keeps_group and isinstance(node, Node)
            node.is_stale |= affected(node.path) and not survives
        for known in [*filter(affected, self._recent)]:
            del self._recent[known]
        # A header is cached only if its parent's is, so most replacements can skip this scan.
        if below and path in self.trees:
            self.trees = {known: tree for known, tree in self.trees.items() if not affected(known)}

    @cached_property
    def foreign(self) -> tuple[str, Contents] | None:
        """If this is another tool's file, the name of its format and the matrices in it."""
        probe = Probe(self.opened, self.root, self.closing, self.options)
        with self.at(()):
            format = formats.recognise(probe)
            return (format.name, format.open(probe)) if format else None


def replaced(name: str) -> OSError:
    return ReplacedError(errno.ESTALE, "Replaced since it was opened; open it again", name)
