"""What a save goes to, and the opening of it."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from binsparse import containers, formats
from binsparse.containers.base import Container, Group, split_path
from binsparse.errors import ConversionError, OptionError, located
from binsparse.formats.base import Foreign
from binsparse.storage.locating import place_of
from binsparse.storage.places import FolderGuard, LocalPlace, Place
from binsparse.tree.editing import assign, drop_labels, locate, replace_labels, slot_for
from binsparse.tree.finding import root_of
from binsparse.tree.labels import LABELS
from binsparse.tree.nodes import GroupNode, Node
from binsparse.tree.open_file import OpenFile
from binsparse.tree.options import ReadOptions, SaveOptions
from binsparse.tree.overwriting import refuse_loss
from binsparse.tree.reopening import release
from binsparse.tree.stored import ForeignRoot, StoredGroup
from binsparse.tree.tree_header import Key
from binsparse.tree.writing import write_contents, write_members


@dataclass
class Target:
    """A caller's open group; or a place, with the container or other format that it names."""

    name: str
    group: Group | None = None
    place: Place | None = None
    container: Container | None = None
    format: Foreign | None = None
    #: What has been read for it; see `Call.sources`.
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
        """Whether the container was chosen for want of a suffix that names one."""
        if not self.place or not self.container or self.name.startswith("<"):
            return False
        return not containers.for_target(self.place)

    def with_scratch(self, options: SaveOptions) -> SaveOptions:
        """Work spills beside the target, since the system's temporary folder is often memory."""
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
        """A draft that replaces the place if the block ends well. `group` is what it changes."""
        assert self.place
        with self.place.staged(keep, owns_folder) as draft:
            yield draft
            if self.sources and (not keep or split_path(group)):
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
                    if self.group:  # Its members have changed in place, so its headers must too.
                        file.flush()
                    raise
                file.flush()

    @contextmanager
    def committing(
        self, group: str | None, options: SaveOptions
    ) -> Iterator[Callable[[Node], None]]:
        """A function that writes a node at `group`. The file is replaced when the block ends."""
        if group is None and not self.group:
            with self.root(keep=False) as root:
                yield lambda node: write_contents(root, node, options)
        else:
            with self.editing(keep=True, group=group) as node:
                yield lambda member: assign(*locate(node, group), member, options)

    @contextmanager
    def tensor_slot(self, group: str | None, beside: Mapping[Key, Node]) -> Iterator[Group]:
        """The group into which one tensor is about to be written.

        The labels that `beside` holds when the block ends are written next to it.
        """
        if group is None and not self.group:
            with self.root(keep=False) as root:
                yield root
                write_members(root, GroupNode(beside), SaveOptions(), holds_tensor=True)
            return
        with self.editing(keep=True) as node:
            with located(self.name):
                node, key = locate(node, group)
                replacing = slot_for(node, key)
            with replacing as slot:
                yield slot
                if key is not None:
                    write_members(slot, GroupNode(beside), SaveOptions(), holds_tensor=True)
            if key is None and isinstance(labels := beside.get(LABELS), GroupNode):
                replace_labels(node, labels)
            elif key is None:
                drop_labels(node)
