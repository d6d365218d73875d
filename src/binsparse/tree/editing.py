"""Adding, replacing and deleting members of an existing container."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress

from binsparse.containers.base import Group, split_path
from binsparse.containers.headers import KEY, TREE_KEY
from binsparse.errors import BinsparseError, ConversionError, listing, log_warning
from binsparse.runtime import limits
from binsparse.tree.container_nodes import StoredGroup, column_length
from binsparse.tree.finding import descend
from binsparse.tree.labels import LABELS, NAMES_MEMBER, axis_of
from binsparse.tree.nodes import GroupNode, Node
from binsparse.tree.options import SaveOptions
from binsparse.tree.stored import follows_axes
from binsparse.tree.tree_header import TENSOR_ARRAY, Key, member_of
from binsparse.tree.writing import as_group, write_contents, write_member


def locate(node: StoredGroup, path: str | None) -> tuple[StoredGroup, Key | None]:
    """Return the parent group of `path` and the key within it, creating missing groups.

    The key is None if the path names `node` itself.
    """
    names = split_path(path)
    limits.check_nesting(len(node.path) + len(names))
    for depth, name in enumerate(names[:-1]):
        # As when reading, an existing key that contains slashes takes precedence over a path.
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


def _refuse_followers(node: StoredGroup) -> None:
    """Layers and the like would pass for the new tensor's, whatever its rows and columns are."""
    followers = []
    for key in node.keys():
        with suppress(BinsparseError):  # A corrupt member must not block the save.
            if follows_axes(node.child(key)):
                followers.append(key)
    if followers:
        raise ConversionError(
            f"the members {listing(followers)} follow the axes of the old tensor; "
            "delete them first, or save under another name"
        )


def _old_contents(node: StoredGroup, keys: list[Key], is_tensor: bool) -> list[str]:
    """Return the members that new contents would replace. Raise if any other is in the way."""
    tree, old = node.tree, _tensor_arrays(node)
    needed = [tree.member_name(key) for key in keys]
    taken = set(node.group.names())
    if is_tensor:
        taken |= set(map(str, tree.listed))
        needed += filter(TENSOR_ARRAY.fullmatch, taken)
        _refuse_followers(node)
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


def _labels_beside(node: Node) -> StoredGroup | None:
    """Return a tensor's `labels` group, or None if it has no axis names and so is user data."""
    if not isinstance(node, StoredGroup) or node.key_for(LABELS) is None or not node.tensor:
        return None
    labels = node.child(LABELS)
    if isinstance(labels, StoredGroup) and any(
        map(NAMES_MEMBER.fullmatch, map(str, labels.keys()))
    ):
        return labels
    return None


def _drop_labels(node: StoredGroup) -> None:
    """Delete the old tensor's labels, so that they are not mistaken for the new tensor's."""
    labels = node.child(LABELS) if node.tensor and node.key_for(LABELS) else None
    if not isinstance(labels, StoredGroup) or labels.tensor or not node.tensor:
        return
    extents, has_names = dict(enumerate(node.tensor.header.shape)), _labels_beside(node)
    stale = [
        key
        for key in labels.keys()
        if (axis := axis_of(key)) is not None
        and (length := column_length(labels.child(key))) is not None
        and (has_names or length == extents.get(axis))
    ]
    _drop(labels, stale)
    if stale and not labels.keys():
        delete(node, LABELS)


def _drop(labels: StoredGroup, stale: list[Key]) -> None:
    if stale:
        log_warning(
            f"{labels.file.name}: the {LABELS} {listing(stale)} were deleted with the old tensor"
        )
    for key in stale:
        delete(labels, key)


def replace_labels(node: StoredGroup, new: Node | None) -> None:
    """Replace the old tensor's labels with `new`, keeping any user data in the `labels` group."""
    if not isinstance(new, GroupNode):
        _drop_labels(node)
        return
    if node.key_for(LABELS) is None:
        assign(node, LABELS, new, SaveOptions())
        return
    old = node.child(LABELS)
    if not isinstance(old, StoredGroup) or old.tensor or old.tree.is_sequence:
        log_warning(f"{node.file.name}: a member is named {LABELS!r}, so the labels are not saved")
        return
    stale = [key for key in old.keys() if axis_of(key) is not None and key not in new.members]
    _drop(old, [key for key in stale if column_length(old.child(key)) is not None])
    for key, member in new.members.items():
        assign(old, key, member, SaveOptions())


def _resolved_key(node: StoredGroup, key: Key) -> tuple[Key, bool]:
    """Return the key as the group spells it, and whether it is new."""
    tree, found = node.tree, node.key_for(key)
    if found is not None:
        return found, False
    if tree.is_sequence and isinstance(key, str) and key.isdecimal():
        key = int(key)
    tree.check_key(key)
    return key, True


@contextmanager
def _replacing_member(node: StoredGroup, key: Key, is_new: bool) -> Iterator[tuple[Group, str]]:
    """Yield the group in which to create the member for `key`, and the member's name."""
    old = None if is_new else member_of(node.tree.entry(key))
    name = old or node.tree.free_name(key)
    had_labels = False
    if old:
        with suppress(BinsparseError):  # A corrupt member can be replaced too.
            had_labels = bool(_labels_beside(node.child(key)))
        node.file.forget((*node.path, old))
    with node.group.replacing([old] if old else [], []) as draft:
        yield draft, name
    if had_labels and not node.group.find(f"{name}/{LABELS}"):
        log_warning(f"{node.file.name}: the {LABELS} in {key!r} were deleted with that group")


def slot_for(node: StoredGroup, key: Key | None) -> AbstractContextManager[Group]:
    """Return a context that yields the group for a new tensor. Validate now; modify on entry."""
    if key is None:
        return _replacing_contents(node, _old_contents(node, [], True), True)
    settled, is_new = _resolved_key(node, key)

    @contextmanager
    def member() -> Iterator[Group]:
        with _replacing_member(node, settled, is_new) as (draft, name):
            yield draft.create_group(name)
        node.tree.record(settled, {"member": name}, is_new)

    return member()


def assign(
    node: StoredGroup,
    key: Key | None,
    new: Node,
    options: SaveOptions,
    changing: Callable[[], AbstractContextManager[object]] = nullcontext,
) -> None:
    """Store `new` at `key`. `changing` is entered after the checks, before the first change."""
    if key is None:
        new = as_group(new)
        is_tensor = bool(new.tensor)
        beside = dict(new.members)
        found = beside.get(LABELS) if is_tensor else None
        labels = found if isinstance(found, GroupNode) and not found.tensor else None
        if labels:
            del beside[LABELS]
        old, attrs = _old_contents(node, [*beside], is_tensor), {**node.tree.attrs, **new.attrs}
        with changing():
            with _replacing_contents(node, old, is_tensor) as draft:
                write_contents(draft, GroupNode(tensor=new.tensor) if is_tensor else new, options)
            if is_tensor and LABELS not in beside:
                replace_labels(node, labels)
            # When saving a tensor, merge its members and attributes into the group's existing ones.
            for name, member in beside.items() if is_tensor else ():
                assign(node, name, member, options.for_members())
            node.tree.attrs = attrs
        return
    key, is_new = _resolved_key(node, key)
    with changing():
        with _replacing_member(node, key, is_new) as (draft, name):
            entry = write_member(draft, name, new, options)
        node.tree.record(key, entry, is_new)


def delete(node: StoredGroup, key: Key | None) -> None:
    if key is None:
        with _replacing_contents(node, _tensor_arrays(node), is_tensor=True):
            pass
        node.tree.holds_tensor = False
        return
    key, _ = _resolved_key(node, key)
    if name := member_of(node.tree.entry(key)):
        node.file.forget((*node.path, name))
        node.group.remove(name)
    node.tree.forget(key)
