"""Changing the members of a container that may hold other things."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from binsparse.containers.base import Group, split_path
from binsparse.containers.headers import KEY, TREE_KEY
from binsparse.errors import ConversionError, listing, note
from binsparse.files.finding import descend
from binsparse.files.labels import LABELS, axis_of
from binsparse.files.nodes import GroupNode, Node
from binsparse.files.options import SaveOptions
from binsparse.files.stored import StoredGroup, StoredPlain
from binsparse.files.tree_header import TENSOR_ARRAY, Key, member_of
from binsparse.files.writing import as_group, write_contents, write_member
from binsparse.runtime import limits


def locate(node: StoredGroup, path: str | None) -> tuple[StoredGroup, Key | None]:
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
            assign(node, name, GroupNode(), SaveOptions())
        child = descend(node, name)
        if not isinstance(child, StoredGroup):
            raise ConversionError(f"{name!r} is not a group")
        node = child
    return node, names[-1] if names else None


def _tensor_arrays(node: StoredGroup) -> list[str]:
    return list(filter(node.tree.is_tensor_array, node.group.names())) if node.tensor else []


def _old_contents(node: StoredGroup, keys: list[Key], is_tensor: bool) -> list[str]:
    """The members that make up the group's own tensor or dict. Any others are to be kept."""
    tree, old = node.tree, _tensor_arrays(node)
    needed = [tree.member_name(key) for key in keys]
    taken = set(node.group.names())
    if is_tensor:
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
def _replacing_contents(node: StoredGroup, old: list[str], is_tensor: bool) -> Iterator[Group]:
    tree = node.tree
    node.file.forget(node.path, below=not is_tensor, keeps_group=True)
    with node.group.replacing(old, [KEY] if is_tensor else [KEY, TREE_KEY]) as draft:
        yield draft
    tree.holds_tensor = is_tensor


def review_labels(node: StoredGroup, is_transposed: bool = False) -> None:
    """The names that the old tensor left must not pass for those of a new one."""
    labels = None if node.key_for(LABELS) is None else node.child(LABELS)
    if not isinstance(labels, StoredGroup) or not node.tensor:
        return
    shape = node.tensor.raw.shape
    axes = {key: axis for key in labels.keys() if (axis := axis_of(key)) is not None}
    names = {key: labels.child(key) for key in axes}
    fit = all(
        member.dataset.shape == shape[axes[key] : axes[key] + 1]
        for key, member in names.items()
        if isinstance(member, StoredPlain)
    )
    where = f"{node.file.name}: the {LABELS} {listing(axes)} of the tensor that was replaced"
    if axes and fit and not is_transposed:
        note(f"{where} are kept, as their lengths fit; delete them if they no longer apply")
    elif axes:
        note(f"{where} do not fit the new one, and are dropped")
        for key in axes:
            delete(labels, key)
        if not labels.keys():
            delete(node, LABELS)


def _settled(node: StoredGroup, key: Key) -> tuple[Key, bool]:
    """The key that is meant, and whether it is new."""
    tree, found = node.tree, node.key_for(key)
    if found is not None:
        return found, False
    if tree.is_sequence and isinstance(key, str) and key.isdecimal():
        key = int(key)
    tree.check_key(key)
    return key, True


@contextmanager
def _replacing_member(node: StoredGroup, key: Key, is_new: bool) -> Iterator[tuple[Group, str]]:
    """The group to create the key's member in, and the name to give it."""
    old = None if is_new else member_of(node.tree.entry(key))
    name = old or node.tree.free_name(key)
    if old:
        node.file.forget((*node.path, old))
    with node.group.replacing([old] if old else [], []) as draft:
        yield draft, name


def slot_for(node: StoredGroup, key: Key | None) -> AbstractContextManager[Group]:
    """Refuses at once what cannot be done, and changes nothing until it is entered."""
    if key is None:
        return _replacing_contents(node, _old_contents(node, [], True), True)
    settled, is_new = _settled(node, key)

    @contextmanager
    def member() -> Iterator[Group]:
        with _replacing_member(node, settled, is_new) as (draft, name):
            yield draft.create_group(name)
        node.tree.note(settled, {"member": name}, is_new)

    return member()


def assign(
    node: StoredGroup,
    key: Key | None,
    new: Node,
    options: SaveOptions,
    changing: Callable[[], AbstractContextManager[object]] = nullcontext,
) -> None:
    """`changing` is entered once every check has passed and the first change is about to come."""
    if key is None:
        new = as_group(new)
        is_tensor = bool(new.tensor)
        old, attrs = _old_contents(node, new.keys(), is_tensor), {**node.tree.attrs, **new.attrs}
        with changing():
            with _replacing_contents(node, old, is_tensor) as draft:
                write_contents(draft, new.tensor or new, options)
            if is_tensor and LABELS not in new.members:
                review_labels(node, options.transpose)
            # Beside a tensor, members and attributes join those that the group has.
            for name, member in new.members.items() if is_tensor else ():
                assign(node, name, member, options.for_members())
            node.tree.attrs = attrs
        return
    key, is_new = _settled(node, key)
    with changing():
        with _replacing_member(node, key, is_new) as (draft, name):
            entry = write_member(draft, name, new, options)
        node.tree.note(key, entry, is_new)


def delete(node: StoredGroup, key: Key | None) -> None:
    if key is None:
        with _replacing_contents(node, _tensor_arrays(node), is_tensor=True):
            pass
        node.tree.holds_tensor = False
        return
    key, _ = _settled(node, key)
    if name := member_of(node.tree.entry(key)):
        node.file.forget((*node.path, name))
        node.group.remove(name)
    node.tree.forget(key)
