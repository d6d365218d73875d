"""MATLAB's version 7.3 files, which are HDF5."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from functools import partial
from typing import TypeGuard

import numpy as np

from binsparse.blocks.sources import BooleanSource, MemorySource, Source
from binsparse.blocks.types import INTEGERS, text_array
from binsparse.containers.base import Dataset, Group
from binsparse.containers.hdf5.groups import Hdf5Group
from binsparse.errors import FormatError, decoding
from binsparse.formats import base
from binsparse.formats.base import Contents, Foreign, Probe, compressed_tensor, numbers, shape_of
from binsparse.formats.matlab import variables
from binsparse.lazy.stored import Stored
from binsparse.model.layouts import column_major_layout, dense_layout
from binsparse.model.raw_tensor import RawTensor
from binsparse.runtime import limits
from binsparse.runtime.memory import Array

# The header text before this field is free-form; early releases begin it with "MATLAB 7.0".
VERSION = (b"\x00\x02IM", b"\x02\x00MI")
CLASSES = {"double": "float64", "single": "float32", "logical": "bool"} | {n: n for n in INTEGERS}


def _values(dataset: Dataset, kind: str) -> Source:
    source = numbers(dataset)
    is_bytes = source.dtype.kind in "iu" and source.dtype.itemsize == 1
    return BooleanSource(source) if kind == "logical" and is_bytes else source


def _open_sparse(group: Group, kind: str) -> RawTensor:
    pointers = numbers(group.dataset("jc"))
    rows = np.ravel(group.attribute("MATLAB_sparse")).tolist()
    shape = shape_of([*rows, pointers.size - 1])
    if group.has("ir") or group.has("data"):
        arrays = numbers(group.dataset("ir")), _values(group.dataset("data"), kind)
    else:  # MATLAB leaves both out when nothing is stored.
        nothing = np.empty(0, CLASSES[kind])
        arrays = MemorySource(np.empty(0, np.int64), "ir"), MemorySource(nothing, "data")
    return compressed_tensor("CSC", shape, pointers, *arrays)


def _open_dense(dataset: Dataset, kind: str) -> RawTensor:
    if np.any(dataset.attribute("MATLAB_empty")):  # Then the dataset holds the shape.
        shape = shape_of(dataset.read().ravel())
        if all(shape):
            raise FormatError(f"array {dataset.name!r} is marked empty, but has the shape {shape}")
        return RawTensor.of(dense_layout(len(shape)), shape, [], np.empty(0, CLASSES[kind]))
    layout = column_major_layout(len(dataset.shape))
    return RawTensor.of(layout, dataset.shape[::-1], [], _values(dataset, kind))


def _rows(dataset: Dataset) -> list[str]:
    """Return the rows of a char array, which is stored as column-major UTF-16."""
    if np.any(dataset.attribute("MATLAB_empty")):
        return []
    with decoding(f"array {dataset.name!r} is not text"):
        rows = np.atleast_2d(dataset.read()).T.astype("<u2")
    with decoding("a text is not UTF-16"):
        return [row.tobytes().decode("utf-16-le") for row in rows]


def _text(dataset: Dataset) -> Array:
    return text_array([row.rstrip() for row in _rows(dataset)])  # Blanks pad them to one length.


def _cell_text(items: list[Dataset]) -> Array:
    return text_array(["\n".join(_rows(item)) for item in items])


def _is_char(node: Group | Dataset | None) -> TypeGuard[Dataset]:
    return isinstance(node, Dataset) and str(node.attribute("MATLAB_class")) == "char"


def _members(
    root: Hdf5Group, node: Group | Dataset | None, name: str, seen: set[Hashable], depth: int = 0
) -> Iterator[tuple[str, base.ProblemPart | None]]:
    """Yield (MATLAB name, value) at and below a node, with None if neither matrix nor text."""
    limits.check_nesting(depth)
    if node is None:
        return
    kind = str(node.attribute("MATLAB_class")) if depth else "struct"
    inside: list[tuple[str, Group | Dataset | None]] = []
    if kind in CLASSES and isinstance(node, Dataset):
        yield name, Stored(partial(_open_dense, node, kind))
    elif kind in CLASSES and isinstance(node, Group):
        yield name, Stored(partial(_open_sparse, node, kind))
    elif kind == "char" and isinstance(node, Dataset):
        yield name, partial(_text, node)
    elif kind == "cell" and isinstance(node, Dataset):
        cells = root.referenced(node, seen)
        if cells and len(texts := list(filter(_is_char, cells))) == len(cells):
            yield name, partial(_cell_text, texts)
        else:
            inside = [(f"{name}{{{n}}}", item) for n, item in enumerate(cells, 1)]
    elif kind == "struct" and isinstance(node, Group) and node.identity() not in seen:
        seen.add(node.identity())
        for field in (field for field in node.names() if not field.startswith("#")):
            member = node.get(field)
            # A field of a struct array has no class: it refers to a value for each element.
            if depth and isinstance(member, Dataset) and not member.attribute("MATLAB_class"):
                items = enumerate(root.referenced(member, seen), 1)
                inside += [(f"{name}({n}).{field}", item) for n, item in items]
            else:
                inside.append((f"{name}.{field}" if depth else field, member))
    else:
        yield name, None
    for path, member in inside:
        yield from _members(root, member, path, seen, depth + 1)


def _recognises(probe: Probe) -> bool:
    return isinstance(probe.root, Hdf5Group) and probe.opened.head[124:128] in VERSION


def _contents(probe: Probe) -> Contents:
    assert isinstance(probe.root, Hdf5Group)
    return variables.contents(_members(probe.root, probe.root, "", set()))


FORMAT = Foreign("MATLAB 7.3", (), _recognises, _contents)
