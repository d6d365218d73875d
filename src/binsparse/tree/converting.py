"""Converting: choosing what is meant in one file, and writing its nodes to another."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from binsparse.adapters.request import Request
from binsparse.containers.base import split_path
from binsparse.errors import listing, located, note
from binsparse.lazy.base import Lazy
from binsparse.lazy.stored import Stored
from binsparse.lazy.transposed import Transposed
from binsparse.ops.labels import Labels, per_axis
from binsparse.tree.finding import choose, find
from binsparse.tree.labels import LABELS, reversed_member
from binsparse.tree.loading import read_node
from binsparse.tree.nodes import GroupNode, Node
from binsparse.tree.objects import label_nodes, node_of
from binsparse.tree.open_file import OpenFile
from binsparse.tree.options import ReadOptions, SaveOptions
from binsparse.tree.reopening import Reopened
from binsparse.tree.saving import write_foreign
from binsparse.tree.side_data import OUR_ATTRIBUTES, labels_and_beside, passed_over
from binsparse.tree.stored import (
    BinsparseTensor,
    CatalogueGroup,
    CycleGuard,
    DatasetTensor,
    ForeignTensor,
    StoredGroup,
    StoredNode,
    StoredPlain,
    StoredTensor,
    native_attrs,
)
from binsparse.tree.targets import Target
from binsparse.tree.tree_header import Key

#: The attribute of a member that follows the axes of the tensor beside it, as AnnData's layers do.
FOLLOWS_AXES = "follows_axes"


def convert(
    source: Any,
    group: str | None,
    reading: ReadOptions,
    target: Target,
    target_group: str | None,
    options: SaveOptions,
) -> None:
    with (
        reading.call(target.with_scratch(options).resources()) as call,
        located(target.name),
        OpenFile.open(source, reading) as file,
    ):
        file.record_read(call, tuple(split_path(group)))
        asked = find(file, group)
        node = choose(asked, bool(target.format) or options.transpose)
        left_out = passed_over(asked, node)
        if target.format and isinstance(tensor := node.tensor, StoredTensor):
            with tensor.at():
                ndim = tensor.header.ndim
                labels, beside = labels_and_beside(
                    node, ndim, target.format.has_labels, reads=target.format.has_labels
                )
                taken = (
                    [] if options.transpose else [k for k in beside if k in target.format.beside]
                )
                members = _beside(node, tensor, taken) if taken else {}
            left_out += [key for key in beside if key not in taken]
            labels = per_axis(labels, ndim)[:: -1 if options.transpose else 1]
            _write_foreign(target, tensor, labels, members, target_group, options)
        else:
            target.check_profile(options, not node.tensor or bool(split_path(target_group)))
            copy = _outermost_copy(node, options, left_out)
            with target.committing(target_group, options) as write:
                write(copy)
                _let_go(file)
    if left_out:
        note(f"{file.name}: not carried over to {target.name}: {listing(left_out)}")
    if target.is_by_default:
        note("the suffix names no kind of file, so it is Binsparse in HDF5", is_loss=False)


def _let_go(file: OpenFile) -> None:
    """The source may be the target itself, which Windows replaces only once it is closed."""
    file.check_unchanged()
    file.close()


def _write_foreign(
    target: Target,
    tensor: StoredTensor,
    labels: Labels,
    beside: Mapping[str, object],
    group: str | None,
    options: SaveOptions,
) -> None:
    with tensor.at():
        declared = tensor.lazy.dense_symmetry()
    if declared and options.structure in (None, "keep") and options.format is None:
        options = replace(options, structure=declared)
    source: Lazy = Reopened(tensor, tensor.file)  # Its errors name the source, not the target.
    source = Transposed(source) if options.transpose else source
    write_foreign(target, source, labels, group, options, partial(_let_go, tensor.file), beside)


def _beside(node: Node, tensor: StoredTensor, keys: Sequence[Key]) -> dict[str, object]:
    """These members beside a tensor, as `Output.beside` has them."""
    if isinstance(node, StoredGroup):
        return {str(key): _as_objects(node.child(key), CycleGuard()) for key in keys}
    return {key: value for key, value in tensor.lazy.beside().items() if key in keys}


def _as_objects(node: Node, guard: CycleGuard) -> object:
    if isinstance(tensor := node.tensor, StoredTensor):
        return Reopened(tensor, tensor.file)
    if not isinstance(node, StoredGroup):
        return read_node(node, Request(), guard)
    with guard.entering(node):
        members = {str(key): _as_objects(node.child(key), guard) for key in node.keys()}
    return [*members.values()] if node.tree.is_sequence else members


def _outermost_copy(node: Node, options: SaveOptions, left_out: list[Key]) -> Node:
    copy = (
        _with_labels(node)
        if isinstance(node, StoredTensor)
        else _copy(node, CycleGuard(), left_out)
    )
    if isinstance(copy, GroupNode):
        if not copy.tensor:
            copy.attrs = {**copy.attrs, **(options.attrs or {})}
        if options.transpose and (
            unfit := [k for k, m in copy.members.items() if _follows_axes(m)]
        ):
            left_out += unfit
            copy.members = {key: one for key, one in copy.members.items() if key not in unfit}
        labels = copy.members.get(LABELS)
        if options.transpose and isinstance(labels, GroupNode):
            assert isinstance(copy.tensor, StoredTensor)
            ndim = copy.tensor.header.ndim
            labels.members = {reversed_member(k, ndim): item for k, item in labels.members.items()}
    return copy


def _follows_axes(node: Node) -> bool:
    return isinstance(node, GroupNode) and node.attrs.get(FOLLOWS_AXES) is True


def _copy(node: Node, guard: CycleGuard, left_out: list[Key]) -> Node:
    """Groups are listed now, since the target may lie inside one. Arrays wait their turn."""

    def leave_out(attributes: Iterable[str]) -> None:
        assert isinstance(node, StoredNode)
        path = "/".join(node.path)
        left_out.extend(f"{path}@{name}" for name in attributes if name not in OUR_ATTRIBUTES)

    if isinstance(node, StoredPlain | DatasetTensor):
        leave_out(node.dataset.attribute_names())
        return (
            node
            if isinstance(node, StoredPlain)
            else StoredPlain(node.file, node.path, node.dataset)
        )
    if isinstance(node, CatalogueGroup) and node.tensor:
        return _with_labels(node.tensor)
    if not isinstance(node, StoredGroup):
        return node
    with guard.entering(node), node.at():
        if not node.tensor:
            node.check_not_headless()
        members = {key: _copy(node.child(key), guard, left_out) for key in node.keys()}
        tensor = node.tensor
        if isinstance(tensor, BinsparseTensor) and tensor.is_problem and LABELS not in members:
            members |= label_nodes(tensor.labels(), tensor.header.ndim)
        tree, native = node.tree, native_attrs(node.group)
        leave_out(name for name in node.group.attribute_names() if name not in native)
    kind = "dict" if tree.is_sequence and len(members) != len(tree.listed) else tree.kind
    return GroupNode(members, kind, ({} if node.tensor else native) | tree.attrs, node.tensor)


def _with_labels(tensor: StoredTensor) -> GroupNode:
    def node(path: tuple[str, ...], value: object) -> Node:
        by_axis = len(path) == 1 and path[0] in tensor.lazy.by_axis
        attrs = {FOLLOWS_AXES: True} if by_axis else {}
        if isinstance(value, dict):
            members: dict[Key, Node] = {key: node((*path, key), one) for key, one in value.items()}
            return GroupNode(members, "dict", attrs)
        if not isinstance(value, Stored):
            return node_of(value, SaveOptions())
        side = ForeignTensor(tensor.file, path, tensor.kind, value)
        side.is_side_data = True
        if not by_axis:
            return side
        return GroupNode(label_nodes(side.labels(), side.header.ndim), attrs=attrs, tensor=side)

    with tensor.at():
        members: dict[Key, Node] = {k: node((k,), v) for k, v in tensor.lazy.beside().items()}
        return GroupNode(members | label_nodes(tensor.labels(), tensor.header.ndim), tensor=tensor)
