"""Opening a target, and changing the members of a container that may hold other things."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import Any

from binsparse import containers, foreign
from binsparse.containers.base import Container, Group, split_path
from binsparse.containers.headers import KEY, TREE_KEY
from binsparse.errors import ConversionError, OptionError, listing, located, note
from binsparse.files.labels import LABELS, axis_of
from binsparse.files.nodes import CatalogueNode, GroupNode, PlainNode, descend
from binsparse.files.objects import GroupPlan, Plan, fill_group, write_member
from binsparse.files.opening import ReadOptions, Session
from binsparse.files.tree_header import TENSOR_ARRAY, Key, member_of
from binsparse.foreign.base import Foreign
from binsparse.runtime import limits
from binsparse.storage.locating import place_of
from binsparse.storage.places import Place


@dataclass
class Target:
    """A caller's open group; or a place, with the container or other format that it names."""

    name: str
    group: Group | None = None
    place: Place | None = None
    container: Container | None = None
    format: Foreign | None = None

    @classmethod
    def of(cls, target: Any, storage_options: Mapping[str, Any] | None) -> Target:
        if adopted := containers.adopt(target):
            group, name, writable = adopted
            if not writable:
                raise OptionError(f"{name} is open for reading only")
            return cls(name, group)
        place = place_of(target, storage_options)
        container = containers.for_target(place)
        format = None if container else foreign.for_target(place)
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

    def needs_container(self, purpose: str) -> ConversionError:
        assert self.format
        return ConversionError(
            f"{purpose} needs a Binsparse container, not {self.format.name}; "
            "use .bsp.h5, .bsp.npz, .zarr or .bspnpy"
        )

    def require_container(self, purpose: str) -> None:
        if self.format:
            with located(self.name):
                raise self.needs_container(purpose)

    @contextmanager
    def root(self, keep: bool) -> Iterator[Group]:
        if self.group:
            try:
                yield self.group
            finally:
                self.group.settle()
            return
        assert self.place and self.container
        with (
            self.place.staged(keep, self.container.owns_folder) as path,
            self.container.edit(path, self.name) as root,
        ):
            yield root

    @contextmanager
    def session(self, keep: bool, options: ReadOptions | None = None) -> Iterator[GroupNode]:
        with self.root(keep) as root:
            with Session.of_group(root, self.name, options or ReadOptions()) as session:
                if self.place and isinstance(other := session.root, CatalogueNode):
                    with session.at(()):
                        raise ConversionError(f"{other.kind} files are only read, not added to")
                try:
                    yield GroupNode(session, (), root)
                except BaseException:
                    if self.group:  # Its members have changed in place, so its headers must too.
                        session.flush()
                    raise
                session.flush()

    @contextmanager
    def committing(self, group: str | None) -> Iterator[Callable[[Plan], None]]:
        """A function that writes a plan at `group`. The file is replaced when the block ends."""
        if group is None and not self.group:
            with self.root(keep=False) as root:
                yield lambda planned: fill_group(root, _as_group(planned))
        else:
            with self.session(keep=True) as node:
                yield lambda planned: assign(*locate(node, group), planned)

    @contextmanager
    def tensor_slot(self, group: str | None) -> Iterator[Group]:
        """The group into which one tensor is about to be written."""
        if group is None and not self.group:
            with self.root(keep=False) as root:
                yield root
            return
        with self.session(keep=True) as node:
            with located(self.name):
                node, key = locate(node, group)
                replacing = _slot(node, key)
            with replacing as slot:
                yield slot
            if key is None:
                _review_labels(node)


def _as_group(planned: Plan) -> GroupPlan:
    if not isinstance(planned, GroupPlan):
        raise ConversionError("only an array of numbers, a dict or a list can be a whole file")
    return planned


def locate(node: GroupNode, path: str | None) -> tuple[GroupNode, Key | None]:
    """The group that is to hold a path, created as far as it is missing, and the key in it.

    The key is None for the group's own contents.
    """
    names = split_path(path)
    limits.check_nesting(len(node.path) + len(names))
    for depth, name in enumerate(names[:-1]):
        # As in reading, a key with slashes in it comes before a path.
        if node.key_for(rest := "/".join(names[depth:])) is not None:
            return node, rest
        if node.key_for(name) is None:
            assign(node, name, GroupPlan())
        child = descend(node, name)
        if not isinstance(child, GroupNode):
            raise ConversionError(f"{name!r} is not a group")
        node = child
    return node, names[-1] if names else None


def _tensor_arrays(node: GroupNode) -> list[str]:
    return list(filter(node.tree.is_tensor_array, node.group.names())) if node.tensor else []


def _old_contents(node: GroupNode, planned: GroupPlan) -> list[str]:
    """The members that make up the group's own tensor or dict. Any others are to be kept."""
    tree, old = node.tree, _tensor_arrays(node)
    needed = [tree.member_name(key) for key, _ in planned.members]
    taken = set(node.group.names())
    if planned.write_tensor:
        taken |= set(map(str, tree.listed))
        needed += filter(TENSOR_ARRAY.fullmatch, taken)
    else:
        old += filter(None, map(member_of, tree.listed.values()))
    if in_the_way := taken.intersection(needed).difference(old):
        raise ConversionError(
            f"the name {min(in_the_way)!r} collides with what the group already holds; "
            "save into a group of its own"
        )
    return old


@contextmanager
def _replacing_contents(node: GroupNode, old: list[str], is_tensor: bool) -> Iterator[Group]:
    tree = node.tree
    node.session.forget(node.path, below=not is_tensor, keeps_group=True)
    with node.group.replacing(old, [KEY] if is_tensor else [KEY, TREE_KEY]) as draft:
        yield draft
    tree.holds_tensor = is_tensor


def _review_labels(node: GroupNode, is_transposed: bool = False) -> None:
    """The names that the old tensor left must not pass for those of a new one."""
    labels = None if node.key_for(LABELS) is None else node.child(LABELS)
    if not isinstance(labels, GroupNode) or not node.tensor:
        return
    shape = node.tensor.raw.shape
    axes = {key: axis for key in labels.keys() if (axis := axis_of(key)) is not None}
    names = {key: labels.child(key) for key in axes}
    fit = all(
        member.dataset.shape == shape[axes[key] : axes[key] + 1]
        for key, member in names.items()
        if isinstance(member, PlainNode)
    )
    where = f"{node.session.name}: the {LABELS} {listing(axes)} of the tensor that was replaced"
    if axes and fit and not is_transposed:
        note(f"{where} are kept, as their lengths fit; delete them if they no longer apply")
    elif axes:
        note(f"{where} do not fit the new one, and are dropped")
        for key in axes:
            delete(labels, key)
        if not labels.keys():
            delete(node, LABELS)


def _settled(node: GroupNode, key: Key) -> tuple[Key, bool]:
    """The key that is meant, and whether it is new."""
    tree, found = node.tree, node.key_for(key)
    if found is not None:
        return found, False
    if tree.is_sequence and isinstance(key, str) and key.isdecimal():
        key = int(key)
    tree.check_key(key)
    return key, True


@contextmanager
def _replacing_member(node: GroupNode, key: Key, is_new: bool) -> Iterator[tuple[Group, str]]:
    """The group to create the key's member in, and the name to give it."""
    old = None if is_new else member_of(node.tree.entry(key))
    name = old or node.tree.free_name(key)
    if old:
        node.session.forget((*node.path, old))
    with node.group.replacing([old] if old else [], []) as draft:
        yield draft, name


def _slot(node: GroupNode, key: Key | None) -> AbstractContextManager[Group]:
    """Refuses at once what cannot be done, and changes nothing until it is entered."""
    if key is None:
        return _replacing_contents(node, _old_contents(node, GroupPlan(lambda _: None)), True)
    settled, is_new = _settled(node, key)

    @contextmanager
    def member() -> Iterator[Group]:
        with _replacing_member(node, settled, is_new) as (draft, name):
            yield draft.create_group(name)
        node.tree.note(settled, {"member": name}, is_new)

    return member()


def assign(
    node: GroupNode,
    key: Key | None,
    planned: Plan,
    changing: Callable[[], AbstractContextManager[object]] = nullcontext,
) -> None:
    """`changing` is entered once every check has passed and the first change is about to come."""
    if key is None:
        contents = _as_group(planned)
        old, is_tensor = _old_contents(node, contents), bool(contents.write_tensor)
        attrs = node.tree.attrs | contents.attrs
        with changing():
            with _replacing_contents(node, old, is_tensor) as draft:
                fill_group(
                    draft, replace(contents, members=(), attrs={}) if is_tensor else contents
                )
            if is_tensor and LABELS not in dict(contents.members):
                _review_labels(node, contents.is_transposed)
            # Beside a tensor, members and attributes join those that the group has.
            for name, member in contents.members if is_tensor else ():
                assign(node, name, member)
            node.tree.attrs = attrs
        return
    key, is_new = _settled(node, key)
    with changing():
        with _replacing_member(node, key, is_new) as (draft, name):
            entry = write_member(draft, name, planned)
        node.tree.note(key, entry, is_new)


def delete(node: GroupNode, key: Key | None) -> None:
    if key is None:
        with _replacing_contents(node, _tensor_arrays(node), is_tensor=True):
            pass
        node.tree.holds_tensor = False
        return
    key, _ = _settled(node, key)
    if name := member_of(node.tree.entry(key)):
        node.session.forget((*node.path, name))
        node.group.remove(name)
    node.tree.forget(key)
