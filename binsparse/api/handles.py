"""`open`: a file as a mapping of groups and lazy tensors."""

from __future__ import annotations

import os
import weakref
from collections import ChainMap
from collections.abc import Iterator, Mapping, MutableMapping, Sequence
from contextlib import ExitStack, contextmanager
from types import MappingProxyType, TracebackType
from typing import Any, Self

from numpy.typing import DTypeLike

from binsparse.api.lazy import Defaults, LazyTensor
from binsparse.api.load import read_node
from binsparse.containers.base import Compression
from binsparse.containers.headers import plain_attrs
from binsparse.errors import ConversionError, NotFoundError, OptionError, warn_unsaved
from binsparse.files import editing
from binsparse.files.arrays import check_library
from binsparse.files.nodes import (
    Branch,
    GroupNode,
    Node,
    PlainNode,
    ValueNode,
    Walk,
    descend,
    tensor_of,
)
from binsparse.files.objects import OpenGroup, plain_key, plan
from binsparse.files.opening import ReadOptions, Session
from binsparse.files.tensor_writing import SaveOptions
from binsparse.files.tree_header import Key
from binsparse.foreign.base import TextOptions
from binsparse.model.formats import FormatLike


class _Abandoned(Exception):  # noqa: N818
    """Unwinds the contexts of a file whose changes are not to be kept."""


def _abandon(closing: ExitStack, error: BaseException | None = None) -> None:
    error = error or _Abandoned()
    closing.__exit__(type(error), error, None)


def _dropped(closing: ExitStack, unsaved: str | None, process: int) -> None:
    _abandon(closing)
    if unsaved and os.getpid() == process:
        warn_unsaved(unsaved)


class _File:
    """What the handles of one `open` share. Dropping the last of them discards any changes."""

    def __init__(
        self,
        closing: ExitStack,
        defaults: Defaults,
        options: SaveOptions | None,
        unsaved: str | None,
    ) -> None:
        """`unsaved` names the file, if its changes would be lost without `close`."""
        self.closing, self.defaults, self.options = closing, defaults, options
        #: Set while a change is under way, and left set if it fails half-done.
        self.is_damaged = False
        self.discard = weakref.finalize(self, _dropped, closing, unsaved, os.getpid())


class Group(OpenGroup, MutableMapping[Key, Any]):
    """A group of a file that `binsparse.open` opened.

    Its values are groups, lazy tensors, arrays of strings and plain values. A key may be a path,
    and "/" is the tensor that the group itself holds.
    """

    def __init__(self, file: _File, node: Branch) -> None:
        self._file, self._node = file, node

    # Comparing by content, as a mapping does, would read the file.
    __eq__ = object.__eq__
    __hash__ = object.__hash__

    @contextmanager
    def _using(self) -> Iterator[Branch]:
        node, defaults = self._node, self._file.defaults
        node.session.check_open()
        with defaults.running(), node.session.at(node.path):
            if isinstance(node, GroupNode) and node.is_stale:
                raise OptionError("this group has been replaced or deleted")
            yield node

    def _wrap(self, node: Node) -> Any:
        if isinstance(node, ValueNode):
            return node.value
        if isinstance(node, PlainNode):
            return node.read()
        if tensor := tensor_of(node):
            _ = tensor.raw  # A bad header is an error now, and not in some later `repr`.
            return LazyTensor(tensor, self._file.defaults, self._file)
        assert isinstance(node, Branch)
        return Group(self._file, node.session.shared(node))

    def __getitem__(self, key: Key) -> Any:
        with self._using() as node:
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
            return node.tree.count() if isinstance(node, GroupNode) else len(node.keys())

    @property
    def attrs(self) -> Mapping[str, Any]:
        """The attributes of the group, or of its tensor. A group's can be changed when writing."""
        with self._using() as node:
            own = dict(node.tensor.raw.attrs) if node.tensor else {}
            if not isinstance(node, GroupNode):
                return MappingProxyType(own)
            if self._file.options and not node.tensor:
                return ChainMap(node.tree.attrs, node.native_attrs())
            return MappingProxyType(node.native_attrs() | node.tree.attrs | own)

    @contextmanager
    def _writing(self) -> Iterator[tuple[GroupNode, SaveOptions]]:
        with self._using() as node:
            if self._file.options is None:
                raise OptionError("the file is open for reading; use mode 'a' to change it")
            assert isinstance(node, GroupNode)
            yield node, self._file.options

    def __setitem__(self, key: Key, value: Any) -> None:
        with self._writing() as (node, options):
            key = plain_key(key)
            planned = plan(value, options, is_leaf=True)
            if isinstance(key, str) and "/" in key and node.key_for(key) is None:
                editing.assign(*editing.locate(node, key), planned, self._changing)
            else:
                editing.assign(node, key, planned, self._changing)

    @contextmanager
    def _changing(self) -> Iterator[None]:
        was_damaged, self._file.is_damaged = self._file.is_damaged, True
        yield
        self._file.is_damaged = was_damaged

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
        """Delete a member and return it loaded, since a lazy one would be gone with it."""
        if default and key not in self:
            return default[0]
        with self._writing() as (node, _):
            to, device = self._file.defaults.to, self._file.defaults.device
            value = read_node(
                descend(node, plain_key(key)),
                to,
                self._file.defaults.request(device=device),
                Walk(),
            )
        del self[key]
        return value

    def __repr__(self) -> str:
        session = self._node.session
        state = "closed" if session.is_closed else f"{len(self)} members"
        return f"<binsparse group {'/' + '/'.join(self._node.path)!r} of {session.name!r}, {state}>"


class File(Group):
    """The outermost group, which also closes the file."""

    def close(self) -> None:
        """Close the file, and commit its changes if it was open for writing."""
        file, session = self._file, self._node.session
        if not file.discard.alive:
            return
        try:
            with session.at(()):
                if file.is_damaged:
                    raise ConversionError("a change failed half-done, so nothing was saved")
                for tree in session.trees.values() if file.options else ():
                    tree.attrs = plain_attrs(tree.attrs)
        except BaseException:
            file.discard.detach()
            _abandon(file.closing)
            raise
        file.discard.detach()
        file.closing.close()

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
        elif self._file.discard.detach():
            _abandon(self._file.closing, error)


def open(
    source: Any,
    mode: str = "r",
    *,
    to: str = "scipy",
    device: Any = None,
    format: FormatLike | None = None,
    structure: str | None = None,
    iso: bool | None = None,
    dtype: DTypeLike | None = None,
    index_dtype: DTypeLike | None = None,
    compression: str | None = None,
    check: bool | str = True,
    max_bytes: int | None = None,
    threads: int | None = None,
    dialect: str | None = None,
    index_base: int = 1,
    field: str | None = None,
    symmetry: str | None = None,
    complex_fields: Sequence[str] | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> File:
    """Open a file as a mapping of groups and lazy tensors, reading nothing yet.

    The keywords from `format` to `compression` are those of `save`, for what is assigned. The
    others are those of `load`, for what is read.

    Args:
        source: As for `load`.
        mode: "r" reads. "w" starts anew and "a" changes what is there; both commit everything
            together when the `with` block ends well, and otherwise nothing.
        check: "structure" skips the checksums. Indices are always checked.

    Examples:
        >>> import binsparse as bsp, scipy.sparse
        >>> with bsp.open("run.h5", "w") as f:
        ...     f["X"] = scipy.sparse.eye_array(1000, format="csr")
        >>> with bsp.open("run.h5") as f:
        ...     f["X"][10:20].shape
        (10, 1000)
    """
    if mode not in ("r", "w", "a"):
        raise OptionError(f"mode must be 'r', 'w' or 'a', not {mode!r}")
    check_library(to, device)
    defaults = Defaults(to, device, threads, max_bytes, check)
    reading = ReadOptions(
        dialect, TextOptions(index_base, field, symmetry), complex_fields, storage_options
    )
    options = SaveOptions(
        format, structure, iso, dtype, index_dtype, Compression.parse(compression)
    )
    if mode == "r" and (dtype is not None or options != SaveOptions()):
        raise OptionError("the options of save are for modes 'w' and 'a'; see LazyTensor.read")
    with ExitStack() as closing, defaults.running():
        root: Branch
        unsaved = None
        if mode == "r":
            session = Session.open(source, reading)
            closing.callback(session.close)
            root = session.root
        else:
            target = editing.Target.of(source, storage_options)
            target.require_container(f"mode {mode!r}")
            if target.group and mode == "w":
                raise OptionError("a group that you opened is changed in place, so use mode 'a'")
            root = closing.enter_context(target.session(mode == "a", reading))
            unsaved = None if target.group else target.name
        return File(
            _File(closing.pop_all(), defaults, None if mode == "r" else options, unsaved), root
        )
