"""Loom: dense matrices of genes by cells in HDF5, with attributes and graphs for each axis."""

from __future__ import annotations

import re
from functools import partial

from binsparse.blocks.types import compact_text, is_text, text_array, widened
from binsparse.containers.base import Dataset, Group
from binsparse.formats import base
from binsparse.formats.base import (
    Contents,
    Foreign,
    Probe,
    dense_tensor,
    has_numbers,
    numbers,
    unknown_members,
)
from binsparse.formats.tenx import check_join
from binsparse.lazy.stored import Stored
from binsparse.model.layouts import NAMED
from binsparse.model.raw_tensor import RawTensor
from binsparse.ops.labels import NAMES, AxisColumns, Labels, LazyColumns, LazyLabels, kind_of
from binsparse.runtime.memory import Array

AXES = ("row", "col")
#: Loom defines no index column. loompy and AnnData write these, likeliest first.
INDEXES = (("var_names", "Gene", "Accession"), ("obs_names", "CellID"))
#: Before version 3, text is ASCII, with XML character references for the rest.
REFERENCE = re.compile(r"&#(\d{1,6});")
#: The members and attributes of the root that are read, or that only describe the file itself.
DEFINED = {"matrix", "layers", "attrs", "row_attrs", "col_attrs", "row_graphs", "col_graphs"}
DEFINED |= {"@LOOM_SPEC_VERSION", "@last_modified", "@CreationDate"}


def _members(root: Group, path: str) -> dict[str, Group | Dataset | None]:
    group = root.get(path)
    return {name: group.get(name) for name in group.names()} if isinstance(group, Group) else {}


def _column(dataset: Dataset) -> Array:
    array = dataset.read()
    if not is_text(array):
        return array.astype(widened(array.dtype.newbyteorder("=")), copy=False)
    texts = compact_text(array, f"the items of {dataset.name!r}")
    if dataset.dtype is None or dataset.dtype.kind != "S":
        return texts
    spelled = [
        REFERENCE.sub(lambda found: chr(int(found[1])), one) for one in texts.ravel().tolist()
    ]
    return text_array(spelled).reshape(texts.shape)


def _kinds(root: Group, axis: int) -> AxisColumns:
    members = _members(root, f"{AXES[axis]}_attrs").items()
    columns = {name: one for name, one in members if isinstance(one, Dataset)}
    index = next((name for name in INDEXES[axis] if name in columns), None)
    readers = {
        NAMES if name == index else kind_of(name): partial(_column, one)
        for name, one in columns.items()
    }
    return LazyColumns(readers)


def _labels(root: Group, axes: tuple[int, int]) -> Labels:
    return LazyLabels([partial(_kinds, root, axis) for axis in axes])


def _dense(dataset: Dataset) -> RawTensor:
    return base.with_float32(dense_tensor(dataset))


def _graph(group: Group, size: int) -> RawTensor:
    *ends, weights = (numbers(group.dataset(name)) for name in "abw")
    return base.with_float32(
        RawTensor.of(NAMED["COOR"], (size, size), ends, weights, sums_duplicates=True)
    )


def _recognises(probe: Probe) -> bool:
    root = probe.root
    if not root or root.kind != "hdf5" or not all(root.has(f"{axis}_attrs") for axis in AXES):
        return False
    return has_numbers(root, "matrix") and len(root.dataset("matrix").shape) == 2


def _contents(probe: Probe) -> Contents:
    root = probe.root
    assert root
    main, labels = root.dataset("matrix"), partial(_labels, root, (0, 1))
    layers = {n: one for n, one in _members(root, "layers").items() if isinstance(one, Dataset)}
    beside = {
        "layers": {
            name: Stored(partial(_dense, one), labels, check_join=check_join)
            for name, one in layers.items()
        }
    }
    for axis, word in enumerate(AXES):
        beside[f"{word}_graphs"] = {
            name: Stored(
                partial(_graph, one, main.shape[axis]), partial(_labels, root, (axis, axis))
            )
            for name, one in _members(root, f"{word}_graphs").items()
            if isinstance(one, Group)
        }
    matrices = {f"{path}/{name}": one for path, own in beside.items() for name, one in own.items()}
    matrix = Stored(partial(_dense, main), labels, check_join=check_join)
    unlabelled = {
        path: {name: Stored(one.open) for name, one in own.items()}
        for path, own in beside.items()
        if own
    }
    others = [f"@{name}" for name in _members(root, "attrs") if f"@{name}" not in DEFINED]
    others += unknown_members(root, DEFINED)
    return Contents(
        {"matrix": matrix} | matrices, "matrix", others.copy, unlabelled.copy, beside, [*matrices]
    )


FORMAT = Foreign("Loom", (".loom",), _recognises, _contents)
