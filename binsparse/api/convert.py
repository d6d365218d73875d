"""`convert`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from numpy.typing import DTypeLike

from binsparse.api.save import check_profile, write_foreign
from binsparse.blocks.types import Array
from binsparse.containers import checksum
from binsparse.containers.base import Compression, Group, split_path
from binsparse.containers.headers import KEY, TREE_KEY
from binsparse.dialects.profiles import profile
from binsparse.errors import BinsparseError, ConversionError, FormatError, listing, located, note
from binsparse.files import literals
from binsparse.files.editing import Target
from binsparse.files.labels import AXIS_WORDS, LABELS, swapped
from binsparse.files.nodes import (
    BinsparseNode,
    Branch,
    CatalogueNode,
    DatasetNode,
    GroupNode,
    Node,
    PlainNode,
    TensorNode,
    ValueNode,
    Walk,
    sole_matrix,
    tensor_of,
)
from binsparse.files.objects import GroupPlan, LiteralPlan, PlainPlan, Plan, plan
from binsparse.files.opening import ReadOptions, Session, no_single_matrix
from binsparse.files.options import running
from binsparse.files.tensor_writing import SaveOptions, plan_tensor
from binsparse.files.tree_header import Key, member_of
from binsparse.foreign.base import TextOptions
from binsparse.model.formats import FormatLike
from binsparse.model.raw_tensor import RawTensor
from binsparse.ops.loading import read
from binsparse.ops.reshaping import transposed

# Pointers dwarf a matrix that has more rows than this for each entry, and than this in all.
MOST_ROWS_PER_ENTRY, FEW_ROWS = 4, 1 << 16


def convert(
    source: Any,
    target: Any,
    *,
    group: str | None = None,
    target_group: str | None = None,
    format: FormatLike | None = None,
    structure: str | None = None,
    iso: bool | None = None,
    dtype: DTypeLike | None = None,
    index_dtype: DTypeLike | None = None,
    compression: str | None = None,
    attrs: Mapping[str, Any] | None = None,
    compat: str | None = None,
    transpose: bool = False,
    check: bool | str = True,
    max_bytes: int | None = None,
    threads: int | None = None,
    progress: bool = False,
    dialect: str | None = None,
    index_base: int = 1,
    field: str | None = None,
    symmetry: str | None = None,
    complex_fields: Sequence[str] | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> None:
    """Convert one file to another. Between Binsparse files, every group is carried over.

    A large tensor is streamed if its leading axis stays the same. The keywords that are not
    listed here are those of `load` and `save`.

    Args:
        source: As for `load`.
        target: As for `save`.
        group: What to read from the source.
        target_group: The group to add or replace in the target.
        structure: A declared symmetry is expanded on the way to Binsparse, since several readers
            cannot take one, and kept on the way to Matrix Market. "keep" keeps it always.
        transpose: Swap a matrix's axes, and its labels with them.
        check: "structure" skips the checksums. Indices are always checked.

    Examples:
        >>> import binsparse as bsp, numpy
        >>> numpy.save("eye.npy", numpy.eye(3))
        >>> bsp.convert("eye.npy", "eye.bsp.h5", format="CSC")
        >>> bsp.info("eye.bsp.h5").count
        3
    """
    destination = Target.of(target, storage_options)
    reading = ReadOptions(
        dialect, TextOptions(index_base, field, symmetry), complex_fields, storage_options
    )
    with running(threads, max_bytes, progress, check), located(destination.name):
        packing = Compression.parse(compression)
        options = SaveOptions(
            format, structure, iso, dtype, index_dtype, packing, attrs, profile(compat)
        )
        with Session.open(source, reading) as session:
            asked = session.find(group)
            node = _choose(asked, bool(destination.format) or transpose)
            tensor, copier = tensor_of(node), _Copier(options)
            left_out = _passed_over(asked, node)
            if tensor and destination.format:
                left_out += _beside(node)
                _write_foreign(destination, tensor, transpose, target_group, options)
            else:
                check_profile(destination, options, not tensor or bool(split_path(target_group)))
                planned = copier.plan(node, transpose, is_main=True)
                with destination.committing(target_group) as write:
                    write(planned)
                    _let_go(session)
    if left_out := left_out + copier.left_out:
        note(f"{session.name}: not carried over to {destination.name}: {listing(left_out)}")
    if destination.is_by_default:
        note("the suffix names no kind of file, so it is Binsparse in HDF5", is_loss=False)


def _let_go(session: Session) -> None:
    """The source may be the target itself, which Windows replaces only once it is closed."""
    session.check_unchanged()
    session.close()


def _choose(node: Node, needs_matrix: bool) -> Node:
    """What to convert: a Binsparse group whole, or else one matrix."""
    if isinstance(node, ValueNode):
        if needs_matrix:
            raise ConversionError("the source is a plain value, not a matrix")
        return node
    with node.session.at(node.path):
        if tensor_of(node) or (not needs_matrix and _holds_binsparse(node, Walk())):
            return node
        if member := sole_matrix(node):
            return member
        if isinstance(node, Branch):
            raise no_single_matrix(node)
        raise ConversionError("this is not an array of numbers")


def _passed_over(asked: Node, chosen: Node) -> list[Key]:
    """What a file or group holds besides the one matrix that stands for it."""
    if isinstance(asked, CatalogueNode):
        with asked.session.at(()):
            main, others = asked.tensor, asked.catalogue.others()
        return [*(key for key in asked.keys() if main and (key,) != main.path), *others]
    if isinstance(asked, GroupNode) and chosen is not asked and not isinstance(chosen, ValueNode):
        entries = asked.tree.entries().items()
        return [key for key, entry in entries if member_of(entry) != chosen.path[-1]]
    return []


def _beside(node: Node) -> list[Key]:
    """What goes with a matrix, for which another format has no place."""
    if isinstance(node, GroupNode):
        return [*node.keys(), *node.native_attrs(), *node.tree.attrs]
    tensor = tensor_of(node)
    try:
        return [LABELS] if tensor and any(tensor.matrix.labels()) else []
    except BinsparseError:  # Unsound labels must not stop a conversion that has no use for them.
        return [LABELS]


def _holds_binsparse(node: Node, walk: Walk) -> bool:
    if not isinstance(node, GroupNode):
        return isinstance(node, PlainNode) and node.saved_type is not None
    if node.is_ours:
        return True
    with walk.entering(node):
        node.check_not_headless()
        return any(_holds_binsparse(node.child(key), walk) for key in node.keys())


def _oriented(tensor: TensorNode, transpose: bool) -> RawTensor:
    return transposed(tensor.raw) if transpose else tensor.raw


def _write_foreign(
    target: Target, tensor: TensorNode, transpose: bool, group: str | None, options: SaveOptions
) -> None:
    with tensor.session.at(tensor.path):
        declared = None if isinstance(tensor, BinsparseNode) else tensor.matrix.dense_symmetry()
        if declared and options.structure in (None, "keep") and options.format is None:
            options = replace(options, structure=declared)
        raw = read(_oriented(tensor, transpose))
    _let_go(tensor.session)
    write_foreign(target, raw, group, options)


class _Copier:
    def __init__(self, options: SaveOptions) -> None:
        self.options, self.walk = options, Walk()
        self.left_out: list[Key] = []

    def _note_attributes(self, path: tuple[str, ...], names: Iterable[str]) -> None:
        ours = (KEY, TREE_KEY, checksum.ATTRIBUTE)
        self.left_out += [f"{'/'.join(path)}@{name}" for name in names if name not in ours]

    def plan(self, node: Node, transpose: bool = False, is_main: bool = False) -> Plan:
        if isinstance(node, ValueNode):
            return LiteralPlan(literals.encode(node.value))
        if isinstance(node, PlainNode) or (isinstance(node, DatasetNode) and not is_main):
            self._note_attributes(node.path, node.dataset.attribute_names())
            return PlainPlan(partial(_read_dataset, node), getattr(node, "saved_type", None))
        planned = GroupPlan()
        tensor = tensor_of(node)
        if isinstance(node, GroupNode):
            planned = self._group(node, transpose)
            if is_main and not tensor:
                planned.attrs |= self.options.attrs or {}
        elif tensor:
            planned.members = self._labels(tensor, transpose)
        if tensor:
            planned.is_transposed = transpose
            native = node.native_attrs() if isinstance(node, GroupNode) else {}
            planned.write_tensor = lambda group: self._write(
                tensor, transpose, is_main, native, group
            )
        return planned

    def _group(self, node: GroupNode, transpose: bool) -> GroupPlan:
        with self.walk.entering(node), node.session.at(node.path):
            if not node.tensor:
                node.check_not_headless()
            members = [(key, self.plan(node.child(key))) for key in node.keys()]
        for key, member in members if transpose else ():
            if key == LABELS and isinstance(member, GroupPlan):
                member.members = [(swapped(name), plan) for name, plan in member.members]
        tree, carried = node.tree, node.native_attrs()
        self._note_attributes(
            node.path, (n for n in node.group.attribute_names() if n not in carried)
        )
        kind = "dict" if tree.is_sequence and len(members) != len(tree.listed) else tree.kind
        return GroupPlan(None, kind, members, ({} if node.tensor else carried) | tree.attrs)

    def _labels(self, tensor: TensorNode, transpose: bool) -> list[tuple[str | int, Plan]]:
        with tensor.session.at(tensor.path):
            labels = {}
            for axis, (word, kinds) in enumerate(
                zip(AXIS_WORDS, tensor.matrix.labels(), strict=False)
            ):
                for kind, names in kinds.items():
                    if names.shape != tensor.raw.shape[axis : axis + 1]:
                        raise FormatError(
                            f"there are {names.size} {word} {kind} for shape {tensor.raw.shape}"
                        )
                    labels[f"{AXIS_WORDS[axis ^ transpose]}_{kind}"] = names
            return [(LABELS, plan(labels, SaveOptions()))] if labels else []

    def _write(
        self,
        tensor: TensorNode,
        transpose: bool,
        is_main: bool,
        native: dict[str, Any],
        group: Group,
    ) -> None:
        with tensor.session.at(tensor.path):
            raw = _oriented(tensor, transpose)
            raw = replace(raw, attrs={**native, **raw.attrs})
            options = self.options if is_main else self.options.for_leaf(raw.layout)
            if options.format is None and not isinstance(tensor, BinsparseNode):
                options = replace(options, format=_format_for_foreign(raw))
            if raw.structure and options.structure is None:
                options = replace(options, structure="general")
                note(
                    "both triangles are stored, which every reader takes; "
                    "structure='keep' (--structure keep) stores one",
                    is_loss=False,
                )
            plan_tensor(raw, options)(group)
            tensor.release()


def _read_dataset(node: PlainNode | DatasetNode) -> Array:
    with node.session.at(node.path[:-1]):
        return node.dataset.read()


def _format_for_foreign(raw: RawTensor) -> str | None:
    if raw.ndim != 2 or not raw.layout.is_coordinate:
        return None
    fits = [size <= max(MOST_ROWS_PER_ENTRY * raw.count, FEW_ROWS) for size in raw.shape]
    return "CSR" if fits[0] else "CSC" if fits[1] else "COOR"
