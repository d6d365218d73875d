"""Converting: choosing what is meant in one file, and writing its nodes to another."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from itertools import islice
from typing import Any

from binsparse.containers import checksum
from binsparse.containers.base import split_path
from binsparse.containers.headers import KEY, TREE_KEY
from binsparse.errors import BinsparseError, ConversionError, FormatError, listing, located, note
from binsparse.files.finding import find, no_single_matrix
from binsparse.files.labels import AXIS_WORDS, LABELS, swapped
from binsparse.files.nodes import GroupNode, Node
from binsparse.files.objects import node_of
from binsparse.files.open_file import OpenFile
from binsparse.files.options import ReadOptions, SaveOptions
from binsparse.files.saving import write_foreign
from binsparse.files.stored import (
    CatalogueGroup,
    CycleGuard,
    DatasetTensor,
    FileGroup,
    ForeignTensor,
    SideTensor,
    StoredGroup,
    StoredNode,
    StoredPlain,
    StoredTensor,
    native_attrs,
)
from binsparse.files.targets import Target
from binsparse.files.tree_header import Key, member_of
from binsparse.foreign.base import Labels, Matrix
from binsparse.ops.loading import read
from binsparse.ops.reshaping import transposed


def convert(
    source: Any,
    group: str | None,
    reading: ReadOptions,
    target: Target,
    target_group: str | None,
    options: SaveOptions,
) -> None:
    with reading.call(), located(target.name), OpenFile.open(source, reading) as file:
        asked = find(file, group)
        node = _choose(asked, bool(target.format) or options.transpose)
        left_out = _passed_over(asked, node)
        if target.format and isinstance(tensor := node.tensor, StoredTensor):
            left_out += _beside(node, target.format.has_labels)
            _write_foreign(target, tensor, target_group, options)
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


def _choose(node: Node, needs_matrix: bool) -> Node:
    """What to convert: a Binsparse group whole, or else one matrix."""
    if not isinstance(node, StoredNode):
        if needs_matrix:
            raise ConversionError("the source is a plain value, not a matrix")
        return node
    with node.at():
        if node.tensor or (not needs_matrix and _holds_binsparse(node, CycleGuard())):
            return node
        if isinstance(node, StoredGroup):  # A group that holds just one matrix stands for it.
            matrices = [*islice((m for m in map(node.child, node.keys()) if m.tensor), 2)]
            if len(matrices) == 1:
                return matrices[0]
        if isinstance(node, FileGroup):
            raise no_single_matrix(node)
        raise ConversionError("this is not an array of numbers")


def _attributes(node: StoredGroup) -> list[Key]:
    return [f"@{name}" for name in native_attrs(node.group) | node.tree.attrs]


def _passed_over(asked: Node, chosen: Node) -> list[Key]:
    """What a file or group holds besides the one matrix that stands for it."""
    if isinstance(asked, CatalogueGroup):
        with asked.file.at(()):
            main, others = asked.tensor, asked.catalogue.others()
        taken = {*main.path, *asked.catalogue.beside_main} if main else set(asked.keys())
        return [*(key for key in asked.keys() if key not in taken), *others]
    if isinstance(asked, StoredGroup) and chosen is not asked and isinstance(chosen, StoredNode):
        entries = asked.tree.entries().items()
        siblings = [key for key, entry in entries if member_of(entry) != chosen.path[-1]]
        return [*siblings, *_attributes(asked)]
    return []


def _beside(node: Node, has_labels: bool) -> list[Key]:
    """What goes with a matrix, for which another format has no place."""
    if isinstance(node, StoredGroup):
        return [*node.keys(), *_attributes(node)]
    tensor = node.tensor
    if not isinstance(tensor, ForeignTensor):
        return []
    try:
        loses_labels = not has_labels and any(tensor.matrix.labels())
    except BinsparseError:  # Unsound labels must not stop a conversion that has no use for them.
        loses_labels = True
    return [*[LABELS] * loses_labels, *tensor.matrix.beside()]


def _holds_binsparse(node: Node, guard: CycleGuard) -> bool:
    if not isinstance(node, StoredGroup):
        return isinstance(node, StoredPlain) and node.saved_type is not None
    if node.is_ours:
        return True
    with guard.entering(node):
        node.check_not_headless()
        return any(_holds_binsparse(node.child(key), guard) for key in node.keys())


def _write_foreign(
    target: Target, tensor: StoredTensor, group: str | None, options: SaveOptions
) -> None:
    with tensor.at():
        declared = tensor.matrix.dense_symmetry() if isinstance(tensor, ForeignTensor) else None
        if declared and options.structure in (None, "keep") and options.format is None:
            options = replace(options, structure=declared)
        raw = read(transposed(tensor.raw) if options.transpose else tensor.raw)
        labels: Labels = ()
        if isinstance(tensor, ForeignTensor) and target.format and target.format.has_labels:
            labels = tensor.matrix.labels()[:: -1 if options.transpose else 1]
    _let_go(tensor.file)
    write_foreign(target, raw, labels, group, options)


def _outermost_copy(node: Node, options: SaveOptions, left_out: list[Key]) -> Node:
    copy = (
        _with_labels(node)
        if isinstance(node, ForeignTensor)
        else _copy(node, CycleGuard(), left_out)
    )
    if isinstance(copy, GroupNode):
        if not copy.tensor:
            copy.attrs = {**copy.attrs, **(options.attrs or {})}
        if options.transpose and isinstance(labels := copy.members.get(LABELS), GroupNode):
            labels.members = {swapped(key): member for key, member in labels.members.items()}
    return copy


def _copy(node: Node, guard: CycleGuard, left_out: list[Key]) -> Node:
    """Groups are listed now, since the target may lie inside one. Arrays wait their turn."""

    def leave_out(attributes: Iterable[str]) -> None:
        assert isinstance(node, StoredNode)
        ours = (KEY, TREE_KEY, checksum.ATTRIBUTE)
        left_out.extend(f"{'/'.join(node.path)}@{name}" for name in attributes if name not in ours)

    if isinstance(node, StoredPlain | DatasetTensor):
        leave_out(node.dataset.attribute_names())
        return (
            node
            if isinstance(node, StoredPlain)
            else StoredPlain(node.file, node.path, node.dataset)
        )
    if isinstance(node, CatalogueGroup) and isinstance(node.tensor, ForeignTensor):
        return _with_labels(node.tensor)
    if not isinstance(node, StoredGroup):
        return node
    with guard.entering(node), node.at():
        if not node.tensor:
            node.check_not_headless()
        members = {key: _copy(node.child(key), guard, left_out) for key in node.keys()}
        tree, native = node.tree, native_attrs(node.group)
        leave_out(name for name in node.group.attribute_names() if name not in native)
    kind = "dict" if tree.is_sequence and len(members) != len(tree.listed) else tree.kind
    return GroupNode(members, kind, ({} if node.tensor else native) | tree.attrs, node.tensor)


def _with_labels(tensor: ForeignTensor) -> GroupNode:
    labels = {}
    with tensor.at():
        for axis, (word, kinds) in enumerate(zip(AXIS_WORDS, tensor.matrix.labels(), strict=False)):
            for kind, names in kinds.items():
                if names.shape != (shape := tensor.raw.shape)[axis : axis + 1]:
                    raise FormatError(f"there are {names.size} {word} {kind} for shape {shape}")
                labels[f"{word}_{kind}"] = names
        members: dict[Key, Node] = {
            name: SideTensor(tensor.file, (name,), tensor.kind, value)
            if isinstance(value, Matrix)
            else node_of(value, SaveOptions())
            for name, value in {
                **tensor.matrix.beside(),
                **({LABELS: labels} if labels else {}),
            }.items()
        }
    return GroupNode(members, tensor=tensor)
