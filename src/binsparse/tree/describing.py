"""The implementation of `info`: describing nodes without reading their arrays."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from binsparse.blocks.types import DType
from binsparse.containers.base import Dataset
from binsparse.errors import BinsparseError
from binsparse.lazy.stored import Parsed
from binsparse.model.raw_tensor import Header
from binsparse.ops.columns import as_numpy
from binsparse.ops.labels import NAMES, axis_word
from binsparse.ops.loading import check_sizes
from binsparse.tree.container_nodes import BinsparseTensor, StoredArray, StoredGroup
from binsparse.tree.finding import (
    container_root,
    descend,
    find,
    foreign_root,
    no_single_matrix,
    root_of,
)
from binsparse.tree.nodes import Node, ValueNode
from binsparse.tree.open_file import OpenFile
from binsparse.tree.options import ReadOptions
from binsparse.tree.stored import CycleGuard, FileGroup, StoredTensor

LABELS_SHOWN = 4
#: On an axis longer than this, annotations are listed but not read.
LONGEST_READ = 200_000


@dataclass(frozen=True, kw_only=True)
class ArrayInfo:
    """The type and size of one of a tensor's stored arrays.

    Attributes:
        dtype: The NumPy type in memory.
        size: The number of elements.
        nbytes: The size in memory, in bytes.
        stored_bytes: The size in the file, in bytes, if the container reports it.
        compression: The codec's name, such as "gzip", or None.
    """

    dtype: DType
    size: int
    nbytes: int
    stored_bytes: int | None = None
    compression: str | None = None


@dataclass(frozen=True, kw_only=True)
class Info:
    """The result of `info`. Fields that do not apply to its `kind` are None or empty.

    Attributes:
        name: The key within the parent group, or "/" for the object that `info` was called on.
        kind: "tensor", "group", "dataset", "value", "link" or "unreadable".
        container: The file type, such as "hdf5" or "Matrix Market".
        dialect: The Binsparse implementation that appears to have written the tensor.
        version: The specification version that the descriptor declares.
        shape: The logical shape.
        dtype: The NumPy type, or None for a dataset whose type NumPy lacks.
        format: The name of the storage format, such as "CSR".
        levels: The kind and sizes of each level, outermost first.
        transpose: The axis order: stored axis `k` is logical axis `transpose[k]`.
        count: The number of stored entries. With a `structure`, only one triangle is stored.
        density: `count` divided by the product of `shape`.
        structure: The declared symmetry, such as "symmetric_lower".
        iso: Whether all entries share a single stored value.
        fill_value: The value of unstored positions.
        nbytes: The total size of the arrays in memory, in bytes.
        arrays: An `ArrayInfo` for each stored array, by name.
        attrs: The user attributes.
        labels: The first few items of each label or annotation, by name, such as "row_names".
        note: A value's `repr`, a link's target, the name of a type that NumPy lacks, or the error
            that makes the object or its labels unreadable.
        members: An `Info` for each member of a group.
    """

    name: str | int = "/"
    kind: str
    container: str | None = None
    dialect: str | None = None
    version: str | None = None
    shape: tuple[int, ...] | None = None
    dtype: DType | None = None
    format: str | None = None
    levels: tuple[str, ...] = ()
    transpose: tuple[int, ...] | None = None
    count: int | None = None
    density: float | None = None
    structure: str | None = None
    iso: bool = False
    fill_value: Any = None
    nbytes: int | None = None
    arrays: Mapping[str, ArrayInfo] = field(default_factory=dict)
    attrs: Mapping[str, Any] = field(default_factory=dict)
    labels: Mapping[str, tuple[Any, ...]] = field(default_factory=dict)
    note: str | None = None
    members: tuple[Info, ...] = ()


def describe(source: Any, group: str | None, recursive: bool, options: ReadOptions) -> Info:
    with options.call(), OpenFile.open(source, options) as file, file.at(()):
        if recursive and (root := container_root(file)):
            # Do not list another tool's zip archive by member: its arrays only make sense together.
            if root.group.kind != "npz" or root_of(file).container == "npz":
                return _listed(descend(root, group or "/"), CycleGuard())
        node = find(file, group)
        if not recursive and isinstance(tensor := node.tensor, StoredTensor):
            return _with_labels(_tensor(tensor), tensor)
        if isinstance(node, FileGroup) and not (node.tensor or node.is_ours or node.keys()):
            raise no_single_matrix(node)
        return _listed(node, CycleGuard())


def _with_labels(found: Info, node: StoredTensor) -> Info:
    firsts: dict[str, tuple[Any, ...]] = {}
    try:
        for axis, kinds in enumerate(node.labels()):
            is_long = max(node.header.shape[axis : axis + 1], default=0) > LONGEST_READ
            for kind in kinds:
                column = None if is_long and kind != NAMES else kinds[kind]
                items = () if column is None else as_numpy(column[:LABELS_SHOWN]).tolist()
                firsts[f"{axis_word(axis, node.header.ndim)}_{kind}"] = tuple(items)
    except BinsparseError as error:
        return replace(found, note=str(error))
    return replace(found, labels=firsts)


def _stored(dataset: Dataset | None) -> dict[str, Any]:
    if dataset is None:
        return {}
    return {"stored_bytes": dataset.stored_bytes(), "compression": dataset.compression()}


def _levels(header: Header) -> tuple[str, ...]:
    titles = []
    for _, axes, _, indices in header.layout.stack:
        kind = "SparseCOO" if indices[1:] else "SparseList" if indices else "Dense"
        titles.append(f"{kind} {list(header.stored_shape[axes])}")
    return (*titles, "Element")


def _tensor(node: StoredTensor) -> Info:
    dialect, version, datasets = None, None, {}
    with node.at():
        if isinstance(node, BinsparseTensor):
            _, dialect, version, draft = node.translated
            datasets = draft.datasets
        header = node.header
        if not isinstance(node.lazy, Parsed):
            check_sizes(node.raw)
        arrays = {
            name: ArrayInfo(
                dtype=dtype, size=size, nbytes=size * dtype.itemsize, **_stored(datasets.get(name))
            )
            for name, (dtype, size) in header.arrays.items()
        }
    positions = math.prod(header.shape)
    return Info(
        kind="tensor",
        container=node.container,
        shape=header.shape,
        dtype=header.dtype,
        format=header.layout.name,
        levels=_levels(header),
        transpose=header.layout.order,
        count=header.count,
        density=header.count / positions if positions else 0.0,
        structure=header.structure,
        iso=header.iso,
        fill_value=header.fill_or_zero[()],
        nbytes=header.nbytes,
        arrays=arrays,
        attrs=header.attrs,
        dialect=dialect,
        version=None if version is None else str(version),
    )


def _listed(node: Node, guard: CycleGuard) -> Info:
    if isinstance(node, ValueNode):
        return Info(kind="value", note=repr(node.value))
    if isinstance(node, StoredArray):
        note = None if node.dtype is not None else node.dataset.type_name()
        return Info(kind="dataset", shape=node.dataset.shape, dtype=node.dtype, note=note)
    assert isinstance(node, FileGroup)
    if (first := guard.seen.get(node.identity())) is not None:
        return Info(kind="link", note="/" + "/".join(first))
    with guard.entering(node):
        found = _group_itself(node)
        # Skip another format's side data, since listing it would mean reading it.
        is_leaf = found.kind == "tensor" and not isinstance(node, StoredGroup)
        return found if is_leaf else replace(found, members=_members(node, guard))


def _own_tensor(node: FileGroup) -> StoredTensor | None:
    """Return the tensor at the group's own path, even if it is another tool's sparse matrix."""
    if (tensor := node.tensor) or not isinstance(node, StoredGroup):
        return tensor if tensor and tensor.path == node.path else None
    if not (node.path and (node.group.has("indptr") or node.group.has("jc"))):
        return None
    root = foreign_root(node.file)
    key = root.key_for("/".join(node.path)) if root else None
    return root.child(key).tensor if root and key else None


def _group_itself(node: FileGroup) -> Info:
    try:
        if tensor := _own_tensor(node):
            return _tensor(tensor)
    except BinsparseError as error:
        if not isinstance(node, StoredGroup):
            raise
        return Info(kind="unreadable", note=str(error))
    return Info(kind="group", container=node.container, attrs=node.all_attrs())


def _members(branch: FileGroup, guard: CycleGuard) -> tuple[Info, ...]:
    members = []
    for key in branch.keys():
        try:
            members.append(replace(_listed(branch.child(key), guard), name=key))
        except BinsparseError as error:
            members.append(Info(name=key, kind="unreadable", note=str(error)))
    return tuple(members)
