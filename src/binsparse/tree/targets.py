"""Opening the target of a save, and refusing to lose data when the target is also the source."""

from __future__ import annotations

import operator
import os
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from binsparse import containers, formats
from binsparse.containers.base import Container, Group, split_path
from binsparse.errors import (
    ConversionError,
    FormatError,
    NotFoundError,
    OptionError,
    listing,
    located,
)
from binsparse.formats.base import Foreign
from binsparse.ops.labels import NAMES
from binsparse.runtime.memory import Array
from binsparse.storage.locating import place_of
from binsparse.storage.places import FolderGuard, LocalPlace, Place
from binsparse.tree.container_nodes import StoredGroup
from binsparse.tree.editing import assign, locate, replace_labels, slot_for
from binsparse.tree.finding import find, root_of
from binsparse.tree.labels import LABELS, parse_member
from binsparse.tree.nodes import GroupNode, Node
from binsparse.tree.open_file import OpenFile
from binsparse.tree.options import ReadOptions, SaveOptions
from binsparse.tree.reopening import release
from binsparse.tree.stored import CycleGuard, FileGroup, ForeignRoot, StoredNode, StoredTensor
from binsparse.tree.tree_header import Key
from binsparse.tree.writing import write_contents, write_members

#: Something that a file holds: its path, and for a tensor its shape or the names of its axes.
Item = tuple[str, Array | tuple[int, ...] | None]
#: Ends the path of a tensor's shape.
SHAPE = "\0"


@dataclass
class Target:
    """A save's destination: the caller's open group, or a place with its container or format."""

    name: str
    group: Group | None = None
    place: Place | None = None
    container: Container | None = None
    format: Foreign | None = None
    #: The sources read while writing this target; see `Call.sources`.
    sources: dict[Any, ReadOptions] = field(default_factory=dict)

    @classmethod
    def of(cls, target: Any, storage_options: Mapping[str, Any] | None) -> Target:
        if adopted := containers.adopt(target):
            group, name, writable = adopted
            if not writable:
                raise OptionError(f"{name} is open for reading only")
            return cls(name, group)
        place = place_of(target, storage_options)
        container = containers.for_target(place)
        format = None if container else formats.for_target(place)
        return cls(
            place.name, None, place, container or (None if format else containers.default()), format
        )

    @property
    def kind(self) -> str:
        return self.group.kind if self.group else self.container.name if self.container else ""

    @property
    def is_by_default(self) -> bool:
        """Whether the default container was chosen because the suffix names no file type."""
        if not self.place or not self.container or self.name.startswith("<"):
            return False
        return not containers.for_target(self.place)

    def with_scratch(self, options: SaveOptions) -> SaveOptions:
        """Default `scratch` to the target's folder, since the system's temp folder is often RAM."""
        options = replace(options, sources=self.sources)
        if options.scratch or not isinstance(self.place, LocalPlace):
            return options
        return replace(options, scratch=os.path.dirname(os.path.realpath(self.place.path)))

    def needs_container(self, purpose: str) -> ConversionError:
        assert self.format
        return ConversionError(
            f"{purpose} needs a Binsparse container, not {self.format.name}; "
            f"use {containers.written_suffixes()}"
        )

    def require_container(self, purpose: str) -> None:
        if self.format:
            with located(self.name):
                raise self.needs_container(purpose)

    def check_profile(self, options: SaveOptions, in_group: bool) -> None:
        inside = bool(self.group and self.group.name.strip("/"))
        options.profile.check_target(self.name, self.kind, in_group or inside)

    @contextmanager
    def staged(
        self, keep: bool, owns_folder: FolderGuard | None, group: str | None = None
    ) -> Iterator[Path]:
        """Yield a temporary path that replaces the target on success. `group` is what changes."""
        assert self.place
        with self.place.staged(keep, owns_folder) as draft:
            yield draft
            if self.sources and (not keep or group is not None):
                with located(self.name):
                    refuse_loss(self.place, draft, group, self.sources)
            if sys.platform == "win32":
                release(self.place.location())

    @contextmanager
    def root(self, keep: bool, group: str | None = None) -> Iterator[Group]:
        if self.group:
            try:
                yield self.group
            finally:
                self.group.after_changes()
            return
        assert self.place and self.container
        with (
            self.staged(keep, self.container.owns_folder, group) as path,
            self.container.edit(path, self.name) as root,
        ):
            yield root

    @contextmanager
    def editing(
        self, keep: bool, options: ReadOptions | None = None, group: str | None = None
    ) -> Iterator[StoredGroup]:
        with self.root(keep, group) as root:
            with OpenFile.of_group(root, self.name, options or ReadOptions()) as file:
                if self.place and isinstance(other := root_of(file), ForeignRoot):
                    with file.at(()):
                        raise ConversionError(
                            f"{other.container} files are only read, not added to"
                        )
                try:
                    yield StoredGroup(file, (), root)
                except BaseException:
                    if self.group:  # The members were changed in place, so update the headers too.
                        file.flush()
                    raise
                file.flush()

    @contextmanager
    def committing(
        self, group: str | None, options: SaveOptions
    ) -> Iterator[Callable[[Node], None]]:
        """Yield a function that writes a node at `group`. The file is replaced on exit."""
        if group is None and not self.group:
            with self.root(keep=False) as root:
                yield lambda node: write_contents(root, node, options)
        else:
            with self.editing(keep=True, group=group) as node:
                yield lambda member: assign(*locate(node, group), member, options)

    @contextmanager
    def tensor_slot(self, group: str | None, beside: Mapping[Key, Node]) -> Iterator[Group]:
        """Yield the group to write one tensor into.

        On exit, the labels that `beside` holds by then are written next to the tensor.
        """
        if group is None and not self.group:
            with self.root(keep=False) as root:
                yield root
                write_members(root, GroupNode(beside), SaveOptions(), holds_tensor=True)
            return
        with self.editing(keep=True, group=group) as node:
            with located(self.name):
                node, key = locate(node, group)
                replacing = slot_for(node, key)
            with replacing as slot:
                yield slot
                if key is not None:
                    write_members(slot, GroupNode(beside), SaveOptions(), holds_tensor=True)
            if key is None:
                replace_labels(node, beside.get(LABELS))


def refuse_loss(
    target: Place,
    draft: Path,
    group: str | None,
    sources: Mapping[tuple[str, tuple[str, ...]], ReadOptions],
) -> None:
    """Raise if the save read from `group` in the target, and the draft would lose some of it."""
    names = tuple(split_path(group))
    top = f"{target.location()}{os.sep}"
    # A source may be a folder within the target, which is then one of the target's groups.
    read = (
        options
        for (location, path), options in sources.items()
        if (folder := f"{location}{os.sep}").startswith(top)
        and (*folder.removeprefix(top).split(os.sep)[:-1], *path)[: len(names)] == names
    )
    if (options := next(read, None)) is None:
        return
    options = replace(options, progress=False)
    with (
        OpenFile.open(target, options) as old_file,
        OpenFile.open(LocalPlace(draft, target.name), ReadOptions()) as new_file,
    ):
        try:
            old = find(old_file, group)
        except NotFoundError:
            return
        new = find(new_file, group)
        lost = _lost(old, new) and _lost(_sole_member(old), _sole_member(new))
        if not lost and isinstance(old, ForeignRoot) and isinstance(new, ForeignRoot):
            lost = [f"the name {key}" for key in old.keys() if new.key_for(key) is None]
    if lost:
        items = listing(dict.fromkeys(lost))
        raise ConversionError(
            f"it is also the source, and would lose {items}; save under another name"
        )


def _lost(old: Node, new: Node) -> list[object]:
    kept = dict(_contents(new, "", CycleGuard()))
    lost = list[object]()
    for path, held in _contents(old, "", CycleGuard()):
        now = kept.get(path)
        if path not in kept:
            is_in_lost_group = lost and path.startswith((f"{lost[-1]}/", f"{lost[-1]} on "))
            if not is_in_lost_group and not path.endswith(SHAPE):
                lost.append(path)
        elif isinstance(held, tuple) and isinstance(now, tuple):
            if len(held) == len(now) and any(map(operator.gt, sorted(held), sorted(now))):
                owner = path.removesuffix(SHAPE).rstrip("/")
                lost.append(f"part of the shape {held}" + (f" of {owner}" if owner else ""))
        elif isinstance(held, np.ndarray) and isinstance(now, np.ndarray):
            known = set(now.tolist())
            lost += [name for name in held.tolist() if name not in known]
    return lost


def _sole_member(node: Node) -> Node:
    """Return a group's only member, as reading does for a single matrix, or else the node."""
    if isinstance(node, StoredGroup) and not node.tensor and not _attributes(node):
        if len(keys := node.keys()) == 1:
            return node.child(keys[0])
    return node


def _attributes(node: StoredNode) -> list[str]:
    return [*node.attribute_names(), *(node.attrs if isinstance(node, FileGroup) else ())]


def _contents(node: Node, path: str, guard: CycleGuard) -> Iterator[Item]:
    if not isinstance(node, StoredNode):
        return
    yield from ((f"{path}@{name}", None) for name in _attributes(node))
    group = node.resolve()
    yield from ((f"{path}{key}", None) for key in node.passed_over(group))
    if not isinstance(group, FileGroup):
        return
    if tensor := group.tensor:
        yield from _tensor_contents(tensor, path)
    with guard.entering(group):
        for key in group.keys():
            child = group.child(key)
            if key == LABELS and tensor and isinstance(child, FileGroup):
                ndim = tensor.header.ndim  # `_tensor_contents` has listed the tensor's own labels.
                own = (name for name in child.keys() if not parse_member(name, ndim))
                yield from ((f"{path}{key}/{name}", None) for name in own)
            else:
                yield f"{path}{key}", None
                yield from _contents(child, f"{path}{key}/", guard)


def _tensor_contents(tensor: StoredTensor, path: str) -> Iterator[Item]:
    """Yield a tensor's attributes, labels and shape, ignoring the order of its axes."""
    yield from ((f"{path}@{name}", None) for name in tensor.header.attrs)
    with suppress(FormatError):  # Unreadable labels do not count as lost.
        axes = tensor.labels()
        for kind, count in Counter(kind for kinds in axes for kind in kinds).items():
            yield f"{path}{LABELS}/{kind}", None
            yield from ((f"{path}{LABELS}/{kind} on {n + 1} axes", None) for n in range(1, count))
        if names := [kinds[NAMES].astype("T") for kinds in axes if NAMES in kinds]:
            yield f"{path}{LABELS}/{NAMES}", np.concatenate(names)
    yield path + SHAPE, tensor.header.shape
