"""A file as a mapping of groups and lazy tensors."""

from __future__ import annotations

import os
import weakref
from collections import ChainMap
from collections.abc import Iterator, Mapping, MutableMapping
from contextlib import ExitStack, contextmanager
from types import EllipsisType, MappingProxyType, TracebackType
from typing import Any, Self

from binsparse.adapters.request import Request
from binsparse.api.lazy_tensor import LazyTensor
from binsparse.containers.headers import plain_attrs
from binsparse.errors import ConversionError, NotFoundError, OptionError, warn_unsaved
from binsparse.runtime.call import current
from binsparse.tree import editing
from binsparse.tree.container_nodes import StoredGroup
from binsparse.tree.finding import descend, root_of
from binsparse.tree.loading import read_node
from binsparse.tree.nodes import ArrayNode, Node, ValueNode
from binsparse.tree.open_file import OpenFile
from binsparse.tree.options import ReadOptions, SaveOptions
from binsparse.tree.reopening import Reopened
from binsparse.tree.stored import CycleGuard, FileGroup, StoredTensor
from binsparse.tree.targets import Target
from binsparse.tree.tree_header import Key
from binsparse.tree.writing import OpenGroup, node_of, plain_key


class _Abandoned(Exception):  # noqa: N818
    """Passed to a file's context managers to make them discard its changes."""


def _abandon(closing: ExitStack, error: BaseException | None = None) -> None:
    error = error or _Abandoned()
    closing.__exit__(type(error), error, None)


def _dropped(closing: ExitStack, unsaved: str | None, process: int) -> None:
    _abandon(closing)
    if unsaved and os.getpid() == process:
        warn_unsaved(unsaved)


class _Opening:
    """State shared by the handles of one `open` call. Dropping them all discards any changes."""

    def __init__(
        self,
        closing: ExitStack,
        request: Request,
        options: SaveOptions | None,
        unsaved: str | None,
    ) -> None:
        """`unsaved` is the file's name if its changes would be lost without `close`, else None."""
        self.closing, self.request, self.options = closing, request, options
        #: Set during a change, and left set if the change fails partway.
        self.is_damaged = False
        self.discard = weakref.finalize(self, _dropped, closing, unsaved, os.getpid())


class Group(OpenGroup, MutableMapping[Key, Any]):
    """A group in a file opened with `binsparse.open`, used like a dict.

    Its values are groups, lazy tensors, string arrays and plain values. A key may be a path such
    as "a/b". If the group itself holds a tensor, the key "/" returns that tensor.
    """

    def __init__(self, opening: _Opening, node: FileGroup) -> None:
        self._opening, self._node = opening, node

    # Comparing by content, as a mapping does, would read the file.
    __eq__ = object.__eq__
    __hash__ = object.__hash__

    @contextmanager
    def _using(self) -> Iterator[FileGroup]:
        node = self._node
        node.file.check_open()
        with node.file.options.call(), node.at():
            if node.is_stale:
                raise OptionError("this group has been replaced or deleted")
            yield node

    def _wrap(self, node: Node) -> Any:
        if isinstance(node, ValueNode):
            return node.value
        if isinstance(tensor := node.tensor, StoredTensor):
            with tensor.at():
                if not tensor.lazy.is_large_text:
                    tensor.lazy.raw  # noqa: B018 (Parse now, to find errors and the true count.)
            return LazyTensor(Reopened(tensor, self._opening), self._opening.request)
        if isinstance(node, ArrayNode):
            return node.read()
        assert isinstance(node, FileGroup)
        node.file.track(node)
        return Group(self._opening, node)

    def __getitem__(self, key: Key) -> Any:
        with self._using() as node:
            if isinstance(key, slice | tuple | EllipsisType) and node.tensor:
                raise ConversionError("this is a group; slice its own tensor, as in f['/'][:10]")
            return self._wrap(descend(node, plain_key(key)))

    def __contains__(self, key: object) -> bool:
        with self._using() as node:
            try:
                found = descend(node, plain_key(key), explain=False)
            except (NotFoundError, ConversionError):
                return False
            return found is not node or node.tensor is not None

    def __iter__(self) -> Iterator[Key]:
        with self._using() as node:
            return iter(node.keys())

    def __len__(self) -> int:
        with self._using() as node:
            return node.tree.count() if isinstance(node, StoredGroup) else len(node.keys())

    @property
    def attrs(self) -> Mapping[str, Any]:
        """The attributes of the group or its tensor. Only a group's are editable, when writing."""
        with self._using() as node:
            own = dict(node.tensor.header.attrs) if node.tensor else {}
            if isinstance(node, StoredGroup) and self._opening.options and not node.tensor:
                return ChainMap(node.tree.attrs, node.native_attrs())
            return MappingProxyType(node.all_attrs() | own)

    @contextmanager
    def _writing(self) -> Iterator[tuple[StoredGroup, SaveOptions]]:
        with self._using() as node:
            if self._opening.options is None:
                raise OptionError("the file is open for reading; use mode 'a' to change it")
            assert isinstance(node, StoredGroup)
            call, options = current(), self._opening.options
            call.scratch, call.sources, call.is_copying = options.scratch, options.sources, True
            yield node, options

    def __setitem__(self, key: Key, value: Any) -> None:
        with self._writing() as (node, options):
            key = plain_key(key)
            new = node_of(value, options)
            if isinstance(key, str) and "/" in key and node.key_for(key) is None:
                editing.assign(*editing.locate(node, key), new, options, self._changing)
            else:
                editing.assign(node, key, new, options, self._changing)

    @contextmanager
    def _changing(self) -> Iterator[None]:
        was_damaged, self._opening.is_damaged = self._opening.is_damaged, True
        yield
        self._opening.is_damaged = was_damaged

    def __delitem__(self, key: Key) -> None:
        with self._writing() as (node, _):
            key = plain_key(key)
            if key not in self:
                descend(node, key)
                raise NotFoundError("the group holds no tensor of its own")
            if (found := node.key_for(key)) is None:
                node, found = editing.locate(node, str(key))
            with self._changing():
                editing.delete(node, found)

    def pop(self, key: Key, *default: Any) -> Any:
        """Delete a member and return it fully loaded, since a lazy tensor would become invalid."""
        if default and key not in self:
            return default[0]
        with self._writing() as (node, _):
            value = read_node(descend(node, plain_key(key)), self._opening.request, CycleGuard())
        del self[key]
        return value

    def popitem(self) -> tuple[Key, Any]:
        """As `pop`, for the first member. Returns its key too."""
        for key in self:
            return key, self.pop(key)
        raise NotFoundError("the group is empty")

    def clear(self) -> None:
        """Delete every member, without reading any."""
        for key in reversed([*self]):  # The items of a list are numbered anew after a deletion.
            del self[key]

    def __repr__(self) -> str:
        file = self._node.file
        state = "closed" if file.is_closed else f"{len(self)} members"
        return f"<binsparse group {'/' + '/'.join(self._node.path)!r} of {file.name!r}, {state}>"


class File(Group):
    """The root group that `binsparse.open` returns. Use it in a `with` block, or call `close`."""

    @classmethod
    def _open(
        cls, source: Any, mode: str, reading: ReadOptions, request: Request, options: SaveOptions
    ) -> File:
        if mode not in ("r", "w", "a"):
            raise OptionError(f"mode must be 'r', 'w' or 'a', not {mode!r}")
        with ExitStack() as closing, reading.call():
            if mode == "r":
                if options.dtype is not None or options != SaveOptions():
                    raise OptionError(
                        "the options of save are for modes 'w' and 'a'; see LazyTensor.read"
                    )
                closing.callback((file := OpenFile.open(source, reading)).close)
                root = root_of(file)
                return cls(_Opening(closing.pop_all(), request, None, None), root)
            target = Target.of(source, reading.storage_options)
            target.require_container(f"mode {mode!r}")
            if target.group and mode == "w":
                raise OptionError("a group that you opened is changed in place, so use mode 'a'")
            root = closing.enter_context(target.editing(mode == "a", reading))
            unsaved = None if target.group else target.name
            options = target.with_scratch(options).for_members()
            return cls(_Opening(closing.pop_all(), request, options, unsaved), root)

    def close(self) -> None:
        """Close the file, and commit its changes if it was open for writing."""
        opening, file = self._opening, self._node.file
        if not opening.discard.detach():
            return
        try:
            with file.at(()):
                if opening.is_damaged:
                    raise ConversionError("a change failed half-done, so nothing was saved")
                for tree in file.trees.values() if opening.options else ():
                    tree.attrs = plain_attrs(tree.attrs)
        except BaseException:
            _abandon(opening.closing)
            raise
        opening.closing.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        if error is None:
            self.close()
        elif self._opening.discard.detach():
            _abandon(self._opening.closing, error)
