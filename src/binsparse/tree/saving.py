"""The implementation of `save` and `convert`, for Binsparse containers and other formats."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from typing import Any

from binsparse.adapters.arrays import lazy_of
from binsparse.adapters.request import Request
from binsparse.adapters.tensor import labels_of
from binsparse.containers.base import split_path
from binsparse.containers.headers import plain_attrs
from binsparse.errors import ConversionError, OptionError, listing, located, log_info, log_warning
from binsparse.formats.base import Foreign, Output
from binsparse.formats.dialects.profiles import DEFAULT
from binsparse.lazy.base import Lazy
from binsparse.lazy.stored import Stored
from binsparse.lazy.stream import Stream
from binsparse.lazy.views import Transposed
from binsparse.ops.columns import filled
from binsparse.ops.labels import Labels, per_axis, read_all
from binsparse.tree.finding import choose, find, labels_and_beside
from binsparse.tree.labels import LABELS, reversed_member
from binsparse.tree.loading import read_node
from binsparse.tree.nodes import GroupNode, Node
from binsparse.tree.open_file import OpenFile
from binsparse.tree.options import ReadOptions, SaveOptions
from binsparse.tree.ordering import ordered
from binsparse.tree.reopening import Reopened
from binsparse.tree.stored import (
    CycleGuard,
    FileGroup,
    StoredNode,
    StoredTensor,
    follows_axes,
)
from binsparse.tree.targets import Target
from binsparse.tree.tree_header import SEQUENCES, Key
from binsparse.tree.writing import array_node, is_nested, label_nodes, node_of


def save(
    target: Target,
    obj: object,
    group: str | None,
    options: SaveOptions,
    labels: Any,
    annotations: Any,
) -> None:
    with target.with_scratch(options).call(), located(target.name, group or ""):
        if (is_labelled := labels is not None or annotations is not None) and is_nested(obj):
            keyword = "annotations" if labels is None else "labels"
            raise OptionError(
                f"{keyword}= is for one tensor; a member can be a Tensor with {keyword}"
            )
        if target.format:
            if is_nested(obj) or (source := lazy_of(obj, options.dtype)) is None:
                raise target.needs_container(f"a {type(obj).__name__}")
            found = labels_of(obj, source.header.shape, labels, annotations)
            write_foreign(target, source, found, group, options)
            if any(found) and not target.format.has_labels:
                log_warning(f"{target.name}: {target.format.name} has no place for the labels")
            return
        is_member = is_nested(obj) or bool(split_path(group))
        target.check_profile(options, is_member)
        if is_member and not is_labelled:
            node = node_of(obj, options)
        else:
            node = array_node(obj, options, labels, annotations)
        with target.committing(group, options) as write:
            write(node)


def write_foreign(
    target: Target,
    source: Lazy,
    labels: Labels,
    group: str | None,
    options: SaveOptions,
    close_source: Callable[[], None] = lambda: None,
    beside: Mapping[str, object] | None = None,
) -> None:
    """Write a tensor in another format. `close_source` is called before the file is replaced."""
    format, place = target.format, target.place
    assert format and format.write and place
    if options.profile is not DEFAULT:
        raise target.needs_container("compat=")
    if options.compression and options.compression.name != "gzip":
        raise options.compression.refusal(format.name)
    if split_path(group) and not format.writes_names:
        raise target.needs_container("group=")
    kept = ["comment"] * format.has_comments
    if lost := [key for key in options.attrs or () if key not in kept]:
        raise target.needs_container(f"attrs {listing(lost)}")
    header, dense_structure = source.header, None
    if options.layout(header).all_dense and options.verifies_structure:
        dense_structure, options = options.structure, replace(options, structure=None)
    if format.writes_names and group and place.exists():
        raise ConversionError(
            f"group= keeps the rest of a file, but a variable cannot be added to a {format.name} "
            "file; remove the file or choose another name"
        )
    with target.staged(False, format.owns_folder) as path:
        compress = bool(options.compression)
        labels = read_all(labels) if format.has_labels else ()
        if not format.beside:
            labels = [{kind: filled(one) for kind, one in kinds.items()} for kinds in labels]
        # The conversion options apply to the main tensor only, not to side data.
        stream_of = partial(_stream, format, options=SaveOptions(), whole=None)
        output = Output(
            path, target.name, group, compress, dense_structure, labels, beside or {}, stream_of
        )
        is_whole = not format.streams_as or dense_structure
        whole = f"this {format.name} file is put together" if is_whole else None
        with _stream(format, source, options, whole) as stream:
            format.write(stream, output)
        close_source()
    if lost := [key for key in header.attrs if key not in kept]:
        log_warning(f"{target.name}: {format.name} has no place for the attrs {listing(lost)}")


def _stream(
    format: Foreign, source: Lazy, options: SaveOptions, whole: str | None
) -> AbstractContextManager[Stream]:
    if format.streams_as:
        options = replace(options, format=format.streams_as(options.layout(source.header)))
        if not format.has_structure:
            if (
                options.verifies_structure
            ):  # Verify the symmetry, although the format cannot store it.
                with ordered(source, options) as verified:
                    source = Stored.of(verified.whole)
            options = replace(options, structure="general")
    return ordered(source, options, whole)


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
            _convert_to_foreign(target, node, target_group, options, left_out)
        else:
            target.check_profile(options, not node.tensor or bool(split_path(target_group)))
            copy = _outermost_copy(node, options, left_out)
            with target.committing(target_group, options) as write:
                write(copy)
                _close_source(file)
    if left_out:
        log_warning(f"{file.name}: not carried over to {target.name}: {listing(left_out)}")
    if target.is_by_default:
        log_info("the suffix names no kind of file, so it is Binsparse in HDF5")


def _close_source(file: OpenFile) -> None:
    """Close the source: it may also be the target, and Windows cannot replace an open file."""
    file.check_unchanged()
    file.close()


def _convert_to_foreign(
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
    write_foreign(
        target, source, labels, group, options, partial(_close_source, tensor.file), beside
    )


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
            copy.attrs = {**copy.attrs, **plain_attrs(options.attrs or {})}
        if options.transpose and (unfit := [k for k, m in copy.members.items() if follows_axes(m)]):
            left_out += unfit
            copy.members = {key: one for key, one in copy.members.items() if key not in unfit}
        labels = copy.members.get(LABELS)
        if options.transpose and isinstance(labels, GroupNode):
            assert isinstance(copy.tensor, StoredTensor)
            ndim = copy.tensor.header.ndim
            labels.members = {reversed_member(k, ndim): item for k, item in labels.members.items()}
    return copy


def _copy(node: Node, guard: CycleGuard, left_out: list[Key]) -> Node:
    """Copy a node tree. List groups now, as the target may be inside one, but read arrays later."""
    if not isinstance(node, StoredNode):
        return node
    copy: Node = node
    with node.at():
        native = node.native_attrs()
        lost = [name for name in node.attribute_names() if name not in native]
    if isinstance(node, FileGroup):
        with guard.entering(node), node.at():
            if not (tensor := node.tensor):
                node.check_has_descriptor()
            members = {key: _copy(node.child(key), guard, left_out) for key in node.keys()}
            if tensor and tensor.has_own_labels and LABELS not in members:
                members |= label_nodes(tensor.labels(), tensor.header.ndim)
            # A tensor's native attributes are stored with its descriptor instead.
            attrs = {**({} if tensor else native), **node.attrs}
            copy = GroupNode(members, node.kind, attrs, tensor)
    left_out += [f"{'/'.join(node.path)}@{name}" for name in lost]
    return copy
