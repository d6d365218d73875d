"""Converting: choosing what is meant in one file, and writing its nodes to another."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

from binsparse.adapters.request import Request
from binsparse.containers.base import split_path
from binsparse.errors import listing, located, note
from binsparse.lazy.base import Lazy
from binsparse.lazy.transposed import Transposed
from binsparse.ops.labels import per_axis
from binsparse.tree.finding import choose, find, labels_and_beside
from binsparse.tree.labels import LABELS, reversed_member
from binsparse.tree.loading import read_node
from binsparse.tree.nodes import GroupNode, Node
from binsparse.tree.objects import label_nodes
from binsparse.tree.open_file import OpenFile
from binsparse.tree.options import ReadOptions, SaveOptions
from binsparse.tree.reopening import Reopened
from binsparse.tree.saving import write_foreign
from binsparse.tree.stored import (
    FOLLOWS_AXES,
    CycleGuard,
    FileGroup,
    StoredNode,
    StoredTensor,
)
from binsparse.tree.targets import Target
from binsparse.tree.tree_header import SEQUENCES, Key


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
        left_out = asked.passed_over(node) if isinstance(asked, StoredNode) else []
        if target.format and isinstance(node, FileGroup):
            _write_foreign(target, node, target_group, options, left_out)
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
    target: Target, node: FileGroup, group: str | None, options: SaveOptions, left_out: list[Key]
) -> None:
    tensor, format = node.tensor, target.format
    assert tensor and format
    labels, keys = labels_and_beside(node, format.has_labels, reads=format.has_labels)
    labels = per_axis(labels, tensor.header.ndim)[:: -1 if options.transpose else 1]
    taken = [] if options.transpose else [key for key in keys if key in format.beside]
    beside = {str(key): _as_objects(node.child(key), CycleGuard()) for key in taken}
    left_out += [key for key in keys if key not in taken]
    with tensor.at():
        declared = tensor.lazy.dense_symmetry()
    if declared and options.structure in (None, "keep") and options.format is None:
        options = replace(options, structure=declared)
    source: Lazy = Reopened(tensor, tensor.file)  # Its errors name the source, not the target.
    source = Transposed(source) if options.transpose else source
    write_foreign(target, source, labels, group, options, partial(_let_go, tensor.file), beside)


def _as_objects(node: Node, guard: CycleGuard) -> object:
    if isinstance(tensor := node.tensor, StoredTensor):
        return Reopened(tensor, tensor.file)
    if not isinstance(node, FileGroup):
        return read_node(node, Request(), guard)
    with guard.entering(node):
        members = {str(key): _as_objects(node.child(key), guard) for key in node.keys()}
    return [*members.values()] if node.kind in SEQUENCES else members


def _outermost_copy(node: Node, options: SaveOptions, left_out: list[Key]) -> Node:
    copy = _copy(node, CycleGuard(), left_out)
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
    if not isinstance(node, StoredNode):
        return node
    copy: Node = node
    with node.at():
        native = node.native_attrs()
        lost = [name for name in node.attribute_names() if name not in native]
    if isinstance(node, FileGroup):
        with guard.entering(node), node.at():
            if not (tensor := node.tensor):
                node.check_not_headless()
            members = {key: _copy(node.child(key), guard, left_out) for key in node.keys()}
            if tensor and tensor.has_own_labels and LABELS not in members:
                members |= label_nodes(tensor.labels(), tensor.header.ndim)
            # A tensor's descriptor takes the container's attributes.
            attrs = {**({} if tensor else native), **node.attrs}
            copy = GroupNode(members, node.kind, attrs, tensor)
    left_out += [f"{'/'.join(node.path)}@{name}" for name in lost]
    return copy
