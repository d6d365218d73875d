"""AnnData, in HDF5 or Zarr, from release 0.5 on."""

from __future__ import annotations

import re
from collections.abc import Callable, Container, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from binsparse.blocks import types
from binsparse.blocks.types import DType, compact_text, is_text
from binsparse.containers.base import Dataset, Group
from binsparse.errors import ConversionError, FormatError, NoListingError, brief, log_warning
from binsparse.formats import anndata_writer
from binsparse.formats.base import (
    Contents,
    Foreign,
    Output,
    Probe,
    compressed_group,
    dense_tensor,
    main_of,
    shape_of,
    unknown_members,
    with_float32,
)
from binsparse.lazy.stored import Stored
from binsparse.lazy.stream import Stream
from binsparse.model.raw_tensor import RawTensor
from binsparse.ops.columns import Categorical, Column, decoded, with_missing
from binsparse.ops.labels import NAMES, AxisColumns, Labels, LazyColumns, LazyLabels, kind_of
from binsparse.runtime import limits
from binsparse.runtime.memory import Array

#: Where matrices live, and the tables that label their two axes.
MATRICES = {"X": ("obs", "var"), "raw/X": ("obs", "raw/var"), "raw.X": ("obs", "raw.var")}
COLLECTIONS = {
    "layers": ("obs", "var"),
    "obsp": ("obs", "obs"),
    "varp": ("var", "var"),
    "obsm": ("obs", None),
    "varm": ("var", None),
    "raw/varm": ("raw/var", None),
}
#: For each table, the group whose arrays are aligned to its rows.
EMBEDDINGS = {"obs": "obsm", "var": "varm", "raw/var": "raw/varm"}
#: The members and attributes of the root that AnnData and MuData define.
DEFINED = {
    *MATRICES,
    *COLLECTIONS,
    "obs",
    "var",
    "uns",
    "raw",
    "raw.var",
    "mod",
    "obsmap",
    "varmap",
}
DEFINED |= {"@encoding-type", "@encoding-version", "@encoder", "@encoder-version", "@axis"}


def _fields(node: Group | Dataset | None) -> dict[str, DType]:
    return node.fields() if isinstance(node, Dataset) else {}


def _index_name(table: Group | Dataset) -> str:
    if fields := _fields(table):
        return "index" if "index" in fields else next(iter(fields))
    return str(table.attribute("_index"))


def _is_table(node: Group | Dataset | None) -> bool:
    if isinstance(node, Dataset):
        # Up to release 0.6, a table is a record array whose first field is the index.
        fields = _fields(node)
        return "index" in fields or bool(fields and fields[_index_name(node)].kind in "OSU")
    return node is not None and node.attribute("_index") is not None


def _recognises(probe: Probe) -> bool:
    root = probe.root
    if root is None:
        return False
    declared = str(root.attribute("encoding-type")) == "anndata"
    if declared or not (_is_table(obs := root.get("obs")) and _is_table(root.get("var"))):
        return declared
    return isinstance(obs, Group) or "index" in _fields(obs) or root.has("X")


def _sparse_format(group: Group) -> str | None:
    name = str(group.attribute("encoding-type") or group.attribute("h5sparse_format"))
    return name[:3].upper() if name in ("csr", "csc", "csr_matrix", "csc_matrix") else None


def _is_null(node: Group | Dataset | None) -> bool:
    return node is None or str(node.attribute("encoding-type")) == "null"


def _is_matrix(node: Group | Dataset) -> bool:
    if isinstance(node, Group):
        return _sparse_format(node) is not None
    return bool(node.shape) and node.dtype is not None and node.dtype.kind in "biufc"


def _open(node: Group | Dataset) -> RawTensor:
    if not _is_matrix(node):
        raise FormatError(f"the encoding {brief(node.attribute('encoding-type'))} is not read")
    if isinstance(node, Dataset):
        return with_float32(dense_tensor(node))
    shape = node.attribute("shape")
    shape = node.attribute("h5sparse_shape") if shape is None else shape
    return compressed_group(node, str(_sparse_format(node)), shape_of(shape))


def _array(dataset: Dataset, what: str) -> Array:
    array = dataset.read()
    if is_text(array):
        return compact_text(array, what)
    if array.dtype.kind not in "biufc":
        raise ConversionError(f"{what} hold {array.dtype}")
    return array.astype(types.widened(array.dtype.newbyteorder("=")), copy=False)


def _column(table: Group | Dataset, name: str) -> Column:
    """Read a column. Categories are with their codes from 0.8 on, and in `__categories` in 0.7."""
    what = "the names" if name == _index_name(table) else f"the items of {name!r}"
    what += f" in {table.name!r}"
    if isinstance(table, Dataset):
        items = table.read_field(name)
        return compact_text(items, what) if is_text(items) else items
    if (column := table.find(name)) is None:
        raise FormatError(f"the column {brief(name)} of {table.name!r} is missing")
    if isinstance(column, Dataset):
        if "categories" not in column.attribute_names():
            return _array(column, what)
        codes, known = column, table.dataset(f"__categories/{name}")
        ordered = known.attribute("ordered")
    elif column.has("categories"):
        codes, ordered = column.dataset("codes"), column.attribute("ordered")
        return _categorical(codes.read(), decoded(_column(column, "categories"))[0], ordered, what)
    elif column.has("values") and column.has("mask"):
        values, mask = _array(column.dataset("values"), what), column.dataset("mask").read()
        if mask.shape != values.shape:
            raise FormatError(f"{what} and their mask differ in shape")
        return with_missing(values, mask.astype(bool))
    else:
        raise ConversionError(
            f"{what} have the encoding {brief(column.attribute('encoding-type'))}"
        )
    return _categorical(codes.read(), _array(known, what), ordered, what)


def _categorical(codes: Array, categories: Array, ordered: object, what: str) -> Column:
    try:
        return Categorical.checked(codes, categories, bool(ordered))
    except FormatError as error:
        raise FormatError(f"{what}: {error}") from None


def _names(table: Group | Dataset) -> Array:
    names, missing = decoded(_column(table, _index_name(table)))
    if missing.any():
        raise FormatError(f"the index of {table.name!r} has codes without a category, or gaps")
    return names if is_text(names) else names.astype(str)


def _old_column(root: Group, table: Dataset, name: str) -> Column:
    """Read a column of release 0.6 or earlier, whose categories are in `uns`."""
    column, known = _column(table, name), root.find(f"uns/{name}_categories")
    if not isinstance(known, Dataset):
        return column
    what = f"the categories of {name}"
    return _categorical(np.asarray(column), np.atleast_1d(_array(known, what)), False, what)


def _old_columns(root: Group) -> list[str]:
    return [name for table in ("obs", "var", "raw.var") for name in _fields(root.get(table))]


def _column_names(table: Group | Dataset) -> list[str]:
    if isinstance(table, Dataset):
        return [name for name in _fields(table) if name != _index_name(table)]
    order = table.attribute("column-order")
    listed = np.atleast_1d(np.array([] if order is None else order, object)).tolist()
    names = [n.decode(errors="replace") if isinstance(n, bytes) else str(n) for n in listed]
    with suppress(NoListingError):
        # A slash in a column's name creates subgroups.
        known = {"__categories", _index_name(table), *(name.partition("/")[0] for name in names)}
        names += [name for name in table.names() if name not in known]
    return names


def _embeddings(root: Group, table: str) -> dict[str, Callable[[], Column]]:
    """Return readers for the dense arrays of `obsm` or `varm`, except any named like a column."""
    node, own = root.find(path := EMBEDDINGS.get(table, "/none")), root.find(table)
    names = [*_fields(node)] + [
        member.rpartition("/")[2]
        for member in _members(root, path)
        if isinstance(root.find(member), Dataset)
    ]
    taken = _column_names(own) if own and _is_table(own) else []
    return {name: partial(_column, node, name) for name in names if node and name not in taken}


def _kinds(root: Group, table: str | None) -> AxisColumns:
    node = root.find(table) if table else None
    if not table or node is None or not _is_table(node):
        return {}
    read = partial(_old_column, root, node) if isinstance(node, Dataset) else partial(_column, node)
    readers = {name: partial(read, name) for name in _column_names(node)} | _embeddings(root, table)
    return LazyColumns({NAMES: partial(_names, node)} | {kind_of(k): r for k, r in readers.items()})


def _labels(root: Group, tables: tuple[str | None, str | None]) -> Labels:
    return LazyLabels([partial(_kinds, root, table) for table in tables])


def _members(root: Group, path: str) -> list[str]:
    group = root.find(path)
    try:
        return [f"{path}/{name}" for name in group.names()] if isinstance(group, Group) else []
    except NoListingError as error:
        # A web server may not list folders, and X can be found without a listing.
        log_warning(f"{error.filename} cannot be listed, so what it holds is not seen")
        return []


def _matrices(root: Group) -> dict[str, Stored]:
    paths: dict[str, tuple[str, str | None]] = dict(MATRICES)
    for collection, tables in COLLECTIONS.items():
        paths |= dict.fromkeys(_members(root, collection), tables)
    return {
        path: Stored(partial(_open, node), partial(_labels, root, tables))
        for path, tables in paths.items()
        # List even an unreadable X, so that no other matrix becomes the default.
        if (node := root.find(path)) and not _is_null(node) and (path == "X" or _is_matrix(node))
    }


def _unstructured(root: Group, path: str, lost: list[str]) -> dict[str, object]:
    """Read the numbers, strings and arrays of `uns`. Append other members' paths to `lost`."""
    limits.check_nesting(path.count("/"))
    found: dict[str, object] = {}
    for member in _members(root, path):
        node, name = root.find(member), member.rpartition("/")[2]
        if name.endswith("_categories") and name.removesuffix("_categories") in _old_columns(root):
            continue  # Read with its column; see `_old_column`.
        is_dict = isinstance(node, Group) and not _sparse_format(node)
        if node and is_dict and node.attribute("encoding-type") in (None, "dict"):
            found[name] = _unstructured(root, member, lost)
        elif node and _is_null(node):
            found[name] = None
        elif (
            isinstance(node, Dataset) and node.dtype is not None and node.dtype.kind in "biufcOSUT"
        ):
            array = _array(node, f"the items of {member}")
            found[name] = array if array.ndim else array.item() if is_text(array) else array[()]
        else:
            lost.append(member)
    return found


def _beside(root: Group, matrices: Mapping[str, Stored]) -> dict[str, object]:
    """Return X's side data, other than its annotations."""
    found: dict[str, Any] = {}
    for path, matrix in matrices.items():
        collection, _, name = path.partition("/")
        if path in ("raw/X", "raw.X"):
            found["raw"] = replace(
                matrix, read_labels=partial(_labels, root, (None, MATRICES[path][1]))
            )
        elif collection in COLLECTIONS and (
            collection[-1] != "m" or isinstance(root.find(path), Group)
        ):
            found.setdefault(collection, {})[name] = replace(matrix, read_labels=tuple)
    return found | ({"uns": uns} if (uns := _unstructured(root, "uns", [])) else {})


def _others(root: Group, matrices: Container[str], keeps_uns: bool) -> list[str]:
    """List the members that every conversion drops."""
    others = unknown_members(root, DEFINED)
    if keeps_uns:
        _unstructured(root, "uns", others)
    else:
        others += _members(root, "uns")
    kept = {
        f"{EMBEDDINGS[table]}/{name}" for table in EMBEDDINGS for name in _embeddings(root, table)
    }
    for collection in COLLECTIONS:
        for path in _members(root, collection):
            is_dense_embedding = collection[-1] == "m" and isinstance(root.find(path), Dataset)
            if path not in kept and (
                path not in matrices or is_dense_embedding or "/" in collection
            ):
                others.append(path)
    return others


def _modalities(root: Group) -> dict[str, Group]:
    """Return a MuData file's AnnData groups, one per modality."""
    found = {path: root.find(path) for path in _members(root, "mod")}
    return {path: group for path, group in found.items() if isinstance(group, Group)}


def _all_others(root: Group, matrices: Container[str]) -> list[str]:
    inside = _modalities(root).items()
    return _others(root, matrices, keeps_uns="X" in matrices) + [
        f"{path}/{name}"
        for path, group in inside
        for name in _others(group, _matrices(group), keeps_uns=False)
    ]


def _contents(probe: Probe) -> Contents:
    root = probe.root
    assert root
    matrices = _matrices(root)
    modalities, others = _modalities(root), partial(_all_others, root, matrices)
    for path, modality in modalities.items():
        matrices |= {f"{path}/{name}": matrix for name, matrix in _matrices(modality).items()}
    if "X" in matrices:
        own = {path: one for path, one in matrices.items() if not path.startswith("mod/")}
        beside, by_axis = partial(_beside, root, own), (*COLLECTIONS, "raw")
        return Contents(matrices, "X", others, beside, by_axis, [*own])
    if len(modalities) == 1 and (main := f"{next(iter(modalities))}/X") in matrices:
        return Contents(matrices, main, others, absent=("X",))
    # A sole layer stands in for X, but raw counts, an embedding or a graph does not.
    has_stand_in = all(re.fullmatch(r"layers/.*|mod/[^/]*/X", name) for name in matrices)
    return Contents(matrices, main_of(matrices) if has_stand_in else None, others, absent=("X",))


def _write(stream: Stream, output: Output) -> None:
    if output.name.lower().endswith(".h5mu"):
        raise ConversionError("MuData files are only read, not written; use .h5ad")
    anndata_writer.write(stream, output)


FORMAT = Foreign(
    "AnnData",
    (".h5ad", ".h5mu"),
    _recognises,
    _contents,
    write=_write,
    has_labels=True,
    beside=(*anndata_writer.GROUPS, "raw"),
    streams_as=anndata_writer.layout_for,
)
